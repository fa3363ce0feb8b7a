// Radix select: finding the k-th largest of a row, a digit at a time, from the histograms of the row's blocks.
#pragma once

#include "indexer/params.hpp"
#include "sm90/cluster.cuh"
#include "sm90/warp.cuh"

namespace ridgeline::indexer {

/// A search looks at 64 counts at once, two in each lane. So a histogram has two levels.
inline constexpr int kFan = 2 * kWarp;

inline constexpr int kDigitBits = 12;
inline constexpr int kPasses = 3;

/// The digit of a pass starts at this bit. The last digit is shorter than the others.
RIDGELINE_DEVICE constexpr int digit_shift(int pass) { return max(32 - (pass + 1) * kDigitBits, 0); }
RIDGELINE_DEVICE constexpr int bins_of(int pass) { return 1 << min(kDigitBits, 32 - pass * kDigitBits); }

/// The counts of a pass: the sums of each 64 bins, and then the bins.
struct Histogram {
  static constexpr int kStride = kFan + bins_of(0);
  static constexpr int kAllCounts = (kPasses - 1) * kStride + kFan + bins_of(kPasses - 1) + 4;

  i32* coarse;

  [[nodiscard]] RIDGELINE_DEVICE i32* fine() const { return coarse + kFan; }

  template <int Threads>
  RIDGELINE_DEVICE void sum_coarse(int bins) const {
    constexpr int kLanes = kFan / 4;
#pragma unroll
    for (int first = 0; first < bins_of(0) / 4; first += Threads) {
      const int vector = first + static_cast<int>(threadIdx.x);
      const int4 counts = vector < bins / 4 ? reinterpret_cast<const int4*>(fine())[vector] : int4{};
      const i32 own = counts.x + counts.y + counts.z + counts.w;
      const i32 lower = sum_in_warp(lane_index() < kLanes ? own : 0);
      const i32 upper = sum_in_warp(lane_index() < kLanes ? 0 : own);
      if (lane_index() == 0) *reinterpret_cast<int2*>(&coarse[vector / kLanes]) = {lower, upper};
    }
  }
};

/// How the blocks of a row learn each other's counts: each sends its 64 to all. Nothing is read from another block, so
/// a block may exit whenever it has finished.
struct alignas(kChunkBytes) Exchange {
  static constexpr int kRounds = 2 * kPasses;
  /// A block that sends round n + 2 has passed a barrier since it read round n.
  static constexpr int kInboxes = 3;

  i32 inboxes[kInboxes][kMaxSelectBlocks][kFan];
  Barrier full[kRounds];

  /// Called by all threads. The cluster's barrier must be waited for before the first round.
  RIDGELINE_DEVICE void init(int warp, int blocks) {
    if (warp < kRounds) {
      if (lane_index() == 0) full[warp].init(1);
      __syncwarp();
      full[warp].arrive_expecting(blocks * kFan * sizeof(i32));
      cutlass::arch::fence_barrier_init();
    }
    cute::cluster_arrive_relaxed();
  }

  /// Called by one warp for each block, which sends to that block. Gives all blocks' counts, by rank.
  RIDGELINE_DEVICE const i32* trade(const i32* own, int round, int warp, int rank) {
    auto& inbox = inboxes[round % kInboxes];
    if (lane_index() < kFan / 4) {
      store_remote(reinterpret_cast<uint4*>(inbox[rank]) + lane_index(),
                   reinterpret_cast<const uint4*>(own)[lane_index()], full[round], warp);
    }
    __syncwarp();
    full[round].wait(0);
    return inbox[0];
  }
};

/// The range of ordinals that is known to hold the k-th largest. All above it are selected.
struct Threshold {
  u32 low = 0;
  i32 wanted = 0;  ///< So many are selected from within the range.
  i32 within = 0;
  i32 earlier_above = 0;  ///< These two count the scores of the row's earlier blocks.
  i32 earlier_within = 0;

  /// A warp finds which of 64 bins holds the k-th largest, from each block's counts, and narrows the counts to it.
  RIDGELINE_DEVICE int choose(const i32* counts, int blocks, int rank) {
    const int lower_bin = kFan - 2 - 2 * lane_index();
    const auto* const pairs = reinterpret_cast<const int2*>(counts + lower_bin);
    int2 all = pairs[rank * kWarp];
    int2 earlier{};
    if (blocks > 1) {
      all = {};
#pragma unroll
      for (int block = 0; block < kMaxSelectBlocks; ++block) {
        const int2 pair = block < blocks ? pairs[block * kWarp] : int2{};
        all = {all.x + pair.x, all.y + pair.y};
        if (block < rank) earlier = {earlier.x + pair.x, earlier.y + pair.y};
      }
    }
    const i32 through = inclusive_sum(all.x + all.y);
    const int lane = first_lane(through >= wanted);
    const bool is_upper = through - all.x >= wanted;
    const auto chosen = [&](i32 upper, i32 lower) { return __shfl_sync(kAllLanes, is_upper ? upper : lower, lane); };
    const int bin = chosen(lower_bin + 1, lower_bin);
    earlier_above += sum_in_warp((lower_bin > bin ? earlier.x : 0) + (lower_bin >= bin ? earlier.y : 0));
    earlier_within = chosen(earlier.y, earlier.x);
    within = chosen(all.y, all.x);
    wanted -= chosen(through - all.x - all.y, through - all.x);
    return bin;
  }
};

}  // namespace ridgeline::indexer
