#include "measure/timing.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/format.h>

#include "gpu/device.hpp"
#include "measure/check.hpp"
#include "measure/memory.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::measure {
namespace {

constexpr double kColdBytes = 400e6;
constexpr double kColdL2Multiple = 4;
constexpr std::size_t kMinCopies = 2;
constexpr std::size_t kMaxCopies = 512;
constexpr std::size_t kAlignment = 512;  // as PyTorch's allocator gives

}  // namespace

std::optional<std::string> floor_refusal(double time_us, const arch::Work& work, const arch::Card& card) {
  constexpr double kFarUnder = 10;
  const std::array units{work.unit, arch::Unit::tensor_16, arch::Unit::tensor_fp8};
  const arch::Unit fastest =
      *std::ranges::max_element(units, {}, [&](arch::Unit unit) { return card.attainable.flops(unit); });
  const double floor_us = arch::roofline({work.flops, work.bytes, fastest}, card).floor_us;
  if (time_us * kFarUnder >= floor_us) return std::nullopt;
  return fmt::format(
      "{:.3g} us is far under the floor of {:.3g} us, so work is missing from the launches, or there is less of it "
      "than {:g} FLOPs over {:g} bytes (a spec's [work] says how much)",
      time_us, floor_us, work.flops, work.bytes);
}

Copies count_copies(double touched_bytes, std::size_t l2_bytes, std::size_t room) {
  const double cold_bytes = std::max(kColdBytes, kColdL2Multiple * static_cast<double>(l2_bytes));
  const auto wanted = static_cast<std::size_t>(std::ceil(cold_bytes / std::max(touched_bytes, 1.0)));
  const std::size_t count = std::max(kMinCopies, std::min({wanted, room, kMaxCopies}));
  return {.count = count, .cold = count >= wanted};
}

Timer::Timer(const plan::Op& op, std::uint64_t seed) : op_(&op) {
  const std::vector<plan::Buffer> buffers = op.buffers();
  const bool consumes = std::ranges::any_of(buffers, plan::is_consumed);
  for (const plan::Buffer& buffer : buffers) {
    offsets_.push_back(copy_bytes_);
    copy_bytes_ += (plan::byte_count(buffer) + kAlignment - 1) / kAlignment * kAlignment;
  }
  copy_bytes_ = std::max(copy_bytes_, kAlignment);
  require_memory(op, "timing on two copies of the buffers", (kMinCopies + (consumes ? 1 : 0)) * copy_bytes_);

  // What a kernel never touches, such as the unused end of a page, evicts nothing.
  const double touched = std::min(op.work().bytes, static_cast<double>(copy_bytes_));
  const std::size_t room = gpu::free_memory_bytes() / 2 / copy_bytes_;
  copies_ = count_copies(touched, gpu::current_device().card.l2_bytes, room);
  const std::size_t allocated = copies_.count + (consumes ? 1 : 0);
  memory_ = gpu::DeviceBuffer(allocated * copy_bytes_);

  gpu::memset(memory_.data(), kGarbageByte, copy_bytes_, stream_.get());
  op.fill(0, seed, addresses(0), stream_.get());
  for (std::size_t copy = 1; copy < allocated; ++copy) {
    gpu::copy(memory_.as<std::byte>() + copy * copy_bytes_, memory_.data(), copy_bytes_, stream_.get());
  }
  stream_.synchronize();
  if (consumes) restore_ = gpu::Graph::capture(stream_.get(), [&] { enqueue_restoring(buffers); });
}

/// The copy after the last is never launched on.
void Timer::enqueue_restoring(std::span<const plan::Buffer> buffers) const {
  const std::vector<void*> originals = addresses(copies_.count);
  for (std::size_t copy = 0; copy < copies_.count; ++copy) {
    const std::vector<void*> used = addresses(copy);
    for (std::size_t index = 0; index < buffers.size(); ++index) {
      if (plan::is_consumed(buffers[index]))
        gpu::copy(used[index], originals[index], plan::byte_count(buffers[index]), stream_.get());
    }
  }
}

std::vector<Timing> Timer::time(std::span<const plan::Prepared> contestants, Rounds rounds) const {
  std::size_t workspace_bytes = 0;
  for (const plan::Prepared& prepared : contestants) {
    workspace_bytes = std::max(workspace_bytes, prepared.plan.workspace_bytes);
  }
  require_memory(*op_, "the workspace", workspace_bytes);
  const gpu::DeviceBuffer workspace(workspace_bytes);
  workspace.memset(kGarbageByte, stream_.get());

  // Another language compiles, loads and allocates at its first launch, which a capture does not allow.
  for (const plan::Prepared& prepared : op_->foreign() != nullptr ? contestants : contestants.first(0)) {
    op_->launch(prepared, addresses(0), {}, stream_.get());
    gpu::synchronize_device();
  }

  std::vector<gpu::Graph> graphs;
  std::vector<Loop> loops;
  for (const plan::Prepared& prepared : contestants) {
    op_->set_up(prepared, addresses(0), stream_.get());
    graphs.push_back(gpu::Graph::capture(stream_.get(), [&] {
      for (std::size_t copy = 0; copy < copies_.count; ++copy) {
        enqueue_ordinary_kernel(stream_.get());
        op_->launch(prepared, addresses(copy), {workspace.data(), prepared.plan.workspace_bytes}, stream_.get());
      }
    }));
    if (is_launched_by_user(prepared.plan) && !prepared.plan.is_reference) require_work(graphs.back());
    loops.push_back({[&, index = loops.size()] { graphs[index].replay(stream_.get()); }, copies_.count});
    if (restore_) loops.back().restore = [&] { restore_->replay(stream_.get()); };
  }
  return time_loops(loops, stream_.get(), rounds);
}

/// The check proves a graph of its own. This one is on other buffers, which code that keeps the first addresses that it
/// was given would miss.
void Timer::require_work(const gpu::Graph& graph) const {
  const std::vector<plan::Buffer> buffers = op_->buffers();
  const auto output = std::ranges::find(buffers, plan::Role::out, &plan::Buffer::role);
  if (output == buffers.end()) return;
  const std::vector<void*> last = addresses(copies_.count - 1);
  void* const address = last[output - buffers.begin()];
  const std::size_t bytes = plan::byte_count(*output);
  gpu::synchronize_device();
  for (const Poison poison : {Poison::first, Poison::second}) {
    const std::uint8_t byte = poison_byte(output->type, poison);
    if (restore_) restore_->replay(stream_.get());
    gpu::memset(address, byte, bytes, stream_.get());
    copy_foreign_outputs(*op_, last, plan::Foreign::Copy::to_launch);
    graph.replay(stream_.get());
    copy_foreign_outputs(*op_, last, plan::Foreign::Copy::from_launch);
    const auto written = gpu::download<std::uint8_t>(address, bytes, stream_.get());
    if (std::ranges::any_of(written, [&](std::uint8_t found) { return found != byte; })) return;
  }
  throw Error(fmt::format(
      "the graph to be timed never writes {}; each call must launch on the stream and the buffers that it is given",
      output->name));
}

std::vector<void*> Timer::addresses(std::size_t copy) const {
  std::vector<void*> addresses(offsets_.size());
  std::ranges::transform(offsets_, addresses.begin(),
                         [&](std::size_t offset) { return memory_.as<std::byte>() + copy * copy_bytes_ + offset; });
  return addresses;
}

}  // namespace ridgeline::measure
