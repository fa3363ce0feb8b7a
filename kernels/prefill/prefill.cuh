// Attention over expanded keys and values: a persistent kernel.
//
//   role       warps   waits for                        signals
//   consumer   4 each  work, q, k and v full; its turn  each of them free; the other's turn
//   scheduler  1       work free; keys loading          work full
//   loader     3       work full; its own ring free     its own ring full; work free; keys loading
//
// It follows one of the kernels of prepare.cuh, which has waited for the caller's. So only the counters and the mask
// need another wait, and the first loads start at once.
#pragma once

#include "prefill/consumer.cuh"
#include "prefill/loaders.cuh"
#include "prefill/scheduler.cuh"

namespace ridgeline::prefill {

template <Tiling T>
__global__ void __launch_bounds__(kThreads, 1)
    attend(const __grid_constant__ Params params, const __grid_constant__ Maps<TensorMap> maps) {
  RIDGELINE_MARK_KERNEL();
  constexpr int kLaunchRegisters = 168;
  constexpr int kProducerRegisters = 24;
  constexpr int kConsumerRegisters = (3 * kLaunchRegisters - kProducerRegisters) / kConsumers;
  const Shared<T> shared{dynamic_shared_memory()};
  const int warp = uniform(static_cast<int>(threadIdx.x / kWarp));
  const int role = warp - kConsumerWarps;
  if (threadIdx.x == 0) shared->init();
  if (warp == 1 && lane_index() < 4) prefetch_descriptor((&maps.q)[lane_index()]);
  const i32 limit = role == 0 ? split_limit(params.batch, geometry_of<T>(params)) : 0;
  publish_barriers<1>();

  if (role >= 0) {
    set_registers<kLaunchRegisters, kProducerRegisters>();
    if (role == 0) {
      RIDGELINE_MARK_ROLE("scheduler");
      schedule(params, shared, limit);
    } else if (role == 1) {
      RIDGELINE_MARK_ROLE("query loader");
      load_queries(maps, shared);
    } else if (role == 2) {
      RIDGELINE_MARK_ROLE("key loader");
      load_keys(params, maps, shared);
    } else {
      RIDGELINE_MARK_ROLE("value loader");
      load_values(params, maps, shared);
    }
  } else {
    set_registers<kLaunchRegisters, kConsumerRegisters>();
    RIDGELINE_MARK_ROLE("consumer");
    Consumer<T>(params, shared, warp).run();
  }
}

}  // namespace ridgeline::prefill
