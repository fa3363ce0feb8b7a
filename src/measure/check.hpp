// Checks an op's kernels against its reference, on the current device.
//
//   const Checker checker(op);
//   const Verdict verdict = checker.check(plan::prepare(op.plan(tiling, card)));
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "measure/compare.hpp"
#include "measure/memory.hpp"
#include "plan/op.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::measure {

/// The seed of inputs whose outputs are never checked. They only have to be valid, and to differ from all others.
inline constexpr std::uint64_t kDecoySeed = ~std::uint64_t{0};

/// The reference gave no result, which says nothing about the kernel.
class ReferenceError : public InputError {
 public:
  using InputError::InputError;
};

struct CheckOptions {
  std::uint64_t seed = 1;
  /// The size of the guard band on each side of every buffer. With 0, compute-sanitizer sees the buffers' true bounds.
  std::size_t guard_bytes = std::size_t{64} * 1024;
  /// For an op without a reference. If false, only faults and stray writes are found.
  bool holds_to_default = true;
  bool replays = true;  ///< If false, nothing is launched from a graph.
};

/// What a check holds outputs to, as records name it: "reference", or "default tiling A=1,B=2".
std::string checked_against(const plan::Op& op, const arch::Card& card);

/// Whether a user's code does the launching, and so may miss the stream or the buffers that it is given.
bool is_launched_by_user(const plan::Plan& plan);

/// `Foreign::copy_outputs` once the device is idle, or nothing if `op` is not foreign.
void copy_foreign_outputs(const plan::Op& op, plan::Addresses buffers, plan::Foreign::Copy direction);

class Checker {
 public:
  /// Computes the reference for each kind of input. `op` must outlive the checker, and its `fill` must give the same
  /// bytes for the same kind and seed. Throws an InputError if the problem does not fit in the device's memory, and a
  /// ReferenceError if the reference fails.
  explicit Checker(const plan::Op& op, CheckOptions options = {});

  /// Launches on each kind of input, with poisoned outputs and a workspace of garbage, and then from a graph, as the
  /// timer does. Fails on a wrong or unwritten output, a write beside any buffer, a change to an input, or work that
  /// the graph lacks. The error of a pass is that of the first output on the first kind of input. Without a reference,
  /// the first call runs the default tiling too, and every call fails if that does. Throws an Error if a kernel faults.
  [[nodiscard]] Verdict check(const plan::Prepared& prepared) const;

 private:
  /// What one buffer should hold after a launch.
  struct Expectation {
    std::vector<double> output;
    std::string input_digest;
  };
  using Expectations = std::vector<Expectation>;

  enum class Pass : bool { direct, replayed };

  void fill(std::size_t kind) const;
  void poison_outputs(Poison poison) const;
  void launch(const plan::Prepared& prepared, std::size_t kind, Poison poison, const GuardedBuffer& workspace) const;
  [[nodiscard]] GuardedBuffer workspace_for(const plan::Prepared& prepared) const;
  [[nodiscard]] Expectations expect(std::size_t kind) const;
  [[nodiscard]] std::vector<std::vector<double>> run_reference(Poison poison) const;
  void require_written(std::size_t kind, const std::vector<std::vector<double>>& outputs) const;
  [[nodiscard]] Verdict adopt_default() const;
  [[nodiscard]] std::vector<std::byte> contents(std::size_t buffer) const;
  [[nodiscard]] bool is_watched(std::size_t buffer, Pass pass) const;
  [[nodiscard]] std::string digest(std::size_t buffer) const;
  [[nodiscard]] std::string stray_write(const Expectations& expectations, const GuardedBuffer& workspace,
                                        Pass pass) const;
  [[nodiscard]] Verdict judge(const Expectations& expectations, const GuardedBuffer& workspace, Pass pass) const;
  [[nodiscard]] Verdict check_launches(const plan::Prepared& prepared) const;
  [[nodiscard]] Verdict check_replay(const plan::Prepared& prepared, const GuardedBuffer& workspace) const;

  const plan::Op* op_;
  CheckOptions options_;
  std::vector<plan::Buffer> buffers_;
  gpu::OwnedStream stream_;
  std::vector<GuardedBuffer> memory_;
  std::vector<void*> addresses_;
  // The default tiling may hang or fault like any other, so it runs within a check, which has a time limit.
  mutable std::vector<Expectations> kinds_;
  mutable std::optional<Verdict> default_verdict_;
};

}  // namespace ridgeline::measure
