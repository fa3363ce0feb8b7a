// The GEMM for one or two rows of A. Each block repeats their norm, in registers, while its weights are on their way.
#pragma once

#include "gemm/elementwise.cuh"
#include "gemm/norm.cuh"
#include "gemm/row_product.cuh"

namespace ridgeline::matmul {

/// What a thread needs for one chunk of K, beside the weights. Rows past the last repeat it.
template <Tiling T, bool HasNorm>
struct ChunkOperands {
  Activations<T> a[T.block_m];
  ChunkScales<T> scales;
  Activations<T> norm_weight;
  Activations<T> residuals[T.block_m] = {};

  RIDGELINE_DEVICE void load(const Params& params, const GemvOperands& operands, u32 chunk) {
    load_activations(params, operands, chunk);
    load_constants(params, operands, chunk);
  }

  RIDGELINE_DEVICE void load_activations(const Params& params, const GemvOperands& operands, u32 chunk) {
    const Norm& norm = operands.norm;
#pragma unroll
    for (int index = 0; index < T.block_m; ++index) {
      const int row = index == 0 ? 0 : min(index, params.m - 1);
      a[index] =
          Activations<T>::load(operands.a + blockIdx.y * operands.a_batch_stride + row * operands.a_stride, chunk);
      if (HasNorm && norm.residual != nullptr)
        residuals[index] = Activations<T>::load(norm.residual + row * norm.residual_stride, chunk);
    }
  }

  RIDGELINE_DEVICE void load_constants(const Params& params, const GemvOperands& operands, u32 chunk) {
    constexpr int kBlockChunks = kScaleBlock / chunk_values(T.weights);
    if constexpr (HasNorm) norm_weight = Activations<T>::load(operands.norm.weight, chunk);
    const BlockScales& all = params.b_scales;
    scales = {
        reinterpret_cast<const char*>(all.data + blockIdx.y * all.batch_stride + chunk / kBlockChunks * all.k_stride),
        all.row_stride * i64{sizeof(float)}, static_cast<i32>(blockIdx.x) * T.columns(), params.n};
  }
};

/// Normalises the rows of which each thread has the activations of one chunk, unless that lies past their end.
template <Tiling T>
RIDGELINE_DEVICE void normalise_rows(ChunkOperands<T, true>& own, const GemvOperands& operands, i32 m, u32 chunk) {
  const Norm& norm = operands.norm;
  const i32 k = operands.chunks * chunk_values(T.weights);
  const bool exists = chunk < operands.chunks;
  constexpr int kChunks = Activations<T>::kChunks;
  __shared__ float terms[T.block_m][kWarp];
#pragma unroll
  for (int row = 0; row < T.block_m; ++row) {
    const bool writes = norm.sum != nullptr && blockIdx.x == 0 && exists && row < m;
    float squares = 0;
#pragma unroll
    for (int index = 0; index < kChunks; ++index) {
      uint4& sum = own.a[row].chunks[index];
      sum = add_chunks<T.bf16>(sum, own.residuals[row].chunks[index]);
      if (writes) reinterpret_cast<uint4*>(norm.sum + row * norm.sum_stride)[chunk * kChunks + index] = sum;
      squares += sum_of_squares<T.bf16>(sum);
    }
    publish_term(terms[row], exists ? squares : 0);
  }
  __syncthreads();
#pragma unroll
  for (int row = 0; row < T.block_m; ++row) {
    const float factor = inverse_rms(sum_of_terms(terms[row]), k, norm.epsilon);
#pragma unroll
    for (int index = 0; index < kChunks; ++index) {
      uint4& x = own.a[row].chunks[index];
      x = normalised<T.bf16>(x, own.norm_weight.chunks[index], factor);
      if (norm.out != nullptr && blockIdx.x == gridDim.x - 1 && exists && row < m)
        reinterpret_cast<uint4*>(norm.out + row * norm.out_stride)[chunk * kChunks + index] = x;
    }
  }
}

/// Stores the output in `row` and `column`. `value` is the second sum of SwiGLU.
template <Tiling T, class Last>
RIDGELINE_DEVICE void store_output(const Params& params, i32 row, i32 column, float sum, float value) {
  if (row >= params.m || column >= params.n) return;
  if constexpr (T.fp32_out) {
    static_cast<float*>(params.out)[row * params.out_stride + column] = sum;
  } else {
    const auto element = [](const u16* values, i64 index) {
      return values != nullptr ? unpack<T.bf16>(values[index]).x : 0;
    };
    const float x =
        activate<T.activation>(params.scale * sum + element(params.bias, column),
                               T.gated() ? params.scale * value + element(params.bias, params.n + column) : 0);
    const Place at{row, column, element(params.residual, row * params.residual_stride + column), params.user_data};
    own_output(params)[row * params.out_stride + column] =
        static_cast<u16>(pack(Last::template apply<true>(x, at), 0, T.bf16));
  }
}

template <Tiling T, bool HasNorm, class Last = AddResidual>
__global__ void __launch_bounds__(max_gemv_threads(T))
    gemv(const __grid_constant__ Params params, const __grid_constant__ GemvOperands operands) {
  RIDGELINE_MARK_KERNEL();
  const i32 column = blockIdx.x * T.columns();
  const u32 row_bytes = operands.chunks * kChunkBytes;
  const auto within = [&](u32 chunk) { return min<u32>(chunk, operands.chunks - 1); };
  ChunkOperands<T, HasNorm> own;
  const auto multiply = [&](u32 chunk, bool adds) {
#pragma unroll
    for (Activations<T>& row : own.a) row.clear_unless(chunk < operands.chunks);
    multiply_rows<T>(RowMemory<T>::weights() + within(chunk) * kChunkBytes, row_bytes, own.scales, own.a,
                     {.adds = adds});
  };

  warm_constants(params, operands);
  RowMemory<T>::init(1);
  const char* const b = operands.b + blockIdx.y * operands.b_batch_stride;
  if (params.early_stages > 0) {
    RowMemory<T>::copy_rows(b, operands.b_stride, row_bytes, column, params.n, params.b_policy, [] {});
    own.load_constants(params, operands, within(threadIdx.x));
    wait_for_earlier_kernels();
    own.load_activations(params, operands, within(threadIdx.x));
  } else {
    wait_for_earlier_kernels();
    RowMemory<T>::copy_rows(b, operands.b_stride, row_bytes, column, params.n, params.b_policy,
                            [&] { own.load(params, operands, within(threadIdx.x)); });
  }
  if constexpr (HasNorm) normalise_rows<T>(own, operands, params.m, threadIdx.x);
  multiply(threadIdx.x, false);
#pragma unroll 1
  for (u32 first = blockDim.x; !HasNorm && first < operands.chunks; first += blockDim.x) {
    own.load(params, operands, within(first + threadIdx.x));
    multiply(first + threadIdx.x, true);
  }
  add_up_terms<T>([&](int row, int pair, float2 sums) {
    store_output<T, Last>(params, row, column + (T.gated() ? 1 : 2) * pair, sums.x, sums.y);
    if constexpr (!T.gated()) store_output<T, Last>(params, row, column + 2 * pair + 1, sums.y, 0);
  });
}

}  // namespace ridgeline::matmul
