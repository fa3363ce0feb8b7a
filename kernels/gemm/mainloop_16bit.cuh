// The main loop for 16-bit weights, which wgmma reads from shared memory.
#pragma once

#include "gemm/mainloop.cuh"

namespace ridgeline::matmul {

template <Tiling T, int Width = T.block_m>
class Mainloop16Bit : public TmaMainloop<T, SwizzledStage<T>> {
 public:
  using Accumulators = Accumulator<T.block_m>[T.m64_tiles];

  RIDGELINE_DEVICE explicit Mainloop16Bit(int consumer) : own_offset_(consumer * TileB<T>::offset(kWgmmaM, 0)) {}

  RIDGELINE_DEVICE static void multiply(Accumulators& acc, auto& consumer, Tile tile) {
    multiply_narrowest<matmul::Mainloop16Bit, T>(acc, consumer, tile);
  }

  RIDGELINE_DEVICE void multiply_stage(Accumulators& acc, Shared<T> shared, Cursor<T.stages> at,
                                       auto release_previous) const {
    const auto a = TileA<T>{shared.stage(at)}.view();
    // Deriving B's descriptor from A's saves masking a second address.
    const typename TileB<T>::template View<Major::K> b{a.operand + (T.a_bytes() + own_offset_)};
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

 private:
  int own_offset_;  ///< The consumer's first m64 tile starts this many bytes into B.
};

}  // namespace ridgeline::matmul
