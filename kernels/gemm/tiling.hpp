// The compile-time description of a GEMM kernel, from which host and device derive threads, registers and memory.
//
// In out = A . B^T, the activations A are [M, K] and the weights B are [N, K]. As a rule the operands are swapped: B's
// rows lie on wgmma's M, in m64 tiles, and A's rows on its N, in n8 tiles. So a small M needs no padding, and the
// weights can pass through registers. Unswapped, a tile can have any multiple of 8 rows of B. A K block is 128 bytes
// of a row of A: 64 or 128 values, or 1,024 bits.
//
// With SwiGLU, 8 rows of the gate alternate with 8 of the value, so that one thread holds both terms of an output.
#pragma once

#include "sm90/portable.hpp"

namespace ridgeline::matmul {

using namespace sm90;  // NOLINT(google-build-using-namespace): the kernels are built from these parts

inline constexpr int kBlockKBytes = kSwizzleBytes;
inline constexpr int kBlockK = 64;
inline constexpr int kWgmmaM = 64;
inline constexpr int kWarpRows = 16;  ///< A warp has this many rows of an m64 tile, and an mma has as many.
inline constexpr int kWarpBoxBytes = kWarpRows * kBlockKBytes;
inline constexpr int kBlockMStep = 16;
inline constexpr int kWidths = 4;  ///< A kernel for 16-bit weights has wgmma of up to this many N, a step apart.
inline constexpr int kMaxStages = 12;
inline constexpr int kMaxSplit = 8;
inline constexpr int kMaxSharedBytes = 227 * 1024;
inline constexpr int kBarrierBytes = (2 * kMaxStages + 2) * sizeof(u64);
/// An fp8 scale serves this many values of K, and in the weights this many rows too.
inline constexpr int kScaleBlock = 128;
/// Unless the operands are swapped, a warp stores this many columns of its rows at a time.
inline constexpr int kStoreColumns = 32;

enum class Weights : int {
  plain,
  int4,  ///< packed as in int4.hpp
  bits,
  fp8,         ///< e4m3 in scaled blocks, widened against 16-bit activations
  fp8_by_fp8,  ///< the same against quantised activations
  int4_rows,   ///< symmetric, in rows as compressed-tensors keeps them
  mxfp4
};
enum class Activation : int { none, relu, gelu, swiglu };

RIDGELINE_PORTABLE constexpr bool is_fp8(Weights weights) {
  return weights == Weights::fp8 || weights == Weights::fp8_by_fp8;
}
/// Whether the weights are 4-bit codes in the order of K.
RIDGELINE_PORTABLE constexpr bool is_nibble_rows(Weights weights) {
  return weights == Weights::int4_rows || weights == Weights::mxfp4;
}
RIDGELINE_PORTABLE constexpr int weight_bits(Weights weights) {
  if (weights == Weights::bits) return 1;
  return weights == Weights::plain ? 16 : is_fp8(weights) ? 8 : 4;
}

/// Stored tilings spell this struct out in the names of their kernels, so its members keep their order.
struct Tiling {
  Weights weights = Weights::plain;
  bool bf16 = true;
  Activation activation = Activation::none;
  int group = 0;      ///< This many 4-bit weights form a scale group: 32, 64 or 128.
  int block_n = 0;    ///< Rows of B that a tile has room for; users call it `features`. See `varies_block_n`.
  int block_m = 0;    ///< Rows of A that a tile has room for; users call it `tokens`. See `room_for`.
  int m64_tiles = 1;  ///< Per consumer warpgroup; users call it `panels`.
  int k_blocks = 1;   ///< Per stage; users call it `slabs`.
  int stages = 0;
  int multicast = 1;  ///< This many blocks, on neighbouring tiles, share their loads of one operand.
  bool swapped = true;
  bool fp32_out = false;
  bool grouped = false;  ///< The kernel is that of the experts, whose loaders gather the rows of A.

  bool operator==(const Tiling&) const = default;

  /// With one stage there is no ring. The kernel is then that of gemv.cuh, int4_gemv.cuh or stationary.cuh.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool has_ring() const { return stages != 1; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool is_gemv() const { return !has_ring() && block_m < kAtomRows; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool is_int4_gemv() const {
    return !has_ring() && weights == Weights::int4;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool is_stationary() const {
    return !has_ring() && !is_gemv() && !is_int4_gemv();
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int int4_gemv_threads() const { return k_blocks * kGroupThreads; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool gated() const { return activation == Activation::swiglu; }
  /// A consumer's m64 tiles lie along wgmma's M, except with fp8 weights that are not swapped.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int tiles_along_m() const {
    return swapped || weights == Weights::plain ? m64_tiles : 1;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int wgmma_n() const {
    return swapped ? block_m : block_n * tiles_along_m() / m64_tiles;
  }
  /// The warpgroups that multiply. The m64 tile i of consumer c is number i * consumers + c of the block's tile.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int consumers() const {
    return (swapped ? block_n : block_m) / tiles_along_m() / kWgmmaM;
  }
  /// The columns of the output that an m64 tile of weights gives.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int m64_columns() const { return kWgmmaM / (gated() ? 2 : 1); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int columns() const { return block_n / (gated() ? 2 : 1); }
  /// Those that one accumulator gives, unless the operands are swapped.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int unswapped_columns() const { return wgmma_n() / (gated() ? 2 : 1); }
  /// The row of B that is row `index` of the tile at `column`, in a product with `n` columns of output. Past the edge,
  /// it is the last.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 weight_row(i32 column, int index, i32 n) const {
    if (!gated()) return min(column + index, n - 1);
    return min(column + index / kWarpRows * kAtomRows + index % kAtomRows, n - 1) + index / kAtomRows % 2 * n;
  }
  /// Whether the kernel also serves tiles of a few n8 tiles less than `block_n`.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool varies_block_n() const {
    return weights == Weights::plain && !swapped;
  }
  /// The `block_n` of the kernel that then serves tiles of `wanted` rows. Small tiles need all the stages that fit, so
  /// fewer of them share one.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int room_for_b(int wanted) const {
    const bool is_small = wanted > kStoreColumns && wanted + block_m <= 224;
    return round_up(wanted, is_small ? kWarpRows : kWidths * kAtomRows);
  }
  /// Multicast is for the larger operand, if its halves are whole swizzle atoms.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int b_multicast() const {
    const bool can = (weights == Weights::plain && swapped) || weights == Weights::fp8_by_fp8;
    return can && block_n > block_m ? multicast : 1;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int a_multicast() const { return multicast / b_multicast(); }
  /// Whether a tile that reaches past N can load fewer rows of B.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool trims_b() const { return !gated() && b_multicast() == 1; }
  /// The `block_m` of the kernel that serves tiles of `wanted` rows. With 16-bit weights, several widths share one.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int room_for(int wanted) const {
    if (weights != Weights::plain || !swapped || wanted < kBlockMStep) return wanted;
    return round_up(wanted, wanted > 2 * kBlockMStep ? kWidths * kBlockMStep : 2 * kBlockMStep);
  }
  /// The next N under `width` for which the kernel has a main loop, or 0.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int narrower(int width) const {
    if (!swapped) return varies_block_n() && room_for_b(width - kAtomRows) == block_n ? width - kAtomRows : 0;
    if (!grouped) return room_for(width - kBlockMStep) == block_m ? width - kBlockMStep : 0;
    const int next = width > 64 ? width - 32 : width > kBlockMStep ? width - kBlockMStep : width - kAtomRows;
    return kWidths * next >= block_m ? next : 0;
  }
  /// For weights that pass through registers and a few rows of A, a warp's own mma is quicker.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool uses_wgmma() const {
    if (weights == Weights::fp8 || is_nibble_rows(weights)) return block_m > 2 * kAtomRows;
    return weights != Weights::int4 || block_m > kAtomRows;
  }
  /// Whether one block of fp8 scales is multiplied while the sums of the one before are scaled.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool doubles_sums() const {
    return weights == Weights::fp8_by_fp8 && (m64_tiles == 1 ? k_blocks > 1 : !swapped && block_n <= 192);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int k_block_elements() const {
    return weights == Weights::bits || weights == Weights::fp8_by_fp8 ? kBlockKBytes : kBlockK;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int stage_k() const { return k_blocks * k_block_elements(); }

  // Shared memory: the stages, each consumer's store buffers, then the barriers. A stage holds A, B and their scales.

  [[nodiscard]] RIDGELINE_PORTABLE constexpr int a_bytes() const { return k_blocks * block_m * kBlockKBytes; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int b_row_bytes() const {
    return weights == Weights::bits ? stage_k() : stage_k() * weight_bits(weights) / 8;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int b_bytes() const { return block_n * b_row_bytes(); }
  /// The scales that a row of B has in a stage.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int stage_groups() const {
    if (is_fp8(weights)) return stage_k() / kScaleBlock;
    return weight_bits(weights) == 4 ? ceil_div(stage_k(), group) : 0;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int scale_bytes() const {
    return weights == Weights::mxfp4 ? 1 : weights == Weights::int4_rows ? 2 : 4;
  }
  /// A stage has an fp8 scale for each 8 rows, since a tile may lie across blocks.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int b_scales_bytes() const {
    return stage_groups() * scale_bytes() * block_n / (is_fp8(weights) ? kAtomRows : 1);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int a_scales_bytes() const {
    return weights == Weights::fp8_by_fp8 ? k_blocks * block_m * scale_bytes() : 0;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int loaded_bytes() const {
    return a_bytes() + b_bytes() + b_scales_bytes() + a_scales_bytes();
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int stage_bytes() const { return round_up(loaded_bytes(), kAtomBytes); }

  /// A consumer's 16-bit output leaves through store buffers of this many rows.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int buffer_rows() const {
    return !swapped ? kWgmmaM : block_m % 32 == 0 ? 32 : min(block_m, 16);
  }
  /// The rows of one TMA store: half a buffer, if tiles of `width` end within one.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int store_rows(int width) const {
    return !swapped ? kWarpRows : width % buffer_rows() == 0 ? buffer_rows() : kBlockMStep;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int out_row_bytes() const {
    return 2 * (swapped ? m64_columns() : kStoreColumns);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int buffer_bytes() const { return buffer_rows() * out_row_bytes(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int store_buffers() const {
    if (weights == Weights::bits || fp32_out || grouped) return 0;
    if (!swapped) {
      const int room = (kMaxSharedBytes - kBarrierBytes - buffers_offset()) / (consumers() * buffer_bytes());
      return max(min(ceil_div(columns(), kStoreColumns), room), 2);
    }
    if (weights == Weights::plain && consumers() > 2 && block_m > 128) return 2;  // That leaves room for a stage.
    return max(min(block_m, 128) / buffer_rows(), 2);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int buffers_offset() const { return stages * stage_bytes(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int ring_offset() const {
    return buffers_offset() + consumers() * store_buffers() * buffer_bytes();
  }
  /// The experts' loaders leave a note with each stage, and have one more for themselves.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int notes_offset() const {
    return ring_offset() + (grouped ? round_up(kBarrierBytes, kChunkBytes) : kBarrierBytes);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int shared_bytes() const {
    return notes_offset() + (grouped ? (stages + 1) * kChunkBytes : 0);
  }
  /// Split-K may need the stages' memory for its inbox: a tile's accumulators, and a few packets more.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool can_split() const {
    constexpr int kSpare = kMaxSplit * kWarp * kChunkBytes;
    if (!swapped) return varies_block_n() && multicast == 1 && m64_tiles == 1;
    return multicast == 1 && block_n * block_m * static_cast<int>(sizeof(float)) + kSpare <= ring_offset();
  }
  /// Unless the operands are swapped, the inbox holds terms, each of which is a warp's accumulator.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int term_bytes() const {
    return kWarpRows * block_n * static_cast<int>(sizeof(float));
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int terms_per_stage() const { return stage_bytes() / term_bytes(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool has_inbox_for(int split) const {
    return can_split() && (swapped || ceil_div(block_m / kWarpRows, split) * (split - 1) <= stages * terms_per_stage());
  }

  // Registers per thread. Each of an SM's four schedulers has 512 for a lane of all its warps.

  [[nodiscard]] RIDGELINE_PORTABLE static constexpr int registers_among(int warps) {
    return min(512 / ceil_div(warps, 4) / 8 * 8, 248);
  }
  /// With fp8 weights, each block of scales is summed in an accumulator of its own.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int needed_registers() const {
    if (!uses_wgmma() && weights != Weights::int4) return 64 + 16 * m64_tiles;
    if (doubles_sums()) return (2 * m64_tiles + (swapped ? 5 : 4)) * wgmma_n() / 4 + 36;
    const int rest = weights == Weights::fp8 ? 72 : swapped && !grouped ? 48 : 32;
    if (is_fp8(weights)) return (m64_tiles + 1) * wgmma_n() / 2 + rest;
    const int fragments = uses_wgmma() ? 16 * max(k_blocks * m64_tiles, 2) : 32;
    return m64_tiles * wgmma_n() / 2 + 40 + (weights != Weights::plain ? fragments : m64_tiles == 1 ? 8 : 0);
  }
  /// The loader is one warp, unless it takes a whole warpgroup to hand registers to the consumers, or to gather.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int loader_threads() const {
    const bool is_short = needed_registers() > registers_among(consumers() * kGroupWarps + 1);
    return is_short || (grouped && block_m > 32) ? kGroupThreads : kWarp;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool trades_registers() const {
    return loader_threads() == kGroupThreads && consumers() > 1;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int threads() const {
    return consumers() * kGroupThreads + loader_threads();
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int launch_registers() const { return registers_among(threads() / kWarp); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int loader_registers() const {
    return grouped ? 56 : consumers() == 2 ? 40 : 32;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int consumer_registers() const {
    return trades_registers() ? ((consumers() + 1) * launch_registers() - loader_registers()) / consumers() / 8 * 8
                              : launch_registers();
  }
  /// A consumer of a large tile keeps this many store buffers' worth of results in its spare registers, and writes them
  /// while the tensor cores work on its next tile.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int held_buffers() const {
    if (weights != Weights::plain || !swapped || store_buffers() == 0 || !trades_registers()) return 0;
    constexpr int kForHolding = 16;
    const int words = buffer_bytes() / kGroupThreads / static_cast<int>(sizeof(u32));
    return clamp((consumer_registers() - needed_registers() - kForHolding) / words, 0,
                 m64_tiles * block_m / buffer_rows());
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int blocks_per_sm() const {
    constexpr int kHalfOfShared = 113 * 1024;
    const bool fits = shared_bytes() <= kHalfOfShared && needed_registers() <= registers_among(2 * threads() / kWarp);
    return fits && !trades_registers() ? 2 : 1;
  }
};

}  // namespace ridgeline::matmul
