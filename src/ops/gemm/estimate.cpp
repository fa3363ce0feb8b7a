#include "ops/gemm/estimate.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/cost_model.hpp"

namespace ridgeline::ops::gemm {
namespace {

using device::Weights;

constexpr double kMemoryShare = 0.962;  // of the card's rate
constexpr double kH100Sms = 132;
// The SMs that clusters of 1 to 8 blocks can fill, since a cluster lies within one group of SMs.
constexpr std::array kH100SmsInClusters{132, 132, 117, 120, 110, 102, 105, 120};

double weights_rows(const device::Tiling& kernel) {
  return 1.0 * (kernel.loaded_bytes() - kernel.a_bytes()) / (kernel.k_blocks * device::kBlockKBytes);
}

double arithmetic_us(const GemmTiling& tiling, double busy, const arch::Card& card, const Costs& costs) {
  const device::Tiling& kernel = tiling.kernel;
  const int m64_tiles = kernel.block_n / device::kWgmmaM;
  const double per_token =
      costs.tensor_per_token * tensor_slowdown(card) * (kernel.m64_tiles > 1 ? 1 + costs.second_m64_tile : 1);
  if (kernel.weights == Weights::int4) {
    const double of_tokens = costs.widening_per_token * tiling.block_m;
    return std::max({m64_tiles * tiling.block_m * per_token, m64_tiles * (costs.widening + of_tokens),
                     costs.lone_widening + of_tokens});
  }
  // A narrow wgmma waits for its weights from shared memory.
  const int least = kernel.weights == Weights::plain ? (device::kWgmmaM + tiling.block_m) / 2 : 0;
  return m64_tiles * std::max(tiling.block_m, least) * per_token * (1 + costs.throttling * busy);
}

double fp8_arithmetic_us(const GemmTiling& tiling, const arch::Card& card, const Costs& costs, const Fp8Costs& fp8) {
  const device::Tiling& kernel = tiling.kernel;
  const int m64_tiles = kernel.consumers() * kernel.m64_tiles;
  const double width = kernel.wgmma_n();
  if (kernel.weights == Weights::fp8) {
    const double of_tokens = fp8.widening_per_token * width;
    if (!kernel.uses_wgmma())
      return std::max(m64_tiles * fp8.widening_by_warp, fp8.lone_widening_by_warp) + m64_tiles * of_tokens;
    return std::max({m64_tiles * width * costs.tensor_per_token * tensor_slowdown(card),
                     m64_tiles * (fp8.widening + of_tokens), fp8.lone_widening + of_tokens});
  }
  // A narrow wgmma waits for its other operand from shared memory.
  const double product = std::max(width, (device::kWgmmaM + width) / 2) * tensor_slowdown(card) *
                         (kernel.swapped ? fp8.swapped_per_token : fp8.unswapped_per_row);
  return std::max(m64_tiles * product,
                  kernel.doubles_sums()
                      ? fp8.overlapped_promotion + fp8.promotion_per_token * width
                      : kernel.m64_tiles * (product + fp8.promotion + fp8.promotion_per_token * width));
}

double fp8_stage_us(const GemmTiling& tiling, double busy, const arch::Card& card, const Costs& costs,
                    const Fp8Costs& fp8) {
  const device::Tiling& kernel = tiling.kernel;
  const auto received = [&](double rows, int multicast) {
    return multicast > 1 ? rows * (1 + fp8.multicast) / 2 : rows;
  };
  const double rows =
      received(weights_rows(kernel), kernel.b_multicast()) + received(tiling.block_m, kernel.a_multicast());
  return overlapped(costs.sm_overlap, {kernel.k_blocks * fp8_arithmetic_us(tiling, card, costs, fp8),
                                       kernel.k_blocks * rows * costs.row_from_l2 * fp8.loads * busy,
                                       costs.load_latency / (kernel.stages - 1)}) *
         (tiling.split > 2 ? 1 + costs.large_cluster : 1);
}

// `busy` is the share of SMs that have a tile.
double stage_us(const GemmClass& problem, const GemmTiling& tiling, double busy, const arch::Card& card,
                const Costs& costs) {
  const device::Tiling& kernel = tiling.kernel;
  // Multicast saves requests, and only those for straddling rows are too many.
  const double asked = weights_rows(kernel) / kernel.b_multicast() + 1.0 * tiling.block_m / kernel.a_multicast();
  const int m64_tiles = kernel.block_n / device::kWgmmaM;
  const double received = weights_rows(kernel) + tiling.block_m * (m64_tiles == 1 ? costs.shared_token : 1);
  const double loads =
      kernel.k_blocks * (problem.straddles ? costs.straddling * asked : received) * costs.row_from_l2 * busy;
  const double arithmetic = kernel.k_blocks * arithmetic_us(tiling, busy, card, costs) + costs.stage_start / m64_tiles;
  return overlapped(costs.sm_overlap, {arithmetic, loads, costs.load_latency / (kernel.stages - 1)}) *
         (tiling.split > 2 ? 1 + costs.large_cluster : 1);
}

double end_us(const GemmClass& problem, const GemmTiling& tiling, const Costs& costs, const Fp8Costs& fp8) {
  const double outputs = tiling.kernel.block_n * std::min(tiling.block_m, problem.m);
  if (tiling.split > 1)
    return (costs.split_end + outputs * costs.per_split_output) * (is_fp8(problem.weights) ? fp8.split : 1);
  if (!tiling.kernel.swapped) return costs.tile_end + outputs * fp8.unswapped_per_output;
  return costs.tile_end + outputs * (problem.weights == Weights::bits ? costs.per_bit_output : costs.per_output);
}

}  // namespace

int sms_in_clusters(const arch::Card& card, int cluster) {
  return std::max(static_cast<int>(card.sm_count * kH100SmsInClusters.at(cluster - 1) / kH100Sms), 1);
}

double estimate_us(const GemmClass& problem, const GemmTiling& tiling, const arch::Card& card, const Costs& costs,
                   const Fp8Costs& fp8) {
  const device::Schedule schedule =
      tiling.schedule(problem.m, problem.n, problem.k_blocks, problem.products, card.sm_count);
  const double blocks = 1.0 * schedule.work_tiles * tiling.cluster() * problem.products;
  const double rounds = std::ceil(blocks * kH100Sms / (card.sm_count * kH100SmsInClusters.at(tiling.cluster() - 1)));
  const double busy = blocks / rounds / card.sm_count;
  const double sm = rounds * sm90::ceil_div(schedule.steps, tiling.split) *
                    (is_fp8(problem.weights) ? fp8_stage_us(tiling, busy, card, costs, fp8)
                                             : stage_us(problem, tiling, busy, card, costs));

  const double rows = problem.products * (problem.n * weights_rows(tiling.kernel) / tiling.kernel.block_n + problem.m);
  const double bytes_per_us = kMemoryShare * card.attainable.memory_bytes / 1e6;
  const double memory = bytes_per_us > 0 ? rows * problem.k_blocks * device::kBlockKBytes / bytes_per_us : 0;
  return costs.start + overlapped(costs.memory_overlap, {sm, memory}) + rounds * end_us(problem, tiling, costs, fp8);
}

}  // namespace ridgeline::ops::gemm
