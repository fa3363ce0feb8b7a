// Quantises the indexer's new keys, and writes them to their slots.
#pragma once

#include "indexer/quantise.cuh"

namespace ridgeline::indexer {

__global__ void __launch_bounds__(kQuantiseThreads) append(const __grid_constant__ AppendParams params) {
  RIDGELINE_MARK_KERNEL();
  const i64 own = (i64{blockIdx.x} * kQuantiseThreads + threadIdx.x) / kRowLanes;
  const i64 token = min<i64>(own, params.tokens - 1);
  wait_for_earlier_kernels();
  const uint4 values =
      reinterpret_cast<const uint4*>(params.keys + token * params.keys_stride)[lane_index() % kRowLanes];
  const i64 slot = own == token ? params.slots[token] : -1;
  Quantised(mla::state::unpack(values, !params.bf16), params.power_of_two_scales).store(params.cache, slot);
}

}  // namespace ridgeline::indexer
