#include "ops/gemm/estimate.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>

#include "ops/tensor_rate.hpp"

namespace ridgeline::ops::gemm {
namespace {

using device::Weights;

// Times are in microseconds. Those of the main loop are for one block of K, so a row here is 128 bytes of A or B.
constexpr double kStart = 1.66;
constexpr double kStageStart = 0.0803;  // of one m64 tile; the others fill that gap
constexpr double kLoadLatency = 1.16;
constexpr double kTensorPerToken = 0.000987;  // of one m64 tile
constexpr double kThrottling = 0.331;         // the share that it grows by when all SMs are busy
constexpr double kSecondM64Tile = 0.14;       // and with two m64 tiles per consumer warpgroup
constexpr double kWidening = 0.0556;          // of a 4-bit m64 tile
constexpr double kLoneWidening = 0.063;       // when no other fills its gaps
constexpr double kWideningPerToken = 0.000632;
constexpr double kRowFromL2 = 0.00143;  // when all SMs are busy
constexpr double kStraddling = 2.45;    // in rows, for one that lies in two lines of L2
constexpr double kSharedToken = 0.7;    // in rows, beside one m64 tile: many neighbours then read the same tokens
constexpr double kLargeCluster = 0.1;   // the share that a stage grows by in clusters of more than two
constexpr double kMemoryShare = 0.962;
constexpr double kTileEnd = 0.1;
constexpr double kPerOutput = 5.22e-5;
constexpr double kPerBitOutput = 2.03e-4;
constexpr double kSplitEnd = 0.643;
constexpr double kPerSplitOutput = 2.08e-4;
constexpr double kSmOverlap = 6.15;  // see `longest`
constexpr double kMemoryOverlap = 2.7;

constexpr double kH100Sms = 132;
// The SMs that clusters of 1 to 8 blocks can fill, since a cluster lies within one group of SMs.
constexpr std::array kH100SmsInClusters{132, 132, 117, 120, 110, 102, 105, 120};

// The time of things that go on at once. The lower `overlap` is, the more the shorter ones add.
double longest(double overlap, std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, overlap);
  return std::pow(sum, 1 / overlap);
}

double weights_rows(const device::Tiling& kernel) {
  return 1.0 * (kernel.loaded_bytes() - kernel.a_bytes()) / (kernel.k_blocks * device::kBlockKBytes);
}

double arithmetic_us(const GemmTiling& tiling, double busy, const arch::Card& card) {
  const device::Tiling& kernel = tiling.kernel;
  const int m64_tiles = kernel.block_n / device::kWgmmaM;
  const double per_token = kTensorPerToken * tensor_slowdown(card) * (kernel.m64_tiles > 1 ? 1 + kSecondM64Tile : 1);
  if (kernel.weights == Weights::int4) {
    const double of_tokens = kWideningPerToken * tiling.block_m;
    return std::max(
        {m64_tiles * tiling.block_m * per_token, m64_tiles * (kWidening + of_tokens), kLoneWidening + of_tokens});
  }
  // A narrow wgmma waits for its weights from shared memory.
  const int least = kernel.weights == Weights::plain ? (device::kWgmmaM + tiling.block_m) / 2 : 0;
  return m64_tiles * std::max(tiling.block_m, least) * per_token * (1 + kThrottling * busy);
}

// `busy` is the share of SMs that have a tile.
double stage_us(const GemmClass& problem, const GemmTiling& tiling, double busy, const arch::Card& card) {
  const device::Tiling& kernel = tiling.kernel;
  // Multicast saves requests, and only those for straddling rows are too many.
  const double asked = weights_rows(kernel) / kernel.b_multicast() + 1.0 * tiling.block_m / kernel.a_multicast();
  const int m64_tiles = kernel.block_n / device::kWgmmaM;
  const double received = weights_rows(kernel) + tiling.block_m * (m64_tiles == 1 ? kSharedToken : 1);
  const double loads = kernel.k_blocks * (problem.straddles ? kStraddling * asked : received) * kRowFromL2 * busy;
  const double arithmetic = kernel.k_blocks * arithmetic_us(tiling, busy, card) + kStageStart / m64_tiles;
  return longest(kSmOverlap, {arithmetic, loads, kLoadLatency / (kernel.stages - 1)}) *
         (tiling.split > 2 ? 1 + kLargeCluster : 1);
}

double end_us(const GemmClass& problem, const GemmTiling& tiling) {
  const double outputs = tiling.kernel.block_n * std::min(tiling.block_m, problem.m);
  if (tiling.split > 1) return kSplitEnd + outputs * kPerSplitOutput;
  return kTileEnd + outputs * (problem.weights == Weights::bits ? kPerBitOutput : kPerOutput);
}

}  // namespace

double estimate_us(const GemmClass& problem, const GemmTiling& tiling, const arch::Card& card) {
  const device::Schedule schedule = tiling.schedule(problem.m, problem.n, problem.k_blocks, card.sm_count);
  const double blocks = 1.0 * schedule.work_tiles * tiling.cluster();
  const double rounds = std::ceil(blocks * kH100Sms / (card.sm_count * kH100SmsInClusters.at(tiling.cluster() - 1)));
  const double sm = rounds * sm90::ceil_div(schedule.steps, tiling.split) *
                    stage_us(problem, tiling, blocks / rounds / card.sm_count, card);

  const double rows = problem.n * weights_rows(tiling.kernel) / tiling.kernel.block_n + problem.m;
  const double bytes_per_us = kMemoryShare * card.attainable.memory_bytes / 1e6;
  const double memory = bytes_per_us > 0 ? rows * problem.k_blocks * device::kBlockKBytes / bytes_per_us : 0;
  return kStart + longest(kMemoryOverlap, {sm, memory}) + rounds * end_us(problem, tiling);
}

}  // namespace ridgeline::ops::gemm
