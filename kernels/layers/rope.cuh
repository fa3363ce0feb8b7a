// The rotary position embedding, on eight neighbouring columns of the 64.
#pragma once

#include "layers/params.hpp"
#include "mla/state_chunk.cuh"
#include "sm90/numeric.cuh"
#include "sm90/sync.cuh"

namespace ridgeline::layers {

using mla::state::Chunk;

RIDGELINE_DEVICE Chunk widen(uint4 values) { return mla::state::unpack(values, /*fp16=*/false); }
RIDGELINE_DEVICE uint4 narrow(const Chunk& chunk) { return mla::state::pack(chunk, /*fp16=*/false); }

/// Four neighbouring frequencies at a token's position, which is clamped to the table.
struct Angles {
  float cos[4];
  float sin[4];

  RIDGELINE_DEVICE Angles(const RopeTable& table, i64 position, int first) {
    const i64 start = clamp<i64>(position, 0, table.rows - 1) * kRope + first;
    load(cos, table, start);
    load(sin, table, start + kRope / 2);
  }

  /// Each pair of neighbours turns by one angle.
  RIDGELINE_DEVICE void rotate_pairs(Chunk& chunk) const {
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const float x = chunk.values[2 * pair];
      const float y = chunk.values[2 * pair + 1];
      chunk.values[2 * pair] = x * cos[pair] - y * sin[pair];
      chunk.values[2 * pair + 1] = y * cos[pair] + x * sin[pair];
    }
  }

 private:
  RIDGELINE_DEVICE static void load(float (&to)[4], const RopeTable& table, i64 index) {
    float4 four;
    if (table.is_fp32) {
      four = *reinterpret_cast<const float4*>(static_cast<const float*>(table.data) + index);
    } else {
      const uint2 pairs = *reinterpret_cast<const uint2*>(static_cast<const u16*>(table.data) + index);
      four = {unpack<true>(pairs.x).x, unpack<true>(pairs.x).y, unpack<true>(pairs.y).x, unpack<true>(pairs.y).y};
    }
    to[0] = four.x;
    to[1] = four.y;
    to[2] = four.z;
    to[3] = four.w;
  }
};

}  // namespace ridgeline::layers
