#include "compile/compiler.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <map>
#include <mutex>
#include <thread>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/text.hpp"
#include "compile/defines.hpp"
#include "compile/edited_sources.hpp"
#include "compile/helper.hpp"
#include "compile/includes.hpp"
#include "compile/miscoded.hpp"
#include "compile/nvcc.hpp"
#include "compile/nvrtc.hpp"
#include "compile/parameters.hpp"
#include "compile/search.hpp"

namespace ridgeline::compile {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".cubin.zst";
constexpr std::string_view kTooLong = "does not compile within the limit";
const base::Bounds kUsualBounds{kMaxCompileSeconds};

void store_or_warn(const fs::path& file, std::string_view label, const Cubin& cubin) {
  try {
    write_cubin(file, label, cubin);
  } catch (const Error& error) {
    static std::atomic_flag warned;
    if (warned.test_and_set()) return;
    base::warn(fmt::format("{}; to keep compiled kernels, set RIDGELINE_CACHE to a writable folder", error.what()));
  }
}

fs::path cached_file(const std::string& key) {
  return base::cache_folder() / "cubins" / (key + std::string(kExtension));
}

fs::path shipped_file(const std::string& name, const arch::Architecture& architecture) {
  return base::resource_folder() / "cubins" / architecture.target() / base::digest(name).append(kExtension);
}

[[noreturn]] void throw_miscoded(const Variant& variant) {
  const std::string why = fmt::format(
      "{} would end in an illegal instruction, as ptxas miscodes a cp.async that has .L2::cache_hint. Leave that out.",
      variant.kernel);
  throw CompileError(why, why);
}

// With bounds, NVRTC runs in a process of its own.
Cubin run_nvrtc_until_sound(Variant variant, const arch::Architecture& architecture, std::string_view trailer,
                            const std::optional<base::Bounds>& bounds) {
  Overlay overlay = includes_of(variant).overlay;
  std::vector<std::string> options = all_options(variant, architecture);
  if (!is_built_in(variant)) {
    overlay[kUnitName] = fmt::format("{}{}{}", include_line(variant.header), parameter_listing(variant), trailer);
    variant.header = kUnitName;
  }
  for (int attempt = 0; attempt < 2; ++attempt) {
    std::optional<Cubin> helped = bounds ? ask_helper(variant, overlay, options, *bounds) : std::nullopt;
    Cubin cubin = helped ? std::move(*helped) : run_nvrtc(variant, overlay, options);
    if (!has_miscoded_copy(cubin.image, architecture)) return cubin;
    options.emplace_back(kAvoidMiscodedCopies);
  }
  throw_miscoded(variant);
}

Cubin run_compiler(const Variant& variant, const arch::Architecture& architecture, const Inputs& inputs,
                   const std::optional<base::Bounds>& bounds) {
  const std::vector<std::string> files = inputs.own_files();
  const std::string guards = define_guards(variant, files);
  const EditedSources edited(variant, files);
  Cubin cubin = inputs.tool == Tool::nvcc
                    ? run_nvcc(edited.variant(), architecture, guards, bounds.value_or(kUsualBounds))
                    : run_nvrtc_until_sound(edited.variant(), architecture, guards, bounds);
  check_defines(variant, files, cubin.log);
  if (inputs.tool == Tool::nvcc && !variant.is_host_function && has_miscoded_copy(cubin.image, architecture)) {
    throw_miscoded(variant);
  }
  return cubin;
}

Cubin compile_inputs(const Variant& variant, const arch::Architecture& architecture, const Inputs& inputs,
                     const std::optional<base::Bounds>& bounds) {
  if (std::optional<Cubin> cached = read_cubin(cached_file(inputs.key), inputs.key)) return std::move(*cached);

  Cubin cubin = run_compiler(variant, architecture, inputs, bounds);
  // A file that was edited meanwhile would leave new code under the old key.
  if (inputs_of(variant, architecture, inputs.tool, bounds.value_or(kUsualBounds)).key == inputs.key) {
    store_or_warn(cached_file(inputs.key), inputs.key, cubin);
  }
  export_ptx(cubin);
  return cubin;
}

/// Whether NVRTC's parser failed for a reason other than the tiling. Host code or a system header may then be the
/// cause.
bool may_need_nvcc(const CompileError& error) {
  return base::contains(error.log(), " detected in the compilation of") &&
         !base::contains(error.what(), "static assertion failed");
}

/// Of two compilers that failed, the one with fewer errors has probably understood the source better.
bool says_more(const CompileError& by_nvcc, const CompileError& by_nvrtc) {
  return base::contains(by_nvrtc.log(), "catastrophic error") || base::contains(by_nvcc.log(), "ptxas ") ||
         error_lines(by_nvcc.log()).size() < error_lines(by_nvrtc.log()).size() ||
         !base::contains(by_nvcc.what(), "does not compile");
}

Cubin compile_within(const Variant& variant, const arch::Architecture& architecture,
                     const std::optional<base::Bounds>& bounds) {
  const Inputs inputs = inputs_of(variant, architecture, bounds.value_or(kUsualBounds));
  try {
    return compile_inputs(variant, architecture, inputs, bounds);
  } catch (const CompileError& by_nvrtc) {
    if (!variant.is_from_spec || inputs.tool == Tool::nvcc || !may_need_nvcc(by_nvrtc)) throw;
    try {
      const Inputs others = inputs_of(variant, architecture, Tool::nvcc, bounds.value_or(kUsualBounds));
      Cubin cubin = compile_inputs(variant, architecture, others, bounds);
      leave_to_nvcc(inputs);
      return cubin;
    } catch (const CompileError& by_nvcc) {
      throw CompileError(says_more(by_nvcc, by_nvrtc) ? by_nvcc : by_nvrtc);
    } catch (const Error&) {
      throw CompileError(by_nvrtc);  // There is no nvcc, or it cannot take NVRTC's flags.
    }
  }
}

}  // namespace

void throw_too_long(const Variant& variant, int cpu_seconds) {
  const std::string message = fmt::format("{} {} of {} s", variant.kernel, kTooLong, cpu_seconds);
  throw CompileError(message, message);
}

// The marks are those of an error at a line of the source, and of one from the assembler.
bool Outcome::would_fail_again() const {
  return base::contains(error, "): error") || base::contains(error, "error   :") || base::contains(error, kTooLong);
}

Outcome try_to_obtain(const Variant& variant, const arch::Architecture& architecture, const std::stop_token& stop,
                      int cpu_seconds) {
  try {
    std::optional<Cubin> shipped = find_shipped(variant, architecture);
    return {shipped ? std::move(*shipped) : compile_within(variant, architecture, base::Bounds{cpu_seconds, stop}), "",
            ""};
  } catch (const CompileError& error) {
    return {std::nullopt, error.what(), error.log()};
  } catch (const InputError& error) {
    return {std::nullopt, error.what(), error.what()};
  } catch (const std::exception& error) {
    return {std::nullopt, error.what(), ""};
  }
}

std::size_t job_count() {
  const std::string setting = base::environment("RIDGELINE_JOBS");
  std::size_t jobs = 0;
  std::from_chars(setting.data(), setting.data() + setting.size(), jobs);
  if (jobs > 0) return jobs;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return static_cast<std::size_t>(CPU_COUNT(&allowed));
  return std::max(1U, std::thread::hardware_concurrency());
}

Cubin compile(const Variant& variant, const arch::Architecture& architecture) {
  return compile_within(variant, architecture, std::nullopt);
}

std::optional<Cubin> find_shipped(const Variant& variant, const arch::Architecture& architecture) {
  const std::string name = to_string(variant);
  const std::optional<Cubin> sibling = read_cubin(shipped_file(variant.header, architecture), variant.header);
  return sibling ? read_cubin(shipped_file(name, architecture), name, image_of(*sibling)) : std::nullopt;
}

// A header's cubins are compressed against its first, since they share much code and NVRTC gives each a symbol for
// every constant in the headers.
void ship(std::span<const Variant> variants, const arch::Architecture& architecture, std::vector<Cubin> cubins) {
  std::map<std::string_view, std::string_view> siblings;
  for (std::size_t index = 0; index < variants.size(); ++index) {
    const std::string& header = variants[index].header;
    const std::string name = to_string(variants[index]);
    Cubin& cubin = cubins.at(index);
    cubin.ptx.clear();
    const auto [sibling, is_first] = siblings.emplace(header, image_of(cubin));
    if (is_first) write_cubin(shipped_file(header, architecture), header, cubin);
    write_cubin(shipped_file(name, architecture), name, cubin, sibling->second);
  }
}

void clear_shipped() { fs::remove_all(base::resource_folder() / "cubins"); }

std::optional<Cubin> find(const Variant& variant, const arch::Architecture& architecture) {
  if (std::optional<Cubin> shipped = find_shipped(variant, architecture)) return shipped;
  try {
    const std::optional<Inputs> inputs = recall_inputs(variant, architecture);
    return inputs ? read_cubin(cached_file(inputs->key), inputs->key) : std::nullopt;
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
