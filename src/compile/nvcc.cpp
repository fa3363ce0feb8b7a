#include "compile/nvcc.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <system_error>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/text.hpp"
#include "compile/compiler.hpp"
#include "compile/defines.hpp"
#include "compile/flags.hpp"
#include "compile/linking.hpp"
#include "compile/parameters.hpp"
#include "compile/pytorch.hpp"
#include "compile/search.hpp"
#include "compile/tracing.hpp"

namespace ridgeline::compile {
namespace {

namespace fs = std::filesystem;

/// A kernel's and its symbols' mangled names are read from these variables' values in the PTX.
std::string entry_points(const Variant& variant) {
  std::string symbols;
  for (const std::string& symbol : variant.symbols) symbols += fmt::format("&{}, ", symbol);
  if (variant.is_host_function) {
    return fmt::format("RIDGELINE_HOST_FUNCTION({})\nRIDGELINE_SYMBOLS({}nullptr)\n", address_of(variant), symbols);
  }
  std::string text = fmt::format("__device__ const void* ridgeline_name_0 = (const void*){};\n", address_of(variant));
  for (std::size_t index = 0; index < variant.symbols.size(); ++index) {
    text += fmt::format("__device__ const void* ridgeline_name_{} = &{};\n", index + 1, variant.symbols[index]);
  }
  return text;
}

/// Removes a line such as ".global .u64 ridgeline_name_1 = generic(taps);", and returns "taps".
std::string take_name(std::string& ptx, std::size_t index) {
  const std::size_t at = ptx.find(fmt::format(" ridgeline_name_{} = ", index));
  if (at == std::string::npos) throw Error("nvcc's PTX does not name the kernel or one of its symbols");
  const std::size_t end = ptx.find(';', at);
  const std::size_t last = ptx.find_last_not_of(')', end - 1);
  const std::size_t first = ptx.find_last_of(" (", last) + 1;
  std::string name = ptx.substr(first, last + 1 - first);
  const std::size_t start = ptx.rfind('\n', at) + 1;
  ptx.erase(start, end + 1 - start);
  return name;
}

/// nvcc hands its arguments to a shell. So the user's folders reach it only as links, and the user's files and macros
/// inside the source.
class NvccJob {
 public:
  NvccJob(const Variant& variant, const arch::Architecture& architecture, std::string_view trailer)
      : variant_(variant), flags_(sort_flags(variant)) {
    const std::string target = architecture.target();
    command_ = {nvcc_path(),
                folder_ / "variant.cu",
                "--objdir-as-tempdir",
                "--expt-relaxed-constexpr",
                "--extended-lambda",
                fmt::format("--generate-code=arch=compute{},code={}", target.substr(target.find('_')), target)};
    if (variant.is_host_function) command_.emplace_back("--compiler-options=-O2,-fPIC,-fvisibility=hidden");
    if (!variant.is_host_function && !names_standard(variant)) command_.emplace_back("--std=c++20");
    const SearchPath path = search_path(variant);
    for (const fs::path& folder : path.editable) {
      if (folder != standard_headers()) link("--include-path=", folder);
    }
    link("--include-path=", path.vendored.front());
    for (const fs::path& folder : flags_.system_dirs) link("--system-include=", folder);
    for (const fs::path& folder : pytorch_folders(variant)) link("--system-include=", folder);
    for (const fs::path& folder : flags_.library_dirs) link("--library-path=", folder);
    std::ranges::move(nvcc_options(flags_), std::back_inserter(command_));
    base::write_file_atomically(folder_ / "variant.cu", source().append(trailer));
  }

  [[nodiscard]] const Flags& flags() const { return flags_; }
  [[nodiscard]] fs::path file(std::string_view name) const { return folder_ / name; }

  /// In nvcc's output, each link is replaced by the folder that it points to.
  [[nodiscard]] base::Exit run(std::vector<std::string> more, const base::Bounds& bounds,
                               std::vector<std::string> settings = {}) const {
    more.insert(more.begin(), command_.begin(), command_.end());
    settings.insert(settings.end(), {"LC_ALL=C", "TMPDIR=" + file("").string()});
    base::Exit exit = base::run_process(std::move(more), {}, bounds, {}, std::move(settings));
    for (std::string* const text : {&exit.out, &exit.err}) {
      for (const auto& [link, folder] : links_) *text = replaced(*text, link, folder);
    }
    return exit;
  }

  [[nodiscard]] std::vector<std::string> linked_folders() const {
    std::vector<std::string> folders;
    for (const auto& [link, folder] : links_) folders.push_back(folder);
    return folders;
  }

 private:
  static std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
    std::string result;
    for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
      result.append(text.substr(0, at)).append(to);
      text.remove_prefix(at + from.size());
    }
    return result.append(text);
  }

  void link(std::string_view option, const fs::path& folder) {
    const fs::path link = folder_ / fmt::format("folder{}", links_.size());
    fs::create_directory_symlink(fs::absolute(folder), link);
    links_.emplace_back(link / "", fs::absolute(folder) / "");
    command_.push_back(fmt::format("{}{}", option, link.string()));
  }

  /// A plain macro stays an option, so that CUDA's and the system's headers see it too.
  std::string source() {
    std::string text(kTraceMarker);
    for (const std::string& macro : flags_.macros) {
      if (is_shell_safe(macro)) {
        command_.push_back(macro);
      } else {
        text += macro.starts_with("-D") ? define_line(macro.substr(2)) : fmt::format("#undef {}\n", macro.substr(2));
      }
    }
    if (variant_.is_host_function) text += include_line(kHostFunctionHeader);
    for (const std::string& define : variant_.defines) text += define_line(define);
    for (const std::string& name : flags_.pre_includes) text += include_line(locate_pre_include(variant_, name));
    return text + include_line(variant_.header) + entry_points(variant_) + parameter_listing(variant_);
  }

  const Variant& variant_;
  Flags flags_;
  base::TemporaryFolder folder_;
  std::vector<std::string> command_;
  std::vector<std::pair<std::string, std::string>> links_;  ///< each with its folder, and both with a final slash
};

/// The fatbin gets plain PTX beside the cubin.
std::vector<std::string> link_for_emulator(const NvccJob& job, const arch::Architecture& architecture) {
  const std::string target = architecture.target();
  const fs::path runtime = job.file("runtime.cpp");
  fs::create_symlink(base::resource_folder() / "kernels" / kEmulatedRuntime, runtime);
  return {runtime,
          "--cudart=none",
          "--cudadevrt=none",
          "--no-compress",
          fmt::format("--generate-code=arch=compute{0},code=compute{0}", target.substr(target.find('_'))),
          "--linker-options=-Bsymbolic"};
}

/// Code that the function cannot reach, such as `main`, is dropped, so what that calls need not exist. The linker
/// warns of whatever is missing from the rest.
std::vector<std::string> link_host_function() {
  return {"--shared", "--compiler-options=-ffunction-sections,-fdata-sections",
          "--linker-options=--gc-sections,--exclude-libs,ALL,--no-undefined,--warn-unresolved-symbols",
          "--linker-options=--wrap=exit,--wrap=abort,--wrap=__assert_fail,--wrap=__cxa_guard_acquire"};
}

/// The options that add the CUDA libraries which the linker missed. The loader may not know the toolkit's folder.
std::vector<std::string> link_missed_libraries(std::string_view log) {
  std::set<std::string> options;
  for (const std::string& symbol : unresolved_symbols(log)) {
    if (const std::string_view name = library_of(symbol); !name.empty())
      options.insert(fmt::format("--library={}", name));
  }
  if (options.empty()) return {};
  if (const std::string folder = nvcc_folder().parent_path() / "lib64"; is_shell_safe(folder))
    options.insert("--linker-options=-rpath=" + folder);
  return {options.begin(), options.end()};
}

/// Only a run could tell which kernels the function launches, and the largest is the likeliest.
void report_largest_kernel(Cubin& library) {
  for (const std::string_view name : kernels_in(library.log)) {
    if (const Report report = parse_report(library.log, name); report.registers > library.report.registers) {
      library.mangled_name = name;
      library.report = report;
    }
  }
}

/// nvcc outlives a tool of its own that reaches the limit, and says so in the shell's words or in its own.
bool ran_too_long(const base::Exit& exit) {
  return exit.signal == SIGXCPU || base::contains(exit.err, "CPU time limit exceeded") ||
         base::contains(exit.err, fmt::format("died due to signal {}", SIGXCPU));
}

}  // namespace

std::string nvcc_path() {
  const std::string chosen = base::environment("CUDA_HOME");
  const fs::path path = fs::path(chosen.empty() ? "/usr/local/cuda" : chosen) / "bin/nvcc";
  std::error_code ignored;
  return !chosen.empty() || fs::exists(path, ignored) ? path.string() : "nvcc";
}

const std::string& nvcc_version() {
  static const std::string version = [] {
    try {
      return base::run_process({nvcc_path(), "--version"}).out;
    } catch (const Error& error) {
      throw Error(fmt::format("a host function needs nvcc: {}; set CUDA_HOME to a CUDA toolkit", error.what()));
    }
  }();
  return version;
}

const fs::path& nvcc_folder() {
  static const fs::path root = [] {
    constexpr std::string_view kLead = "#$ _HERE_=";
    const std::string steps = base::run_process({nvcc_path(), "--dryrun", "-E", "-x", "cu", "/dev/null"}).err;
    if (!base::contains(steps, kLead))
      throw Error("nvcc does not tell where its toolkit is; set CUDA_HOME to a CUDA toolkit");
    std::string_view rest = std::string_view(steps).substr(steps.find(kLead) + kLead.size());
    return fs::path(base::take_until(rest, '\n'));
  }();
  return root;
}

std::string nvcc_settings() {
  std::string all;
  for (const char* const name :
       {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH"}) {
    all += base::environment(name) + '\n';
  }
  return all;
}

Cubin run_nvcc(const Variant& variant, const arch::Architecture& architecture, std::string_view trailer,
               const base::Bounds& bounds) {
  const NvccJob job(variant, architecture, trailer);
  std::vector<std::string> options{"-o", job.file("variant.out"), "--ptxas-options=-v"};
  if (variant.is_host_function) {
    std::ranges::move(link_host_function(), std::back_inserter(options));
    if (is_for_emulator(variant)) std::ranges::move(link_for_emulator(job, architecture), std::back_inserter(options));
  } else {
    options.insert(options.end(), {"--cubin", "--keep", "--keep-dir=" + job.file("").string()});
  }
  base::Exit exit = job.run(options, bounds);
  // The emulator can run no library, and names the function that it lacks when it loads this one.
  if (exit.succeeded() && variant.is_host_function && !is_for_emulator(variant)) {
    std::vector<std::string> missing = unresolved_symbols(exit.err);
    if (const std::vector<std::string> libraries = link_missed_libraries(exit.err); !libraries.empty()) {
      options.insert(options.end(), libraries.begin(), libraries.end());
      exit = job.run(options, bounds);
      missing = unresolved_symbols(exit.err);
    }
    if (!missing.empty()) throw InputError(undefined_message(missing.front()));
  }
  if (!exit.succeeded() && ran_too_long(exit)) throw_too_long(variant, bounds.cpu_seconds);
  const std::string log = exit.out + exit.err;
  const std::string output = base::read_file(job.file("variant.out")).value_or("");
  if (!exit.succeeded() || output.empty()) {
    throw CompileError(fmt::format("{} does not compile: {}", variant.kernel, first_error(log).value_or("nvcc failed")),
                       log + "\n");
  }
  const std::span<const std::byte> image = std::as_bytes(std::span(output));
  Cubin cubin;
  cubin.image.assign(image.begin(), image.end());
  cubin.log = log;
  if (variant.is_host_function) {
    report_largest_kernel(cubin);
    return cubin;
  }
  cubin.ptx = base::read_file(job.file("variant.ptx")).value_or("");
  cubin.mangled_name = take_name(cubin.ptx, 0);
  for (std::size_t index = 1; index <= variant.symbols.size(); ++index) {
    cubin.mangled_symbols.push_back(take_name(cubin.ptx, index));
  }
  cubin.report = parse_report(cubin.log, cubin.mangled_name);
  return cubin;
}

std::vector<std::string> trace_nvcc(const Variant& variant, const arch::Architecture& architecture,
                                    const base::Bounds& bounds) {
  const NvccJob job(variant, architecture, "");
  const base::Exit exit =
      job.run({"--generate-dependencies", "-o", job.file("variant.d")}, bounds, tracing_environment());
  if (!exit.succeeded() && ran_too_long(exit)) throw_too_long(variant, bounds.cpu_seconds);
  std::vector<std::string> paths = exit.signal == 0 ? traced_paths(exit.err) : std::vector<std::string>{};
  if (paths.empty()) return paths;
  std::erase_if(paths, [own = job.file("").string()](const std::string& path) { return path.starts_with(own); });
  // GCC does not search a folder that is absent when it starts.
  std::ranges::move(job.linked_folders(), std::back_inserter(paths));
  for (const fs::path& folder : job.flags().library_dirs) {
    for (const std::string& library : job.flags().libraries) paths.push_back(folder / ("lib" + library + ".a"));
  }
  return paths;
}

HostFunction::HostFunction(std::span<const std::byte> library)
    : file_({reinterpret_cast<const char*>(library.data()), library.size()}) {
  dlopen("libcuda.so.1",
         RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);  // So a launcher needs no -lcuda to encode a tensor map.
  void* const handle = dlopen(fmt::format("/proc/self/fd/{}", file_.descriptor()).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    constexpr std::string_view kUndefined = "undefined symbol: ";
    const std::string_view why = dlerror();
    if (const std::size_t at = why.find(kUndefined); at != std::string_view::npos) {
      const std::string symbol(why.substr(at + kUndefined.size()));
      throw InputError(undefined_message(
          fmt::format("{}{}", symbol.starts_with("_Z") ? "" : kNeedsCName, base::function_name(symbol))));
    }
    throw Error(fmt::format("cannot load the host function: {}",
                            why.substr(why.starts_with("/proc/") ? why.find(' ') + 1 : 0)));
  }
  find_symbol_ = reinterpret_cast<decltype(find_symbol_)>(dlsym(handle, "ridgeline_find_symbol"));
  call_ = reinterpret_cast<decltype(call_)>(dlsym(handle, "ridgeline_call"));
}

std::span<std::byte> HostFunction::symbol(std::size_t index) const {
  void* address = nullptr;
  std::size_t bytes = 0;
  if (const char* const error = find_symbol_(index, &address, &bytes))
    throw Error(fmt::format("cannot find a symbol of the host function: {}", error));
  return {static_cast<std::byte*>(address), bytes};
}

void HostFunction::call(std::span<const void* const> arguments, Stream stream) const {
  if (const char* const error = call_(arguments.data(), stream))
    throw Error(fmt::format("the host function failed: {}", error));
}

}  // namespace ridgeline::compile
