// How the accumulators of grouped.cuh reach global memory: from registers, with no barrier, since a tile of down is
// short.
//
// A quad stores a whole sector of y: 16 values of one row, with the pairs of the first eight and of the second in turn.
#pragma once

#include "experts/swiglu.cuh"
#include "gemm/widen.cuh"

namespace ridgeline::moe {

/// Stores h, which is small beside the weights that make it, a value at a time. `column` is the warp's first.
template <Tiling T>
RIDGELINE_DEVICE void store_h(const ProductParams& params, float clamp, const Accumulator<T.block_m>& acc, Tile tile,
                              i32 column) {
  constexpr float kFactor = kWidenedNibbleFactor<T.weights>;
  column += lane_index() / 4;
  u16* const out = params.out + i64{tile.row + quad_column()} * params.n +
                   (is_nibble_rows(T.weights) ? nibble_place(column) : column);
#pragma unroll
  for (int n8 = 0; n8 < T.block_m / kAtomRows; ++n8) {
    if (n8 * kAtomRows >= tile.rows) break;
#pragma unroll
    for (int second = 0; second < 2; ++second) {
      const u16 value = clamped_swiglu(kFactor * acc[4 * n8 + second], kFactor * acc[4 * n8 + 2 + second], clamp);
      if (n8 * kAtomRows + quad_column() + second < tile.rows) out[(n8 * kAtomRows + second) * params.n] = value;
    }
  }
}

template <Tiling T>
RIDGELINE_DEVICE void store_y(const ProductParams& params, const Accumulator<T.block_m>& acc, Tile tile, i32 column) {
  constexpr float kFactor = kWidenedNibbleFactor<T.weights>;
  u16* const out = params.out + i64{tile.row + lane_index() / 4} * params.n + column + 2 * quad_column();
#pragma unroll
  for (int n8 = 0; n8 < T.block_m / kAtomRows; ++n8) {
    if (n8 * kAtomRows >= tile.rows) break;
    const auto pair = [&](int half) {
      return transpose_matrix(pack(kFactor * acc[4 * n8 + 2 * half], kFactor * acc[4 * n8 + 2 * half + 1], true));
    };
    const uint2 pairs{pair(0), pair(1)};
    if (n8 * kAtomRows + lane_index() / 4 < tile.rows)
      *reinterpret_cast<uint2*>(out + n8 * kAtomRows * params.n) = pairs;
  }
}

/// Stores h or y of a product whose operands are not swapped. `tile` starts at the accumulator's first column.
template <Tiling T>
RIDGELINE_DEVICE void store_rows(const ProductParams& params, float clamp, const Accumulator<T.wgmma_n()>& acc,
                                 Tile tile) {
  constexpr int kStep = T.gated() ? kAtomRows : kWarpRows;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const i32 row = static_cast<i32>(threadIdx.x / kWarp) * kWarpRows + half * kAtomRows + lane_index() / 4;
    u16* const out = params.out + i64{tile.row + row} * params.n + tile.column + (T.gated() ? 1 : 2) * quad_column();
    const i32 columns = row < tile.rows ? params.n - tile.column : 0;
#pragma unroll
    for (int index = 0; index < T.wgmma_n() / kWarpRows; ++index) {
      const float* const sums = &acc[8 * index + 2 * half];
      if constexpr (T.gated()) {
        const u32 pair = clamped_swiglu(sums[0], sums[4], clamp) | u32{clamped_swiglu(sums[1], sums[5], clamp)} << 16;
        if (index * kStep < columns) *reinterpret_cast<u32*>(out + index * kStep) = pair;
      } else {
        const uint2 pairs{pack(sums[0], sums[1], true), pack(sums[4], sums[5], true)};
        if (index * kStep < columns) *reinterpret_cast<uint2*>(out + index * kStep) = pairs;
      }
    }
  }
}

}  // namespace ridgeline::moe
