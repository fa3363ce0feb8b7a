// A block's view of the schedule: its tiles of the output, and its range of K.
#pragma once

#include "gemm/shared.cuh"

namespace ridgeline::matmul {

template <Tiling T>
class TileScheduler {
 public:
  RIDGELINE_DEVICE TileScheduler(const Params& params, const Placement& placement)
      : params_(params), schedule_(params.schedule), placement_(placement) {}

  [[nodiscard]] RIDGELINE_DEVICE bool is_split() const { return T.can_split() && schedule_.split.value > 1; }
  /// The block's rank in its cluster.
  [[nodiscard]] RIDGELINE_DEVICE int rank() const {
    return T.multicast > 1 ? blockIdx.x % T.multicast : schedule_.split.remainder(blockIdx.x);
  }
  [[nodiscard]] RIDGELINE_DEVICE KRange k_range() const {
    return T.can_split() ? schedule_.k_range(rank()) : KRange{0, schedule_.steps};
  }
  [[nodiscard]] RIDGELINE_DEVICE int tile_rows() const {
    return T.weights == Weights::plain ? params_.block_m : T.block_m;
  }
  [[nodiscard]] RIDGELINE_DEVICE Tile first_tile() const { return tile(cluster()); }

  /// Only `visit` may touch global memory, so finding the first tile overlaps the earlier kernel.
  template <class Visit>
  RIDGELINE_DEVICE void for_each_tile(Visit visit) const {
    for (i32 index = cluster(); index < schedule_.work_tiles; index += schedule_.clusters) {
      const Tile next = tile(index);
      wait_for_earlier_kernels();
      visit(next);
    }
  }

  /// The same for a warp that has found `first_tile()` already. It takes more registers.
  template <class Visit>
  RIDGELINE_DEVICE void for_each_tile_from(Tile next, Visit visit) const {
    wait_for_earlier_kernels();
    for (i32 index = cluster(); index < schedule_.work_tiles; next = tile(index += schedule_.clusters)) visit(next);
  }

 private:
  [[nodiscard]] RIDGELINE_DEVICE i32 cluster() const {
    if (schedule_.is_placed) return placement_.first_tiles[blockIdx.x];
    return T.multicast > 1 ? blockIdx.x / T.multicast : schedule_.split.quotient(blockIdx.x);
  }

  [[nodiscard]] RIDGELINE_DEVICE Tile tile(i32 index) const {
    const auto own = [&](i32 place, int blocks) { return blocks > 1 ? place * blocks + rank() : place; };
    const WorkTile work = schedule_.work_tile(index);
    const i32 row = own(work.row, T.b_multicast()) * tile_rows();
    return {row, own(work.column, T.a_multicast()) * (T.varies_block_n() ? params_.block_n : T.columns()),
            min(tile_rows(), params_.m - row), index + schedule_.clusters < schedule_.work_tiles};
  }

  const Params& params_;
  const Schedule& schedule_;
  const Placement& placement_;
};

}  // namespace ridgeline::matmul
