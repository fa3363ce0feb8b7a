// The layout of packed 4-bit weights, which lets a thread turn one word into its part of two wgmma operands.
//
//   codes   u32 [row blocks][K / 32][32 lanes]     a row block is 8 rows of B
//   scales  u32 [row blocks][scale groups][8 rows] the low half is the scale, the high half `biased` of the zero point
//   order   i32 [K]                                the column of the activations that meets each weight
//
// N is padded to a multiple of 8 and K to one of 32, with zeros. A weight is (code - zero point) * scale, rounded once.
#pragma once

#include "gemm/tiling.hpp"

namespace ridgeline::matmul {

inline constexpr int kBlockValues = 32;
inline constexpr int kCodeBits = 4;
inline constexpr u32 kCodeMask = 0xf;
inline constexpr int kLargestGroup = 128;
/// The kernels multiply a bf16 scale by 2 to this power.
inline constexpr int kBf16ScaleShift = 6;

/// The bits of 128 + `code` as bf16, or of 1,024 + `code` as fp16: numbers whose last place is 1.
RIDGELINE_PORTABLE constexpr u32 biased(u32 code, bool bf16) { return (bf16 ? 0x4300U : 0x6400U) | code; }

struct Int4Layout {
  i64 n = 0;
  i64 k = 0;
  i64 group = kLargestGroup;

  /// Scale groups of a multiple of 128, or of a whole row, are stored as groups of 128 that repeat the scale.
  RIDGELINE_PORTABLE static constexpr Int4Layout of(i64 n, i64 k, i64 group_size) {
    return {n, k, group_size == kBlockValues || group_size == kBlockK ? group_size : kLargestGroup};
  }

  [[nodiscard]] RIDGELINE_PORTABLE constexpr i64 row_blocks() const { return ceil_div<i64>(n, kAtomRows); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i64 groups() const { return ceil_div(k, group); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i64 row_block_codes() const {
    return ceil_div<i64>(k, kBlockValues) * kWarp;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i64 row_block_scales() const { return groups() * kAtomRows; }

  // All of these count words from the start of the buffer.

  [[nodiscard]] RIDGELINE_PORTABLE constexpr i64 scales_start() const { return row_blocks() * row_block_codes(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i64 order_start() const {
    return scales_start() + row_blocks() * row_block_scales();
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i64 words() const { return order_start() + k; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i64 code_word(i64 row, i64 place) const {
    const i64 lane = row % kAtomRows * 4 + quad_lane(place);
    return row / kAtomRows * row_block_codes() + place / kBlockValues * kWarp + lane;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i64 scale_word(i64 row, i64 place) const {
    return scales_start() + row / kAtomRows * row_block_scales() + place / group * kAtomRows + row % kAtomRows;
  }

  /// Which lane of a row's quad holds index `place` of K.
  [[nodiscard]] RIDGELINE_PORTABLE static constexpr int quad_lane(i64 place) { return static_cast<int>(place & 7) / 2; }
  /// Neighbours in K lie 16 bits apart, so one mask takes both out as a pair.
  [[nodiscard]] RIDGELINE_PORTABLE static constexpr int code_shift(i64 place) {
    return static_cast<int>((place & (kBlockValues - 1)) / 8 * kCodeBits + (place & 1) * 16);
  }
};

}  // namespace ridgeline::matmul
