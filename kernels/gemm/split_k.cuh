// Split-K: adds up the accumulators of a cluster whose blocks each took a range of K. It is deterministic, and needs no
// workspace. A packet of the reduction is a warp's 16 rows of one n8 tile, and its owner finishes those outputs.
#pragma once

#include "gemm/shared.cuh"
#include "sm90/cluster.cuh"

namespace ridgeline::matmul {

/// A small inbox takes the place of the store buffers, and a large one that of the stages.
template <Tiling T>
using SplitK = ClusterReduction<kMaxSplit, T.block_n / 16, T.buffers_offset(), T.ring_offset() - T.buffers_offset()>;

template <Tiling T>
RIDGELINE_DEVICE SplitK<T> split_k(const Params& params, Shared<T> shared, int rank, Tile tile) {
  return {params.schedule.split, rank, ceil_div(tile.rows, kAtomRows), shared.base, shared.inbox_full()};
}

template <Tiling T, class Value, class Elementwise>
RIDGELINE_DEVICE void reduce_and_store(const SplitK<T>& reduction,
                                       const Accumulator<T.block_m, Value> (&acc)[T.m64_tiles],
                                       const Elementwise (&outputs)[T.m64_tiles]) {
  const int warp = uniform(static_cast<int>(threadIdx.x / kWarp));
  reduction.begin(warp);
#pragma unroll
  for (int m64 = 0; m64 < T.m64_tiles; ++m64) reduction.send(acc[m64], warp * T.m64_tiles + m64);
  reduction.wait();
#pragma unroll
  for (int m64 = 0; m64 < T.m64_tiles; ++m64) {
    reduction.template reduce<Value, clamp(T.block_m / 32, 1, 4)>(
        warp * T.m64_tiles + m64, [&](const Value* sums, int n8) { outputs[m64].store(sums, n8); });
  }
  __syncwarp();
}

}  // namespace ridgeline::matmul
