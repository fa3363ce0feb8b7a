// A small second product that shares the launch of gemv.cuh, in blocks of its own. Each takes one row of its weights.
#pragma once

#include "gemm/gemv.hpp"
#include "gemm/norm.cuh"
#include "sm90/copy.cuh"

namespace ridgeline::matmul {

template <Tiling T>
RIDGELINE_DEVICE void multiply_side_row(const SideProduct& product, i32 m, i32 column) {
  __shared__ float terms[T.block_m][kWarp];
  const auto* const weights = reinterpret_cast<const uint4*>(product.b + column * product.b_stride);
  constexpr int kLineChunks = kBlockKBytes / kChunkBytes;
#pragma unroll 1
  for (i32 chunk = threadIdx.x * kLineChunks; chunk < product.chunks; chunk += blockDim.x * kLineChunks)
    prefetch_to_l2(weights + chunk);
  wait_for_earlier_kernels();

  constexpr int kAtOnce = 4;
  float sums[T.block_m] = {};
#pragma unroll 1
  for (i32 first = threadIdx.x; first < product.chunks; first += kAtOnce * blockDim.x) {
    uint4 b[kAtOnce];
    uint4 a[kAtOnce][T.block_m];
#pragma unroll
    for (int turn = 0; turn < kAtOnce; ++turn) {
      const i32 chunk = first + turn * blockDim.x;
      b[turn] = chunk < product.chunks ? weights[chunk] : uint4{};
#pragma unroll
      for (int row = 0; row < T.block_m; ++row) {
        const auto* const own = reinterpret_cast<const uint4*>(product.a + min(row, m - 1) * product.a_stride);
        a[turn][row] = chunk < product.chunks ? own[chunk] : uint4{};
      }
    }
#pragma unroll
    for (int index = 0; index < kAtOnce * T.block_m; ++index)
      sums[index % T.block_m] += dot<T.bf16>(a[index / T.block_m][index % T.block_m], b[index / T.block_m]);
  }
#pragma unroll
  for (int row = 0; row < T.block_m; ++row) publish_term(terms[row], sums[row]);
  __syncthreads();
#pragma unroll
  for (int row = 0; row < T.block_m; ++row) {
    const float sum = sum_of_terms(terms[row]);
    if (threadIdx.x == 0 && row < m)
      product.out[row * product.out_stride + column] = static_cast<u16>(pack(sum, 0, T.bf16));
  }
}

}  // namespace ridgeline::matmul
