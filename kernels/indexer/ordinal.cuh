// Selection compares scores as integers.
#pragma once

#include "indexer/params.hpp"

namespace ridgeline::indexer {

/// A score as an integer of the same order. Both zeros are one, and NaN is the largest, as in `torch.topk`. No score
/// gives 0.
RIDGELINE_DEVICE u32 ordinal_of(float score) {
  float canonical;
  asm("add.rn.f32 %0, %1, 0f00000000;" : "=f"(canonical) : "f"(score));
  const u32 bits = __float_as_uint(canonical);
  return bits ^ (static_cast<u32>(static_cast<i32>(bits) >> 31) | 1U << 31);
}

}  // namespace ridgeline::indexer
