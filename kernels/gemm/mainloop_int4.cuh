// The main loop for 4-bit weights, which are widened in registers. After its tile of A, a stage holds
//   codes   [row blocks][K blocks][256 bytes], as in int4.hpp
//   scales  [row blocks][scale groups][32 bytes]
// A warp's 16 rows of an m64 tile are two row blocks, and a thread has a row of each.
#pragma once

#include "gemm/mainloop.cuh"
#include "gemm/widen.cuh"

namespace ridgeline::matmul {

template <Tiling T>
struct Int4Stage {
  RIDGELINE_DEVICE static char* codes(Shared<T> shared, Cursor<T.stages> at) { return shared.stage(at) + T.a_bytes(); }
  RIDGELINE_DEVICE static char* scales(Shared<T> shared, Cursor<T.stages> at) {
    return codes(shared, at) + T.b_bytes();
  }

  RIDGELINE_DEVICE static void for_each_b_box(const auto& loader, i32 column, i32 first_k_block, auto load) {
    // A row block has as many words of codes as K has values.
    const u32 k = first_k_block * kBlockK;
    const i32 row_block = static_cast<u32>(column) / kAtomRows;
    load(*boxes_of_b<T>(loader, column).map, codes(loader.shared, loader.at), k, 0, row_block);
    load(loader.maps.scales, scales(loader.shared, loader.at), k / T.group * kAtomRows, 0, row_block);
  }
};

template <Tiling T>
class MainloopInt4 : public TmaMainloop<T, Int4Stage<T>> {
 public:
  using Accumulators = Accumulator<T.block_m>[T.m64_tiles];

  RIDGELINE_DEVICE static void multiply(Accumulators& acc, auto& consumer, Tile) {
    MainloopInt4 mainloop;
    for_each_stage(mainloop, acc, consumer);
  }

  RIDGELINE_DEVICE void multiply_stage(Accumulators& acc, Shared<T> shared, Cursor<T.stages> at,
                                       auto release_previous) {
    u32 codes[T.m64_tiles][T.k_blocks][4];         // (m64 tile, K block, 2 * half of the K block + row)
    u32 scales[T.m64_tiles][2][T.stage_groups()];  // (m64 tile, row, scale group)
#pragma unroll
    for (int m64 = 0; m64 < T.m64_tiles; ++m64) {
      const int skipped = m64 * T.consumers() * kWgmmaM / kAtomRows;
#pragma unroll
      for (int k_block = 0; k_block < T.k_blocks; ++k_block) {
        load_matrices(codes[m64][k_block], Int4Stage<T>::codes(shared, at) + codes_offset_ + skipped * kRowBlockBytes +
                                               k_block * 2 * kMatrixBytes);
      }
#pragma unroll
      for (int index = 0; index < 2 * T.stage_groups(); ++index) {
        scales[m64][index / T.stage_groups()][index % T.stage_groups()] = reinterpret_cast<const u32*>(
            Int4Stage<T>::scales(shared, at))[scales_index_ + (skipped * T.stage_groups() + index) * kAtomRows];
      }
    }
    const auto make = [&](int m64, int first_k, Fragment<T.bf16>& b) {
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const int row = word % 2;
        const int k = first_k + word / 2 * 8;
        const u32 eight = codes[m64][k / kBlockK][k % kBlockK / kBlockValues * 2 + row];
        b.words[word] = widen<T.bf16>(eight, Int4Layout::code_shift(k), scales[m64][row][k / T.group]);
      }
    };
    if constexpr (T.uses_wgmma()) {
      const auto issue = [&](int m64, const Fragment<T.bf16>& b, auto a) { wgmma(acc[m64], b, a, true); };
      pipeline_.multiply(shared.stage(at), make, issue, release_previous);
    } else {
      multiply_by_warp<T, T.block_m>(acc, TileA<T>{shared.stage(at)}, make);
    }
  }

 private:
  static constexpr int kMatrixBytes = kWarp * sizeof(u32);
  static constexpr int kRowBlockBytes = T.k_blocks * 2 * kMatrixBytes;

  RIDGELINE_DEVICE MainloopInt4() {
    const int row_block = 2 * static_cast<int>(threadIdx.x / kWarp);
    const int matrix = lane_index() / kAtomRows;
    codes_offset_ =
        (row_block + matrix % 2) * kRowBlockBytes + matrix / 2 * kMatrixBytes + lane_index() % kAtomRows * kChunkBytes;
    scales_index_ = row_block * T.stage_groups() * kAtomRows + lane_index() / 4;
  }

  FragmentPipeline<T> pipeline_;
  int codes_offset_;
  int scales_index_;
};

}  // namespace ridgeline::matmul
