#include "ops/gemm/estimate.hpp"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "gemm/gemv.hpp"
#include "ops/cost_model.hpp"
#include "ops/gemm/placement.hpp"

namespace ridgeline::ops::gemm {
namespace {

using device::Weights;

constexpr double kMemoryShare = 0.962;  // of the card's rate
// The timings that the constants are fitted to are too brief to reach the power limit, which a long product
// does in use. Its loads then cost so much more of the tensor cores' time.
constexpr double kSustainedPower = 2.5;
constexpr double kLongProduct = 2e10;            // multiplications, which take about 50 us
constexpr double kUnswappedActivationUs = 8e-5;  // for each output, beyond what a swapped epilogue takes

double weights_rows(const GemmTiling& tiling) {
  const device::Tiling& kernel = tiling.kernel;
  return 1.0 * (kernel.loaded_bytes() - kernel.a_bytes()) / (kernel.k_blocks * device::kBlockKBytes) -
         tiling.spare_rows;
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
  const double width = kernel.swapped
                           ? tiling.block_m
                           : tiling.block_n() * (tiling.block_n() % device::kWarpRows != 0 ? 1 + costs.odd_width : 1);
  if (kernel.weights == Weights::bits)
    return std::max(m64_tiles * tiling.block_m * per_token, m64_tiles * costs.counting);
  // A narrow wgmma waits for its other operand from shared memory.
  const double least = (device::kWgmmaM + width) / 2;
  return m64_tiles * std::max(width, least) * per_token * (1 + costs.throttling * busy) *
         (kernel.consumers() == 3 ? 1 + costs.third_consumer : 1);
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

double stage_us(const GemmClass& /*problem*/, const GemmTiling& tiling, double busy, const arch::Card& card,
                const Fp8Costs& costs) {
  const device::Tiling& kernel = tiling.kernel;
  const auto received = [&](double rows, int multicast) {
    return multicast > 1 ? rows * (1 + costs.multicast) / 2 : rows;
  };
  const double rows =
      received(weights_rows(tiling), kernel.b_multicast()) + received(tiling.block_m, kernel.a_multicast());
  return overlapped(costs.sm_overlap,
                    {kernel.k_blocks * arithmetic_us(tiling, card, costs),
                     kernel.k_blocks * rows * costs.row_from_l2 * busy, costs.load_latency / (kernel.stages - 1)}) *
         (tiling.split > 2 ? 1 + costs.large_cluster : 1);
}

// `busy` is the share of SMs that have a tile.
double stage_us(const GemmClass& problem, const GemmTiling& tiling, double busy, const arch::Card& card,
                const Costs& costs) {
  const device::Tiling& kernel = tiling.kernel;
  const bool is_long = 1.0 * problem.m * problem.n * problem.k_blocks * device::kBlockK > kLongProduct;
  const double tokens = std::min(tiling.block_m, problem.m);
  // Multicast saves requests, and only those for straddling rows are too many.
  const double asked = weights_rows(tiling) / kernel.b_multicast() + tokens / kernel.a_multicast();
  // The SMs of a GPC share most of what they read.
  const double patch_rows =
      std::min(tiling.patch_rows(), sm90::ceil_div(problem.m, tiling.block_m * kernel.b_multicast()));
  const double distinct = weights_rows(tiling) / kernel.b_multicast() / patch_rows +
                          tokens / kernel.a_multicast() * patch_rows * tiling.cluster() / kUsualGpcSms;
  const double read = problem.straddles ? costs.straddling * asked
                                        : costs.distinct_row * distinct + costs.shared_row * (asked - distinct);
  const double from_l2 = read * costs.row_from_l2 * busy;
  const double loads = kernel.k_blocks * std::max(from_l2, (weights_rows(tiling) + tokens) * costs.row_into_sm);
  const double arithmetic =
      kernel.k_blocks * arithmetic_us(tiling, busy, card, costs) + costs.stage_start / m64_tiles_of(kernel);
  return overlapped(costs.sm_overlap, {arithmetic, loads, costs.load_latency / (kernel.stages - 1)}) *
             (tiling.split > 2 ? 1 + costs.large_cluster : 1) * (kernel.multicast > 1 ? 1 + costs.coupling : 1) +
         kernel.k_blocks * asked * costs.row_power * busy * (is_long ? kSustainedPower : 1);
}

double start_us(const GemmTiling& /*tiling*/, const Fp8Costs& costs) { return costs.start; }

double start_us(const GemmTiling& tiling, const Costs& costs) {
  const device::Tiling& kernel = tiling.kernel;
  return costs.start + (kernel.multicast > 1 ? costs.multicast_start : 0) +
         (kernel.weights == Weights::plain && kernel.swapped ? costs.swapped_start : 0);
}

double unswapped_end_us(const GemmClass& problem, const GemmTiling& tiling, double outputs, const Costs& costs) {
  const bool is_odd = tiling.block_n() % device::kWarpRows != 0;
  const double per_output = costs.unswapped_per_output + (is_odd ? costs.in_half_sectors : 0) +
                            (problem.activation != device::Activation::none ? kUnswappedActivationUs : 0);
  const double of_a_warp =
      tiling.kernel.m64_tiles * tiling.block_n() * costs.per_column + (is_odd ? costs.half_sector_end : 0);
  if (tiling.split == 1) return of_a_warp + outputs * per_output;
  return costs.unswapped_split_end + of_a_warp +
         outputs * (per_output + (tiling.split - 1) * costs.per_sent_output) / tiling.split;
}

template <class AnyCosts>
double end_us(const GemmClass& problem, const GemmTiling& tiling, const AnyCosts& costs) {
  const double outputs = tiling.block_n() * std::min(tiling.block_m, problem.m);
  if (tiling.split > 1 && tiling.kernel.swapped) return costs.split_end + outputs * costs.per_split_output;
  if constexpr (std::is_same_v<AnyCosts, Costs>) {
    if (problem.weights == Weights::bits) return costs.tile_end + outputs * costs.per_bit_output;
    if (!tiling.kernel.swapped) return costs.tile_end + unswapped_end_us(problem, tiling, outputs, costs);
  }
  return costs.tile_end + outputs * (tiling.kernel.swapped ? costs.per_output : costs.unswapped_per_output);
}

double ends(const device::Tiling& /*kernel*/, double rounds, const Fp8Costs& /*costs*/) { return rounds; }

double ends(const device::Tiling& kernel, double rounds, const Costs& costs) {
  return 1 + (rounds - 1) * (kernel.held_buffers() > 0 ? costs.held_end : 1);
}

// `rings` counts the times that an SM turns over all the stages that it can have in flight.
double streaming_us(double at_full_rate, double /*rings*/, double /*busy*/, const Fp8Costs& /*costs*/) {
  return at_full_rate;
}

double streaming_us(double at_full_rate, double rings, double busy, const Costs& costs) {
  return overlapped(costs.queue_overlap,
                    {at_full_rate * (1 + costs.idle_sms * (1 - busy)), rings * costs.memory_latency});
}

double memory_us(double rows, const GemmClass& problem, const arch::Card& card) {
  const double bytes_per_us = kMemoryShare * card.attainable.memory_bytes / 1e6;
  return bytes_per_us > 0 ? rows * problem.k_blocks * device::kBlockKBytes / bytes_per_us : 0;
}

template <class AnyCosts>
double total_us(const GemmClass& problem, const GemmTiling& tiling, const arch::Card& card, const AnyCosts& costs) {
  const device::Schedule schedule =
      tiling.schedule(problem.m, problem.n, problem.k_blocks, problem.products, card.sm_count);
  const double blocks = 1.0 * schedule.work_tiles * tiling.cluster() * problem.products;
  const double rounds = std::ceil(blocks / sms_in_clusters(card.sm_count, tiling.cluster()));
  const double busy = blocks / rounds / card.sm_count;
  const double steps = rounds * sm90::ceil_div(schedule.steps, tiling.split);
  const double sm = steps * stage_us(problem, tiling, busy, card, costs);

  const double rows = problem.products * (problem.n * weights_rows(tiling) / tiling.block_n() + problem.m);
  return start_us(tiling, costs) +
         overlapped(costs.memory_overlap, {sm, streaming_us(memory_us(rows, problem, card),
                                                            steps / (tiling.kernel.stages - 1), busy, costs)}) +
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
  const double rows = problem.n * weights_rows(tiling) / kernel.block_n;
  const double from_l2 =
      (rows + blocks * problem.int4_gemv_rows) / card.sm_count * problem.k_blocks * costs.slice_row_from_l2;
  return costs.gemv_start + waves * (costs.gemv_wave_per_warp * warps + costs.gemv_wave_per_row * kernel.block_n) +
         overlapped(costs.gemv_overlap, {arithmetic, one_warp, from_l2, memory_us(rows, problem, card)});
}

}  // namespace

double estimate_us(const GemmClass& problem, const GemmTiling& tiling, const arch::Card& card, const Costs& costs,
                   const Fp8Costs& fp8_costs) {
  if (tiling.kernel.is_int4_gemv()) return int4_gemv_us(problem, tiling, card, costs);
  return is_fp8(problem.weights) ? total_us(problem, tiling, card, fp8_costs) : total_us(problem, tiling, card, costs);
}

}  // namespace ridgeline::ops::gemm
