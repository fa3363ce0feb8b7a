// The steps of an RMSNorm, on chunks of eight 16-bit values. The sum with the residual is rounded, as it is when
// stored.
#pragma once

#include "gemm/params.hpp"
#include "sm90/numeric.cuh"
#include "sm90/sync.cuh"

namespace ridgeline::matmul {

template <bool Bf16>
RIDGELINE_DEVICE uint4 add_chunks(uint4 a, uint4 b) {
  const auto pair = [](u32 left, u32 right) {
    if constexpr (Bf16) asm("add.rn.bf16x2 %0, %0, %1;" : "+r"(left) : "r"(right));
    if constexpr (!Bf16) asm("add.rn.f16x2 %0, %0, %1;" : "+r"(left) : "r"(right));
    return left;
  };
  return {pair(a.x, b.x), pair(a.y, b.y), pair(a.z, b.z), pair(a.w, b.w)};
}

template <bool Bf16>
RIDGELINE_DEVICE float dot(uint4 a, uint4 b) {
  const auto pair = [](u32 left, u32 right) {
    const float2 x = unpack<Bf16>(left);
    const float2 y = unpack<Bf16>(right);
    return x.x * y.x + x.y * y.y;
  };
  return pair(a.x, b.x) + pair(a.y, b.y) + (pair(a.z, b.z) + pair(a.w, b.w));
}

template <bool Bf16>
RIDGELINE_DEVICE float sum_of_squares(uint4 chunk) {
  return dot<Bf16>(chunk, chunk);
}

RIDGELINE_DEVICE float add_over_lanes(float value) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

/// The first half of a sum over the block: `terms` takes one from each warp.
RIDGELINE_DEVICE void publish_term(float* terms, float value) {
  value = add_over_lanes(value);
  if (lane_index() == 0) terms[threadIdx.x / kWarp] = value;
}

/// The second half, after a barrier.
RIDGELINE_DEVICE float sum_of_terms(const float* terms) {
  return add_over_lanes(lane_index() * kWarp < blockDim.x ? terms[lane_index()] : 0);
}

/// The factor of a row of `k` values, whose squares add up to `squares`.
RIDGELINE_DEVICE float inverse_rms(float squares, i32 k, float epsilon) {
  return rsqrtf(__fdividef(squares, static_cast<float>(k)) + epsilon);
}

template <bool Bf16>
RIDGELINE_DEVICE uint4 normalised(uint4 chunk, uint4 weight, float factor) {
  const auto pair = [&](u32 values, u32 weights) {
    const float2 x = unpack<Bf16>(values);
    const float2 w = unpack<Bf16>(weights);
    return pack(x.x * factor * w.x, x.y * factor * w.y, Bf16);
  };
  return {pair(chunk.x, weight.x), pair(chunk.y, weight.y), pair(chunk.z, weight.z), pair(chunk.w, weight.w)};
}

}  // namespace ridgeline::matmul
