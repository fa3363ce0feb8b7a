// The MLA decode kernel, dense or sparse: one block per SM, each working through its range of the batch.
//
// schedule.hpp says who does what, loader.cuh moves the data, narrow.cuh, wide.cuh and fp8_scores.cuh do the
// arithmetic, and merge.cuh joins the work tiles that were split. Tiles of 48 tokens need
// CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED.
#pragma once

#include "mla/fp8_scores.cuh"
#include "mla/fp8_values.cuh"
#include "mla/loader.cuh"
#include "mla/narrow.cuh"
#include "mla/wide.cuh"

namespace ridgeline::mla {

template <Tiling T>
RIDGELINE_DEVICE void init_barriers(Shared<T> shared) {
  if constexpr (T.keeps_fp8()) {
    constexpr int kPvWarps = T.latent / Tiling::kPvColumns * kGroupWarps;
    shared->ring.init(kGroupWarps, kPvWarps);
    shared->query_ring.init(kGroupWarps, kGroupWarps);
    shared->target_ring.init(kGroupWarps, kPvWarps);
    for (Barrier& scored : shared->scored) scored.init(kGroupWarps);
  } else if constexpr (T.wide()) {
    shared->ring.init(kGroupWarps, 2 * kGroupWarps);
    for (Barrier& scored : shared->scored) scored.init(kGroupWarps);
  } else {
    shared->ring.init(T.loaders() * kGroupWarps, kGroupWarps);
    shared->query_ring.init(kGroupWarps, kGroupWarps);
    if constexpr (T.refills_by_rounds()) {
      for (auto& of_stage : shared->round_free) {
        for (Barrier& round : of_stage) round.init(kGroupWarps);
      }
    }
  }
}

template <Tiling T>
__global__ void __launch_bounds__(T.threads(), 1)
    decode(const __grid_constant__ ParamsOf<T> params, const __grid_constant__ TensorMap map) {
  RIDGELINE_MARK_KERNEL();
  extern __shared__ __align__(kAtomBytes) char memory[];
  // Holding the address saves time where the loader and the consumer have registers to spare.
  const Shared<T> shared{T.rows == kMmaRows || T.staged() ? memory : dynamic_shared_memory()};

  if (threadIdx.x == 0) init_barriers(shared);
  if (T.source == Source::tma && threadIdx.x == kWarp) {
    prefetch_descriptor(map);
  }
  warm_constants_together(params);
  publish_barriers<T.cluster>();
  if (!params.constant_batch) wait_before_admitting();

  constexpr int kLaunch = T.launch_registers();
  const int group = group_index();
  constexpr bool kHasOneConsumer = !T.wide() && !T.keeps_fp8();
  if (kHasOneConsumer || group < 2) find_work_range(params, shared, group);
  const bool loads = group == 0 || (T.loaders() > 1 && group == 2);
  if (!loads || !Loader<T>::kStartsEarly) wait_before_admitting();
  if (loads) {
    if constexpr (T.trades_registers()) set_registers<kLaunch, T.loader_registers()>();
    RIDGELINE_MARK_ROLE("loader");
    Loader<T>(params, shared).run(map);
  } else if constexpr (T.keeps_fp8()) {
    if (group == 1) {
      if constexpr (T.trades_registers()) set_registers<kLaunch, T.qk_registers()>();
      RIDGELINE_MARK_ROLE("scores");
      run_fp8_scores(params, shared);
    } else {
      if constexpr (T.trades_registers()) set_registers<kLaunch, T.pv_registers()>();
      RIDGELINE_MARK_ROLE("values");
      Fp8Values<T>(params, shared, group - 2).run();
    }
  } else if constexpr (!T.wide()) {
    if constexpr (T.trades_registers()) set_registers<kLaunch, Tiling::kConsumerRegisters>();
    RIDGELINE_MARK_ROLE("consumer");
    run_consumer(params, shared);
  } else if (group == 1) {
    set_registers<kLaunch, T.qk_registers()>();
    RIDGELINE_MARK_ROLE("scores");
    QkWarpgroup<T>(params, shared).run();
  } else {
    set_registers<kLaunch, T.pv_registers()>();
    RIDGELINE_MARK_ROLE("values");
    PvWarpgroup<T>(params, shared, group - 2).run();
  }
  if constexpr (T.cluster > 1) {
    cute::cluster_arrive_relaxed();
    cute::cluster_wait();
  }
}

}  // namespace ridgeline::mla
