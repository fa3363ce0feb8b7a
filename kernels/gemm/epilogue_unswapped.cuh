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

  /// `HasTerms` says whether there may be a bias or a residual.
  template <bool HasTerms>
  RIDGELINE_DEVICE void write(const Accumulator<T.wgmma_n()>& acc, Tile tile) {
    const int warp = uniform(static_cast<int>(threadIdx.x / kWarp));
    tile.row += warp * kWarpRows;
    if (tile.row >= params_.m) return;
#pragma unroll
    for (int first = 0; first + kStoreColumns <= kColumns; first += kStoreColumns)
      write_box<HasTerms, kStoreColumns>(acc, tile, warp, first, maps_.out);
    if constexpr (constexpr int kRest = kColumns % kStoreColumns; kRest != 0)
      write_box<HasTerms, kRest>(acc, tile, warp, kColumns - kRest, maps_.half_out);
    __syncwarp();
  }

  /// Sends `Columns` columns of the warp's rows, from column `first` of the accumulator on.
  template <bool HasTerms, int Columns>
  RIDGELINE_DEVICE void write_box(const Accumulator<T.wgmma_n()>& acc, Tile tile, int warp, int first,
                                  const TensorMap& map) {
    using Box = SharedTile<T.bf16, 2 * Columns, kAtomRows * 2 * Columns, 0>;
    if (tile.column + first >= params_.n) return;
    u32 pairs[Columns / kWarpRows][4];
#pragma unroll
    for (int index = 0; index < Columns / 4; ++index) {
      const int column = first + index / 2 * kAtomRows;
      pairs[index / 4][index % 4] =
          results<HasTerms>(&acc[column / 2 * (T.gated() ? 2 : 1) + index % 2 * 2],
                            tile.row + index % 2 * kAtomRows + lane_index() / 4, tile.column + column + quad_column());
    }
    char* const buffer = shared_.store_buffers(0) + (warp * T.store_buffers() + next_.slot()) * kBufferBytes;
    ++next_;
    if (lane_index() == 0) cute::tma_store_wait<T.store_buffers() - 1>();
    __syncwarp();
#pragma unroll
    for (int half = 0; half < Columns / kWarpRows; ++half) {
      store_matrices(buffer + Box::chunk_offset(lane_index() % kWarpRows, 2 * half + lane_index() / kWarpRows),
                     pairs[half]);
    }
    fence_for_async_readers();
    __syncwarp();
    if (lane_index() == 0) {
      cute::SM90_TMA_STORE_3D::copy(&map, buffer, tile.column + first, tile.row, blockIdx.y);
      cute::tma_store_arrive();
    }
  }

  /// The outputs in `column` and the next. With SwiGLU, the value's sums are those of the next n8 tile.
  template <bool HasTerms>
  [[nodiscard]] RIDGELINE_DEVICE u32 results(const float* sums, i32 row, i32 column) const {
    const bool exists = row < params_.m && column < params_.n;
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
  Cursor<T.store_buffers()> next_;
};

}  // namespace ridgeline::matmul
