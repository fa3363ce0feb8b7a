// The compile-time description of a GEMM kernel, from which host and device derive threads, registers and memory.
//
// In out = A . B^T, the activations A are [M, K] and the weights B are [N, K]. The operands are swapped: B's rows lie
// on wgmma's M, in m64 tiles, and A's rows on its N, in n8 tiles. So a small M needs no padding, and the weights can
// pass through registers. A K block is 128 bytes of a row of A: 64 values, or 1,024 bits.
//
// With SwiGLU, 8 rows of the gate alternate with 8 of the value, so that one thread holds both terms of an output.
#pragma once

#include "sm90/portable.hpp"

namespace ridgeline::matmul {

using namespace sm90;  // NOLINT(google-build-using-namespace): the kernels are built from these parts

inline constexpr int kBlockKBytes = kSwizzleBytes;
inline constexpr int kBlockK = 64;
inline constexpr int kWgmmaM = 64;
inline constexpr int kBlockMStep = 16;
inline constexpr int kWidths = 4;  ///< A kernel for 16-bit weights has wgmma of up to this many N, a step apart.
inline constexpr int kMaxStages = 12;
inline constexpr int kMaxSplit = 8;
inline constexpr int kBarrierBytes = (2 * kMaxStages + 1) * sizeof(u64);

enum class Weights : int { plain, int4, bits };
enum class Activation : int { none, relu, gelu, swiglu };

/// Stored tilings spell this struct out in the names of their kernels, so its members keep their order.
struct Tiling {
  Weights weights = Weights::plain;
  bool bf16 = true;
  Activation activation = Activation::none;
  int group = 0;      ///< This many 4-bit weights form a scale group: 32, 64 or 128.
  int block_n = 0;    ///< Rows of B in a tile; users call it `features`.
  int block_m = 0;    ///< Rows of A that a tile has room for; users call it `tokens`. See `room_for`.
  int m64_tiles = 1;  ///< Per consumer warpgroup; users call it `panels`.
  int k_blocks = 1;   ///< Per stage; users call it `slabs`.
  int stages = 0;
  int multicast = 1;  ///< This many blocks, on neighbouring tiles, share their loads of one operand.

  bool operator==(const Tiling&) const = default;

  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool gated() const { return activation == Activation::swiglu; }
  /// The warpgroups that multiply. The m64 tile i of consumer c is number i * consumers + c of the block's tile.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int consumers() const { return block_n / (m64_tiles * kWgmmaM); }
  /// The columns of the output that an m64 tile gives.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int m64_columns() const { return kWgmmaM / (gated() ? 2 : 1); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int columns() const { return consumers() * m64_tiles * m64_columns(); }
  /// Multicast is for the larger operand.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int b_multicast() const {
    return weights == Weights::plain && block_n > block_m ? multicast : 1;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int a_multicast() const { return multicast / b_multicast(); }
  /// The `block_m` of the kernel that serves tiles of `wanted` rows. With 16-bit weights, several widths share one.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int room_for(int wanted) const {
    if (weights != Weights::plain || wanted < kBlockMStep) return wanted;
    return round_up(wanted, wanted > 2 * kBlockMStep ? kWidths * kBlockMStep : 2 * kBlockMStep);
  }
  /// For 4-bit weights and 8 rows of A, a warp's own mma is quicker.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool uses_wgmma() const {
    return weights != Weights::int4 || block_m > kAtomRows;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int k_block_elements() const {
    return weights == Weights::bits ? kBlockKBytes : kBlockK;
  }

  // Shared memory: the stages, each consumer's store buffers, then the barriers. Each main loop lays out its stage.

  [[nodiscard]] RIDGELINE_PORTABLE constexpr int a_bytes() const { return k_blocks * block_m * kBlockKBytes; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int b_bytes() const {
    return k_blocks * block_n * (weights == Weights::int4 ? kBlockK / 2 : kBlockKBytes);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int stage_groups() const {
    return weights == Weights::int4 ? ceil_div(k_blocks * kBlockK, group) : 0;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int loaded_bytes() const {
    return a_bytes() + b_bytes() + stage_groups() * block_n * static_cast<int>(sizeof(u32));
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int stage_bytes() const { return round_up(loaded_bytes(), kAtomBytes); }

  /// A consumer's 16-bit output leaves through store buffers of this many rows.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int buffer_rows() const {
    return block_m % 32 == 0 ? 32 : min(block_m, 16);
  }
  /// The rows of one TMA store: half a buffer, if tiles of `width` end within one.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int store_rows(int width) const {
    return width % buffer_rows() == 0 ? buffer_rows() : kBlockMStep;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int out_row_bytes() const { return 2 * m64_columns(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int buffer_bytes() const { return buffer_rows() * out_row_bytes(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int store_buffers() const {
    return weights == Weights::bits ? 0 : max(min(block_m, 128) / buffer_rows(), 2);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int buffers_offset() const { return stages * stage_bytes(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int ring_offset() const {
    return buffers_offset() + consumers() * store_buffers() * buffer_bytes();
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int shared_bytes() const { return ring_offset() + kBarrierBytes; }
  /// Split-K may need the stages' memory for its inbox: a tile's accumulators, and a few packets more.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool can_split() const {
    constexpr int kSpare = kMaxSplit * kWarp * kChunkBytes;
    return multicast == 1 && block_n * block_m * static_cast<int>(sizeof(float)) + kSpare <= ring_offset();
  }

  // Registers per thread. Each of an SM's four schedulers has 512 for a lane of all its warps.

  [[nodiscard]] RIDGELINE_PORTABLE static constexpr int registers_among(int warps) {
    return min(512 / ceil_div(warps, 4) / 8 * 8, 248);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int needed_registers() const {
    const int fragments = uses_wgmma() ? 16 * max(k_blocks * m64_tiles, 2) : 32;
    return m64_tiles * block_m / 2 + 40 + (weights != Weights::plain ? fragments : m64_tiles == 1 ? 8 : 0);
  }
  /// The loader is one warp, unless it takes a whole warpgroup to hand registers to the consumers.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool trades_registers() const {
    return needed_registers() > registers_among(consumers() * kGroupWarps + 1);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int threads() const {
    return consumers() * kGroupThreads + (trades_registers() ? kGroupThreads : kWarp);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int launch_registers() const { return registers_among(threads() / kWarp); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int loader_registers() const { return consumers() == 2 ? 40 : 32; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int consumer_registers() const {
    return trades_registers() ? ((consumers() + 1) * launch_registers() - loader_registers()) / consumers() / 8 * 8
                              : launch_registers();
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int blocks_per_sm() const {
    constexpr int kHalfOfShared = 113 * 1024;
    return shared_bytes() <= kHalfOfShared && needed_registers() <= registers_among(2 * threads() / kWarp) ? 2 : 1;
  }
};

}  // namespace ridgeline::matmul
