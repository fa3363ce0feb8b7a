// The passes that normalise and quantise a product's activations, where the product does not do that itself.
#pragma once

#include "gemm/norm.cuh"
#include "sm90/copy.cuh"

namespace ridgeline::matmul {

/// The scale of a block of e4m3 values is their largest magnitude over 448, as in DeepSeek's own code. A block of zeros
/// needs one with an inverse.
struct BlockScale {
  float scale;
  float inverse;

  RIDGELINE_DEVICE explicit BlockScale(float largest)
      : scale(fmaxf(largest, 0x1p-100F) * (1 / 448.0F)), inverse(fast_reciprocal(scale)) {}
};

/// Quantises the eight values from `column` on. Half a warp has one block, and all lanes call together. Values past K
/// are 0.
template <bool Bf16>
RIDGELINE_DEVICE void store_quantised(const Prologue& pass, i32 row, i32 column, uint4 chunk, bool exists) {
  const float2 pairs[] = {unpack<Bf16>(chunk.x), unpack<Bf16>(chunk.y), unpack<Bf16>(chunk.z), unpack<Bf16>(chunk.w)};
  float largest = 0;
#pragma unroll
  for (const float2 pair : pairs) largest = fmaxf(largest, fmaxf(fabsf(pair.x), fabsf(pair.y)));
#pragma unroll
  for (int distance = 1; distance < kBlockLanes; distance *= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
  }
  if (!exists) return;
  const BlockScale own(largest);
  const float inverse = own.inverse;
  const auto four = [&](float2 low, float2 high) {
    return pack_e4m3(low.x * inverse, low.y * inverse, high.x * inverse, high.y * inverse);
  };
  *reinterpret_cast<uint2*>(pass.to + row * pass.to_stride + column) = {four(pairs[0], pairs[1]),
                                                                        four(pairs[2], pairs[3])};
  if (column % kScaleBlock == 0)
    pass.scales[row * pass.scales_row_stride + column / kScaleBlock * pass.scales_k_stride] = own.scale;
}

/// Eight values of a row, with zeros past `k`.
RIDGELINE_DEVICE uint4 load_chunk(const u16* row, i32 column, i32 k) {
  if (column + kChunkValues <= k) return *reinterpret_cast<const uint4*>(row + column);
  const auto pair = [&](i32 first) {
    return (first < k ? row[first] : 0U) | (first + 1 < k ? u32{row[first + 1]} << 16 : 0U);
  };
  return {pair(column), pair(column + 2), pair(column + 4), pair(column + 6)};
}

/// Quantises `Turns` blocks of scales with each half of a warp: numbers `first`, `first` + `step`, and so on.
template <bool Bf16, int Turns>
RIDGELINE_DEVICE void quantise_blocks(const Prologue& pass, u32 first, u32 step) {
  const u32 count = pass.rows * pass.row_blocks.value;
  i32 rows[Turns];
  i32 columns[Turns];
  uint4 chunks[Turns];
#pragma unroll
  for (int turn = 0; turn < Turns; ++turn) {
    const u32 index = first + turn * step;
    const i32 within = min(index, count - 1);
    rows[turn] = pass.row_blocks.quotient(within);
    columns[turn] = index < count ? (within - rows[turn] * pass.row_blocks.value) * kScaleBlock +
                                        lane_index() % kBlockLanes * kChunkValues
                                  : pass.k;
  }
  wait_for_earlier_kernels();
#pragma unroll
  for (int turn = 0; turn < Turns; ++turn) {
    chunks[turn] =
        columns[turn] < pass.k ? load_chunk(pass.from + rows[turn] * pass.from_stride, columns[turn], pass.k) : uint4{};
  }
#pragma unroll
  for (int turn = 0; turn < Turns; ++turn)
    store_quantised<Bf16>(pass, rows[turn], columns[turn], chunks[turn], columns[turn] < pass.k);
}

template <bool Bf16, int Turns>
__global__ void __launch_bounds__(kRowThreads) quantise(const __grid_constant__ Prologue pass) {
  RIDGELINE_MARK_KERNEL();
  constexpr int kHalves = kRowThreads / kBlockLanes;
  warm_constants(pass);
  quantise_blocks<Bf16, Turns>(pass, blockIdx.x * Turns * kHalves + threadIdx.x / kBlockLanes, kHalves);
}

/// A block takes a row, and keeps its sum in shared memory.
template <bool Bf16>
__global__ void __launch_bounds__(kMaxNormThreads) normalise(const __grid_constant__ Prologue pass) {
  RIDGELINE_MARK_KERNEL();
  extern __shared__ uint4 sums[];
  __shared__ float terms[kMaxNormThreads / kWarp];
  const Norm& norm = pass.norm;
  const i32 row = blockIdx.x;
  const i32 chunks = pass.k / kChunkValues;
  const auto chunks_of = [](const u16* values) { return reinterpret_cast<const uint4*>(values); };
  warm_constants(pass);
#pragma unroll 1
  for (i32 index = threadIdx.x; index < chunks; index += blockDim.x) {
    prefetch_to_l2(chunks_of(norm.weight) + index);
    if (norm.residual != nullptr) prefetch_to_l2(chunks_of(norm.residual + row * norm.residual_stride) + index);
  }
  wait_for_earlier_kernels();
  // Up to a width of 8,192, these are all the weights that the thread needs.
  uint4 weights[2] = {};
#pragma unroll
  for (int turn = 0; turn < 2; ++turn)
    weights[turn] = chunks_of(norm.weight)[min<i32>(threadIdx.x + turn * blockDim.x, chunks - 1)];
  float squares = 0;
#pragma unroll 1
  for (i32 first = threadIdx.x; first < chunks; first += 2 * blockDim.x) {
    uint4 values[2];
    uint4 residuals[2] = {};
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      const i32 index = min<i32>(first + turn * blockDim.x, chunks - 1);
      values[turn] = chunks_of(pass.from + row * pass.from_stride)[index];
      if (norm.residual != nullptr) residuals[turn] = chunks_of(norm.residual + row * norm.residual_stride)[index];
    }
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      if (const i32 index = first + turn * blockDim.x; index < chunks) {
        const uint4 sum = add_chunks<Bf16>(values[turn], residuals[turn]);
        sums[index] = sum;
        squares += sum_of_squares<Bf16>(sum);
      }
    }
  }
  publish_term(terms, squares);
  __syncthreads();
  const float factor = inverse_rms(sum_of_terms(terms), pass.k, norm.epsilon);
#pragma unroll 1
  for (i32 index = threadIdx.x; index < round_up(chunks, kWarp); index += blockDim.x) {
    const bool exists = index < chunks;
    const uint4 chunk = exists ? normalised<Bf16>(sums[index], weights[0], factor) : uint4{};
    weights[0] = weights[1];
    if (const i32 later = index + 2 * blockDim.x; later < chunks) weights[1] = chunks_of(norm.weight)[later];
    if (exists && norm.sum != nullptr) reinterpret_cast<uint4*>(norm.sum + row * norm.sum_stride)[index] = sums[index];
    if (exists && norm.out != nullptr) reinterpret_cast<uint4*>(norm.out + row * norm.out_stride)[index] = chunk;
    if (pass.scales != nullptr) {
      store_quantised<Bf16>(pass, row, index * kChunkValues, chunk, exists);
    } else if (exists) {
      reinterpret_cast<uint4*>(pass.to + row * pass.to_stride)[index] = chunk;
    }
  }
}

}  // namespace ridgeline::matmul
