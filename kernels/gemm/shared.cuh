// What the parts of a GEMM kernel have in common: a tile of the output, shared memory, and the two ends of the ring.
#pragma once

#include "gemm/params.hpp"
#include "sm90/copy.cuh"
#include "sm90/ring.cuh"
#include "sm90/tile.cuh"

namespace ridgeline::matmul {

using TensorMaps = Maps<TensorMap>;

/// A block's tile of the output.
struct Tile {
  i32 row;
  i32 column;
  i32 rows;               ///< This many lie within the output: none, in a block that only helps its neighbour to load.
  bool has_next = false;  ///< The block has another tile after it.
};

/// Where the m64 tiles number `index` of all the consumers start. They lie side by side.
template <Tiling T>
RIDGELINE_DEVICE Tile m64_tiles_at(Tile tile, int index) {
  if constexpr (T.swapped) return {tile.row, tile.column + index * T.consumers() * T.m64_columns(), tile.rows};
  if constexpr (T.tiles_along_m() == 1) return {tile.row, tile.column + index * T.columns() / T.m64_tiles, tile.rows};
  const int skipped = index * T.consumers() * kWgmmaM;
  return {tile.row + skipped, tile.column, tile.rows - skipped};
}

/// The output of the block's product of a batch.
RIDGELINE_DEVICE u16* own_output(const Params& params) {
  return static_cast<u16*>(params.out) + blockIdx.y * params.out_batch_stride;
}

/// The first of the thread's two rows of the output in n8 tile `n8`.
RIDGELINE_DEVICE i32 thread_row(Tile tile, int n8) { return tile.row + n8 * kAtomRows + quad_column(); }

/// A block's shared memory, as tiling.hpp lays it out.
template <Tiling T>
struct Shared {
  using Ring = sm90::Ring<T.stages, T.multicast>;
  static_assert(sizeof(Ring) + 2 * sizeof(Barrier) <= kBarrierBytes);

  char* base;

  RIDGELINE_DEVICE static Shared of_block() { return {dynamic_shared_memory()}; }

  [[nodiscard]] RIDGELINE_DEVICE char* stage(Cursor<T.stages> at) const { return base + at.slot() * T.stage_bytes(); }
  [[nodiscard]] RIDGELINE_DEVICE char* store_buffers(int consumer) const {
    return base + T.buffers_offset() + consumer * T.store_buffers() * T.buffer_bytes();
  }
  [[nodiscard]] RIDGELINE_DEVICE Ring& ring() const { return *reinterpret_cast<Ring*>(base + T.ring_offset()); }
  [[nodiscard]] RIDGELINE_DEVICE Barrier& inbox_full() const { return *reinterpret_cast<Barrier*>(&ring() + 1); }
  [[nodiscard]] RIDGELINE_DEVICE Barrier& inboxes_open() const { return (&inbox_full())[1]; }
};

/// What the loader's warp knows, and its end of the ring.
template <Tiling T, class Scheduler>
struct Loader {
  RIDGELINE_DEVICE Loader(const Params& params, const TensorMaps& maps, Shared<T> shared, Scheduler scheduler)
      : params(params), maps(maps), shared(shared), scheduler(scheduler) {}

  const Params& params;
  const TensorMaps& maps;
  Shared<T> shared;
  Scheduler scheduler;
  Cursor<T.stages> at;

  /// Waits for a free stage, and has one lane start `bytes` of TMA copies into it with `copy(barrier)`.
  template <class Copy>
  RIDGELINE_DEVICE void fill(u32 bytes, Copy copy) {
    shared.ring().wait_free(at);
    Barrier& full = shared.ring().full(at);
    full.arrive_expecting(bytes);
    if (cute::elect_one_sync()) copy(full.address());
    __syncwarp();
    ++at;
  }

  /// The same, after which all lanes start their own cp.async into it with `copy_by_lanes(stage)`.
  template <class Copy, class CopyByLanes>
  RIDGELINE_DEVICE void fill(u32 bytes, Copy copy, CopyByLanes copy_by_lanes) {
    shared.ring().wait_free(at);
    Barrier& full = shared.ring().full(at);
    if (cute::elect_one_sync()) {
      full.expect_bytes(bytes);
      copy(full.address());
    }
    __syncwarp();
    copy_by_lanes(shared.stage(at));
    full.arrive_after_copies();
    ++at;
  }
};

/// What a consumer warpgroup knows, and its end of the ring.
template <Tiling T, class Scheduler, class Epilogue>
struct Consumer {
  RIDGELINE_DEVICE Consumer(const Params& params, const TensorMaps& maps, Shared<T> shared, Scheduler scheduler,
                            int index)
      : params(params), shared(shared), scheduler(scheduler), epilogue(params, maps, shared, index), index(index) {}

  const Params& params;
  Shared<T> shared;
  Scheduler scheduler;
  Epilogue epilogue;
  int index;
  Cursor<T.stages> at;
};

}  // namespace ridgeline::matmul
