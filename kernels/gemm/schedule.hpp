// Which cluster computes which tiles, and which of its blocks takes which range of K.
#pragma once

#include "gemm/tiling.hpp"

namespace ridgeline::matmul {

/// What one cluster computes at a time: a tile, or with multicast two that lie side by side.
struct WorkTile {
  i32 row;
  i32 column;
};

/// A step of the main loop multiplies one stage.
struct KRange {
  i32 begin;
  i32 end;
};

/// Cluster c takes work tiles c, c + clusters, and so on. They are numbered down the columns of a raster group of a few
/// rows, so that those in flight cover a near square and share their operands in L2. Every other raster group runs
/// backwards, and so starts on the weights that L2 still holds.
struct Schedule {
  bool is_placed = false;
  i32 work_tiles = 0;
  i32 columns = 0;
  i32 clusters = 0;
  i32 steps = 0;  ///< The whole of K fills this many stages.
  Divisor split{};
  Divisor raster_tiles{};
  Divisor whole_rows{};
  Divisor last_rows{};  ///< The raster group after the whole ones has this many rows.
  i32 whole_rasters = 0;

  /// Split-K needs the stages for its partial sums, so its clusters take one work tile each, however many `fit`.
  RIDGELINE_PORTABLE static constexpr Schedule of(i32 rows, i32 columns, i32 steps, i32 raster_rows, i32 split,
                                                  i32 fit) {
    raster_rows = sm90::clamp(rows, 1, raster_rows);
    return {.work_tiles = rows * columns,
            .columns = columns,
            .clusters = split > 1 ? rows * columns : min(rows * columns, fit),
            .steps = steps,
            .split = Divisor::of(split),
            .raster_tiles = Divisor::of(max(raster_rows * columns, 1)),
            .whole_rows = Divisor::of(raster_rows),
            .last_rows = Divisor::of(max(rows % raster_rows, 1)),
            .whole_rasters = rows / raster_rows};
  }

  [[nodiscard]] RIDGELINE_PORTABLE constexpr WorkTile work_tile(i32 index) const {
    const i32 raster = raster_tiles.quotient(index);
    const i32 within = index - raster * raster_tiles.value;
    const Divisor rows = raster < whole_rasters ? whole_rows : last_rows;
    const i32 column = rows.quotient(within);
    return {raster * whole_rows.value + within - column * rows.value, raster % 2 == 0 ? column : columns - 1 - column};
  }

  [[nodiscard]] RIDGELINE_PORTABLE constexpr KRange k_range(i32 rank) const {
    return {split.quotient(steps * rank), split.quotient(steps * (rank + 1))};
  }
};

/// With `Schedule::is_placed`, a block starts on the work tile that this gives it, and not on that of its cluster's
/// number. See ops/gemm/placement.hpp.
struct Placement {
  static constexpr int kMaxBlocks = 132;

  u8 first_tiles[kMaxBlocks] = {};
};

}  // namespace ridgeline::matmul
