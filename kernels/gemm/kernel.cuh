// The persistent, warp-specialised kernel that every GEMM is made from. tiling.hpp has the vocabulary.
//
//   role      warps        waits for  signals
//   consumer  4 each       ring full  ring free, in both blocks with multicast
//   loader    1, the last  ring free  ring full
//
//   part       decides
//   Mainloop   what a stage holds, how it is loaded and how it is multiplied (mainloop.cuh)
//   Scheduler  which tiles and which range of K a block takes (scheduler.cuh)
//   Epilogue   what becomes of the accumulators (epilogue.cuh)
//
// A cluster either shares an operand by multicast, or splits K (split_k.cuh, split_k_unswapped.cuh), or is one block.
#pragma once

#include "gemm/split_k.cuh"
#include "gemm/split_k_unswapped.cuh"

namespace ridgeline::matmul {

/// Loads the weights of the first stages while the earlier kernel runs, and returns how many. A stage's barrier may
/// count these bytes before it expects them, since it still lacks the loader's arrival.
template <class Mainloop>
RIDGELINE_DEVICE i32 load_first_weights(auto loader, Tile first, KRange range) {
  const i32 count = min(range.end - range.begin, loader.params.early_stages);
  if (cute::elect_one_sync()) {
#pragma unroll 1
    for (i32 step = range.begin; step < range.begin + count; ++step, ++loader.at)
      Mainloop::load_b(loader, loader.shared.ring().full(loader.at).address(), first, step);
  }
  __syncwarp();
  return count;
}

/// The loader's warp. TMA gives zeros past the end of K.
template <Tiling T, class Mainloop, class Scheduler, class Epilogue>
RIDGELINE_DEVICE void load(Loader<T, Scheduler>&& loader, Tile first, KRange range) {
  RIDGELINE_MARK_ROLE("loader");
  i32 with_weights = loader.params.early_stages > 0 ? load_first_weights<Mainloop>(loader, first, range) : 0;
  loader.scheduler.for_each_tile_from(first, [&](Tile tile) {
    const u32 bytes = Mainloop::stage_bytes(loader, tile);
    [[maybe_unused]] typename Mainloop::Scales scales(loader.params, tile, range.begin);
#pragma unroll 1
    for (i32 step = range.begin; step < range.end; ++step) {
      const auto by_tma = [&](u64* full) {
        if (step - range.begin >= with_weights) Mainloop::load_b(loader, full, tile, step);
        Mainloop::load_a(loader, full, tile, step);
      };
      if constexpr (is_fp8(T.weights)) {
        loader.fill(bytes, by_tma, [&](char* stage) { scales.copy_next(stage); });
      } else {
        loader.fill(bytes, by_tma);
      }
    }
    with_weights = 0;
    Epilogue::load(loader, tile);
    if constexpr (T.can_split() && !T.swapped) {
      if (loader.scheduler.is_split())
        UnswappedSplitK<T>(loader.params, loader.shared, loader.scheduler.rank(), tile).open_inbox(loader.at);
    }
  });
}

/// A consumer's work on one tile, of which it has the m64 tiles `I`.
template <Tiling T, class Mainloop, class Epilogue, class Role, int... I>
RIDGELINE_DEVICE void consume_tile(Role& consumer, Tile tile, cute::int_sequence<I...>) {
  const typename Epilogue::Elementwise outputs[] = {{consumer.params, m64_tiles_at<T>(tile, I)}...};
  typename Mainloop::Accumulators acc = {};
  Mainloop::multiply(acc, consumer, tile);
  RIDGELINE_MARK_SPAN("epilogue");
  if constexpr (T.can_split()) {
    if (consumer.scheduler.is_split()) {
      const int rank = consumer.scheduler.rank();
      if constexpr (T.swapped) {
        return reduce_and_store<T>(split_k<T>(consumer.params, consumer.shared, rank, tile), acc, outputs);
      } else if (!UnswappedSplitK<T>(consumer.params, consumer.shared, rank, tile).reduce(acc[0])) {
        return;
      }
    }
  }
  if constexpr (T.held_buffers() > 0) consumer.epilogue.begin(tile);
  (Epilogue::store(consumer, acc[I], outputs[I], m64_tiles_at<T>(tile, I), I), ...);
}

template <Tiling T, class Mainloop, class Scheduler, class Epilogue>
RIDGELINE_DEVICE void consume(Consumer<T, Scheduler, Epilogue>&& consumer) {
  RIDGELINE_MARK_ROLE("consumer");
  consumer.scheduler.for_each_tile(
      [&](Tile tile) { consume_tile<T, Mainloop, Epilogue>(consumer, tile, cute::make_int_sequence<T.m64_tiles>{}); });
  Epilogue::drain();
  __syncwarp();
}

/// The warps share the work, since the first load waits for it.
template <class Mainloop, Tiling T>
RIDGELINE_DEVICE void set_up(const Params& params, const TensorMaps& maps, Shared<T> shared) {
  if (threadIdx.x == kWarp && params.schedule.steps > 0) {
    Mainloop::prefetch_descriptors(params, maps);
    if (params.out_by_tma) prefetch_descriptor(maps.out);
  }
  if (threadIdx.x == 2 * kWarp) {
    shared.ring().init_full(1);
    shared.inbox_full().init(1);
  }
  if (T.can_split() && !T.swapped && threadIdx.x == 0) {
    // A count that might be 0 keeps CUTLASS's assertion, whose call makes the assembler serialise all wgmma.
    const int blocks = params.schedule.split.value;
    __builtin_assume(blocks != 0);
    shared.inboxes_open().init(blocks);
  }
  if (threadIdx.x == 3 * kWarp) shared.ring().init_free(T.consumers() * kGroupWarps);
  __syncwarp();
}

template <class Mainloop, class Scheduler, class Epilogue, Tiling T = Mainloop::kTiling>
RIDGELINE_DEVICE void kernel(const Params& params, const TensorMaps& maps, const Placement& placement) {
  const Shared<T> shared = Shared<T>::of_block();
  const Scheduler scheduler(params, placement);
  const int warp = uniform(static_cast<int>(threadIdx.x / kWarp));
  if (const int loader = warp - T.consumers() * kGroupWarps; loader >= 0) {
    // The loader finds its first tile while the others set up.
    const Tile first = scheduler.first_tile();
    const KRange range = scheduler.k_range();
    compute_now(first.row, first.column, first.rows, range.begin, range.end, params.early_stages, params.a_policy);
    publish_barriers_in_roles<T.multicast>();
    if (scheduler.is_split()) SplitK<T>::announce();
    if constexpr (T.trades_registers()) set_registers<T.launch_registers(), T.loader_registers()>();
    if (loader == 0) load<T, Mainloop, Scheduler, Epilogue>({params, maps, shared, scheduler}, first, range);
    if (scheduler.is_split() && T.swapped) split_k<T>(params, shared, scheduler.rank(), first).stand_by();
    if (scheduler.is_split() && !T.swapped && loader != 0) cute::cluster_wait();
  } else {
    set_up<Mainloop>(params, maps, shared);
    publish_barriers_in_roles<T.multicast>();
    if constexpr (T.trades_registers()) set_registers<T.launch_registers(), T.consumer_registers()>();
    if (scheduler.is_split()) SplitK<T>::announce();
    warm_constants(params);
    consume<T, Mainloop, Scheduler, Epilogue>({params, maps, shared, scheduler, warp / kGroupWarps});
  }
  // A block's shared memory must outlast the others' use of it.
  if constexpr (T.multicast > 1) sync_cluster_relaxed();
}

}  // namespace ridgeline::matmul
