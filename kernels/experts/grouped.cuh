// Up, down or both for sorted pairs: a persistent kernel on GEMM's main loops.
//
//   role      warps   waits for                   signals
//   consumer  4 each  ring full                   ring free; a token tile's h
//   loader    1 or 4  ring free; for down, the h  ring full. It gathers A's rows with cp.async, and has TMA load the
//   weights
//
// The loaders choose the tiles (tickets.cuh). K is never split, so a row has the same bits in any tile.
#pragma once

#include "experts/outputs.cuh"
#include "experts/tickets.cuh"
#include "gemm/mainloop_16bit.cuh"
#include "gemm/mainloop_fp8.cuh"
#include "gemm/mainloop_fp8_by_fp8.cuh"
#include "gemm/mainloop_nibbles.cuh"

namespace ridgeline::moe {

RIDGELINE_DEVICE constexpr Tiling with_swiglu(Tiling tiling) {
  tiling.activation = Activation::swiglu;
  return tiling;
}

/// `T` is the tiling of down. That of up has SwiGLU too.
template <Tiling T, Products P>
class GroupedLoader {
 public:
  RIDGELINE_DEVICE GroupedLoader(const GroupedParams& params, const WeightMaps<TensorMap>& maps, Shared<T> shared,
                                 bool leads)
      : params_(params), maps_(maps), shared_(shared), leads_(leads) {}

  RIDGELINE_DEVICE void run() {
    Tickets<T> tickets(params_.next_ticket, shared_);
    wait_for_earlier_kernels();
    tickets.ask();
    const i32 count = uniform(*params_.count);
    i32 ticket = tickets.take();
    const i32 up_end = P == Products::down ? 0 : count * params_.up_tickets.value;
    // A block asks for its next ticket only when it has started the last loads of a long tile, and early in a short
    // run.
#pragma unroll 1
    for (; P != Products::down && ticket < up_end; tickets.ask(), ticket = tickets.take()) {
      const i32 index = params_.up_tickets.quotient(ticket);
      load_tile<with_swiglu(T)>(params_.up, token_tile(index), ticket - index * params_.up_tickets.value, index);
    }
#pragma unroll 1
    for (; P != Products::up && ticket - up_end < count * params_.down_tickets.value; ticket = tickets.take()) {
      tickets.ask();
      const i32 index = params_.down_tickets.quotient(ticket - up_end);
      const TokenTile tokens = token_tile(index);
      if constexpr (P == Products::both)
        wait_for_h(params_.tiles[index], params_.up.column_tiles * T.consumers() * kGroupWarps);
      const i32 first = (ticket - up_end - index * params_.down_tickets.value) * params_.run;
#pragma unroll 1
      for (i32 tile = first; tile < min(first + params_.run, params_.down.column_tiles); ++tile)
        load_tile<T>(params_.down, tokens, tile, -1);
    }
    shared_.ring().wait_free(at_);
    if (loader_thread<T>() == 0) note_of(shared_, at_.slot()) = {};
    shared_.ring().full(at_).arrive();
    commit_copies();
    wait_for_copies<0>();
  }

 private:
  [[nodiscard]] RIDGELINE_DEVICE TokenTile token_tile(i32 index) const {
    const TokenTile& tile = params_.tiles[index];
    return {tile.expert, tile.first, tile.rows};
  }

  template <Tiling U>
  RIDGELINE_DEVICE void load_tile(const ProductParams& product, TokenTile tokens, i32 column_tile, i32 up_tile) {
    const bool is_shared = uniform(tokens.expert) < 0;
    const i32 expert = max(uniform(tokens.expert), 0);
    const Tile tile{tokens.first, column_tile * U.columns(), tokens.rows};
    const TensorMap& map = (is_shared ? maps_.shared : maps_.routed)[U.gated() ? 0 : 1];
    RowGatherer<U> rows(product, params_.sources, tile);
    auto scales = scale_copier<U>(product, params_.sources, is_shared ? product.shared : product.routed, expert, tile);
#pragma unroll 1
    for (i32 step = 0; step < product.steps; ++step, ++at_) {
      shared_.ring().wait_free(at_);
      Barrier& full = shared_.ring().full(at_);
      if (leads_ && cute::elect_one_sync()) {
        constexpr int kBoxBytes = min(T.b_row_bytes(), kBlockKBytes);
        full.expect_bytes(T.b_bytes());
#pragma unroll
        for (int offset = 0; offset < T.b_row_bytes(); offset += kBoxBytes) {
          cute::SM90_TMA_LOAD_5D::copy(&map, full.address(), params_.policy,
                                       shared_.stage(at_) + T.a_bytes() + offset * T.block_n,
                                       step * T.b_row_bytes() + offset, 0, 0, tile.column / kAtomRows, expert);
        }
        if (step == 0) note_of(shared_, at_.slot()) = {tile.row, tile.rows, tile.column, up_tile};
      }
      __syncwarp();
      if constexpr (T.weights != Weights::plain) scales.copy_next(shared_.stage(at_));
      rows.copy_next(shared_.stage(at_));
      full.arrive_after_copies();
    }
  }

  const GroupedParams& params_;
  const WeightMaps<TensorMap>& maps_;
  Shared<T> shared_;
  bool leads_;
  Cursor<T.stages> at_;
};

/// A consumer's work on the tiles of one product. The main loops see it as they see a GEMM's consumer.
template <Tiling T>
struct GroupedConsumer {
  struct Scheduler {
    i32 steps;
    i32 k;
    [[nodiscard]] RIDGELINE_DEVICE KRange k_range() const { return {0, steps}; }
  };

  Scheduler scheduler;
  Shared<T> shared;
  int warp;
  Cursor<T.stages>& at;
  int index = warp / kGroupWarps;

  [[nodiscard]] RIDGELINE_DEVICE Note next_note() const {
    shared.ring().wait_full(at);
    return note_of(shared, at.slot());
  }

  RIDGELINE_DEVICE void take(const ProductParams& product, float clamp, Note note) {
    const Tile tile{note.first, note.column, uniform(note.rows)};
    if (!T.swapped && index * kWgmmaM >= tile.rows) return skip_tile();
    Accumulator<T.wgmma_n()> acc[T.m64_tiles] = {};
    if constexpr (T.weights == Weights::plain) multiply_narrowest<Mainloop16Bit, T>(acc, *this, tile);
    if constexpr (T.weights == Weights::fp8) multiply_narrowest<MainloopFp8, T>(acc, *this, tile);
    if constexpr (T.weights == Weights::fp8_by_fp8) multiply_narrowest<MainloopFp8ByFp8, T>(acc, *this, tile);
    if constexpr (is_nibble_rows(T.weights)) multiply_narrowest<MainloopNibbles, T>(acc, *this, tile);
#pragma unroll
    for (int m64 = 0; m64 < T.m64_tiles; ++m64) store(product, clamp, acc[m64], m64_tiles_at<T>(tile, m64));
  }

  RIDGELINE_DEVICE void store(const ProductParams& product, float clamp, const Accumulator<T.wgmma_n()>& acc,
                              Tile tile) const {
    if constexpr (T.swapped) {
      const i32 column = tile.column + warp * (T.m64_columns() / kGroupWarps);
      if (uniform(column) >= product.n) return;
      if constexpr (T.gated()) store_h<T>(product, clamp, acc, tile, column);
      if constexpr (!T.gated()) store_y<T>(product, acc, tile, column);
    } else {
      store_rows<T>(product, clamp, acc, tile);
    }
  }

  /// For a consumer that has none of the tile's rows.
  RIDGELINE_DEVICE void skip_tile() {
    for (i32 step = 0; step < scheduler.steps; ++step, ++at) {
      shared.ring().wait_full(at);
      shared.ring().release(at);
    }
  }
};

/// Memory idles while the tokens are routed and sorted, so one thread has it fetch weights that will be needed in any
/// case. It pauses, since a burst would hold up those kernels.
RIDGELINE_DEVICE void prefetch_weights(const GroupedParams& params) {
  constexpr u32 kPauseCycles = 100;
#pragma unroll 1
  for (const WeightRuns& runs : params.prefetched) {
#pragma unroll 1
    for (i32 piece = blockIdx.x; piece < runs.pieces; piece += gridDim.x) {
      const i32 run = runs.run_pieces.quotient(piece);
      prefetch_to_l2(runs.data + run * runs.stride + (piece - run * runs.run_pieces.value) * WeightRuns::kPieceBytes,
                     WeightRuns::kPieceBytes, kEvictNormal);
      pause(kPauseCycles);
    }
  }
}

template <Tiling T, Products P>
RIDGELINE_DEVICE void consume_tiles(const GroupedParams& params, Shared<T> shared, int warp) {
  Cursor<T.stages> at;
  GroupedConsumer<with_swiglu(T)> up{{params.up.steps, params.up.k}, {shared.base}, warp, at};
  GroupedConsumer<T> down{{params.down.steps, params.down.k}, shared, warp, at};
  if (P == Products::both && threadIdx.x == 0) prefetch_weights(params);
  __syncwarp();
  wait_for_earlier_kernels();
  Note note = down.next_note();
#pragma unroll 1
  for (; P != Products::down && uniform(note.rows > 0 && note.up_tile >= 0); note = down.next_note()) {
    up.take(params.up, params.clamp, note);
    if constexpr (P == Products::both) announce_h(params.tiles[note.up_tile]);
  }
#pragma unroll 1
  for (; P != Products::up && uniform(note.rows) > 0; note = down.next_note()) down.take(params.down, 0, note);
}

template <Tiling T, Products P>
__global__ void __launch_bounds__(T.threads(), T.blocks_per_sm())
    grouped(const __grid_constant__ GroupedParams params, const __grid_constant__ WeightMaps<TensorMap> maps) {
  RIDGELINE_MARK_KERNEL();
  const Shared<T> shared = Shared<T>::of_block();
  if (threadIdx.x == 0) shared.ring().init(T.loader_threads() / kWarp, T.consumers() * kGroupWarps);
  if (threadIdx.x == kWarp && P != Products::down) prefetch_descriptor(maps.routed[0]);
  if (threadIdx.x == kWarp && P != Products::up) prefetch_descriptor(maps.routed[1]);
  warm_constants(params);
  publish_barriers<1>();

  const int warp = uniform(static_cast<int>(threadIdx.x / kWarp));
  if (warp >= T.consumers() * kGroupWarps) {
    if constexpr (T.trades_registers()) set_registers<T.launch_registers(), T.loader_registers()>();
    RIDGELINE_MARK_ROLE("loader");
    GroupedLoader<T, P>(params, maps, shared, warp == T.consumers() * kGroupWarps).run();
  } else {
    if constexpr (T.trades_registers()) set_registers<T.launch_registers(), T.consumer_registers()>();
    RIDGELINE_MARK_ROLE("consumer");
    consume_tiles<T, P>(params, shared, warp);
  }
}

}  // namespace ridgeline::moe
