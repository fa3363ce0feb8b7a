#include "compile/toolkit.hpp"

#include <cuda.h>
#include <dlfcn.h>

#include <system_error>

#include <fmt/format.h>

#include "base/files.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::compile {
namespace {

namespace fs = std::filesystem;

constexpr int kCudaMajor = CUDA_VERSION / 1000;

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool has_chosen_toolkit() { return !base::environment("CUDA_HOME").empty(); }

std::vector<fs::path> toolkit_roots() {
  std::vector<fs::path> roots{has_chosen_toolkit() ? base::environment("CUDA_HOME") : "/usr/local/cuda"};
  constexpr int kLevelsToSitePackages = 3;  // site-packages/ridgeline/lib/libridgeline.so
  fs::path folder = base::loaded_binary();
  for (int level = 0; level < kLevelsToSitePackages; ++level) {
    folder = folder.parent_path();
    roots.push_back(folder / "nvidia" / fmt::format("cu{}", kCudaMajor));
  }
  std::erase_if(roots, [](const fs::path& root) { return !is_present(root); });
  return roots;
}

void* open_library(const fs::path& file) { return dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL); }

void* open_nvrtc() {
  const std::string name = fmt::format("libnvrtc.so.{}", kCudaMajor);
  if (void* const library = open_toolkit_library(name)) return library;
  throw Error(
      fmt::format("this kernel has to be compiled, and {} was not found; set CUDA_HOME to a CUDA {} toolkit, "
                  "or pip install 'ridgeline[jit]'",
                  name, kCudaMajor));
}

void* find_function(void* library, const char* name) {
  void* const address = dlsym(library, name);
  if (address == nullptr) throw Error(fmt::format("this NVRTC lacks {}; install CUDA {}", name, kCudaMajor));
  return address;
}

fs::path file_holding(void* address) {
  Dl_info info{};
  dladdr(address, &info);
  return fs::canonical(info.dli_fname);
}

// pip has the runtime's headers and CCCL in separate packages, so each is looked for by itself.
std::vector<fs::path> find_include_dirs(const std::vector<fs::path>& roots) {
  std::vector<fs::path> found;
  const auto add_first = [&](const char* folder, const char* header) {
    for (const fs::path& root : roots) {
      if (!is_present(root / folder / header)) continue;
      found.push_back((root / folder).lexically_normal());
      return;
    }
  };
  add_first("include", "cuda_fp16.h");
  add_first("include/cccl", "cuda/std/cstdint");
  return found;
}

Toolkit load() {
  std::vector<fs::path> roots = toolkit_roots();
  void* const library = open_nvrtc();

  Toolkit tools;
#define RIDGELINE_FIND(member, name) \
  tools.member = reinterpret_cast<decltype(tools.member)>(find_function(library, #name));
  RIDGELINE_NVRTC_FUNCTIONS(RIDGELINE_FIND)
#undef RIDGELINE_FIND

  int major = 0;
  int minor = 0;
  tools.get_version(&major, &minor);
  const fs::path file = file_holding(reinterpret_cast<void*>(tools.get_version));
  // NVRTC does not tell its patch level, so the size of the library stands in for it.
  tools.version = fmt::format("{}.{}+{}", major, minor, fs::file_size(file));

  // NVRTC asks the loader for this library by name alone, which fails outside the loader's path unless it is loaded.
  open_library(file.parent_path() / fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));

  roots.insert(roots.begin(), file.parent_path().parent_path());
  if (!has_chosen_toolkit()) roots.emplace_back("/usr");
  tools.include_dirs = find_include_dirs(roots);
  return tools;
}

}  // namespace

void* open_toolkit_library(const std::string& name) {
  for (const fs::path& root : toolkit_roots()) {
    for (const char* folder : {"lib64", "lib", "extras/CUPTI/lib64"}) {
      if (void* const library = open_library(root / folder / name)) return library;
    }
  }
  return has_chosen_toolkit() ? nullptr : open_library(name);
}

const Toolkit& toolkit() {
  static const Toolkit tools = load();
  return tools;
}

}  // namespace ridgeline::compile
