// What host and device share of the kernels for one or two rows of A. See row_product.cuh.
#pragma once

#include "gemm/params.hpp"

namespace ridgeline::matmul {

inline constexpr int kMaxGemvRows = 2;
inline constexpr int kMaxGemvFeatures = 16;
/// This many rows of weights arrive under one barrier.
inline constexpr int kArrivalRows = 4;

/// The weights in a chunk.
RIDGELINE_PORTABLE constexpr int chunk_values(Weights weights) { return 8 * kChunkBytes / weight_bits(weights); }

/// A thread with over 16 activations needs more than 64 registers.
RIDGELINE_PORTABLE constexpr int max_gemv_threads(const Tiling& tiling) {
  return tiling.block_m * chunk_values(tiling.weights) <= kChunkBytes ? 1024 : 512;
}

/// Each quad has a term for each two rows of weights and each row of A. A gap puts the next sum's in other banks.
RIDGELINE_PORTABLE constexpr int gemv_terms(int threads) { return threads / 4 | kAtomRows; }

// Shared memory holds the barriers, the terms and the weights.

inline constexpr int kGemvTermsOffset = kSwizzleBytes;

RIDGELINE_PORTABLE constexpr int gemv_weights_offset(const Tiling& tiling, int threads) {
  return kGemvTermsOffset + tiling.block_n * tiling.block_m * gemv_terms(threads) * static_cast<int>(sizeof(float));
}

/// Rows are whole 16-byte chunks, and strides count bytes.
struct GemvOperands {
  const char* a;
  i64 a_stride;
  i64 a_batch_stride;
  const char* b;
  i64 b_stride;
  i64 b_batch_stride;
  i32 chunks;  ///< in a row of B. With a norm, there is a thread for each.
  Norm norm;
};

}  // namespace ridgeline::matmul
