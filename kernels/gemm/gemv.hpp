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

inline constexpr int kMaxInt4GemvRows = 16;
inline constexpr int kMaxInt4GemvFeatures = 112;

/// What a warp of int4_gemv.cuh copies at a time: its row blocks' codes, their scales, and the rows of A.
struct Int4Slice {
  static constexpr int kValues = 128;  ///< of K
  static constexpr int kRowPitch = 2 * kValues + kChunkBytes;

  Tiling tiling;

  [[nodiscard]] RIDGELINE_PORTABLE constexpr int groups() const { return kValues / tiling.group; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int scales_offset() const { return tiling.block_n * kValues / 2; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int a_offset() const {
    return scales_offset() + tiling.block_n * groups() * tiling.scale_bytes();
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int bytes(int m) const { return a_offset() + m * kRowPitch; }
  /// A larger tile needs more registers.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int max_threads() const {
    const int outputs = tiling.block_n * tiling.block_m;
    return (outputs > 512 ? 2 : outputs == 512 && !tiling.bf16 ? 3 : 4) * kGroupThreads;
  }
  /// A warp's ring has room for this many.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int depth() const { return tiling.block_n <= 32 ? 4 : 2; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int shared_bytes(int m) const {
    return tiling.int4_gemv_threads() / kWarp * depth() * bytes(m);
  }
};

/// See int4.hpp.
struct Int4Operands {
  const char* a;
  i64 a_stride;  ///< in bytes
  const u32* codes;
  const u32* scales;
  u32 runs;    ///< K has this many runs of 32 values.
  u32 groups;  ///< and this many scale groups
};

}  // namespace ridgeline::matmul
