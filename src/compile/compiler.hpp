// The one road from source to cubin. Needs no GPU and no driver, and is thread-safe.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "arch/architecture.hpp"
#include "compile/cubin.hpp"
#include "compile/keys.hpp"
#include "compile/variant.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::compile {

/// The source does not compile. `what` is the first error.
class CompileError : public Error {
 public:
  CompileError(const std::string& message, std::string log) : Error(message), log_(std::move(log)) {}
  [[nodiscard]] const std::string& log() const { return log_; }

 private:
  std::string log_;
};

/// Throws the error for a compiler that reached its CPU time limit.
[[noreturn]] void throw_too_long(const Variant& variant, int cpu_seconds);

/// The shipped cubin if there is one, else `compile`.
Cubin obtain(const Variant& variant, const arch::Architecture& architecture);

/// The shipped or cached cubin, if there is one. Never compiles, and does not mind if NVRTC is absent.
std::optional<Cubin> find(const Variant& variant, const arch::Architecture& architecture);

/// The cubin that was compiled with Ridgeline, found by the variant's name. Needs no NVRTC.
std::optional<Cubin> find_shipped(const Variant& variant, const arch::Architecture& architecture);
/// For the build: makes `find_shipped` find each variant's cubin.
void ship(std::span<const Variant> variants, const arch::Architecture& architecture, std::vector<Cubin> cubins);
/// For the build: makes `find_shipped` find nothing.
void clear_shipped();

/// From the cubin cache, else through NVRTC and into the cache. Throws a CompileError, or an Error without NVRTC.
Cubin compile(const Variant& variant, const arch::Architecture& architecture);

struct Outcome {
  std::optional<Cubin> cubin;
  std::string error;  ///< one line, when there is no cubin
  std::string log;    ///< all that the compiler said, when there is no cubin; empty if it never ran

  /// Whether the variant is to blame for the failure, and not, say, a signal or a full disk.
  [[nodiscard]] bool would_fail_again() const;
};

/// The CPU time limit of one variant in a batch. A tiling that unrolls without end must not hold up a search.
inline constexpr int kMaxCompileSeconds = 300;

/// $RIDGELINE_JOBS, else the number of cores.
std::size_t job_count();

/// `obtain` in another process, which is ended past `cpu_seconds` or when `stop` asks.
Outcome try_to_obtain(const Variant& variant, const arch::Architecture& architecture, const std::stop_token& stop = {},
                      int cpu_seconds = kMaxCompileSeconds);

/// Is called as each variant finishes, one call at a time, on any thread. Must not throw.
using Progress = std::function<void(std::size_t index, const Outcome& outcome)>;

/// `try_to_obtain` on `job_count` threads, with outcomes in the order of `variants`. One failure does not stop the
/// rest.
std::vector<Outcome> obtain_all(std::span<const Variant> variants, const arch::Architecture& architecture,
                                const Progress& progress = {});

}  // namespace ridgeline::compile
