// The experts' activation.
#pragma once

#include "experts/params.hpp"
#include "gemm/elementwise.cuh"

namespace ridgeline::moe {

/// The gate is clamped from above, and the value from both sides. NaN stays NaN. Without a clamp, `limit` is infinite.
RIDGELINE_DEVICE u16 clamped_swiglu(float gate, float value, float limit) {
  gate = gate > limit ? limit : gate;
  value = fabsf(value) > limit ? copysignf(limit, value) : value;
  return static_cast<u16>(pack(silu(gate) * value, 0, true));
}

}  // namespace ridgeline::moe
