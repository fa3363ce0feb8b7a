// The epilogue of a kernel whose operands are not swapped, so that a thread has two rows of the output. Each warp sends
// its rows by TMA through buffers of its own, and so waits for no other. TMA can address the output.
#pragma once

#include "gemm/elementwise.cuh"

namespace ridgeline::matmul {

template <Tiling T, class Last>
class UnswappedEpilogue {
 public:
  /// Brings the tile's bias as far as L1, since each box of the output waits for its part.
  struct Elementwise {
    RIDGELINE_DEVICE Elementwise(const Params& params, Tile tile) {
      const int skipped = lane_index() * kWarpRows;
      if (!T.gated() && params.bias != nullptr && skipped < kColumns && tile.column + skipped < params.n) {
        prefetch_to_l1(params.bias + tile.column + skipped);
      }
    }
  };

  RIDGELINE_DEVICE UnswappedEpilogue(const Params& params, const TensorMaps& maps, Shared<T> shared, int /*consumer*/)
      : params_(params), maps_(maps), shared_(shared) {}

  RIDGELINE_DEVICE static void load(auto&, Tile) {}

  RIDGELINE_DEVICE static void store(auto& consumer, const Accumulator<T.wgmma_n()>& acc, Elementwise, Tile tile, int) {
    if (consumer.params.bias == nullptr && consumer.params.residual == nullptr) {
      consumer.epilogue.template write<false>(acc, tile);
    } else {
      consumer.epilogue.template write<true>(acc, tile);
    }
  }

  RIDGELINE_DEVICE static void drain() {
    if (lane_index() == 0) cute::tma_store_wait<0>();
  }

 private:
  static constexpr int kBufferBytes = kWarpRows * T.out_row_bytes();
  static constexpr int kColumns = T.unswapped_columns();
  static constexpr int kBoxes = ceil_div(kColumns, kStoreColumns);
  /// A small tile sends all its boxes after one fence. A large one is bound by its writes, and starts each at once.
  static constexpr int kBatch = T.block_m * T.block_n <= 128 * 96 && T.store_buffers() >= kBoxes ? kBoxes : 1;
  static constexpr int kBatchesInFlight = T.store_buffers() / kBatch;

  /// `HasTerms` says whether there may be a bias or a residual.
  template <bool HasTerms>
  RIDGELINE_DEVICE void write(const Accumulator<T.wgmma_n()>& acc, Tile tile) {
    const int warp = uniform(static_cast<int>(threadIdx.x / kWarp));
    tile.row += warp * kWarpRows;
    if (tile.row >= params_.m) return;
#pragma unroll
    for (int first = 0; first < kBoxes && tile.column + first * kStoreColumns < params_.n; first += kBatch) {
      char* const buffers =
          shared_.store_buffers(0) + (warp * T.store_buffers() + next_.slot() * kBatch) * kBufferBytes;
      ++next_;
      if (lane_index() == 0) cute::tma_store_wait<kBatchesInFlight - 1>();
      __syncwarp();
#pragma unroll
      for (int box = 0; box < kBatch; ++box) write_box<HasTerms>(acc, tile, first + box, buffers + box * kBufferBytes);
      fence_for_async_readers();
      __syncwarp();
      if (lane_index() == 0) {
#pragma unroll
        for (int box = 0; box < kBatch; ++box) {
          cute::SM90_TMA_STORE_3D::copy(columns_of(first + box) == kStoreColumns ? &maps_.out : &maps_.rest_out,
                                        buffers + box * kBufferBytes, tile.column + (first + box) * kStoreColumns,
                                        tile.row, blockIdx.y);
        }
        cute::tma_store_arrive();
      }
    }
    __syncwarp();
  }

  [[nodiscard]] RIDGELINE_DEVICE int columns_of(int box) const {
    return box + 1 < kBoxes ? kStoreColumns : (T.varies_block_n() ? params_.block_n : kColumns) - box * kStoreColumns;
  }

  template <bool HasTerms>
  RIDGELINE_DEVICE void write_box(const Accumulator<T.wgmma_n()>& acc, Tile tile, int box, char* buffer) const {
    const int first = box * kStoreColumns;
    const int columns = columns_of(box);
    u32 pairs[kStoreColumns / kWarpRows][4] = {};
#pragma unroll
    for (int index = 0; index < kStoreColumns / 4; ++index) {
      const int skipped = index / 2 * kAtomRows;
      if (first + skipped >= kColumns) break;
      pairs[index / 4][index % 4] = results<HasTerms>(&acc[(first + skipped) / 2 * (T.gated() ? 2 : 1) + index % 2 * 2],
                                                      tile.row + index % 2 * kAtomRows + lane_index() / 4,
                                                      tile.column + first + skipped + quad_column(), skipped < columns);
    }
#pragma unroll
    for (int half = 0; half < kStoreColumns / kWarpRows && first + half * kWarpRows < kColumns; ++half)
      store_matrices(buffer + chunk_offset(2 * half + lane_index() / kWarpRows, columns), pairs[half]);
  }

  /// Where a chunk of the lane's row goes. A narrower box is not swizzled, and the chunks that it lacks lie after it.
  RIDGELINE_DEVICE static int chunk_offset(int chunk, int columns) {
    using Box = SharedTile<T.bf16, T.out_row_bytes(), kAtomRows * T.out_row_bytes(), 0>;
    const int row = lane_index() % kWarpRows;
    if (columns == kStoreColumns) return Box::chunk_offset(row, chunk);
    const int chunks = columns / kChunkValues;
    return (chunk < chunks ? row * chunks + chunk : chunk * kWarpRows + row) * kChunkBytes;
  }

  /// The outputs in `column` and the next. With SwiGLU, the value's sums are those of the next n8 tile.
  template <bool HasTerms>
  [[nodiscard]] RIDGELINE_DEVICE u32 results(const float* sums, i32 row, i32 column, bool is_in_tile) const {
    const bool exists = is_in_tile && row < params_.m && column < params_.n;
    row = min(row, params_.m - 1);
    column = min(column, params_.n - 2);
    u32 residuals = 0;
    if (HasTerms && params_.residual != nullptr) {
      residuals = *reinterpret_cast<const u32*>(params_.residual + row * params_.residual_stride + column);
    }
    const auto result = [&](int second) {
      const auto linear = [&](int half) {
        const float x = params_.scale * sum_for<Last>(sums[4 * half + second], exists);
        if (!HasTerms || params_.bias == nullptr) return x;
        return x + unpack<T.bf16>(params_.bias[half * params_.n + column + second]).x;
      };
      const float2 residual = HasTerms ? unpack<T.bf16>(residuals) : float2{};
      return Last::template apply<HasTerms>(
          activate<T.activation>(linear(0), T.gated() ? linear(1) : 0),
          {row, column + second, second == 0 ? residual.x : residual.y, params_.user_data});
    };
    return pack(result(0), result(1), T.bf16);
  }

  const Params& params_;
  const TensorMaps& maps_;
  Shared<T> shared_;
  Cursor<kBatchesInFlight> next_;
};

}  // namespace ridgeline::matmul
