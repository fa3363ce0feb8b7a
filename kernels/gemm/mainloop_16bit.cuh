// The main loop for 16-bit weights, which wgmma reads from shared memory.
#pragma once

#include "gemm/mainloop.cuh"

namespace ridgeline::matmul {

template <Tiling T, int Width = T.wgmma_n()>
class Mainloop16Bit : public TmaMainloop<T, SwizzledStage<T>> {
 public:
  using Accumulators = Accumulator<T.wgmma_n()>[T.m64_tiles];

  RIDGELINE_DEVICE explicit Mainloop16Bit(int consumer) : own_offset_(consumer * TileB<T>::offset(kWgmmaM, 0)) {}

  RIDGELINE_DEVICE static void multiply(Accumulators& acc, auto& consumer, Tile tile) {
    multiply_narrowest<matmul::Mainloop16Bit, T>(acc, consumer, tile);
  }

  RIDGELINE_DEVICE void multiply_stage(Accumulators& acc, Shared<T> shared, Cursor<T.stages> at,
                                       auto release_previous) const {
    // Deriving both descriptors from one saves masking a second address.
    const Operand stage = TileA<T>{shared.base}.view().operand + at.slot() * T.stage_bytes();
    const typename TileA<T>::template View<Major::K> a{stage + (T.swapped ? 0 : own_offset_)};
    const typename TileB<T>::template View<Major::K> b{stage + (T.a_bytes() + (T.swapped ? own_offset_ : 0))};
    cute::warpgroup_arrive();
#pragma unroll
    for (int k = 0; k < T.k_blocks * kBlockK; k += kWgmmaK) {
#pragma unroll
      for (int m64 = 0; m64 < T.m64_tiles; ++m64) {
        auto& sums = reinterpret_cast<Accumulator<Width>&>(acc[m64]);
        const int row = m64 * T.consumers() * kWgmmaM;
        if constexpr (T.swapped) wgmma(sums, b.at(row, k), a.at(0, k), true);
        if constexpr (!T.swapped) wgmma(sums, a.at(row, k), b.at(0, k), true);
      }
    }
    cute::warpgroup_commit_batch();
    cute::warpgroup_wait<1>();
    release_previous();
  }

 private:
  int own_offset_;  ///< The consumer's first m64 tile starts this many bytes into its operand.
};

}  // namespace ridgeline::matmul
