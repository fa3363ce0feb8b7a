// The main loops for fp8 weights and 16-bit activations. The weights are widened exactly in registers, and the sum over
// each block of scales is scaled in fp32, so nothing is rounded on the way.
#pragma once

#include "gemm/fp8_stage.cuh"
#include "gemm/widen.cuh"

namespace ridgeline::matmul {

/// With wgmma, which needs the weights of each lane in the order of K.
template <Tiling T, int Width = T.block_m>
class MainloopFp8ByGroup : public Fp8Loading<T> {
 public:
  static_assert(T.m64_tiles == 1);
  using Accumulators = Accumulator<T.block_m>[1];

  RIDGELINE_DEVICE explicit MainloopFp8ByGroup(int /*consumer*/)
      : row_block_(2 * static_cast<int>(threadIdx.x / kWarp)),
        row_offset_(TileB<T>::chunk_offset(row_block_ * kAtomRows + lane_index() / 4, 0) + lane_index() % 4 / 2 * 4),
        selector_(fp8_pair_selector(lane_index() % 2)) {}

  RIDGELINE_DEVICE static void multiply(Accumulators& acc, auto& consumer, Tile tile) {
    multiply_narrowest<matmul::MainloopFp8ByGroup, T>(acc, consumer, tile);
  }

  /// One half of a block is widened while wgmma reads the other.
  RIDGELINE_DEVICE void multiply_stage(Accumulators& acc, Shared<T> shared, Cursor<T.stages> at,
                                       auto release_previous) {
    const Fp8Stage<T> stage{shared.stage(at)};
#pragma unroll 1
    for (int block = 0; block < T.stage_groups(); ++block) {
      const char* const weights = stage.start + T.a_bytes() + block * T.block_n * kBlockKBytes;
      const auto a = TileA<T>{stage.start + block * 2 * T.block_m * kBlockKBytes}.view();
      u32 words[2 * kSteps][4];
#pragma unroll
      for (int step = 0; step < 2 * kSteps && kLoadsEarly; ++step) load_step(words[step], weights, step);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
#pragma unroll
        for (int step = 0; step < kSteps; ++step) {
          if constexpr (!kLoadsEarly) load_step(words[half * kSteps + step], weights, half * kSteps + step);
#pragma unroll
          for (int word = 0; word < 4; ++word)
            fragments_[half][step].words[word] =
                widen_fp8<T.bf16>(permute(words[half * kSteps + step][word], 0, selector_));
          pin(fragments_[half][step].words);
        }
        if (half == 0) {
          cute::warpgroup_wait<0>();
          finish(acc);
          scales_ = *reinterpret_cast<const float2*>(stage.b_scales(block) + row_block_);
          if (block == 0) release_previous();
        }
        cute::warpgroup_arrive();
#pragma unroll
        for (int step = 0; step < kSteps; ++step) {
          wgmma(sums_, fragments_[half][step], a.at(0, half * kBlockK + step * kWgmmaK), half + step > 0);
        }
        cute::warpgroup_commit_batch();
      }
      cute::warpgroup_wait<1>();
    }
  }

  /// Adds the last block's sums, whose wgmma have ended.
  RIDGELINE_DEVICE void finish(Accumulators& acc) {
    pin(sums_);
    const float scales[] = {scales_.x * kWidenedFp8Factor<T.bf16>, scales_.y * kWidenedFp8Factor<T.bf16>};
#pragma unroll
    for (int entry = 0; entry < Width / 2; ++entry)
      acc[0][entry] = fmaf(sums_[entry], scales[entry / 2 % 2], acc[0][entry]);
    pin(sums_);
  }

 private:
  static constexpr int kSteps = kBlockK / kWgmmaK;
  /// Whether a block's weights are all loaded before any is widened. The widest tiles of experts lack the registers.
  static constexpr bool kLoadsEarly = !T.grouped || T.block_m < 128;

  /// A step's 16 weights of a row are one chunk. Two lanes read each word of it, and take a pair each.
  RIDGELINE_DEVICE void load_step(u32 (&words)[4], const char* weights, int step) const {
    const char* const chunk = weights + (row_offset_ ^ step * kChunkBytes);
#pragma unroll
    for (int word = 0; word < 4; ++word)
      words[word] = *reinterpret_cast<const u32*>(chunk + word % 2 * kAtomBytes + word / 2 * 8);
  }

  int row_block_;
  int row_offset_;
  u32 selector_;
  Fragment<T.bf16> fragments_[2][kSteps];
  Accumulator<Width> sums_ = {};
  float2 scales_ = {};
};

/// With mma.sync, which lets a lane take whole chunks of weights, since it reads the matching activations itself.
template <Tiling T, int Width = T.block_m>
class MainloopFp8ByWarp : public Fp8Loading<T> {
 public:
  using Accumulators = Accumulator<T.block_m>[T.m64_tiles];

  /// Lane q of a quad takes chunks 2q and 2q + 1 of a block. The upper two start with the second, so that neither these
  /// loads nor those of the activations meet in a bank.
  RIDGELINE_DEVICE explicit MainloopFp8ByWarp(int /*consumer*/) {
    const int row = lane_index() / 4;
    const int chunk = lane_index() % 4 * 2 + lane_index() % 4 / 2;
    b_offset_ = TileB<T>::chunk_offset(static_cast<int>(threadIdx.x / kWarp) * kWarpRows + row, chunk);
    a_offset_ = TileA<T>::chunk_offset(row, chunk % 4 * 2) + chunk / 4 * T.block_m * kBlockKBytes;
  }

  RIDGELINE_DEVICE static void multiply(Accumulators& acc, auto& consumer, Tile tile) {
    multiply_narrowest<matmul::MainloopFp8ByWarp, T>(acc, consumer, tile);
  }

  RIDGELINE_DEVICE void multiply_stage(Accumulators& acc, Shared<T> shared, Cursor<T.stages> at, auto) const {
    const Fp8Stage<T> stage{shared.stage(at)};
    const auto chunk_at = [&](int offset) { return *reinterpret_cast<const uint4*>(stage.start + offset); };
#pragma unroll
    for (int block = 0; block < T.stage_groups(); ++block) {
      float sums[T.m64_tiles][Width / 2] = {};
#pragma unroll
      for (int turn = 0; turn < 2; ++turn) {
        uint4 a[Width / kAtomRows][2];
#pragma unroll
        for (int index = 0; index < Width / 4; ++index) {
          a[index / 2][index % 2] = chunk_at((a_offset_ ^ (2 * turn + index % 2) * kChunkBytes) +
                                             TileA<T>::offset(index / 2 * kAtomRows, block * kScaleBlock));
        }
#pragma unroll
        for (int m64 = 0; m64 < T.m64_tiles; ++m64) {
          const int offset = (b_offset_ ^ turn * kChunkBytes) + T.a_bytes() +
                             (block * T.block_n + m64 * T.consumers() * kWgmmaM) * kBlockKBytes;
          multiply_chunks(sums[m64], chunk_at(offset), chunk_at(offset + kAtomBytes), a);
        }
      }
#pragma unroll
      for (int m64 = 0; m64 < T.m64_tiles; ++m64) {
        const float2 scales = reinterpret_cast<const float2*>(
            stage.b_scales(block))[threadIdx.x / kWarp + m64 * T.consumers() * kGroupWarps];
#pragma unroll
        for (int entry = 0; entry < Width / 2; ++entry) {
          acc[m64][entry] = fmaf(sums[m64][entry], (entry % 4 < 2 ? scales.x : scales.y) * kWidenedFp8Factor<T.bf16>,
                                 acc[m64][entry]);
        }
      }
    }
  }

 private:
  RIDGELINE_DEVICE static void multiply_chunks(float* sums, uint4 first, uint4 second,
                                               const uint4 (&a)[Width / kAtomRows][2]) {
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const Fragment<T.bf16> b = widen_chunks<T>(first, second, step);
#pragma unroll
      for (int n8 = 0; n8 < Width / kAtomRows; ++n8) {
        const uint4& eight = a[n8][step / 2];
        mma(sums + 4 * n8, b, step % 2 == 0 ? eight.x : eight.z, step % 2 == 0 ? eight.y : eight.w);
      }
    }
  }

  int b_offset_;
  int a_offset_;
};

template <Tiling T, int Width = T.block_m>
using MainloopFp8 = cute::conditional_t<T.uses_wgmma(), MainloopFp8ByGroup<T, Width>, MainloopFp8ByWarp<T, Width>>;

}  // namespace ridgeline::matmul
