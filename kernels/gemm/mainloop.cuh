// What the main loops are built from. A main loop has
//   kTiling, Accumulators               a consumer has an accumulator for each of its m64 tiles
//   prefetch_descriptors                for the tensor maps that it uses
//   stage_bytes, load_a, load_b         the loader's side, for one step over K
//   Scales                              with fp8 weights, copies the scales of a tile's steps
//   multiply                            a consumer's side: the loop over the block's range of K
#pragma once

#include "gemm/shared.cuh"
#include "sm90/mma.cuh"

namespace ridgeline::matmul {

/// A stage starts with its tile of A. 1-bit rows lie as 16-bit ones do, and are addressed as such.
template <Tiling T>
using TileA = BoxTile<T.bf16, T.block_m>;
template <Tiling T>
using TileB = BoxTile<T.bf16, T.block_n>;

inline constexpr int kWgmmaK = 16;

/// The boxes that a tile loads of an operand.
struct Boxes {
  const TensorMap* map;
  i32 rows;
};

template <Tiling T>
RIDGELINE_DEVICE Boxes boxes_of_b(const auto& loader, i32 column) {
  const Params& params = loader.params;
  const i32 whole = T.varies_block_n() ? params.block_n : T.block_n;
  const bool is_edge = T.trims_b() && params.edge_columns > 0 && column + whole > params.n;
  return {is_edge ? &loader.maps.edge_b : &loader.maps.b, is_edge ? params.edge_columns : whole};
}

/// The loader's side of a main loop whose stages come by TMA. `Stage::for_each_b_box(loader, column, k_block, load)`
/// calls `load(map, destination, x, y, z)` for each box of weights that this block asks for.
///
/// TMA takes two to four times as long to fill a row outside a tensor with zeros as to fetch one from L2. So a tile
/// that reaches past M or N loads smaller boxes. Its other rows hold anything, which spoils only results that are
/// dropped.
template <Tiling T, class Stage>
struct TmaMainloop {
  static constexpr Tiling kTiling = T;

  struct Scales {
    RIDGELINE_DEVICE Scales(const Params&, Tile, i32) {}
  };

  RIDGELINE_DEVICE static void prefetch_descriptors(const Params& params, const TensorMaps& maps) {
    prefetch_descriptor(maps.b);
    if (params.m >= params.block_m) prefetch_descriptor(maps.a);
    if (params.edge_rows > 0) prefetch_descriptor(maps.edge_a);
    if (T.trims_b() && params.edge_columns > 0) prefetch_descriptor(maps.edge_b);
    if constexpr (T.weights == Weights::int4) prefetch_descriptor(maps.scales);
  }

  RIDGELINE_DEVICE static u32 stage_bytes(const auto& loader, Tile tile) {
    return boxes_of_a(loader, tile).rows * (T.k_blocks * kBlockKBytes) +
           boxes_of_b<T>(loader, tile.column).rows * T.b_row_bytes() + (is_fp8(T.weights) ? 0 : T.b_scales_bytes());
  }

  RIDGELINE_DEVICE static void load_b(const auto& loader, u64* full, Tile tile, i32 step) {
    const auto box = [&](const TensorMap& map, char* to, i32 x, i32 y, i32 z) {
      if constexpr (T.b_multicast() > 1) {
        cute::SM90_TMA_LOAD_MULTICAST_3D::copy(&map, full, kAllBlocks, loader.params.b_policy, to, x, y, z);
      } else {
        cute::SM90_TMA_LOAD_3D::copy(&map, full, loader.params.b_policy, to, x, y, z);
      }
    };
    Stage::for_each_b_box(loader, tile.column, step * T.k_blocks, box);
  }

  RIDGELINE_DEVICE static void load_a(const auto& loader, u64* full, Tile tile, i32 step) {
    const Boxes boxes = boxes_of_a(loader, tile);
    const int skipped = T.a_multicast() > 1 ? loader.scheduler.rank() * (boxes.rows / T.multicast) : 0;
#pragma unroll
    for (int k_block = 0; k_block < T.k_blocks; ++k_block) {
      char* const to = loader.shared.stage(loader.at) + (k_block * T.block_m + skipped) * kBlockKBytes;
      const i32 k = (step * T.k_blocks + k_block) * T.k_block_elements();
      if constexpr (T.a_multicast() > 1) {
        cute::SM90_TMA_LOAD_MULTICAST_3D::copy(boxes.map, full, kAllBlocks, loader.params.a_policy, to, k,
                                               tile.row + skipped, blockIdx.y);
      } else {
        cute::SM90_TMA_LOAD_3D::copy(boxes.map, full, loader.params.a_policy, to, k, tile.row, blockIdx.y);
      }
    }
  }

 private:
  static constexpr u16 kAllBlocks = (1 << T.multicast) - 1;

  RIDGELINE_DEVICE static Boxes boxes_of_a(const auto& loader, Tile tile) {
    const bool is_whole = tile.rows == loader.scheduler.tile_rows();
    return {is_whole ? &loader.maps.a : &loader.maps.edge_a, is_whole ? tile.rows : loader.params.edge_rows};
  }
};

/// A stage of two swizzled tiles: A, then B.
template <Tiling T>
struct SwizzledStage {
  RIDGELINE_DEVICE static TileB<T> b(Shared<T> shared, Cursor<T.stages> at) { return {shared.stage(at) + T.a_bytes()}; }

  RIDGELINE_DEVICE static void for_each_b_box(const auto& loader, i32 column, i32 first_k_block, auto load) {
    constexpr int kOwnRows = T.block_n / T.b_multicast();
    constexpr int kBoxRows = T.gated() ? 2 * kAtomRows : kOwnRows;
    constexpr int kBoxElements = T.weights == Weights::plain ? kBlockK : kBlockKBytes;
    const int skipped = T.b_multicast() > 1 ? loader.scheduler.rank() * kOwnRows : 0;
#pragma unroll
    for (int k_block = 0; k_block < T.b_row_bytes() / kBlockKBytes; ++k_block) {
      // Beside three consumers, the loader has no registers for the places of all the boxes.
#pragma unroll(T.consumers() > 2 ? 2 : kOwnRows / kBoxRows)
      for (int box = 0; box < kOwnRows / kBoxRows; ++box) {
        const int row = skipped + box * kBoxRows;
        load(*boxes_of_b<T>(loader, column).map,
             b(loader.shared, loader.at).data + (k_block * T.block_n + row) * kBlockKBytes,
             first_k_block * T.k_block_elements() + k_block * kBoxElements, column + row / (T.gated() ? 2 : 1),
             blockIdx.y);
      }
    }
  }
};

/// A consumer's loop over K. `mainloop.multiply_stage(acc, shared, at, release_previous)` issues a stage's wgmma, and
/// returns with only its last batch in flight. It calls `release_previous` as soon as the stage before is no longer
/// read. Without wgmma, it has read its own stage when it returns.
template <class Mainloop, Tiling T = Mainloop::kTiling>
RIDGELINE_DEVICE void for_each_stage(Mainloop& mainloop, typename Mainloop::Accumulators& acc, auto& consumer) {
  const KRange range = consumer.scheduler.k_range();
  Cursor<T.stages> previous = consumer.at;
  pin(acc);
  i32 step = range.begin;
  const auto multiply_next = [&] {
    consumer.shared.ring().wait_full(consumer.at);
    if constexpr (T.grouped && T.uses_wgmma()) fence_for_async_readers();
    mainloop.multiply_stage(acc, consumer.shared, consumer.at, [&] {
      if (step > range.begin) consumer.shared.ring().release(previous);
    });
    if constexpr (!T.uses_wgmma()) consumer.shared.ring().release(consumer.at);
    previous = consumer.at;
    ++consumer.at;
  };
  // Held results have a loop of their own, since the compiler moves their registers about in every step of it.
  if constexpr (T.held_buffers() > 0) {
#pragma unroll 1
    for (; consumer.epilogue.holds(); ++step) {
      multiply_next();
      // The consumers take turns, so that one of them keeps the tensor cores busy.
      if ((step + consumer.index) % 2 == 0) consumer.epilogue.send_held();
    }
  }
#pragma unroll 1
  for (; step < range.end; ++step) multiply_next();
  if constexpr (T.uses_wgmma()) {
    cute::warpgroup_wait<0>();
    pin(acc);
    if (range.end > range.begin) consumer.shared.ring().release(previous);
  }
}

/// Runs the loop over K with the narrowest wgmma of the kernel that covers the tile. `Mainloop<T, Width>` multiplies
/// only the first `Width` rows of the operand on wgmma's N.
template <template <Tiling, int> class Mainloop, Tiling T, int Width = T.wgmma_n()>
RIDGELINE_DEVICE void multiply_narrowest(Accumulator<T.wgmma_n()> (&acc)[T.m64_tiles], auto& consumer, Tile tile) {
  if constexpr (constexpr int kNext = T.narrower(Width); kNext > 0) {
    int needed = tile.rows;
    if constexpr (!T.swapped) needed = consumer.params.block_n;
    if (needed <= kNext) return multiply_narrowest<Mainloop, T, kNext>(acc, consumer, tile);
  }
  Mainloop<T, Width> mainloop(consumer.index);
  if constexpr (requires { mainloop.run(acc, consumer); }) {
    mainloop.run(acc, consumer);
  } else {
    for_each_stage(mainloop, acc, consumer);
  }
  if constexpr (requires { mainloop.finish(acc); }) mainloop.finish(acc);
}

/// Multiplies a stage with mma.sync. `make` is as for `FragmentPipeline`. With only one accumulator, the odd steps have
/// another, so that an mma need not wait for the one before. With `is_half`, K ends in the middle of the stage.
template <Tiling T, int Width>
RIDGELINE_DEVICE void multiply_by_warp(Accumulator<T.block_m> (&even)[T.m64_tiles], TileA<T> tile, auto make,
                                       bool is_half = false) {
  constexpr int kSteps = kBlockK / kWgmmaK;
  constexpr bool kHasOdd = Width == kAtomRows;
  const int lane_offset = tile.chunk_offset(lane_index() % kAtomRows, lane_index() / kAtomRows);
  float odd[T.m64_tiles][4] = {};
  u32 a[Width / kAtomRows][4];  // One load serves two steps.
#pragma unroll
  for (int step = 0; step < T.k_blocks * kSteps; ++step) {
    if (2 * step == T.k_blocks * kSteps && is_half) break;
#pragma unroll
    for (int n8 = 0; n8 < Width / kAtomRows && step % 2 == 0; ++n8) {
      load_matrices(a[n8], tile.chunk_after(lane_offset, step % kSteps * kWgmmaK) +
                               tile.offset(n8 * kAtomRows, step / kSteps * kBlockK));
    }
#pragma unroll
    for (int m64 = 0; m64 < T.m64_tiles; ++m64) {
      Fragment<T.bf16> b;
      make(m64, step * kWgmmaK, b);
#pragma unroll
      for (int n8 = 0; n8 < Width / kAtomRows; ++n8) {
        mma(kHasOdd && step % 2 != 0 ? odd[m64] : &even[m64][4 * n8], b, a[n8][step % 2 * 2], a[n8][step % 2 * 2 + 1]);
      }
    }
  }
#pragma unroll
  for (int index = 0; index < T.m64_tiles * 4 && kHasOdd; ++index)
    even[index / 4][index % 4] += odd[index / 4][index % 4];
}

/// Double-buffers weights that pass through registers: one batch of fragments is made while wgmma reads the other.
template <Tiling T>
class FragmentPipeline {
 public:
  /// `make(m64, k, fragment)` writes a fragment of B, and `issue(m64, fragment, view of A)` starts its wgmma.
  template <class Make, class Issue, class Release>
  RIDGELINE_DEVICE void multiply(char* stage, Make make, Issue issue, Release release_previous) {
    const auto a = TileA<T>{stage}.view();
#pragma unroll
    for (int batch = 0; batch < 2; ++batch) {
      auto& fragments = fragments_[batch];
      const auto k = [&](int index) { return (batch * kBatchSteps + index / T.m64_tiles) * kWgmmaK; };
#pragma unroll
      for (int index = 0; index < kBatchSteps * T.m64_tiles; ++index) {
        make(index % T.m64_tiles, k(index), fragments[index]);
        pin(fragments[index].words);
      }
      cute::warpgroup_arrive();
#pragma unroll
      for (int index = 0; index < kBatchSteps * T.m64_tiles; ++index) {
        issue(index % T.m64_tiles, fragments[index], a.at(0, k(index)));
      }
      cute::warpgroup_commit_batch();
      cute::warpgroup_wait<1>();
      if (batch == 0) release_previous();
    }
  }

 private:
  /// With more than two batches per stage, the assembler serialises the wgmma.
  static constexpr int kBatchSteps = T.k_blocks * kBlockK / kWgmmaK / 2;

  Fragment<T.bf16> fragments_[2][kBatchSteps * T.m64_tiles];
};

}  // namespace ridgeline::matmul
