// How the blocks of a row learn what the others have found: each sends it to all. Nothing is read from another block,
// so a block may exit whenever it has finished.
#pragma once

#include "indexer/params.hpp"
#include "sm90/cluster.cuh"

namespace ridgeline::indexer {

/// A search looks at 64 counts at once, two in each lane.
inline constexpr int kFan = 2 * kWarp;
inline constexpr int kMaxRounds = 8;
inline constexpr int kMaxCandidates = 256;

struct alignas(kChunkBytes) Exchange {
  /// A block that sends round n + 2 has passed a barrier since it read round n.
  static constexpr int kInboxes = 3;

  i32 inboxes[kInboxes][kMaxSelectBlocks][kFan];
  float candidates[kMaxCandidates];
  Barrier full[kMaxRounds];
  Barrier candidates_full;

  /// Called by all threads. The cluster's barrier must be waited for before anything is sent.
  RIDGELINE_DEVICE void init(int warp, int blocks) {
    if (warp < kMaxRounds) {
      if (lane_index() == 0) full[warp].init(1);
      if (threadIdx.x == 0) candidates_full.init(1);
      __syncwarp();
      full[warp].arrive_expecting(blocks * kFan * sizeof(i32));
      cutlass::arch::fence_barrier_init();
    }
    cute::cluster_arrive_relaxed();
  }

  /// Called by one warp for each block, which sends to that block. Gives all blocks' counts, by rank.
  RIDGELINE_DEVICE const i32* trade(const i32* own, int round, int warp, int rank) {
    auto& inbox = inboxes[static_cast<u32>(round) % kInboxes];
    if (lane_index() < kFan / 4) {
      store_remote(reinterpret_cast<uint4*>(inbox[rank]) + lane_index(),
                   reinterpret_cast<const uint4*>(own)[lane_index()], full[round], warp);
    }
    __syncwarp();
    full[round].wait(0);
    return inbox[0];
  }

  /// Called by all warps. This block has `own` of the `count` candidates, from number `first` on.
  RIDGELINE_DEVICE void trade_candidates(int first, int own, int count, int warp, int blocks, int rank) {
    if (warp == rank) {
      candidates_full.arrive_expecting((count - own) * sizeof(float));
    } else if (warp < blocks) {
#pragma unroll 1
      for (int index = first + lane_index(); index < first + own; index += kWarp)
        store_remote(&candidates[index], candidates[index], candidates_full, warp);
      __syncwarp();
    }
    candidates_full.wait(0);
  }
};

}  // namespace ridgeline::indexer
