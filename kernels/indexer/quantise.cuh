// How the indexer's keys and queries become e4m3. Half a warp takes a row of 128, and a lane eight values of it.
#pragma once

#include "indexer/params.hpp"
#include "mla/state_chunk.cuh"
#include "sm90/sync.cuh"

namespace ridgeline::indexer {

struct Quantised {
  uint2 values;
  float scale;

  /// Called by whole warps.
  RIDGELINE_DEVICE Quantised(const mla::state::Chunk& chunk, bool power_of_two_scale) {
    constexpr float kLargestE4m3 = 448;
    constexpr u32 kMantissa = (1U << 23) - 1;
    float largest = 1e-4F;  // DeepSeek's, which keeps the scale of a row of zeros above 0
#pragma unroll
    for (const float value : chunk.values) largest = fmaxf(largest, fabsf(value));
#pragma unroll
    for (int distance = 1; distance < kRowLanes; distance *= 2)
      largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
    scale = __fdiv_rn(largest, kLargestE4m3);
    if (power_of_two_scale) scale = __uint_as_float((__float_as_uint(scale) + kMantissa) & ~kMantissa);
    values = mla::state::pack_e4m3(chunk, scale);
  }

  /// Skips a slot outside the pool.
  RIDGELINE_DEVICE void store(const Cache& cache, i64 slot) const {
    if (slot < 0 || slot >= i64{cache.pages} * cache.page_size.value) return;
    const i32 page = cache.page_size.quotient(static_cast<i32>(slot));
    const i32 offset = cache.page_size.remainder(static_cast<i32>(slot));
    u32* const words = reinterpret_cast<u32*>(cache.key(page, offset)) + lane_index() % kRowLanes * 2;
    words[0] = values.x;  // A page need not be aligned to more than a word.
    words[1] = values.y;
    if (lane_index() % kRowLanes == 0) *cache.scale(page, offset) = scale;
  }
};

}  // namespace ridgeline::indexer
