// Who takes which tiles. A block's loaders draw numbered tickets: first one for each tile of up, then one for each run
// of tiles of down. Both go along the columns of one token tile and then the next, so the tiles in flight share their
// tokens and their expert's weights in L2.
//
// SMs get unequal shares of the memory's rate, and a tile of up is long. With tickets, those that finish early go on
// to down, and all end together. A tile of down waits for its h. That is made under earlier tickets, whose blocks are
// running, so no block waits for one that is not resident.
#pragma once

#include "experts/gather.cuh"

namespace ridgeline::moe {

/// What the loaders tell the consumers with a tile's first stage. After the last tile, `rows` is 0.
struct alignas(kChunkBytes) Note {
  i32 first;  ///< position
  i32 rows;
  i32 column;
  i32 up_tile;  ///< the number of the token tile, or -1 in down
};

template <Tiling T>
RIDGELINE_DEVICE Note& note_of(Shared<T> shared, int slot) {
  return reinterpret_cast<Note*>(shared.base + T.notes_offset())[slot];
}

/// Called by a warp that has stored its part of a token tile's h.
RIDGELINE_DEVICE void announce_h(TokenTile& tile) {
  __syncwarp();
  if (lane_index() == 0) asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(&tile.done) : "memory");
}

RIDGELINE_DEVICE void wait_for_h(const TokenTile& tile, i32 warps) {
  for (i32 done = 0; done < warps;)
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(done) : "l"(&tile.done) : "memory");
  __syncwarp();
}

/// The loaders' tickets. All of their threads make each call.
template <Tiling T>
class Tickets {
 public:
  RIDGELINE_DEVICE Tickets(i32* next, Shared<T> shared) : next_(next), shared_(shared) {}

  RIDGELINE_DEVICE void ask() {
    if (loader_thread<T>() == 0) drawn_ = atomicAdd(next_, 1);
  }

  /// The ticket that was asked for.
  RIDGELINE_DEVICE i32 take() {
    if constexpr (T.loader_threads() == kWarp) return uniform(drawn_);
    // Two places take turns, so that one barrier is enough.
    i32& place = reinterpret_cast<i32*>(&note_of(shared_, T.stages))[turn_ ^= 1];
    if (loader_thread<T>() == 0) place = drawn_;
    sync_group(1);
    return uniform(place);
  }

 private:
  i32* next_;
  Shared<T> shared_;
  i32 drawn_ = 0;
  int turn_ = 0;
};

}  // namespace ridgeline::moe
