// Times an op's kernels on the current device, with a cold L2.
//
// One graph launches the kernels on enough distinct copies of the buffers that none stays in L2. Buffers that a launch
// consumes are restored before each replay, off the clock.
//
//   const Timer timer(op);
//   const double us = timer.time(prepared).median_us;
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gpu/handles.hpp"
#include "measure/stopwatch.hpp"
#include "plan/op.hpp"

namespace ridgeline::measure {

/// Why `time_us` cannot be believed, if it is under a tenth of the floor. FLOPs count at the rate of the card's fastest
/// unit, since a spec's unit is often a guess.
std::optional<std::string> floor_refusal(double time_us, const arch::Work& work, const arch::Card& card);

struct Copies {
  std::size_t count = 0;
  bool cold = false;  ///< false if too few could be made to be sure that none stays in L2
};

/// At least two copies, which together touch 400 MB and four times L2, as far as `room` and a cap of 512 allow.
Copies count_copies(double touched_bytes, std::size_t l2_bytes, std::size_t room);

class Timer {
 public:
  /// Fills the copies with the first kind of input. `op` must outlive the timer. Throws an InputError if two copies do
  /// not fit in the device's memory.
  explicit Timer(const plan::Op& op, std::uint64_t seed = 1);

  [[nodiscard]] Copies copies() const { return copies_; }

  /// These throw an Error if a user's code gives a graph that leaves an output untouched.
  [[nodiscard]] Timing time(const plan::Prepared& prepared, Rounds rounds = {}) const {
    return time({&prepared, 1}, rounds).front();
  }
  [[nodiscard]] std::vector<Timing> time(std::span<const plan::Prepared> contestants, Rounds rounds = {}) const;

 private:
  [[nodiscard]] std::vector<void*> addresses(std::size_t copy) const;
  void enqueue_restoring(std::span<const plan::Buffer> buffers) const;
  void require_work(const gpu::Graph& graph) const;

  const plan::Op* op_;
  gpu::OwnedStream stream_;
  std::vector<std::size_t> offsets_;  ///< where each buffer starts within a copy
  std::size_t copy_bytes_ = 0;
  Copies copies_;
  gpu::DeviceBuffer memory_;
  std::optional<gpu::Graph> restore_;
};

}  // namespace ridgeline::measure
