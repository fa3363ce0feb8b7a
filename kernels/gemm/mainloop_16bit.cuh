// The main loop for 16-bit weights, which wgmma reads from shared memory.
#pragma once

#include "gemm/mainloop.cuh"

namespace ridgeline::matmul {

/// Only the first `Width` rows of A are multiplied.
template <Tiling T, int Width = T.block_m>
struct Mainloop16Bit : TmaMainloop<T, SwizzledStage<T>> {
  using Accumulators = Accumulator<T.block_m>[T.m64_tiles];

  /// Uses the narrowest wgmma of the kernel that covers the tile's rows.
  RIDGELINE_DEVICE static void multiply(Accumulators& acc, auto& consumer, Tile tile) {
    if constexpr (T.room_for(Width - kBlockMStep) == T.block_m) {
      if (tile.rows <= Width - kBlockMStep) return Mainloop16Bit<T, Width - kBlockMStep>::multiply(acc, consumer, tile);
    }
    const Mainloop16Bit mainloop{.own_offset = consumer.index * TileB<T>::offset(kWgmmaM, 0)};
    for_each_stage(mainloop, acc, consumer);
  }

  RIDGELINE_DEVICE void multiply_stage(Accumulators& acc, Shared<T> shared, Cursor<T.stages> at,
                                       auto release_previous) const {
    const auto a = TileA<T>{shared.stage(at)}.view();
    // Deriving B's descriptor from A's saves masking a second address.
    const typename TileB<T>::template View<Major::K> b{a.operand + (T.a_bytes() + own_offset)};
    cute::warpgroup_arrive();
#pragma unroll
    for (int k = 0; k < T.k_blocks * kBlockK; k += kWgmmaK) {
#pragma unroll
      for (int m64 = 0; m64 < T.m64_tiles; ++m64) {
        wgmma(reinterpret_cast<Accumulator<Width>&>(acc[m64]), b.at(m64 * T.consumers() * kWgmmaM, k), a.at(0, k),
              true);
      }
    }
    cute::warpgroup_commit_batch();
    cute::warpgroup_wait<1>();
    release_previous();
  }

  int own_offset;  ///< The consumer's first m64 tile starts this many bytes into B.
};

}  // namespace ridgeline::matmul
