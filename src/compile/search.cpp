#include "compile/search.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/files.hpp"
#include "compile/flags.hpp"
#include "compile/nvcc.hpp"
#include "compile/toolkit.hpp"

namespace ridgeline::compile {

std::filesystem::path standard_headers() { return base::resource_folder() / "standard"; }

bool is_ridgelines(const std::filesystem::path& path) {
  return path.string().starts_with((base::resource_folder() / "").string());
}

SearchPath search_path(const Variant& variant) {
  SearchPath path{{variant.include_dirs.begin(), variant.include_dirs.end()}, {base::resource_folder() / "include"}};
  std::ranges::copy(sort_flags(variant).include_dirs, std::back_inserter(path.editable));
  path.editable.push_back(base::resource_folder() / "kernels");
  path.vendored.insert(path.vendored.end(), toolkit().include_dirs.begin(), toolkit().include_dirs.end());
  return path;
}

Includes includes_of(const Variant& variant) {
  const Flags flags = sort_flags(variant);
  std::string source = include_line(variant.header);
  if (variant.is_host_function) source += include_line(kHostFunctionHeader);
  if (is_for_emulator(variant)) source += include_line(kEmulatedRuntime);
  for (const std::string& file : flags.pre_includes) source += include_line(file);
  for (const std::string& define : variant.defines) source += fmt::format("#define {}\n", define);
  for (const std::string& macro : flags.macros) source += fmt::format("#define {}\n", macro.substr(2));
  return scan_includes(source, search_path(variant));
}

// NVRTC's own cache is off because a hit in it comes without the assembler's report.
std::vector<std::string> own_options(const Variant& variant, const arch::Architecture& architecture) {
  std::vector<std::string> options{"--gpu-architecture=" + architecture.target(), "--device-as-default-execution-space",
                                   "--ptxas-options=-v", "--no-cache"};
  if (!names_standard(variant)) options.emplace_back("--std=c++20");
  for (const std::string& define : variant.defines) options.push_back("-D" + define);
  return options;
}

std::vector<std::string> all_options(const Variant& variant, const arch::Architecture& architecture) {
  const Flags flags = sort_flags(variant);
  const SearchPath path = search_path(variant);
  std::vector<std::string> options;
  const std::vector patched{base::resource_folder() / "nvrtc"};  // See cmake/Cutlass.cmake.
  for (const auto* const folders : {&path.editable, &flags.system_dirs, &patched, &path.vendored}) {
    for (const std::filesystem::path& folder : *folders) options.push_back("--include-path=" + folder.string());
  }
  for (const std::string& file : flags.pre_includes) {
    options.push_back("--pre-include=" + locate_pre_include(variant, file));
  }
  for (const auto& more : {own_options(variant, architecture), flags.macros, nvrtc_options(flags)}) {
    options.insert(options.end(), more.begin(), more.end());
  }
  return options;
}

}  // namespace ridgeline::compile
