// All that lies between the indexer's projections and its scoring. A key is normalised, rotated, quantised and cached.
// A head of q is rotated and quantised, and its scale goes into its weight.
#pragma once

#include "indexer/quantise.cuh"
#include "layers/rope.cuh"

namespace ridgeline::layers {

using indexer::kKeyBytes, indexer::kRowLanes;

RIDGELINE_DEVICE float mean_in_row(float sum) {
#pragma unroll
  for (int distance = 1; distance < kRowLanes; distance *= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
  return sum / kKeyBytes;
}

/// Called by whole warps. It leaves a row as it is unless that `is_key`.
RIDGELINE_DEVICE void layer_norm(Chunk& chunk, const IndexParams& params, int column, bool is_key) {
  float sum = 0;
#pragma unroll
  for (const float value : chunk.values) sum += value;
  const float mean = mean_in_row(sum);
  float squares = 0;
#pragma unroll
  for (const float value : chunk.values) squares += (value - mean) * (value - mean);
  const float factor = rsqrtf(mean_in_row(squares) + params.epsilon);
  if (!is_key) return;
#pragma unroll
  for (int index = 0; index < 8; ++index) {
    chunk.values[index] =
        (chunk.values[index] - mean) * factor * params.norm_weight[column + index] + params.norm_bias[column + index];
  }
}

/// Column c of the first 64 turns with column c + 32. Called by whole warps.
RIDGELINE_DEVICE void rotate_halves(Chunk& chunk, const RopeTable& table, i64 position, int column) {
  constexpr int kHalf = kRope / 2;
  const float sign = column < kHalf ? -1.0F : 1.0F;
#pragma unroll
  for (int first = 0; first < 8; first += 4) {
    const Angles angles(table, position, column % kHalf + first);
#pragma unroll
    for (int index = 0; index < 4; ++index) {
      float& value = chunk.values[first + index];
      const float other = __shfl_xor_sync(kAllLanes, value, kHalf / 8);
      if (column < kRope) value = value * angles.cos[index] + sign * other * angles.sin[index];
    }
  }
}

RIDGELINE_DEVICE void prepare_index(const PrepareParams& all, i32 block) {
  const IndexParams& params = all.index;
  const i32 heads = params.rows.value - 1;
  const i32 own = block * kIndexBlockRows + static_cast<i32>(threadIdx.x / kRowLanes);
  const i32 row = min(own, all.absorb.tokens * params.rows.value - 1);
  const i64 token = params.rows.quotient(row);
  const i32 head = params.rows.remainder(row);
  const bool is_key = head == heads;
  const int column = lane_index() % kRowLanes * 8;
  const u16* const key = params.key_and_weights + token * params.key_stride;
  wait_for_earlier_kernels();

  const i64 position = all.rope.positions[token];
  const i64 slot = all.slots()[token];
  const float weight = is_key ? 0 : unpack<true>(key[kKeyBytes + head]).x;
  Chunk chunk = widen(*reinterpret_cast<const uint4*>((is_key ? key : params.q.at(token, head)) + column));
  if (__any_sync(kAllLanes, is_key)) layer_norm(chunk, params, column, is_key);
  if (!params.interleaved) rotate_halves(chunk, all.rope, position, column);
  if (params.interleaved && column < kRope) Angles(all.rope, position, column / 2).rotate_pairs(chunk);
  const indexer::Quantised quantised(chunk, /*power_of_two_scale=*/true);
  if (own != row) return;
  if (is_key) {
    quantised.store(params.cache, slot);
    if (column == 0) params.lengths[token] = slot < 0 ? 0 : static_cast<i32>(position + 1);
  } else {
    *reinterpret_cast<uint2*>(params.q_out + (token * heads + head) * kKeyBytes + column) = quantised.values;
    if (column == 0) params.weights_out[token * heads + head] = weight * quantised.scale * params.weight_factor;
  }
}

}  // namespace ridgeline::layers
