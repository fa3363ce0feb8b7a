// The consumer's side of the main loop for 4-bit weights in a checkpoint's own rows. The activations are bf16, in the
// order of `nibble_place`. After its tile of A, a stage holds
//   codes   [block_n][64 or 128 bytes], swizzled
//   scales  [block_n][scale groups]
#pragma once

#include "gemm/mainloop.cuh"
#include "gemm/widen.cuh"

namespace ridgeline::matmul {

template <Tiling T, int Width = T.block_m>
class MainloopNibbles {
 public:
  static constexpr Tiling kTiling = T;
  using Accumulators = Accumulator<T.block_m>[T.m64_tiles];

  RIDGELINE_DEVICE explicit MainloopNibbles(int /*consumer*/) {
    const int first_row = static_cast<int>(threadIdx.x / kWarp) * kWarpRows;
    codes_offset_ = Codes::chunk_offset(first_row + lane_index() % kWarpRows, lane_index() / kWarpRows);
    scales_row_ = first_row + lane_index() / 4;
  }

  RIDGELINE_DEVICE void run(Accumulators& acc, auto& consumer) {
    k_left_ = consumer.scheduler.k;
    for_each_stage(*this, acc, consumer);
  }

  RIDGELINE_DEVICE void multiply_stage(Accumulators& acc, Shared<T> shared, Cursor<T.stages> at,
                                       auto release_previous) {
    const char* const tile = shared.stage(at) + T.a_bytes();
    u32 codes[T.m64_tiles][T.k_blocks][4];  // (m64 tile, K block, 2 * half of the K block + row)
    RowScales scales[T.m64_tiles][2];
#pragma unroll
    for (int m64 = 0; m64 < T.m64_tiles; ++m64) {
      const int skipped = m64 * T.consumers() * kWgmmaM;
#pragma unroll
      for (int k_block = 0; k_block < T.k_blocks; ++k_block) {
        load_matrices(codes[m64][k_block],
                      tile + skipped * T.b_row_bytes() + (codes_offset_ ^ k_block * 2 * kChunkBytes));
      }
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        scales[m64][row] =
            reinterpret_cast<const RowScales*>(tile + T.b_bytes())[scales_row_ + skipped + row * kAtomRows];
      }
    }
    const auto make = [&](int m64, int first_k, Fragment<true>& b) {
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const int row = word % 2;
        const int k = first_k + word / 2 * 8;
        const u32 eight = codes[m64][k / kBlockK][k % kBlockK / kBlockValues * 2 + row];
        const int group = k / T.group;
        b.words[word] = widen_nibbles<T.weights>(eight, k % kBlockValues / 8,
                                                 scales[m64][row].words[group / kWordScales], group % kWordScales);
      }
    };
    if constexpr (T.uses_wgmma()) {
      const auto issue = [&](int m64, const Fragment<true>& b, auto a) {
        wgmma(reinterpret_cast<Accumulator<Width>&>(acc[m64]), b, a, true);
      };
      pipeline_.multiply(shared.stage(at), make, issue, release_previous);
    } else {
      multiply_by_warp<T, Width>(acc, TileA<T>{shared.stage(at)}, make,
                                 T.stage_k() > kScaleBlock && 2 * k_left_ <= T.stage_k());
      k_left_ -= T.stage_k();
    }
  }

 private:
  static constexpr int kWordScales = sizeof(u32) / T.scale_bytes();
  using Codes = SharedTile<Element::e4m3, T.b_row_bytes(), kAtomRows * T.b_row_bytes(), 0>;
  struct alignas(T.stage_groups() * T.scale_bytes()) RowScales {
    u32 words[T.stage_groups() / kWordScales];
  };

  FragmentPipeline<T> pipeline_;
  int codes_offset_;
  int scales_row_;
  i32 k_left_ = 0;
};

}  // namespace ridgeline::matmul
