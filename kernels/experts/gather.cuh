// What the loaders of grouped.cuh copy with cp.async: the rows of A, and all scales. Each copier is made for a tile,
// and its `copy_next` serves one step after another.
#pragma once

#include "experts/params.hpp"
#include "gemm/fp8_stage.cuh"

namespace ridgeline::moe {

template <Tiling T>
RIDGELINE_DEVICE int loader_thread() {
  return static_cast<int>(threadIdx.x) - T.consumers() * kGroupThreads;
}

/// The row of A that is row `row` of the tile. Past the tile's end, it is the last.
template <Tiling T>
RIDGELINE_DEVICE u32 source_row(const i32* sources, Tile tile, int row) {
  const i32 position = tile.row + min(row, tile.rows - 1);
  return T.gated() ? sources[position] : position;
}

/// Rows past the tile's last keep what the stage held, which reaches no output.
template <Tiling T>
class RowGatherer {
 public:
  RIDGELINE_DEVICE RowGatherer(const ProductParams& params, const i32* sources, Tile tile)
      : params_(params),
        rows_(tile.rows - first_row()),
        bytes_(params.k * (kBlockKBytes / T.k_block_elements())),
        offset_(chunk() * kChunkBytes) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn)
      sources_[turn] = source_row<T>(sources, tile, turn * kRowsAtOnce + first_row());
  }

  RIDGELINE_DEVICE void copy_next(char* stage) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      char* const to = stage + TileA<T>::chunk_offset(turn * kRowsAtOnce + first_row(), chunk());
#pragma unroll
      for (int k_block = 0; k_block < T.k_blocks; ++k_block) {
        copy_async_if(to + k_block * T.block_m * kBlockKBytes,
                      params_.a + offset_ + u64{sources_[turn]} * params_.a_stride + k_block * kBlockKBytes,
                      k_block < kWholeBlocks || offset_ + k_block * kBlockKBytes < bytes_, turn * kRowsAtOnce < rows_);
      }
    }
    offset_ += T.k_blocks * kBlockKBytes;
  }

 private:
  static constexpr int kRowChunks = kBlockKBytes / kChunkBytes;
  static constexpr int kRowsAtOnce = T.loader_threads() / kRowChunks;
  static constexpr int kTurns = ceil_div(T.block_m, kRowsAtOnce);
  /// K is a multiple of this many blocks.
  static constexpr int kWholeBlocks = T.weights == Weights::plain ? 1 : kScaleBlock / T.k_block_elements();

  RIDGELINE_DEVICE static int first_row() { return loader_thread<T>() / kRowChunks; }
  RIDGELINE_DEVICE static int chunk() { return loader_thread<T>() % kRowChunks; }

  const ProductParams& params_;
  u32 sources_[kTurns];
  i32 rows_;
  u32 bytes_;
  u32 offset_;
};

/// Copies the scales of 4-bit weights, in pieces that their rows' alignment allows: those of a stage, or else those of
/// 128 values.
template <Tiling T>
class NibbleScaleCopier {
 public:
  RIDGELINE_DEVICE NibbleScaleCopier(const char* scales, u32 row_bytes, i32 column, i32 n)
      : scales_(scales), left_(row_bytes), is_aligned_(row_bytes % kRowBytes == 0) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) offsets_[turn] = T.weight_row(column, row(turn), n) * row_bytes;
  }

  RIDGELINE_DEVICE void copy_next(char* stage) {
    if (kPieceBytes < kRowBytes && is_aligned_) {
      copy_pieces<kRowBytes>(stage);
    } else {
      copy_pieces<kPieceBytes>(stage);
    }
    scales_ += kRowBytes;
    left_ -= kRowBytes;
  }

 private:
  static constexpr int kRowBytes = T.stage_groups() * T.scale_bytes();
  static constexpr int kPieceBytes = max(kScaleBlock / T.group * T.scale_bytes(), 4);
  static constexpr int kTurns = ceil_div(T.block_n, T.loader_threads());

  RIDGELINE_DEVICE static int row(int turn) { return turn * T.loader_threads() + loader_thread<T>(); }

  template <int Bytes>
  RIDGELINE_DEVICE void copy_pieces(char* stage) const {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
#pragma unroll
      for (int offset = 0; offset < kRowBytes; offset += Bytes) {
        copy_small_async<Bytes>(stage + T.a_bytes() + T.b_bytes() + row(turn) * kRowBytes + offset,
                                scales_ + offsets_[turn] + offset, offset == 0 || offset < left_,
                                T.block_n % T.loader_threads() == 0 || row(turn) < T.block_n);
      }
    }
  }

  const char* scales_;
  i32 left_;
  bool is_aligned_;
  u32 offsets_[kTurns];
};

template <Tiling T>
RIDGELINE_DEVICE auto scale_copier(const ProductParams& params, const i32* sources, const Matrices& matrices,
                                   i32 expert, Tile tile) {
  const char* const scales = matrices.scales + expert * matrices.scale_expert_stride;
  if constexpr (is_fp8(T.weights)) {
    static_assert(T.block_m <= T.loader_threads());
    const int thread = loader_thread<T>();
    const u32 blocks = static_cast<u32>(params.k) / kScaleBlock;
    const u32 row_block = static_cast<u32>(T.weight_row(tile.column, thread * kAtomRows, params.n)) / kScaleBlock;
    const float* const a =
        T.weights == Weights::fp8 ? nullptr : params.a_scales + u64{source_row<T>(sources, tile, thread)} * blocks;
    return ScaleCopier<T, T.loader_threads()>(thread, tile.rows, blocks,
                                              reinterpret_cast<const float*>(scales) + row_block * blocks, 1, a, 0, 1);
  } else if constexpr (is_nibble_rows(T.weights)) {
    return NibbleScaleCopier<T>(scales, static_cast<u32>(matrices.scale_row_stride), tile.column, params.n);
  } else {
    return nullptr;
  }
}

}  // namespace ridgeline::moe
