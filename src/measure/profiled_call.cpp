#include "measure/profiled_call.hpp"

#include "gpu/device.hpp"
#include "measure/memory.hpp"
#include "measure/probe.hpp"
#include "measure/stopwatch.hpp"

namespace ridgeline::measure {

ProfiledCall::ProfiledCall(const plan::Op& op, const plan::Prepared& prepared) : op_(&op), prepared_(&prepared) {
  constexpr std::size_t kFillerL2s = 3;
  const std::size_t filler_bytes = kFillerL2s * gpu::current_device().card.l2_bytes;
  const std::vector<plan::Buffer> buffers = op.buffers();
  std::size_t bytes = filler_bytes + prepared.plan.workspace_bytes;
  for (const plan::Buffer& buffer : buffers) bytes += plan::byte_count(buffer) * (plan::is_consumed(buffer) ? 2 : 1);
  try {
    require_memory(op, "profiling", bytes);
  } catch (const InputError& error) {
    throw NoCountersError(error.what());
  }

  const auto garbage = [this](std::size_t size) {
    gpu::DeviceBuffer buffer(size);
    buffer.memset(kGarbageByte, stream_.get());
    return buffer;
  };
  workspace_ = garbage(prepared.plan.workspace_bytes);
  filler_ = garbage(filler_bytes);
  for (const plan::Buffer& buffer : buffers)
    addresses_.push_back(buffers_.emplace_back(garbage(plan::byte_count(buffer))).data());
  op.fill(0, 1, addresses_, stream_.get());
  op.set_up(prepared, addresses_, stream_.get());
  originals_.resize(buffers.size());
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    if (!plan::is_consumed(buffers[index])) continue;
    originals_[index] = gpu::DeviceBuffer(buffers_[index].bytes());
    originals_[index].copy_from(buffers_[index], stream_.get());
  }
  stream_.synchronize();
  // Another language may run kernels of its own at the first launch, as an autotuner does.
  if (op.foreign() != nullptr) launch();
}

void ProfiledCall::reset() const {
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    if (originals_[index].bytes() > 0) buffers_[index].copy_from(originals_[index], stream_.get());
  }
  // L2 is flushed by reading, since lines that were written would be charged to the kernel that evicts them.
  read_through_l2(filler_, stream_.get());
  stream_.synchronize();
}

void ProfiledCall::enqueue() const {
  op_->launch(*prepared_, addresses_, {workspace_.data(), workspace_.bytes()}, stream_.get());
}

void ProfiledCall::launch() const {
  enqueue();
  stream_.synchronize();
}

gpu::Graph ProfiledCall::capture() const {
  return gpu::Graph::capture(stream_.get(), [this] {
    enqueue_ordinary_kernel(stream_.get());
    enqueue();
  });
}

}  // namespace ridgeline::measure
