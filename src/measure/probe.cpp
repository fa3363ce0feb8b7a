#include "measure/probe.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>

#include "arch/roofline.hpp"
#include "gpu/device.hpp"
#include "plan/plan.hpp"
#include "probe/sizes.hpp"
#include "ridgeline/error.hpp"
#include "spec/values.hpp"

namespace ridgeline::measure {
namespace {

using probe::kChunkBytes;
using probe::kThreads;

constexpr double kFlopsPerStep = 2;
constexpr std::uint32_t kTwoBf16Ones = 0x3F803F80;

compile::Variant variant(std::string_view kernel) {
  return {kernel == "multiply_wgmma" ? "probe/wgmma.cuh" : "probe/rates.cuh",
          fmt::format("ridgeline::probe::{}", kernel)};
}

/// mma.sync runs below the peak of a card that has a newer instruction.
std::optional<std::string_view> tensor_kernel(const arch::Architecture& architecture) {
  if (architecture.has(arch::Feature::wgmma)) return "multiply_wgmma";
  if (architecture.has(arch::Feature::tcgen05) || !architecture.has(arch::Feature::cp_async)) return std::nullopt;
  return "multiply_mma";
}

/// A grid of exactly one full wave of blocks.
gpu::LaunchShape filling(gpu::Kernel kernel, int sms) {
  gpu::LaunchShape shape{.block = {kThreads}};
  shape.grid.x = static_cast<std::uint32_t>(sms * gpu::max_active_blocks(kernel, shape));
  return shape;
}

/// Takes the shortest of several times, since a roof is what the card can do at best.
double best_us(Stream stream, const std::function<void()>& enqueue) {
  constexpr int kTimings = 5;
  const std::vector<gpu::Event> events(kTimings + 1);
  enqueue();  // Keeps the device busy while the rest is enqueued.
  events.front().record(stream);
  for (int timing = 1; timing <= kTimings; ++timing) {
    enqueue();
    events[timing].record(stream);
  }
  double best = std::numeric_limits<double>::infinity();
  for (int timing = 1; timing <= kTimings; ++timing)
    best = std::min(best, events[timing].microseconds_since(events[timing - 1]));
  return best;
}

class Probe {
 public:
  Probe(std::string_view kernel, const ProbeSizes& sizes, Stream stream)
      : name_(kernel),
        kernel_(plan::load(variant(kernel))),
        shape_(filling(kernel_, sizes.sms)),
        launch_us_(sizes.launch_us),
        stream_(stream),
        tallies_(threads() * sizeof(std::uint32_t)) {}

  [[nodiscard]] std::size_t threads() const { return shape_.grid.count() * kThreads; }

  void verify(const gpu::DeviceBuffer& ones, std::uint64_t steps_per_round) const {
    constexpr int kRounds = 2;
    launch(ones, kRounds);
    const std::vector<std::uint32_t> tallies = tallies_.download<std::uint32_t>(stream_);
    const std::uint64_t steps = std::accumulate(tallies.begin(), tallies.end(), std::uint64_t{0});
    if (steps != kRounds * steps_per_round)
      throw Error(fmt::format("the probe {} took {} steps in place of {}", name_, steps, kRounds * steps_per_round));
  }

  [[nodiscard]] double rounds_per_second(const gpu::DeviceBuffer& input) const {
    constexpr double kMostRounds = 1 << 20;
    constexpr double kLongEnough = 0.5;
    for (double rounds = 1;;) {
      const double us = std::max(best_us(stream_, [&] { launch(input, static_cast<int>(rounds)); }), 1.0);
      if (us >= kLongEnough * launch_us_ || rounds >= kMostRounds) return rounds / us * arch::kMicrosecondsPerSecond;
      rounds = std::min(std::ceil(rounds * launch_us_ / us), kMostRounds);
    }
  }

 private:
  void launch(const gpu::DeviceBuffer& input, int rounds) const {
    gpu::launch(kernel_, shape_, stream_, input.data(), std::uint64_t{input.bytes() / kChunkBytes}, rounds,
                tallies_.data());
  }

  std::string_view name_;
  gpu::Kernel kernel_;
  gpu::LaunchShape shape_;
  double launch_us_;
  Stream stream_;
  gpu::DeviceBuffer tallies_;
};

double bytes_per_second(std::size_t bytes, const ProbeSizes& sizes, Stream stream) {
  const gpu::DeviceBuffer buffer(bytes / kChunkBytes * kChunkBytes);
  buffer.memset(1, stream);
  const Probe probe("read_global", sizes, stream);
  probe.verify(buffer, buffer.bytes() / kChunkBytes);
  return probe.rounds_per_second(buffer) * static_cast<double>(buffer.bytes());
}

std::vector<std::uint32_t> operands_of(std::uint32_t word) {
  return std::vector(probe::kOperandChunks * kChunkBytes / sizeof(word), word);
}

/// Tensor cores draw less power on constants, and so keep a clock that no real product gets.
std::vector<std::uint32_t> random_bf16() {
  constexpr spec::Format kBf16{.bits = 16, .exponent_bits = 8};
  std::vector<std::uint32_t> words = operands_of(0);
  std::uint64_t index = 0;
  const auto draw = [&] { return spec::encode(kBf16, spec::fill_value({spec::Pattern::normal}, 1, index++)); };
  for (std::uint32_t& word : words) {
    const std::uint64_t low = draw();
    word = static_cast<std::uint32_t>(draw() << static_cast<unsigned>(kBf16.bits) | low);
  }
  return words;
}

double steps_per_second(std::string_view kernel, int steps_per_thread, std::uint32_t one, const ProbeSizes& sizes,
                        Stream stream) {
  const auto operands = gpu::DeviceBuffer::from(operands_of(one), stream);
  const Probe probe(kernel, sizes, stream);
  const std::uint64_t steps = probe.threads() * static_cast<std::uint64_t>(steps_per_thread);
  probe.verify(operands, steps);
  if (one == kTwoBf16Ones) operands.upload(random_bf16(), stream);
  return probe.rounds_per_second(operands) * static_cast<double>(steps);
}

double launch_us(Stream stream) {
  constexpr int kLaunches = 200;
  const gpu::Kernel kernel = plan::load(variant("nothing"));
  const gpu::Graph graph = gpu::Graph::capture(stream, [&] {
    for (int launch = 0; launch < kLaunches; ++launch) gpu::launch(kernel, {}, stream);
  });
  return best_us(stream, [&] { graph.replay(stream); }) / kLaunches;
}

}  // namespace

ProbeSizes probe_sizes(const arch::Card& card) {
  constexpr std::size_t kDramL2s = 32;
  constexpr std::size_t kPartsOfL2 = 4;  // Each half of a large L2 keeps its own copy.
  constexpr double kLaunchUs = 4000;
  return {std::min(kDramL2s * card.l2_bytes, gpu::free_memory_bytes() / 2), card.l2_bytes / kPartsOfL2, card.sm_count,
          kLaunchUs};
}

std::vector<compile::Variant> probe_variants(const arch::Architecture& architecture) {
  std::vector<compile::Variant> variants;
  if (const auto kernel = tensor_kernel(architecture)) variants.push_back(variant(*kernel));
  for (const char* kernel : {"read_global", "read_shared", "multiply_fp32", "nothing"})
    variants.push_back(variant(kernel));
  return variants;
}

Roofs probe_roofs(const ProbeSizes& sizes) {
  const gpu::OwnedStream owned;
  Stream stream = owned.get();
  const auto tensor = tensor_kernel(*gpu::current_device().card.architecture);
  // The tensor cores come last of the rates, since their power lowers the clock for a while.
  Roofs roofs{.dram_bytes = bytes_per_second(sizes.dram_bytes, sizes, stream),
              .l2_bytes = bytes_per_second(sizes.l2_bytes, sizes, stream),
              .shared_bytes = kChunkBytes * steps_per_second("read_shared", probe::kSharedSteps, 1, sizes, stream),
              .fp32_flops = kFlopsPerStep * steps_per_second("multiply_fp32", probe::kFp32Steps, 1, sizes, stream),
              .launch_us = launch_us(stream)};
  if (tensor)
    roofs.tensor_16_flops = kFlopsPerStep * steps_per_second(*tensor, probe::kTensorSteps, kTwoBf16Ones, sizes, stream);
  return roofs;
}

void read_through_l2(const gpu::DeviceBuffer& buffer, Stream stream) {
  const gpu::Kernel kernel = plan::load(variant("read_global"));
  void* const no_tallies = nullptr;
  gpu::launch(kernel, filling(kernel, gpu::current_device().card.sm_count), stream, buffer.data(),
              std::uint64_t{buffer.bytes() / kChunkBytes}, 1, no_tallies);
}

}  // namespace ridgeline::measure
