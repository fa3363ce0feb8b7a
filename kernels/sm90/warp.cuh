// Sums over the lanes of a warp.
#pragma once

#include "sm90/sync.cuh"

namespace ridgeline::sm90 {

RIDGELINE_DEVICE i32 sum_in_warp(i32 value) { return __reduce_add_sync(kAllLanes, value); }

RIDGELINE_DEVICE float sum_in_warp(float value) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

/// The sum of the values of this lane and the lower ones.
RIDGELINE_DEVICE i32 inclusive_sum(i32 value) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const i32 lower = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += lower;
  }
  return value;
}

/// The lowest lane that has `flag` set, or -1.
RIDGELINE_DEVICE int first_lane(bool flag) { return __ffs(static_cast<int>(__ballot_sync(kAllLanes, flag))) - 1; }

}  // namespace ridgeline::sm90
