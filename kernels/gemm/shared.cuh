// A block's shared memory, as tiling.hpp lays it out, and its share of the work.
#pragma once

#include "gemm/params.hpp"
#include "sm90/copy.cuh"
#include "sm90/ring.cuh"

namespace ridgeline::matmul {

using sm90::lane_index;
using sm90::thread_in_group;
using TensorMaps = Maps<sm90::TensorMap>;

/// Each worker has a named barrier.
inline constexpr int kFirstWorkerBarrier = 1;

template <Tiling T>
struct Shared {
  using Ring = sm90::Ring<T.stages, T.multicast>;
  using At = typename Ring::At;
  static_assert(sizeof(Ring) + sizeof(sm90::Barrier) <= kBarrierBytes);

  char* base;

  [[nodiscard]] RIDGELINE_DEVICE char* tokens(At at) const { return base + at.slot() * T.stage_bytes(); }
  [[nodiscard]] RIDGELINE_DEVICE char* weights(At at) const { return tokens(at) + T.tokens_bytes(); }
  [[nodiscard]] RIDGELINE_DEVICE char* scales(At at) const { return weights(at) + T.weights_bytes(); }
  [[nodiscard]] RIDGELINE_DEVICE char* pieces(int worker) const {
    return base + T.pieces_offset() + worker * T.piece_buffers() * T.piece_bytes();
  }
  [[nodiscard]] RIDGELINE_DEVICE Ring& ring() const { return *reinterpret_cast<Ring*>(base + T.ring_offset()); }
  [[nodiscard]] RIDGELINE_DEVICE sm90::Barrier& inbox_full() const {
    return *reinterpret_cast<sm90::Barrier*>(&ring() + 1);
  }
};

/// A part of the output.
struct Tile {
  i32 token;
  i32 column;
  i32 rows;  ///< that the output has; none, in a block that only helps its neighbour to load
};

/// Where the workers' panels of that number start. They lie side by side.
template <Tiling T>
RIDGELINE_DEVICE Tile panels_of(Tile tile, int panel) {
  return {tile.token, tile.column + panel * T.workers() * T.panel_columns(), tile.rows};
}

template <Tiling T>
class Share {
 public:
  RIDGELINE_DEVICE explicit Share(const Params& params) : params_(params), schedule_(params.schedule) {}

  [[nodiscard]] RIDGELINE_DEVICE bool is_split() const { return T.can_split() && schedule_.split.value > 1; }
  /// Within the cluster.
  [[nodiscard]] RIDGELINE_DEVICE int rank() const {
    return T.multicast > 1 ? blockIdx.x % T.multicast : schedule_.split.remainder(blockIdx.x);
  }
  [[nodiscard]] RIDGELINE_DEVICE Steps steps() const {
    return T.can_split() ? schedule_.part(rank()) : Steps{0, schedule_.steps};
  }
  [[nodiscard]] RIDGELINE_DEVICE int tokens() const { return T.weights == Weights::plain ? params_.tokens : T.tokens; }
  [[nodiscard]] RIDGELINE_DEVICE Tile first_tile() const { return tile(cluster()); }

  /// Only `visit` may touch global memory: the way to the first tile overlaps the earlier kernel.
  template <class Visit>
  RIDGELINE_DEVICE void for_each_tile(Visit visit) const {
    for (i32 index = cluster(); index < schedule_.units; index += schedule_.clusters) {
      const Tile next = tile(index);
      sm90::wait_for_earlier_kernels();
      visit(next);
    }
  }

 private:
  [[nodiscard]] RIDGELINE_DEVICE i32 cluster() const {
    return T.multicast > 1 ? blockIdx.x / T.multicast : schedule_.split.quotient(blockIdx.x);
  }

  [[nodiscard]] RIDGELINE_DEVICE Tile tile(i32 index) const {
    const auto own = [&](i32 place, int blocks) { return blocks > 1 ? place * blocks + rank() : place; };
    const Unit unit = schedule_.unit(index);
    const i32 token = own(unit.row, T.weights_multicast()) * tokens();
    return {token, own(unit.column, T.tokens_multicast()) * T.columns(), lesser(tokens(), params_.m - token)};
  }

  const Params& params_;
  const Schedule& schedule_;
};

}  // namespace ridgeline::matmul
