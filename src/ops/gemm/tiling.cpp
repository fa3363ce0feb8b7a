#include "ops/gemm/tiling.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>

#include "gemm/int4.hpp"
#include "runtime/ranges.hpp"

namespace ridgeline::ops::gemm {
namespace {

using Refusal = std::optional<std::string>;
using device::kBlockMStep;
using runtime::Range;
using sm90::ceil_div;
using sm90::round_up;

constexpr int kKiB = 1024;
constexpr int kSharedBytes = 227 * kKiB;
constexpr int kMaxBlockM = 256;

// In the order of their enumerations.
constexpr std::array kWeights{"plain", "int4", "bits"};
static_assert(static_cast<int>(Activation::swiglu) == static_cast<int>(device::Activation::swiglu));

constexpr std::array kRanges{Range{"features", device::kWgmmaM, 256, device::kWgmmaM},
                             Range{"tokens", device::kAtomRows, kMaxBlockM, device::kAtomRows},
                             Range{"panels", 1, 2, 1},
                             Range{"slabs", 1, 4, 1},
                             Range{"stages", 2, device::kMaxStages, 1},
                             Range{"multicast", 1, 2, 1},
                             Range{"split", 1, device::kMaxSplit, 1},
                             Range{"strip", 1, 64, 1}};

device::Tiling bare_kernel(const GemmClass& problem) {
  return {.weights = problem.weights, .bf16 = problem.bf16, .activation = problem.activation, .group = problem.group};
}

Refusal tile_refusal(const device::Tiling& kernel, int block_m) {
  if (kernel.weights == device::Weights::bits && kernel.block_m != 16 && kernel.block_m != 64 &&
      kernel.block_m != 128 && kernel.block_m != kMaxBlockM) {
    return fmt::format("tokens={} has no 1-bit kernel. Use 16, 64, 128 or 256.", kernel.block_m);
  }
  if (block_m % kBlockMStep != 0 && (block_m != device::kAtomRows || kernel.multicast > 1)) {
    return fmt::format("tokens={} has no kernel. Use a multiple of 16, or 8 with multicast=1.", block_m);
  }
  if (kernel.m64_tiles > 1 && kernel.weights == device::Weights::bits) return "panels=2 has no 1-bit kernel. Use 1.";
  if (kernel.block_n % (kernel.m64_tiles * device::kWgmmaM) != 0) {
    return fmt::format("features={} is an odd number of panels. Use 128 or 256, or panels=1.", kernel.block_n);
  }
  if (!std::has_single_bit(static_cast<unsigned>(kernel.k_blocks))) return "slabs=3 has no kernel. Use 1, 2 or 4.";
  return std::nullopt;
}

Refusal resource_refusal(const device::Tiling& kernel, int block_m) {
  if (kernel.needed_registers() > kernel.consumer_registers()) {
    return fmt::format("tokens={} needs {} registers a thread, and features={} leaves {}. Use fewer of either.",
                       block_m, kernel.needed_registers(), kernel.block_n, kernel.consumer_registers());
  }
  if (kernel.stages < kernel.consumers()) {
    return fmt::format("stages={} cannot hold the residual of features={}. Use at least {}.", kernel.stages,
                       kernel.block_n, kernel.consumers());
  }
  if (kernel.shared_bytes() > kSharedBytes) {
    const int most = kernel.stages - ceil_div(kernel.shared_bytes() - kSharedBytes, kernel.stage_bytes());
    return fmt::format(
        "{} stages of {} features and {} tokens need {} KiB of shared memory; a block may have {} KiB. {}",
        kernel.stages, kernel.block_n, block_m, ceil_div(kernel.shared_bytes(), kKiB), kSharedBytes / kKiB,
        most >= 2 ? fmt::format("Use {} stages.", most) : "Use a smaller tile.");
  }
  return std::nullopt;
}

}  // namespace

GemmClass GemmClass::of(const Call& call) {
  constexpr int kBlockKBits = 8 * device::kBlockKBytes;
  const auto grain = static_cast<std::int32_t>(std::bit_floor(static_cast<std::uint32_t>(call.m)) / 8);
  const auto straddles = [](const Rows& rows) {
    return rows.count > 1 && rows.stride_bytes() % device::kChunkBytes == 0 && straddles_lines(rows.stride_bytes());
  };
  return {
      .weights = call.weights(),
      .bf16 = call.dtype == DataType::bf16,
      .activation = static_cast<device::Activation>(call.activation),
      .group = call.b_int4 ? static_cast<int>(device::Int4Layout::of(0, 0, call.b_int4->group_size).group) : 0,
      .m = round_up(std::max(call.m, 1), std::max(grain, device::kAtomRows)),
      .n = round_up(std::max(call.n, 1), device::kWgmmaM),
      .k_blocks = ceil_div(call.k, call.bits ? kBlockKBits : device::kBlockK),
      .straddles = call.weights() == device::Weights::plain && (straddles(call.a_rows()) || straddles(call.b_rows()))};
}

std::string GemmClass::to_string() const {
  std::string kind = weights == device::Weights::bits ? "1-bit" : bf16 ? "bf16" : "fp16";
  if (group != 0) kind += fmt::format(" by int4 in groups of {}", group);
  return fmt::format("{}, m up to {}, n up to {}, {} slabs of k{}, activation {}", kind, m, n, k_blocks,
                     straddles ? " that straddle lines" : "",
                     kActivationNames.at(static_cast<std::size_t>(activation)));
}

device::Tiling GemmClass::kernel(const Shape& shape) const {
  device::Tiling kernel = bare_kernel(*this);
  kernel.block_n = shape.block_n;
  kernel.block_m = kernel.room_for(shape.block_m);
  kernel.m64_tiles = shape.m64_tiles;
  kernel.k_blocks = shape.k_blocks;
  kernel.multicast = shape.multicast;
  const int room = (kSharedBytes + kKiB) / shape.blocks - kKiB - kernel.shared_bytes();
  kernel.stages = std::clamp(room / kernel.stage_bytes(), 2, device::kMaxStages);
  return kernel;
}

GemmTiling GemmTiling::of(const GemmClass& problem, const plan::Tiling& named) {
  const auto value = [&](std::string_view name) { return static_cast<int>(named.at(name)); };
  GemmTiling tiling{bare_kernel(problem), value("tokens"), value("split"), value("strip")};
  tiling.kernel.block_n = value("features");
  tiling.kernel.block_m = tiling.kernel.room_for(tiling.block_m);
  tiling.kernel.m64_tiles = value("panels");
  tiling.kernel.k_blocks = value("slabs");
  tiling.kernel.stages = value("stages");
  tiling.kernel.multicast = value("multicast");
  return tiling;
}

Refusal GemmTiling::refusal(const GemmClass& problem, const plan::Tiling& named,
                            const arch::Architecture& architecture) {
  using arch::Feature;
  if (Refusal why = arch::feature_refusal(
          architecture, {Feature::wgmma, Feature::tma, Feature::multicast, Feature::dependent_launch})) {
    return why;
  }
  if (Refusal why = runtime::range_refusal(kRanges, named)) return why;
  return of(problem, named).refusal(problem);
}

Refusal GemmTiling::refusal(const GemmClass& problem) const {
  constexpr std::int32_t kMaxSplitTiles = 1 << 16;
  if (Refusal why = tile_refusal(kernel, block_m)) return why;
  if (Refusal why = resource_refusal(kernel, block_m)) return why;
  if (split == 1) return std::nullopt;
  if (kernel.multicast > 1) return "a cluster either splits K or multicasts. Use split=1 or multicast=1.";
  if (!kernel.can_split()) {
    return fmt::format("stages={} has no room for the partial sums of a split. Use more, or split=1.", kernel.stages);
  }
  if (schedule(problem.m, problem.n, problem.k_blocks, 1).work_tiles > kMaxSplitTiles) {
    return fmt::format("a split takes at most {} tiles. Use split=1.", kMaxSplitTiles);
  }
  return std::nullopt;
}

plan::Tiling GemmTiling::named() const {
  return {{"features", kernel.block_n},
          {"tokens", block_m},
          {"panels", kernel.m64_tiles},
          {"slabs", kernel.k_blocks},
          {"stages", kernel.stages},
          {"multicast", kernel.multicast},
          {"split", split},
          {"strip", raster_rows}};
}

compile::Variant GemmTiling::variant(std::string_view last) const {
  compile::Variant variant{
      "gemm/gemm.cuh",
      fmt::format("{0}::multiply<{0}::Tiling{{{0}::Weights::{1}, {2}, {0}::Activation::{3}, {4}}}{5}{6}>",
                  "ridgeline::matmul", kWeights.at(static_cast<std::size_t>(kernel.weights)), kernel.bf16,
                  kActivationNames.at(static_cast<std::size_t>(kernel.activation)),
                  fmt::join({kernel.group, kernel.block_n, kernel.block_m, kernel.m64_tiles, kernel.k_blocks,
                             kernel.stages, kernel.multicast},
                            ", "),
                  last.empty() ? "" : ", ", last)};
  // CuTe's other atoms take a second to read.
  if (kernel.room_for(kernel.block_m - kBlockMStep) == kernel.block_m ||
      !std::has_single_bit(static_cast<unsigned>(kernel.block_m))) {
    variant.defines.emplace_back("CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED");
  }
  return variant;
}

device::Schedule GemmTiling::schedule(std::int32_t m, std::int32_t n, std::int32_t k_blocks, int sm_count) const {
  return device::Schedule::of(ceil_div(m, block_m * kernel.b_multicast()),
                              ceil_div(n, kernel.block_n * kernel.a_multicast()), ceil_div(k_blocks, kernel.k_blocks),
                              raster_rows, split, std::max(sm_count * kernel.blocks_per_sm() / kernel.multicast, 1));
}

gpu::LaunchShape GemmTiling::shape(const device::Schedule& schedule) const {
  const auto size = [](int value) { return static_cast<std::uint32_t>(value); };
  return {.grid = {size(std::max(schedule.clusters, 1) * cluster())},
          .block = {size(kernel.threads())},
          .cluster = {size(cluster())},
          .shared_bytes = size(kernel.shared_bytes()),
          .dependent_launch = true};
}

}  // namespace ridgeline::ops::gemm
