// The GEMM for 4-bit weights and up to 16 rows of A. A block has a few rows of B, and its warps take turns at K, a
// slice of 128 values at a time. Each warp copies its slices into a ring of its own, and so waits for no other.
//
// Beside the ring's kernel, this one needs no cluster to split K, and fills the SMs more evenly. But each block reads
// all of A.
#pragma once

#include "gemm/gemv.cuh"
#include "gemm/widen.cuh"
#include "sm90/copy_groups.cuh"
#include "sm90/mma.cuh"

namespace ridgeline::matmul {

/// A warp's slices, in the layout of `Int4Slice`.
template <Tiling T>
class SliceRing {
 public:
  static constexpr int kRowBlocks = T.block_n / kAtomRows;
  static constexpr int kN8Tiles = T.block_m / kAtomRows;
  using Sums = float[kRowBlocks / 2][kN8Tiles][4];

  RIDGELINE_DEVICE SliceRing(const Params& params, const Int4Operands& operands)
      : params_(params), operands_(operands) {
#pragma unroll
    for (int index = 0; index < kRowBlocks; ++index) {
      codes_[index] = operands.codes + u64{row_block(index)} * operands.runs * kWarp + lane_index() * 4;
    }
#pragma unroll
    for (int turn = 0; turn < kScaleTurns; ++turn) {
      const int chunk = turn * kWarp + lane_index();
      scales_[turn] = operands.scales + u64{row_block(chunk / kScaleChunks)} * operands.groups * kAtomRows +
                      chunk % kScaleChunks * 4;
    }
    a_ = operands.a + lane_index() / kSliceChunks * operands.a_stride + lane_index() % kSliceChunks * kChunkBytes;
  }

  /// Starts the copies of slice number `slice`. What lies past the end of K is zeros.
  RIDGELINE_DEVICE void copy_weights(char* to, u32 slice) const {
    const u32 run = slice * kRuns;
#pragma unroll
    for (int index = 0; index < kRowBlocks; ++index) {
      copy_async(to + (index * kWarp + lane_index()) * kChunkBytes, codes_[index] + run * kWarp,
                 run + lane_index() / kAtomRows < operands_.runs, params_.b_policy);
    }
#pragma unroll
    for (int turn = 0; turn < kScaleTurns; ++turn) {
      const int chunk = turn * kWarp + lane_index();
      copy_async_if(to + Int4Slice{T}.scales_offset() + chunk * kChunkBytes,
                    scales_[turn] + slice * Int4Slice{T}.groups() * kAtomRows,
                    slice * Int4Slice{T}.groups() + chunk % kScaleChunks / 2 < operands_.groups,
                    chunk < kRowBlocks * kScaleChunks);
    }
  }

  RIDGELINE_DEVICE void copy_activations(char* to, u32 slice) const {
    const int first = lane_index() / kSliceChunks;
    to += Int4Slice{T}.a_offset() + first * Int4Slice::kRowPitch + lane_index() % kSliceChunks * kChunkBytes;
    const char* from = a_ + slice * kSliceChunks * kChunkBytes;
    const bool exists = slice * kRuns + lane_index() % kSliceChunks / 4 < operands_.runs;
#pragma unroll
    for (int row = 0; row < T.block_m; row += 2, from += 2 * operands_.a_stride) {
      if (row > 0 && row >= params_.m) break;
      copy_small_async<kChunkBytes>(to + row * Int4Slice::kRowPitch, from, exists, row + first < params_.m);
    }
  }

  RIDGELINE_DEVICE void multiply(Sums& sums, const char* slice) const {
    constexpr int kGroups = Int4Slice{T}.groups();
    u32 codes[kRowBlocks][kRuns];
    u32 scales[kRowBlocks][kGroups];
#pragma unroll
    for (int index = 0; index < kRowBlocks; ++index) {
      load_matrices(codes[index], slice + (index * kWarp + lane_index()) * kChunkBytes);
      const u32* const words = reinterpret_cast<const u32*>(slice + Int4Slice{T}.scales_offset()) + lane_index() / 4;
#pragma unroll
      for (int group = 0; group < kGroups; ++group) scales[index][group] = words[(index * kGroups + group) * kAtomRows];
    }
    u32 a[kN8Tiles][4];  // One load serves two steps.
#pragma unroll
    for (int k = 0; k < Int4Slice::kValues; k += 2 * kChunkValues) {
#pragma unroll
      for (int n8 = 0; n8 < kN8Tiles && k % kBlockValues == 0; ++n8) {
        // Rows past the last repeat it.
        const int row = min(n8 * kAtomRows + lane_index() % kAtomRows, params_.m - 1);
        load_matrices(a[n8], slice + Int4Slice{T}.a_offset() + row * Int4Slice::kRowPitch +
                                 lane_index() / kAtomRows * kChunkBytes + 2 * k);
      }
#pragma unroll
      for (int tile = 0; tile < kRowBlocks / 2; ++tile) {
        Fragment<T.bf16> b;
#pragma unroll
        for (int word = 0; word < 4; ++word) {
          const int block = 2 * tile + word % 2;
          b.words[word] =
              widen<T.bf16>(codes[block][k / kBlockValues], Int4Layout::code_shift(k + word / 2 * kChunkValues),
                            scales[block][k / T.group]);
        }
        const int word = k % kBlockValues / kChunkValues;
#pragma unroll
        for (int n8 = 0; n8 < kN8Tiles; ++n8) mma(sums[tile][n8], b, a[n8][word], a[n8][word + 1]);
      }
    }
  }

 private:
  static constexpr int kRuns = Int4Slice::kValues / kBlockValues;
  static constexpr int kSliceChunks = Int4Slice::kValues / kChunkValues;  ///< in a row of A
  static constexpr int kScaleChunks = 2 * Int4Slice{T}.groups();          ///< in a row block
  static constexpr int kScaleTurns = ceil_div(kRowBlocks * kScaleChunks, kWarp);

  /// Past the edge, it is the last.
  [[nodiscard]] RIDGELINE_DEVICE u32 row_block(int index) const {
    return static_cast<u32>(T.weight_row(blockIdx.x * T.columns(), index * kAtomRows, params_.n)) / kAtomRows;
  }

  const Params& params_;
  const Int4Operands& operands_;
  const u32* codes_[kRowBlocks];
  const u32* scales_[kScaleTurns];
  const char* a_;
};

template <Tiling T, class Last = AddResidual>
__global__ void __launch_bounds__(Int4Slice{T}.max_threads(), 1)
    int4_gemv(const __grid_constant__ Params params, const __grid_constant__ Int4Operands operands) {
  RIDGELINE_MARK_KERNEL();
  using Slices = SliceRing<T>;
  const u32 warps = blockDim.x / kWarp;
  constexpr int kTiles = Slices::kRowBlocks / 2 * Slices::kN8Tiles;
  constexpr int kDepth = Int4Slice{T}.depth();
  const int warp = uniform(static_cast<int>(threadIdx.x / kWarp));
  const Slices ring(params, operands);
  const u32 slices = ceil_div<u32>(operands.runs, Int4Slice::kValues / kBlockValues);
  const int slice_bytes = Int4Slice{T}.bytes(params.m);
  char* const memory = dynamic_shared_memory();
  const auto slot = [&](Cursor<kDepth> at) { return memory + (warp * kDepth + at.slot()) * slice_bytes; };
  const auto copy = [&](Cursor<kDepth> at, u32 slice) {
    if (slice < slices) {
      ring.copy_weights(slot(at), slice);
      ring.copy_activations(slot(at), slice);
    }
    commit_copies();
  };
  warm_constants_together(params);
  wait_for_earlier_kernels();

  Cursor<kDepth> at;
#pragma unroll
  for (int turn = 0; turn < kDepth; ++turn, ++at) copy(at, warp + turn * warps);
  typename Slices::Sums sums = {};
#pragma unroll 1
  for (u32 slice = warp; slice < slices; slice += warps, ++at) {
    wait_for_copies<kDepth - 1>();
    __syncwarp();
    ring.multiply(sums, slot(at));
    __syncwarp();
    copy(at, slice + kDepth * warps);
  }

  // A pair of terms is a thread's two rows of B, for one row of A.
  const auto terms = [&](int of_warp) { return memory + of_warp * kDepth * slice_bytes; };
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    const float(&own)[4] = sums[tile / Slices::kN8Tiles][tile % Slices::kN8Tiles];
    reinterpret_cast<float4*>(terms(warp))[tile * kWarp + lane_index()] = {own[0], own[2], own[1], own[3]};
  }
  __syncthreads();
  for (int pair = threadIdx.x; pair < kTiles * 2 * kWarp; pair += blockDim.x) {
    const int tile = pair / (2 * kWarp);
    const i32 row = tile % Slices::kN8Tiles * kAtomRows + pair % kAtomRows;
    const i32 column = blockIdx.x * T.columns() + tile / Slices::kN8Tiles * (T.gated() ? kAtomRows : kWarpRows) +
                       pair / kAtomRows % kAtomRows;
    float2 sum{};
#pragma unroll 4
    for (u32 other = 0; other < warps; ++other) {
      const float2 term = reinterpret_cast<const float2*>(terms(other))[pair];
      sum = {sum.x + term.x, sum.y + term.y};
    }
    store_output<T, Last>(params, row, column, sum.x, sum.y);
    if constexpr (!T.gated()) store_output<T, Last>(params, row, column + kAtomRows, sum.y, 0);
  }
}

}  // namespace ridgeline::matmul
