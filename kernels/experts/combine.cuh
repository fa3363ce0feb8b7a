// Adds up each token's rows of y, weighted, in the order of its slots.
#pragma once

#include "experts/params.hpp"
#include "sm90/discard.cuh"
#include "sm90/numeric.cuh"

namespace ridgeline::moe {

/// The grid's x counts tokens. A thread takes a chunk of y: as `store_y` left it, four values and the four 8 further
/// on.
__global__ void __launch_bounds__(kCombineThreads) combine(const __grid_constant__ CombineParams params) {
  RIDGELINE_MARK_KERNEL();
  constexpr int kAtOnce = 9;  // The usual eight choices and the shared expert.
  const Routing& routing = params.routing;
  const i32 top_k = routing.top_k.value;
  const i32 token = blockIdx.x;
  const i32 chunk = blockIdx.y * kCombineThreads + threadIdx.x;
  const bool exists = chunk * 8 < params.hidden;
  // The earlier kernel has waited for whatever wrote the weights.
  const float own_weight = lane_index() < top_k ? routing.weights[token * routing.weights_stride + lane_index()] : 0;
  wait_for_earlier_kernels();
  const i32 own_position = lane_index() < top_k ? params.positions[token * top_k + lane_index()] : -1;
  const auto position_of = [&](i32 slot) {
    const i32 routed = __shfl_sync(kAllLanes, own_position, slot);
    return slot < top_k ? routed : slot == top_k && params.has_shared ? routing.tokens * top_k + token : -1;
  };
  const auto row_of = [&](i32 position) {
    return reinterpret_cast<const uint4*>(params.y + i64{position} * params.hidden);
  };

  float2 sums[4] = {};
  for (i32 first = 0; first < top_k + params.has_shared; first += kAtOnce) {
    uint4 terms[kAtOnce];
    float weights[kAtOnce];
#pragma unroll
    for (int turn = 0; turn < kAtOnce; ++turn) {
      const i32 slot = first + turn;
      const i32 position = position_of(slot);
      weights[turn] = __shfl_sync(kAllLanes, own_weight, slot);
      weights[turn] = position < 0 ? 0 : slot == top_k ? 1 : weights[turn];
      terms[turn] = position >= 0 && exists ? load_once(row_of(position) + chunk, kEvictFirst) : uint4{};
    }
#pragma unroll
    for (int turn = 0; turn < kAtOnce; ++turn) {
      const u32 words[] = {terms[turn].x, terms[turn].y, terms[turn].z, terms[turn].w};
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const float2 pair = unpack<true>(words[word]);
        sums[word] = {fmaf(pair.x, weights[turn], sums[word].x), fmaf(pair.y, weights[turn], sums[word].y)};
      }
    }
  }
  // Two neighbours trade halves, so that each has eight values in a row.
  const auto rounded = [&](int word) { return pack(sums[word].x, sums[word].y, true); };
  const bool is_odd = chunk % 2 != 0;
  const uint2 received{__shfl_xor_sync(kAllLanes, is_odd ? rounded(0) : rounded(1), 1),
                       __shfl_xor_sync(kAllLanes, is_odd ? rounded(2) : rounded(3), 1)};
  if (exists) {
    reinterpret_cast<uint4*>(params.out + token * params.out_stride)[chunk] =
        is_odd ? uint4{received.x, received.y, rounded(1), rounded(3)}
               : uint4{rounded(0), rounded(2), received.x, received.y};
  }

  // Writing y back would take memory's time from the kernels that follow. The lanes of a line share out its slots.
  constexpr int kLineChunks = kLineBytes / kChunkBytes;
#pragma unroll 1
  for (i32 first = 0; params.discards && first < top_k + params.has_shared; first += kLineChunks) {
    const i32 position = position_of(first + chunk % kLineChunks);
    if (exists && position >= 0) discard_line(row_of(position) + chunk / kLineChunks * kLineChunks);
  }
}

}  // namespace ridgeline::moe
