// A stage with fp8 weights, and the loader's side of its main loops. After the tiles of A and B come
//   B's scales  [scale blocks][block_n / 8]
//   A's scales  [scale blocks][block_m], if A is quantised
// Scales come by cp.async, so they may have any strides.
#pragma once

#include "gemm/mainloop.cuh"
#include "sm90/copy_groups.cuh"

namespace ridgeline::matmul {

template <Tiling T>
struct Fp8Stage {
  static constexpr int kRowBlocks = T.block_n / kAtomRows;

  char* start;

  [[nodiscard]] RIDGELINE_DEVICE BoxTile<Element::e4m3, T.block_m> quantised_a() const { return {start}; }
  [[nodiscard]] RIDGELINE_DEVICE float* b_scales(int block) const {
    return reinterpret_cast<float*>(start + T.a_bytes() + T.b_bytes()) + block * kRowBlocks;
  }
  [[nodiscard]] RIDGELINE_DEVICE float* a_scales(int block) const {
    return b_scales(T.stage_groups()) + block * T.block_m;
  }
};

/// Has each of `Threads` threads copy the scales of its row blocks of B and its rows of A. A loader has only a few
/// hundred cycles for a stage, so the addresses are worked out once for a tile, and no copy is under a branch.
template <Tiling T, int Threads>
class ScaleCopier {
 public:
  static constexpr int kTurns = T.weights == Weights::fp8_by_fp8 ? ceil_div(T.block_m, Threads) : 0;

  /// `b` is the first scale of the row block `thread`, and `a` that of the row `thread`. K has `blocks` from there on.
  RIDGELINE_DEVICE ScaleCopier(int thread, i32 rows, i32 blocks, const float* b, i64 b_k_stride, const float* a,
                               i64 a_row_stride, i64 a_k_stride)
      : thread_(thread),
        rows_(rows),
        blocks_(blocks),
        b_(b),
        a_(a),
        b_k_stride_(b_k_stride),
        a_turn_stride_(Threads * a_row_stride),
        a_k_stride_(a_k_stride) {}

  /// Scales past the end of K are 0.
  RIDGELINE_DEVICE void copy_next(char* to) {
    const Fp8Stage<T> stage{to};
#pragma unroll
    for (int block = 0; block < T.stage_groups(); ++block, b_ += b_k_stride_, a_ += a_k_stride_) {
      const bool exists = block == 0 || block < blocks_;
      copy_small_async<sizeof(float)>(stage.b_scales(block) + thread_, b_, exists, thread_ < stage.kRowBlocks);
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        copy_small_async<sizeof(float)>(stage.a_scales(block) + turn * Threads + thread_, a_ + turn * a_turn_stride_,
                                        exists, turn * Threads + thread_ < rows_);
      }
    }
    blocks_ -= T.stage_groups();
  }

 private:
  int thread_;
  i32 rows_;
  i32 blocks_;
  const float* b_;
  const float* a_;
  i64 b_k_stride_;
  i64 a_turn_stride_;
  i64 a_k_stride_;
};

template <Tiling T>
struct Fp8Loading : TmaMainloop<T, SwizzledStage<T>> {
  struct Scales : ScaleCopier<T, kWarp> {
    RIDGELINE_DEVICE Scales(const Params& params, Tile tile, i32 step)
        : ScaleCopier<T, kWarp>(
              lane_index(), tile.rows, params.scale_blocks - step * T.stage_groups(),
              first(params.b_scales,
                    static_cast<u32>(T.weight_row(tile.column, lane_index() * kAtomRows, params.n)) / kScaleBlock,
                    step),
              params.b_scales.k_stride, first(params.a_scales, tile.row + lane_index(), step),
              params.a_scales.row_stride, params.a_scales.k_stride) {}

    RIDGELINE_DEVICE static const float* first(const BlockScales& scales, u32 row, u32 step) {
      return scales.data + blockIdx.y * scales.batch_stride + row * scales.row_stride +
             step * T.stage_groups() * scales.k_stride;
    }
  };
};

}  // namespace ridgeline::matmul
