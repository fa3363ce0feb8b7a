#include "ops/gemm/stationary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

#include "gemm/stationary.hpp"
#include "gpu/tensor_map.hpp"
#include "ops/gemm/placement.hpp"

namespace ridgeline::ops::gemm::stationary {
namespace {

using device::kAtomRows, device::kScaleBlock, device::kWarpBoxBytes, device::kWarpRows, device::Weights;
using sm90::ceil_div;

constexpr std::array kBlockMs{8, 16, device::kMaxStationaryRows};
/// The grid's y has the tiles of columns.
constexpr std::int32_t kMaxColumns = 1 << 18;

struct Slicing {
  int blocks;
  int split;
};
/// Those that ship. They fit a K of 1,024, 1,536, 2,048, 6,144 and 7,168, and serve any below one of those.
constexpr std::array kSlicings{Slicing{4, 2}, Slicing{6, 2}, Slicing{8, 2}, Slicing{6, 8}, Slicing{7, 8}};

std::optional<Slicing> shipped_slicing(std::int32_t k, int split) {
  const auto* const found = std::ranges::find_if(
      kSlicings, [&](Slicing each) { return each.split == split && each.blocks * split * kScaleBlock >= k; });
  return found != kSlicings.end() ? std::optional(*found) : std::nullopt;
}

int slice_blocks_of(std::int32_t k, int split) {
  return shipped_slicing(k, split).value_or(Slicing{ceil_div(k / kScaleBlock, split), split}).blocks;
}

compile::Variant variant_of(Weights weights, int block_m, Slicing slicing) {
  return {"gemm/stationary.cuh",
          fmt::format("{0}::stationary<{0}::StationaryTiling{{{0}::Weights::{1}, {2}, {3}, {4}}}>", "ridgeline::matmul",
                      weights == Weights::fp8 ? "fp8" : "plain", block_m, slicing.blocks, slicing.split)};
}

int boxes_of(Weights weights) { return weight_bits(weights) / 8; }

/// With bf16 weights, a warp keeps its rows for the norm's `out`, and has registers for only eight.
bool has_kernel(Weights weights, int block_m) { return weights == Weights::fp8 || block_m == kAtomRows; }

/// How a tiling cuts a product.
struct Cut {
  int slice_blocks;
  int m16_tiles;
  int side_m16_tiles;  ///< They have about the bytes of the others.
  std::int32_t side_tiles;
  std::int32_t column_tiles;
  std::int32_t row_tiles;
  int weights_bytes;
  int shared_bytes;

  Cut(const GemmTiling& tiling, std::int32_t m, std::int32_t n, std::int32_t side_n, std::int32_t k)
      : slice_blocks(slice_blocks_of(k, tiling.split)),
        m16_tiles(tiling.kernel.block_n / kWarpRows),
        side_m16_tiles(side_n > 0 ? std::max(m16_tiles * boxes_of(tiling.kernel.weights) / 2, 1) : 0),
        side_tiles(side_n > 0 ? ceil_div(side_n, side_m16_tiles * kWarpRows) : 0),
        column_tiles(side_tiles + ceil_div(n, tiling.kernel.block_n)),
        row_tiles(ceil_div(m, tiling.block_m)),
        weights_bytes(std::max(m16_tiles * boxes_of(tiling.kernel.weights), 2 * side_m16_tiles) * slice_blocks *
                      kWarpBoxBytes),
        shared_bytes(device::kStationaryControlBytes + weights_bytes +
                     sm90::round_up(m16_tiles * tiling.block_m / kAtomRows, tiling.split) * device::kPacketBytes) {}

  static Cut of(const GemmTiling& tiling, const GemmClass& problem) {
    return {tiling, problem.m, problem.n, problem.side_n, problem.k_blocks * device::kBlockK};
  }
  static Cut of(const GemmTiling& tiling, const Call& call) {
    return {tiling, call.m, call.n, call.beside != nullptr ? call.beside->n : 0, call.k};
  }
};

/// Roughly what a tiling adds to the time after the earlier kernel, or none if its blocks take more than one wave.
std::optional<double> estimate_us(const GemmTiling& tiling, const GemmClass& problem, const arch::Card& card) {
  constexpr double kWeightBytesPerUs = 150e3;
  constexpr double kActivationBytesPerUs = 70e3;
  constexpr double kWideningUs = 0.1;  // These two are for one m16 tile.
  constexpr double kN8TileUs = 0.055;
  const Cut cut = Cut::of(tiling, problem);
  const std::int64_t blocks = std::int64_t{cut.column_tiles} * cut.row_tiles * tiling.split;
  if (blocks > sms_in_clusters(card.sm_count, tiling.split)) return std::nullopt;
  const double activations =
      2.0 * std::min(tiling.block_m, problem.m) * cut.slice_blocks * kScaleBlock * (problem.has_norm ? 2 : 1);
  const double each = (problem.weights == Weights::fp8 ? kWideningUs : 0) + kN8TileUs * tiling.block_m / kAtomRows;
  return cut.weights_bytes / kWeightBytesPerUs + activations / kActivationBytesPerUs + cut.m16_tiles * each;
}

gpu::TensorMap weights_map(const Rows& rows, int slice_blocks) {
  const auto wide = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  return gpu::encode_tensor_map(
      {.base = rows.data,
       .element = DataType::uint8,
       .rank = 3,
       .extents = {device::kBlockKBytes, wide(rows.count), wide(rows.width_bytes() / device::kBlockKBytes)},
       .stride_bytes = {0, wide(rows.stride_bytes()), device::kBlockKBytes},
       .box = {device::kBlockKBytes, kWarpRows, static_cast<std::uint32_t>(slice_blocks * rows.element_bytes)},
       .swizzle = gpu::Swizzle::bytes_128});
}

}  // namespace

bool can_serve(const Call& call) {
  const bool has_epilogue = call.scale != 1 || call.bias != nullptr || call.activation != Activation::none ||
                            call.residual.data != nullptr || call.has_user_epilogue();
  const auto stores_pairs = [](const Call& product) {
    const Rows out = product.out_rows();
    return product.n % 2 == 0 &&
           (std::bit_cast<std::int64_t>(out.data) | out.stride_bytes()) % (2 * std::int64_t{out.element_bytes}) == 0;
  };
  return call.dtype == DataType::bf16 && !has_epilogue && !call.batch && call.k % kScaleBlock == 0 &&
         call.k <= kScaleBlock * device::kMaxSplit * device::kMaxSliceBlocks && call.m <= device::kMaxStationaryRows &&
         call.n <= kMaxColumns && (call.norm.out.data == nullptr || !call.has_fp8_weights()) && stores_pairs(call) &&
         (call.beside == nullptr || stores_pairs(*call.beside));
}

std::optional<std::string> refusal(const GemmTiling& tiling, const GemmClass& problem) {
  const device::Tiling& kernel = tiling.kernel;
  if (!problem.allows_stationary) {
    return "with stages=1, 8 tokens or more need up to 32 rows of bf16, no epilogue, an even n, and a k that is a "
           "multiple of 128.";
  }
  if (std::ranges::find(kBlockMs, tiling.block_m) == kBlockMs.end() || kernel.block_n % kWarpRows != 0 ||
      tiling.split == 1 || kernel.m64_tiles * kernel.k_blocks * kernel.multicast != 1) {
    return "with stages=1, use 8, 16 or 32 tokens, features in 16s, a split, and 1 for panels, slabs and multicast.";
  }
  if (!has_kernel(kernel.weights, tiling.block_m)) return "with stages=1, bf16 weights need tokens=8.";
  const Cut cut = Cut::of(tiling, problem);
  if (cut.slice_blocks > device::kMaxSliceBlocks) return "with stages=1, a block takes 1,024 of K. Use a larger split.";
  if (cut.shared_bytes > device::kMaxSharedBytes)
    return "the weights do not fit in shared memory. Use fewer features, a larger split, or more stages.";
  return std::nullopt;
}

compile::Variant variant(const GemmTiling& tiling, std::int32_t k) {
  return variant_of(tiling.kernel.weights, tiling.block_m, {slice_blocks_of(k, tiling.split), tiling.split});
}

std::vector<compile::Variant> shipped() {
  std::vector<compile::Variant> variants;
  for (const Weights weights : {Weights::plain, Weights::fp8}) {
    for (const int block_m : kBlockMs) {
      if (!has_kernel(weights, block_m)) continue;
      for (const Slicing slicing : kSlicings) variants.push_back(variant_of(weights, block_m, slicing));
    }
  }
  return variants;
}

std::vector<GemmTiling> tilings(const GemmClass& problem, const arch::Card& card) {
  if (!problem.allows_stationary) return {};
  std::vector<std::pair<double, GemmTiling>> ranked;
  GemmTiling tiling{{.weights = problem.weights, .fp32_out = problem.fp32_out}};
  device::Tiling& kernel = tiling.kernel;
  kernel.stages = 1;
  tiling.fuses_norm = problem.has_norm;
  for (const int block_m : kBlockMs) {
    if (block_m > kBlockMs.front() && block_m >= 2 * problem.m) break;
    tiling.block_m = kernel.block_m = block_m;
    for (kernel.block_n = kWarpRows; kernel.block_n <= device::kMaxM16Tiles * kWarpRows; kernel.block_n += kWarpRows) {
      for (tiling.split = 2; tiling.split <= device::kMaxSplit; ++tiling.split) {
        if (!shipped_slicing(problem.k_blocks * device::kBlockK, tiling.split) || refusal(tiling, problem)) continue;
        if (const std::optional time = estimate_us(tiling, problem, card)) ranked.emplace_back(*time, tiling);
      }
    }
  }
  std::ranges::stable_sort(ranked, {}, &decltype(ranked)::value_type::first);
  std::vector<GemmTiling> best(ranked.size());
  std::ranges::transform(ranked, best.begin(), &decltype(ranked)::value_type::second);
  return best;
}

std::optional<GemmTiling> default_tiling(const GemmClass& problem, const arch::Card& card) {
  if (!problem.has_norm && !problem.constant_weights) return std::nullopt;
  const std::vector<GemmTiling> all = tilings(problem, card);
  return all.empty() ? std::nullopt : std::optional(all.front());
}

gpu::LaunchShape shape(const Call& call, const GemmTiling& tiling) {
  const auto size = [](int value) { return static_cast<std::uint32_t>(std::max(value, 1)); };
  const Cut cut = Cut::of(tiling, call);
  return {.grid = {size(tiling.split), size(cut.column_tiles), size(cut.row_tiles)},
          .block = {size((cut.slice_blocks + 1) * device::kWarp)},
          .cluster = {size(tiling.split)},
          .shared_bytes = size(cut.shared_bytes),
          .dependent_launch = true,
          .leaves_room = true};
}

void launch(const Call& call, const Staging& staging, const GemmTiling& tiling, gpu::Kernel kernel,
            std::uint64_t b_policy, Stream stream) {
  constexpr int kBytesInFlight = 40 * 1024;
  const Cut cut = Cut::of(tiling, call);
  const auto output = [](const Call& product, int m16_tiles) {
    return device::StationaryOutput{product.out.data, product.m > 1 ? product.out.stride : 0, product.n, m16_tiles};
  };
  device::StationaryParams params{.side_tiles = cut.side_tiles,
                                  .outputs = {output(call, cut.m16_tiles)},
                                  .k_blocks = call.k / kScaleBlock,
                                  .tiles_in_flight = ceil_div(kBytesInFlight * cut.m16_tiles, cut.weights_bytes),
                                  // A copy that a pass makes is not constant.
                                  .constant_weights = call.constant_weights && staging.b.data == call.b.data,
                                  .fp32_out = call.fp32_out,
                                  .b_policy = b_policy,
                                  .inbox_offset = device::kStationaryControlBytes + cut.weights_bytes,
                                  .b_scales = {call.b_scales.data, 0, call.b_scales.row_stride, call.b_scales.k_stride},
                                  .a = static_cast<const device::u16*>(staging.a.data),
                                  .a_stride = staging.a.stride_bytes() / staging.a.element_bytes,
                                  .m = call.m,
                                  .inverse_k = 1.0F / static_cast<float>(call.k),
                                  .norm = norm_of(call)};
  device::StationaryMaps<gpu::TensorMap> maps{{weights_map(staging.b, cut.slice_blocks)}};
  if (call.beside != nullptr) {
    params.outputs[1] = output(*call.beside, cut.side_m16_tiles);
    maps.weights[1] = weights_map(call.beside->b_rows(), cut.slice_blocks);
  }
  gpu::launch(kernel, shape(call, tiling), stream, params, maps);
}

}  // namespace ridgeline::ops::gemm::stationary
