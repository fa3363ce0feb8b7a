// What runs before the prefill kernel: one of these two.
#pragma once

#include "prefill/params.hpp"
#include "sm90/sync.cuh"

namespace ridgeline::prefill {

RIDGELINE_DEVICE void clear(Counters counters) {
  for (auto index = static_cast<i32>(threadIdx.x); index < counters.count; index += kMaskWarps * kWarp)
    counters.data[index] = 0;
}

__global__ void __launch_bounds__(kMaskWarps* kWarp) clear_counters(const Counters counters) {
  RIDGELINE_MARK_KERNEL();
  wait_for_earlier_kernels();
  clear(counters);
}

/// Also turns each token's list of keys into its row of the mask, which hides all that the token may not see. A warp
/// takes a token, and builds the row in shared memory, a stretch of tiles at a time.
__global__ void __launch_bounds__(kMaskWarps* kWarp) make_mask(const __grid_constant__ MaskParams params) {
  RIDGELINE_MARK_KERNEL();
  constexpr int kStretch = 128;
  constexpr int kInFlight = 16;
  __shared__ uint4 stretches[kMaskWarps][kStretch];
  wait_for_earlier_kernels();
  if (blockIdx.x == 0) clear(params.counters);

  uint4* const stretch = stretches[threadIdx.x / kWarp];
  const auto token = static_cast<i32>(blockIdx.x * kMaskWarps + threadIdx.x / kWarp);
  const i32 tokens = params.batch.queries.tokens;
  const i32 index = token < tokens ? params.batch.queries.request_of(token) : -1;
  if (index < 0) return;
  const Request request = params.batch.request(index);
  const i32 later_tokens = request.q.start + request.q.length - 1 - token;
  const auto visible = static_cast<u32>(max(request.k.length - (params.causal ? later_tokens : 0), 0));
  const i32 block_n = params.block_n.value;
  const i32 tiles = max(params.block_n.quotient(request.k.length + block_n - 1), 1);
  const i32* const list = params.indices + token * params.indices_stride;

  for (i32 first_tile = 0; first_tile < tiles; first_tile += kStretch) {
    const i32 count = min(tiles - first_tile, kStretch);
    for (int tile = lane_index(); tile < count; tile += kWarp) stretch[tile] = {};
    __syncwarp();
    for (i32 first = lane_index(); first < params.topk; first += kInFlight * kWarp) {
      i32 keys[kInFlight];
#pragma unroll
      for (int load = 0; load < kInFlight; ++load)
        keys[load] = first + load * kWarp < params.topk ? list[first + load * kWarp] : -1;
#pragma unroll
      for (const i32 key : keys) {
        if (static_cast<u32>(key) >= visible) continue;
        const i32 tile = params.block_n.quotient(request.k.length - 1 - key);
        const u32 column = key - (request.k.length - (tile + 1) * block_n);
        if (static_cast<u32>(tile - first_tile) >= kStretch) continue;
        atomicOr(&stretch[tile - first_tile].x + column / 2 % kMaskWords, 1U << (column / 8 * 2 + column % 2));
      }
    }
    __syncwarp();
    for (int tile = lane_index(); tile < count; tile += kWarp)
      reinterpret_cast<uint4*>(params.mask)[i64{first_tile + tile} * tokens + token] = stretch[tile];
    __syncwarp();
  }
}

}  // namespace ridgeline::prefill
