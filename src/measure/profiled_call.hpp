// One copy of an op's buffers, on which a profiler can have the same call made again and again.
#pragma once

#include <vector>

#include "gpu/handles.hpp"
#include "measure/counters.hpp"
#include "plan/op.hpp"

namespace ridgeline::measure {

class ProfiledCall {
 public:
  /// Fills the buffers as the timer does. Both arguments must outlive it. Throws a NoCountersError if the memory
  /// does not suffice.
  ProfiledCall(const plan::Op& op, const plan::Prepared& prepared);

  /// Restores the buffers that a launch consumes, and leaves none of the op's data in L2.
  void reset() const;
  void enqueue() const;
  /// Waits for the call, too.
  void launch() const;
  /// An ordinary kernel and then the call, to be replayed on `stream`.
  [[nodiscard]] gpu::Graph capture() const;
  [[nodiscard]] Stream stream() const { return stream_.get(); }

  [[nodiscard]] Replay replay() const {
    return {[this] { reset(); }, [this] { launch(); }};
  }
  [[nodiscard]] plan::Addresses addresses() const { return addresses_; }

 private:
  const plan::Op* op_;
  const plan::Prepared* prepared_;
  gpu::OwnedStream stream_;
  std::vector<gpu::DeviceBuffer> buffers_;
  std::vector<gpu::DeviceBuffer> originals_;  ///< empty unless the buffer is consumed
  std::vector<void*> addresses_;
  gpu::DeviceBuffer workspace_;
  gpu::DeviceBuffer filler_;
};

}  // namespace ridgeline::measure
