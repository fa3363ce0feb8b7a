// Writes new tokens into the paged cache. A warp takes one KV head of one token, and a lane 16 bytes of it at a time.
#pragma once

#include "attention/formats.hpp"
#include "mla/state_chunk.cuh"
#include "sm90/timeline.cuh"

namespace ridgeline::mla::state {

struct SourceRow {
  const uint4* kv;
  const uint4* kv_rope;
  int kv_chunks;

  __device__ uint4 operator[](int chunk) const { return chunk < kv_chunks ? kv[chunk] : kv_rope[chunk - kv_chunks]; }
};

__device__ inline const uint4* row_of(const TokenRows& rows, long long token, long long head) {
  return reinterpret_cast<const uint4*>(rows.data + token * rows.token_stride + head * rows.head_stride);
}

/// The largest magnitude in this lane's group of columns. Every lane takes part.
template <class Format>
__device__ float group_largest(const Chunk& chunk) {
  float largest = 0;
  for (const float value : chunk.values) largest = fmaxf(largest, fabsf(value));
#pragma unroll
  for (int distance = Format::kGroup / kChunkValues / 2; distance > 0; distance /= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, distance));
  }
  return largest;
}

// The smallest power of two that brings values up to `largest` into e4m3's range. With a power of two, the dequantised
// values are exact in bf16.
__device__ inline float e4m3_scale(float largest) {
  constexpr float kE4m3Max = 448;
  constexpr float kSmallestScale = 0x1p-126F;  // the least normal float, for a group of zeros
  constexpr unsigned kMantissa = 0x7fffff;
  const float exact = fmaxf(__fdiv_rn(largest, kE4m3Max), kSmallestScale);
  return __uint_as_float((__float_as_uint(exact) + kMantissa) & ~kMantissa);
}

__device__ inline void store_scale(float& to, float scale) { to = scale; }
__device__ inline void store_scale(unsigned char& ue8m0, float scale) { ue8m0 = __float_as_uint(scale) >> 23; }

template <class Format, class Scale>
__device__ void store_e4m3(const SourceRow& source, bool fp16, char* row, Scale* scales) {
  constexpr int kGroupChunks = Format::kGroup / kChunkValues;
#pragma unroll
  for (int first = 0; first < Format::kWidth / kChunkValues; first += kWarpLanes) {
    const int index = first + lane_index();
    const bool inside = index < Format::kWidth / kChunkValues;
    const Chunk chunk = unpack(inside ? source[index] : uint4{}, fp16);
    const float scale = e4m3_scale(group_largest<Format>(chunk));
    const int unscaled = index - Format::kScaled / kChunkValues;
    if (unscaled < 0) {
      reinterpret_cast<uint2*>(row)[index] = pack_e4m3(chunk, scale);
      if (index % kGroupChunks == 0) store_scale(scales[index / kGroupChunks], scale);
    } else if constexpr (Format::kScaled < Format::kWidth) {
      if (inside) reinterpret_cast<uint4*>(row + Format::kUnscaled)[unscaled] = pack(chunk, /*fp16=*/false);
    }
  }
}

__device__ inline void store_fp4(const SourceRow& source, bool fp16, char* row, E4m3* scales) {
  using Format = formats::V41Fp4;
  constexpr int kGroupChunks = Format::kGroup / kChunkValues;
  constexpr float kE2m1Max = 6;
  constexpr float kSmallestE4m3 = 0x1p-9F;
#pragma unroll
  for (int first = 0; first < Format::kWidth / kChunkValues; first += kWarpLanes) {
    const int index = first + lane_index();
    const Chunk chunk = unpack(source[index], fp16);
    const E4m3 scale = E4m3::nearest(fmaxf(__fdiv_rn(group_largest<Format>(chunk), kE2m1Max), kSmallestE4m3));
    reinterpret_cast<unsigned*>(row)[index] = pack_e2m1(chunk, scale.value());
    if (index % kGroupChunks == 0) scales[index / kGroupChunks] = scale;
  }
}

__device__ inline void store_row(const AppendParams& params, const SourceRow& source, char* page, long long in_page) {
  using namespace formats;
  char* const target = page + in_page * params.token_stride;
  auto* const scales = reinterpret_cast<unsigned char*>(page + params.scales_offset + in_page * params.scales_stride);
  switch (params.encoding) {
    case Encoding::v32:
      return store_e4m3<V32>(source, params.fp16, target, reinterpret_cast<float*>(scales));
    case Encoding::v32_no_rope:
      return store_e4m3<V32NoRope>(source, params.fp16, target, reinterpret_cast<float*>(scales));
    case Encoding::v4:
      if (lane_index() == 0) scales[V4::kScaleBytes - 1] = 0;
      return store_e4m3<V4>(source, params.fp16, target, scales);
    case Encoding::v41:
      return store_e4m3<V41>(source, params.fp16, target, scales);
    case Encoding::v41_fp4:
      return store_fp4(source, params.fp16, target, reinterpret_cast<E4m3*>(scales));
    case Encoding::plain:
    case Encoding::fp8:
      break;
  }
  const float scale = params.scale != nullptr ? *params.scale : 1.0F;
  for (int index = lane_index(); index < params.chunks; index += kWarpLanes) {
    if (params.encoding == Encoding::fp8) {
      reinterpret_cast<uint2*>(target)[index] = pack_e4m3(unpack(source[index], params.fp16), scale);
    } else {
      reinterpret_cast<uint4*>(target)[index] = source[index];
    }
  }
}

__global__ void __launch_bounds__(kBlockThreads) append(const __grid_constant__ AppendParams params) {
  RIDGELINE_MARK_KERNEL();
  for (long long row = first_row(); row < params.rows; row += row_step()) {
    const long long token = row / params.kv_heads;
    const long long head = row % params.kv_heads;
    const long long slot = params.wide_slots ? static_cast<const long long*>(params.slots)[token]
                                             : static_cast<const int*>(params.slots)[token];
    const long long page = slot / params.page_size;
    if (slot < 0 || page >= params.pages) continue;
    const SourceRow source{row_of(params.kv, token, head), row_of(params.kv_rope, token, head), params.kv_chunks};
    store_row(params, source, params.cache + page * params.page_stride + head * params.head_stride,
              slot % params.page_size);
  }
}

}  // namespace ridgeline::mla::state
