#include "compile/compiler.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <mutex>
#include <thread>

#include <fmt/format.h>

#include "compile/files.hpp"
#include "compile/helper.hpp"
#include "compile/includes.hpp"
#include "compile/miscoded.hpp"
#include "compile/nvcc.hpp"
#include "compile/nvrtc.hpp"
#include "compile/text.hpp"
#include "compile/toolkit.hpp"

namespace ridgeline::compile {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".cubin.zst";
constexpr std::string_view kTooLong = "does not compile within the limit";

// NVRTC's own cache is off because a hit in it comes without the assembler's report.
std::vector<std::string> options_without_paths(const Variant& variant, const arch::Architecture& architecture) {
  std::vector<std::string> options{"--gpu-architecture=" + architecture.target(), "--device-as-default-execution-space",
                                   "--ptxas-options=-v", "--no-cache"};
  const auto names_standard = [](const std::string& flag) {
    return flag.starts_with("-std") || flag.starts_with("--std");
  };
  if (std::none_of(variant.flags.begin(), variant.flags.end(), names_standard)) options.emplace_back("--std=c++20");
  for (const std::string& define : variant.defines) options.push_back("-D" + define);
  options.insert(options.end(), variant.flags.begin(), variant.flags.end());
  return options;
}

// What follows any of `prefixes` in the variant's flags.
std::vector<std::string> flag_values(const Variant& variant, std::initializer_list<std::string_view> prefixes) {
  std::vector<std::string> values;
  for (const std::string_view flag : variant.flags) {
    for (const std::string_view prefix : prefixes) {
      if (!flag.starts_with(prefix)) continue;
      const std::string_view value = trim(flag.substr(prefix.size()));
      values.emplace_back(value.substr(value.starts_with('=') ? 1 : 0));
    }
  }
  return values;
}

SearchPath search_path(const Variant& variant) {
  SearchPath path{{variant.include_dirs.begin(), variant.include_dirs.end()}, {resource_folder() / "include"}};
  for (const std::string& folder : flag_values(variant, {"-I", "--include-path"})) path.editable.emplace_back(folder);
  path.editable.push_back(resource_folder() / "kernels");
  path.vendored.insert(path.vendored.end(), toolkit().include_dirs.begin(), toolkit().include_dirs.end());
  return path;
}

std::vector<std::string> all_options(const Variant& variant, const arch::Architecture& architecture) {
  std::vector<std::string> options;
  const SearchPath path = search_path(variant);
  for (const fs::path& folder : path.editable) options.push_back("--include-path=" + folder.string());
  for (const fs::path& folder : path.vendored) options.push_back("--include-path=" + folder.string());
  for (std::string& option : options_without_paths(variant, architecture)) options.push_back(std::move(option));
  return options;
}

// Defines and pre-included files can bring in more than the header does.
Includes includes_of(const Variant& variant) {
  std::string source = include_line(variant.header);
  if (variant.is_host_function) source += include_line(kHostFunctionHeader);
  for (const std::string& file : flag_values(variant, {"-include", "--pre-include"})) source += include_line(file);
  for (const std::string& define : variant.defines) source += fmt::format("#define {}\n", define);
  for (const std::string& define : flag_values(variant, {"-D"})) source += fmt::format("#define {}\n", define);
  return scan_includes(source, search_path(variant));
}

void store_or_warn(const fs::path& file, std::string_view label, const Cubin& cubin) {
  try {
    write_cubin(file, label, cubin);
  } catch (const Error& error) {
    static std::atomic_flag warned;
    if (warned.test_and_set()) return;
    warn(fmt::format("{}; to keep compiled kernels, set RIDGELINE_CACHE to a writable folder", error.what()));
  }
}

fs::path cached_file(const std::string& key) { return cache_folder() / "cubins" / (key + std::string(kExtension)); }

fs::path shipped_file(const std::string& name, const arch::Architecture& architecture) {
  return resource_folder() / "cubins" / architecture.target() / digest(name).append(kExtension);
}

// With bounds, NVRTC runs in a process of its own.
Cubin run_compiler(const Variant& variant, const arch::Architecture& architecture,
                   const std::optional<Bounds>& bounds) {
  if (variant.is_host_function) {
    return run_nvcc(variant, architecture, search_path(variant), bounds.value_or(Bounds{kMaxCompileSeconds}));
  }
  const Overlay overlay = includes_of(variant).overlay;
  std::vector<std::string> options = all_options(variant, architecture);
  for (int attempt = 0; attempt < 2; ++attempt) {
    std::optional<Cubin> helped = bounds ? ask_helper(variant, overlay, options, *bounds) : std::nullopt;
    Cubin cubin = helped ? std::move(*helped) : run_nvrtc(variant, overlay, options);
    if (!has_miscoded_copy(cubin.image, architecture)) return cubin;
    options.emplace_back(kAvoidMiscodedCopies);
  }
  const std::string why = fmt::format(
      "{} would end in an illegal instruction, as ptxas miscodes a cp.async that has .L2::cache_hint. Leave that out.",
      variant.kernel);
  throw CompileError(why, why);
}

Cubin compile_within(const Variant& variant, const arch::Architecture& architecture,
                     const std::optional<Bounds>& bounds) {
  const std::string key = fingerprint(variant, architecture);
  if (std::optional<Cubin> cached = read_cubin(cached_file(key), key)) return std::move(*cached);

  Cubin cubin = run_compiler(variant, architecture, bounds);
  // A file that was edited meanwhile would leave new code under the old key.
  if (fingerprint(variant, architecture) == key) store_or_warn(cached_file(key), key, cubin);
  export_ptx(cubin);
  return cubin;
}

}  // namespace

void throw_too_long(const Variant& variant, int cpu_seconds) {
  const std::string message = fmt::format("{} {} of {} s", variant.kernel, kTooLong, cpu_seconds);
  throw CompileError(message, message);
}

// The marks are those of an error at a line of the source, and of one from the assembler.
bool Outcome::would_fail_again() const {
  return contains(error, "): error") || contains(error, "error   :") || contains(error, kTooLong);
}

Outcome try_to_obtain(const Variant& variant, const arch::Architecture& architecture, const std::stop_token& stop,
                      int cpu_seconds) {
  try {
    std::optional<Cubin> shipped = find_shipped(variant, architecture);
    return {shipped ? std::move(*shipped) : compile_within(variant, architecture, Bounds{cpu_seconds, stop}), "", ""};
  } catch (const CompileError& error) {
    return {std::nullopt, error.what(), error.log()};
  } catch (const std::exception& error) {
    return {std::nullopt, error.what(), ""};
  }
}

std::size_t job_count() {
  const std::string setting = environment("RIDGELINE_JOBS");
  std::size_t jobs = 0;
  std::from_chars(setting.data(), setting.data() + setting.size(), jobs);
  if (jobs > 0) return jobs;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return static_cast<std::size_t>(CPU_COUNT(&allowed));
  return std::max(1U, std::thread::hardware_concurrency());
}

std::string fingerprint(const Variant& variant, const arch::Architecture& architecture) {
  const Variant placeless{.header = fs::path(variant.header).filename(),
                          .kernel = variant.kernel,
                          .flags = options_without_paths(variant, architecture),
                          .symbols = variant.symbols};
  const std::string& compiler = variant.is_host_function ? nvcc_version() : toolkit().version;
  return digest(compiler + digest_sources(variant) + to_string(placeless));
}

std::string digest_sources(const Variant& variant) { return includes_of(variant).digest; }

Cubin compile(const Variant& variant, const arch::Architecture& architecture) {
  return compile_within(variant, architecture, std::nullopt);
}

std::optional<Cubin> find_shipped(const Variant& variant, const arch::Architecture& architecture) {
  const std::string name = to_string(variant);
  return read_cubin(shipped_file(name, architecture), name);
}

void ship(const Variant& variant, const arch::Architecture& architecture, const Cubin& cubin) {
  const std::string name = to_string(variant);
  Cubin lean = cubin;
  lean.ptx.clear();
  write_cubin(shipped_file(name, architecture), name, lean);
}

void clear_shipped() { fs::remove_all(resource_folder() / "cubins"); }

std::optional<Cubin> find(const Variant& variant, const arch::Architecture& architecture) {
  if (std::optional<Cubin> shipped = find_shipped(variant, architecture)) return shipped;
  try {
    const std::string key = fingerprint(variant, architecture);
    return read_cubin(cached_file(key), key);
  } catch (const Error&) {
    return std::nullopt;  // Without NVRTC there is no key.
  }
}

Cubin obtain(const Variant& variant, const arch::Architecture& architecture) {
  std::optional<Cubin> shipped = find_shipped(variant, architecture);
  return shipped ? std::move(*shipped) : compile(variant, architecture);
}

std::vector<Outcome> obtain_all(std::span<const Variant> variants, const arch::Architecture& architecture,
                                const Progress& progress) {
  std::vector<Outcome> outcomes(variants.size());
  std::atomic<std::size_t> next = 0;
  std::mutex progress_mutex;
  const auto work = [&] {
    for (std::size_t index = next++; index < variants.size(); index = next++) {
      outcomes[index] = try_to_obtain(variants[index], architecture);
      const std::lock_guard lock(progress_mutex);
      if (progress) progress(index, outcomes[index]);
    }
  };
  {
    std::vector<std::jthread> workers(std::min(job_count(), variants.size()));
    for (std::jthread& worker : workers) worker = std::jthread(work);
  }
  return outcomes;
}

}  // namespace ridgeline::compile
