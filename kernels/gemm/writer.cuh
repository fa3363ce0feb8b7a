// Takes a worker's 16-bit results to global memory: transposed into a buffer a few tokens at a time, and from there by
// TMA, which runs on into the next tile's main loop. An output that TMA cannot address is copied by the threads.
#pragma once

#include "gemm/shared.cuh"

namespace ridgeline::matmul {

template <Tiling T>
class Writer {
 public:
  RIDGELINE_DEVICE Writer(const Params& params, const sm90::TensorMap& map, Shared<T> shared, int worker)
      : params_(params), map_(map), shared_(shared), worker_(worker) {}

  /// `residual` is the worker's part of it, laid out as the buffers are.
  template <bool HasResidual, class Epilogue>
  RIDGELINE_DEVICE void write(const float (&sums)[T.tokens / 2], const Epilogue& epilogue, Tile tile,
                              const char* residual) {
    // Decided once, since jumping over the other way in every piece misses the instruction cache.
    if (params_.out_by_tma) {
      write_pieces<HasResidual, true>(sums, epilogue, tile, residual);
    } else {
      write_pieces<HasResidual, false>(sums, epilogue, tile, residual);
    }
  }

  /// Before the block exits.
  RIDGELINE_DEVICE static void drain() {
    if (thread_in_group() == 0) cute::tma_store_wait<0>();
  }

 private:
  template <bool HasResidual, bool ByTma, class Epilogue>
  RIDGELINE_DEVICE void write_pieces(const float (&sums)[T.tokens / 2], const Epilogue& epilogue, Tile tile,
                                     const char* residual) {
    constexpr int kColumns = Epilogue::kColumns;
    constexpr int kPieceQuads = T.piece_tokens() / kBandRows;
    constexpr int kQuadBytes = kBandRows * T.out_row_bytes();
    const int lane_offset =
        offset(lane_index() % kBandRows, thread_in_group() / kWarp * kColumns + lane_index() / kBandRows % kColumns);
#pragma unroll
    for (int piece = 0; piece < T.tokens / T.piece_tokens(); ++piece) {
      const int skipped = piece * T.piece_tokens();
      if (skipped >= tile.rows) break;
      char* const buffer = shared_.pieces(worker_) + next_.slot() * T.piece_bytes();
      ++next_;
      u32 pairs[kPieceQuads][kColumns] = {};
#pragma unroll
      for (int index = 0; index < kPieceQuads; ++index) {
        if constexpr (HasResidual)
          load(pairs[index], residual + (piece * kPieceQuads + index) * kQuadBytes + lane_offset);
      }
#pragma unroll
      for (int index = 0; index < kPieceQuads; ++index) {
        const int quad = piece * kPieceQuads + index;
#pragma unroll
        for (int half = 0; half < kColumns; ++half) {
          pairs[index][half] = epilogue.template results<HasResidual>(&sums[4 * quad], quad, half, pairs[index][half]);
        }
        store(buffer + index * kQuadBytes + lane_offset, pairs[index]);
      }
      send<ByTma>(buffer, {tile.token + skipped, tile.column + worker_ * T.panel_columns(), tile.rows - skipped});
    }
  }

  /// Of a token's 16-byte chunk, under the swizzle that is as wide as a row.
  RIDGELINE_DEVICE static int offset(u32 token, u32 chunk) {
    const u32 row = token * T.out_row_bytes();
    return static_cast<int>(row + (chunk ^ row / kSlabBytes % (T.out_row_bytes() / kChunkBytes)) * kChunkBytes);
  }

  template <int Count>
  RIDGELINE_DEVICE static void load(u32 (&pairs)[Count], const char* row) {
    const auto& from = *reinterpret_cast<const cute::uint128_t*>(row);
    if constexpr (Count == 1) cute::SM75_U16x2_LDSM_T::copy(from, pairs[0]);
    if constexpr (Count == 2) cute::SM75_U16x4_LDSM_T::copy(from, pairs[0], pairs[1]);
  }

  template <int Count>
  RIDGELINE_DEVICE static void store(char* row, const u32 (&pairs)[Count]) {
    if constexpr (Count == 1) cute::SM90_U16x2_STSM_T::copy(pairs[0], *reinterpret_cast<cute::uint128_t*>(row));
    if constexpr (Count == 2) sm90::store_matrices_transposed(row, pairs[0], pairs[1]);
  }

  /// Its one barrier says both that this buffer is full and that the next is free.
  template <bool ByTma>
  RIDGELINE_DEVICE void send(const char* buffer, Tile rest) const {
    const bool leads = thread_in_group() == 0;
    if constexpr (ByTma) {
      sm90::fence_for_async_readers();
      if (leads) cute::tma_store_wait<T.piece_buffers() - 2>();
      sm90::sync_group(kFirstWorkerBarrier + worker_);
      if (leads) {
        cute::SM90_TMA_STORE_2D::copy(&map_, buffer, rest.column, rest.token);
        if (const int done = T.store_tokens(params_.tokens); done < T.piece_tokens() && done < rest.rows) {
          cute::SM90_TMA_STORE_2D::copy(&map_, buffer + done * T.out_row_bytes(), rest.column, rest.token + done);
        }
        cute::tma_store_arrive();
      }
    } else {
      sm90::sync_group(kFirstWorkerBarrier + worker_);
      copy(buffer, rest);
    }
    __syncwarp();
  }

  /// A lane stores a pair of values. In a row that starts between two words, it takes the second from the next lane.
  RIDGELINE_DEVICE void copy(const char* buffer, Tile rest) const {
    constexpr int kRowLanes = T.panel_columns() / 2;
    constexpr int kChunkLanes = kChunkBytes / sizeof(u32);
    constexpr int kRowsAtOnce = kGroupThreads / kRowLanes;
    constexpr int kTurns = T.piece_tokens() / kRowsAtOnce;
    const int lane = thread_in_group() % kRowLanes;
    const int first = thread_in_group() / kRowLanes;
    u32 pairs[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      pairs[turn] = reinterpret_cast<const u32*>(
          buffer + offset(first + turn * kRowsAtOnce, lane / kChunkLanes))[lane % kChunkLanes];
    }
    u16* to = static_cast<u16*>(params_.out) + (rest.token + first) * params_.out_stride + rest.column + 2 * lane;
    // Rows that are an even number apart start alike.
    const bool odd = reinterpret_cast<u64>(to) % sizeof(u32) != 0;
    const int left = lesser(params_.n - rest.column, T.panel_columns()) - 2 * lane;
    const bool whole = left >= 2 + odd;
    const bool low_alone = odd ? lane == 0 && left > 0 : left == 1;
    const bool high_alone = odd && left == 2;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn, to += kRowsAtOnce * params_.out_stride) {
      const u32 next = __shfl_down_sync(sm90::kAllLanes, pairs[turn], 1);
      const bool exists = first + turn * kRowsAtOnce < rest.rows;
      if (exists && whole) *reinterpret_cast<u32*>(to + odd) = __funnelshift_r(pairs[turn], next, 16 * odd);
      if (exists && low_alone) to[0] = static_cast<u16>(pairs[turn]);
      if (exists && high_alone) to[1] = static_cast<u16>(pairs[turn] >> 16);
    }
  }

  const Params& params_;
  const sm90::TensorMap& map_;
  Shared<T> shared_;
  int worker_;
  sm90::Cursor<greater(T.piece_buffers(), 1)> next_;
};

}  // namespace ridgeline::matmul
