#include "ops/gemm/estimate.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

#include "gemm/gemv.hpp"
#include "ops/cost_model.hpp"

namespace ridgeline::ops::gemm {
namespace {

using device::Weights;

constexpr double kMemoryShare = 0.962;  // of the card's rate
// The timings that the constants are fitted to are too brief to reach the power limit, which a product of several waves
// does in use. Its loads then cost so much more of the tensor cores' time.
constexpr double kSustainedPower = 1.5;
constexpr double kUnswappedActivationUs = 8e-5;  // for each output, beyond what a swapped epilogue takes
constexpr double kH100Sms = 132;
// The SMs that clusters of 1 to 8 blocks can fill, since a cluster lies within one group of SMs.
constexpr std::array kH100SmsInClusters{132, 132, 117, 120, 110, 102, 105, 120};

double weights_rows(const device::Tiling& kernel) {
  return 1.0 * (kernel.loaded_bytes() - kernel.a_bytes()) / (kernel.k_blocks * device::kBlockKBytes);
}

int m64_tiles_of(const device::Tiling& kernel) { return kernel.consumers() * kernel.m64_tiles; }

double arithmetic_us(const GemmTiling& tiling, double busy, const arch::Card& card, const Costs& costs) {
  const device::Tiling& kernel = tiling.kernel;
  const int m64_tiles = m64_tiles_of(kernel);
  const double per_token =
      costs.tensor_per_token * tensor_slowdown(card) * (kernel.m64_tiles > 1 ? 1 + costs.second_m64_tile : 1);
  if (kernel.weights == Weights::int4) {
    const double of_tokens = costs.widening_per_token * tiling.block_m;
    return std::max({m64_tiles * tiling.block_m * per_token, m64_tiles * (costs.widening + of_tokens),
                     costs.lone_widening + of_tokens});
  }
  const int width = kernel.swapped ? tiling.block_m : kernel.block_n;
  // A narrow wgmma waits for its other operand from shared memory.
  const int least = kernel.weights == Weights::plain ? (device::kWgmmaM + width) / 2 : 0;
  return m64_tiles * std::max(width, least) * per_token * (1 + costs.throttling * busy);
}

double arithmetic_us(const GemmTiling& tiling, const arch::Card& card, const Fp8Costs& costs) {
  const device::Tiling& kernel = tiling.kernel;
  const int m64_tiles = m64_tiles_of(kernel);
  const double width = kernel.wgmma_n();
  if (kernel.weights == Weights::fp8) {
    const double of_tokens = costs.widening_per_token * width;
    if (!kernel.uses_wgmma())
      return std::max(m64_tiles * costs.widening_by_warp, costs.lone_widening_by_warp) + m64_tiles * of_tokens;
    return std::max({m64_tiles * width * costs.tensor_per_token * tensor_slowdown(card),
                     m64_tiles * (costs.widening + of_tokens), costs.lone_widening + of_tokens});
  }
  // A narrow wgmma waits for its other operand from shared memory.
  const double product = std::max(width, (device::kWgmmaM + width) / 2) * tensor_slowdown(card) *
                         (kernel.swapped ? costs.swapped_per_token : costs.unswapped_per_row);
  return std::max(m64_tiles * product,
                  kernel.doubles_sums()
                      ? costs.overlapped_promotion + costs.promotion_per_token * width
                      : kernel.m64_tiles * (product + costs.promotion + costs.promotion_per_token * width));
}

double stage_us(const GemmClass& /*problem*/, const GemmTiling& tiling, double busy, double /*rounds*/,
                const arch::Card& card, const Fp8Costs& costs) {
  const device::Tiling& kernel = tiling.kernel;
  const auto received = [&](double rows, int multicast) {
    return multicast > 1 ? rows * (1 + costs.multicast) / 2 : rows;
  };
  const double rows =
      received(weights_rows(kernel), kernel.b_multicast()) + received(tiling.block_m, kernel.a_multicast());
  return overlapped(costs.sm_overlap,
                    {kernel.k_blocks * arithmetic_us(tiling, card, costs),
                     kernel.k_blocks * rows * costs.row_from_l2 * busy, costs.load_latency / (kernel.stages - 1)}) *
         (tiling.split > 2 ? 1 + costs.large_cluster : 1);
}

// `busy` is the share of SMs that have a tile.
double stage_us(const GemmClass& problem, const GemmTiling& tiling, double busy, double rounds, const arch::Card& card,
                const Costs& costs) {
  const device::Tiling& kernel = tiling.kernel;
  const double tokens = std::min(tiling.block_m, problem.m);
  // Multicast saves requests, and only those for straddling rows are too many.
  const double asked = weights_rows(kernel) / kernel.b_multicast() + tokens / kernel.a_multicast();
  const bool shares_in_cluster = kernel.b_multicast() > 1 || (tiling.split > 1 && problem.m > tiling.block_m);
  const double received =
      weights_rows(kernel) * (shares_in_cluster ? costs.clustered_weights : 1) + tokens * costs.shared_token;
  const double from_l2 = (problem.straddles ? costs.straddling * asked : received) * costs.row_from_l2 * busy;
  const double loads = kernel.k_blocks * std::max(from_l2, (weights_rows(kernel) + tokens) * costs.row_into_sm);
  const double arithmetic =
      kernel.k_blocks * arithmetic_us(tiling, busy, card, costs) + costs.stage_start / m64_tiles_of(kernel);
  return overlapped(costs.sm_overlap, {arithmetic, loads, costs.load_latency / (kernel.stages - 1)}) *
             (tiling.split > 2 ? 1 + costs.large_cluster : 1) * (kernel.multicast > 1 ? 1 + costs.coupling : 1) +
         kernel.k_blocks * asked * costs.row_power * busy * (rounds > 2 ? kSustainedPower : 1);
}

double start_us(const GemmTiling& /*tiling*/, const Fp8Costs& costs) { return costs.start; }

double start_us(const GemmTiling& tiling, const Costs& costs) {
  const device::Tiling& kernel = tiling.kernel;
  return costs.start + (kernel.multicast > 1 ? costs.multicast_start : 0) +
         (kernel.weights == Weights::plain && kernel.swapped ? costs.swapped_start : 0);
}

template <class AnyCosts>
double end_us(const GemmClass& problem, const GemmTiling& tiling, const AnyCosts& costs) {
  const double outputs = tiling.kernel.block_n * std::min(tiling.block_m, problem.m);
  if (tiling.split > 1) return costs.split_end + outputs * costs.per_split_output;
  if constexpr (std::is_same_v<AnyCosts, Costs>) {
    if (problem.weights == Weights::bits) return costs.tile_end + outputs * costs.per_bit_output;
    if (!tiling.kernel.swapped && problem.activation != device::Activation::none)
      return costs.tile_end + outputs * (costs.unswapped_per_output + kUnswappedActivationUs);
  }
  return costs.tile_end + outputs * (tiling.kernel.swapped ? costs.per_output : costs.unswapped_per_output);
}

double ends(const device::Tiling& /*kernel*/, double rounds, const Fp8Costs& /*costs*/) { return rounds; }

double ends(const device::Tiling& kernel, double rounds, const Costs& costs) {
  return 1 + (rounds - 1) * (kernel.held_buffers() > 0 ? costs.held_end : 1);
}

double memory_slowdown(double /*busy*/, const Fp8Costs& /*costs*/) { return 1; }
double memory_slowdown(double busy, const Costs& costs) { return 1 + costs.idle_sms * (1 - busy); }

double memory_us(double rows, const GemmClass& problem, const arch::Card& card) {
  const double bytes_per_us = kMemoryShare * card.attainable.memory_bytes / 1e6;
  return bytes_per_us > 0 ? rows * problem.k_blocks * device::kBlockKBytes / bytes_per_us : 0;
}

template <class AnyCosts>
double total_us(const GemmClass& problem, const GemmTiling& tiling, const arch::Card& card, const AnyCosts& costs) {
  const device::Schedule schedule =
      tiling.schedule(problem.m, problem.n, problem.k_blocks, problem.products, card.sm_count);
  const double blocks = 1.0 * schedule.work_tiles * tiling.cluster() * problem.products;
  const double rounds = std::ceil(blocks * kH100Sms / (card.sm_count * kH100SmsInClusters.at(tiling.cluster() - 1)));
  const double busy = blocks / rounds / card.sm_count;
  const double sm =
      rounds * sm90::ceil_div(schedule.steps, tiling.split) * stage_us(problem, tiling, busy, rounds, card, costs);

  const double rows = problem.products * (problem.n * weights_rows(tiling.kernel) / tiling.kernel.block_n + problem.m);
  return start_us(tiling, costs) +
         overlapped(costs.memory_overlap, {sm, memory_us(rows, problem, card) * memory_slowdown(busy, costs)}) +
         ends(tiling.kernel, rounds, costs) * end_us(problem, tiling, costs);
}

// The kernel of int4_gemv.cuh, on the SM that has the most blocks.
double int4_gemv_us(const GemmClass& problem, const GemmTiling& tiling, const arch::Card& card, const Costs& costs) {
  constexpr int kSchedulers = 4;
  const device::Tiling& kernel = tiling.kernel;
  const device::Int4Slice slice{kernel};
  const int threads = kernel.int4_gemv_threads();
  const double blocks = sm90::ceil_div(problem.n, kernel.block_n);
  const double of_an_sm = std::ceil(blocks / card.sm_count);
  const int resident = std::min(device::kMaxSharedBytes / slice.shared_bytes(problem.int4_gemv_rows),
                                slice.max_threads() * (kernel.block_n > device::kWarpRows ? 1 : 2) / threads);
  const double waves = std::ceil(of_an_sm / std::max(resident, 1));
  const int warps = threads / device::kWarp;
  const double turns = sm90::ceil_div(problem.k_blocks * device::kBlockK, warps * device::Int4Slice::kValues);
  const double slice_us =
      costs.slice_start + costs.slice_per_row * kernel.block_n + costs.slice_per_token * problem.int4_gemv_rows;
  const double arithmetic = of_an_sm * turns * warps / kSchedulers * slice_us;
  const double one_warp = waves * turns * (costs.lone_slice * slice_us + costs.slice_latency / slice.depth());
  const double rows = problem.n * weights_rows(kernel) / kernel.block_n;
  const double from_l2 =
      (rows + blocks * problem.int4_gemv_rows) / card.sm_count * problem.k_blocks * costs.slice_row_from_l2;
  return costs.gemv_start + waves * (costs.gemv_wave_per_warp * warps + costs.gemv_wave_per_row * kernel.block_n) +
         overlapped(costs.gemv_overlap, {arithmetic, one_warp, from_l2, memory_us(rows, problem, card)});
}

}  // namespace

int sms_in_clusters(const arch::Card& card, int cluster) {
  return std::max(static_cast<int>(card.sm_count * kH100SmsInClusters.at(cluster - 1) / kH100Sms), 1);
}

double estimate_us(const GemmClass& problem, const GemmTiling& tiling, const arch::Card& card, const Costs& costs,
                   const Fp8Costs& fp8_costs) {
  if (tiling.kernel.is_int4_gemv()) return int4_gemv_us(problem, tiling, card, costs);
  return is_fp8(problem.weights) ? total_us(problem, tiling, card, fp8_costs) : total_us(problem, tiling, card, costs);
}

}  // namespace ridgeline::ops::gemm
