// Quantises the indexer's new keys, and writes them to their slots. A warp takes a token.
#pragma once

#include "indexer/params.hpp"
#include "sm90/numeric.cuh"
#include "sm90/sync.cuh"

namespace ridgeline::indexer {

__global__ void __launch_bounds__(kAppendWarps* kWarp) append(const __grid_constant__ AppendParams params) {
  constexpr float kLargestE4m3 = 448;
  constexpr float kLeastRange = 1e-4F;  // DeepSeek's, which keeps the scale of a key of zeros above 0
  constexpr u32 kMantissa = (1U << 23) - 1;
  wait_for_earlier_kernels();
  const i64 token = i64{blockIdx.x} * kAppendWarps + threadIdx.x / kWarp;
  if (token >= params.tokens) return;
  const uint2 pairs = reinterpret_cast<const uint2*>(params.keys + token * params.keys_stride)[lane_index()];
  const i64 slot =
      params.wide_slots ? static_cast<const i64*>(params.slots)[token] : static_cast<const i32*>(params.slots)[token];
  const Cache& cache = params.cache;
  if (slot < 0 || slot >= i64{cache.pages} * cache.page_size.value) return;

  const float2 low = params.bf16 ? unpack<true>(pairs.x) : unpack<false>(pairs.x);
  const float2 high = params.bf16 ? unpack<true>(pairs.y) : unpack<false>(pairs.y);
  const float own = fmaxf(fmaxf(fmaxf(fabsf(low.x), fabsf(low.y)), fmaxf(fabsf(high.x), fabsf(high.y))), kLeastRange);
  float scale = __fdiv_rn(__uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(own))), kLargestE4m3);
  if (params.power_of_two_scales) scale = __uint_as_float((__float_as_uint(scale) + kMantissa) & ~kMantissa);

  const i32 page = cache.page_size.quotient(static_cast<i32>(slot));
  const i32 offset = cache.page_size.remainder(static_cast<i32>(slot));
  reinterpret_cast<u32*>(cache.key(page, offset))[lane_index()] =
      pack_e4m3(__fdiv_rn(low.x, scale), __fdiv_rn(low.y, scale), __fdiv_rn(high.x, scale), __fdiv_rn(high.y, scale));
  if (lane_index() == 0) *cache.scale(page, offset) = scale;
}

}  // namespace ridgeline::indexer
