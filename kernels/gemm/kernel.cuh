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
// A cluster either shares an operand by multicast, or splits K (split_k.cuh), or is one block.
#pragma once

#include "gemm/split_k.cuh"

namespace ridgeline::matmul {

/// The first stages start on their way to L2 while the earlier kernel ends. That kernel may still write them, since L2
/// is coherent. More stages would leave memory idle while the ring catches up.
template <class Mainloop>
RIDGELINE_DEVICE void prefetch_first_stages(const auto& loader, KRange range) {
  constexpr int kPrefetchedStages = 2;
  const Tile first = loader.scheduler.first_tile();
  if (cute::elect_one_sync()) {
#pragma unroll 1
    for (i32 step = range.begin; step < min(range.end, range.begin + kPrefetchedStages); ++step) {
      Mainloop::prefetch(loader, first, step);
    }
  }
  __syncwarp();
}

/// Loads the weights of the first stages while the earlier kernel runs, and returns how many. A stage's barrier may
/// count these bytes before it expects them, since it still lacks the loader's arrival.
template <class Mainloop>
RIDGELINE_DEVICE i32 load_first_weights(auto loader, KRange range) {
  const Tile first = loader.scheduler.first_tile();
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
RIDGELINE_DEVICE void load(Loader<T, Scheduler>&& loader) {
  RIDGELINE_MARK_ROLE("loader");
  const KRange range = loader.scheduler.k_range();
  i32 with_weights = 0;
  if (loader.params.early_stages > 0) {
    with_weights = load_first_weights<Mainloop>(loader, range);
  } else {
    prefetch_first_stages<Mainloop>(loader, range);
  }
  loader.scheduler.for_each_tile([&](Tile tile) {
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
      return reduce_and_store<T>(split_k<T>(consumer.params, consumer.shared, consumer.scheduler.rank(), tile), acc,
                                 outputs);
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

template <class Mainloop, class Scheduler, class Epilogue, Tiling T = Mainloop::kTiling>
RIDGELINE_DEVICE void kernel(const Params& params, const TensorMaps& maps) {
  const Shared<T> shared = Shared<T>::of_block();
  const Scheduler scheduler(params);

  if (threadIdx.x == 0) {
    shared.ring().init(1, T.consumers() * kGroupWarps);
    shared.inbox_full().init(1);
  }
  if (threadIdx.x == kWarp && params.schedule.steps > 0) {
    Mainloop::prefetch_descriptors(params, maps);
    if (params.out_by_tma) prefetch_descriptor(maps.out);
  }
  publish_barriers<T.multicast>();
  if (scheduler.is_split()) SplitK<T>::announce();

  const int warp = uniform(static_cast<int>(threadIdx.x / kWarp));
  if (warp >= T.consumers() * kGroupWarps) {
    if constexpr (T.trades_registers()) set_registers<T.launch_registers(), T.loader_registers()>();
    if (warp == T.consumers() * kGroupWarps) load<T, Mainloop, Scheduler, Epilogue>({params, maps, shared});
    if (scheduler.is_split()) split_k<T>(params, shared, scheduler.rank(), scheduler.first_tile()).stand_by();
  } else {
    if constexpr (T.trades_registers()) set_registers<T.launch_registers(), T.consumer_registers()>();
    warm_constants(params);
    consume<T, Mainloop, Scheduler, Epilogue>({params, maps, shared, warp / kGroupWarps});
  }
  // A block's shared memory must outlast the others' use of it.
  if constexpr (T.multicast > 1) sync_cluster_relaxed();
}

}  // namespace ridgeline::matmul
