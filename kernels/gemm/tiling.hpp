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

inline constexpr int kSlabBytes = kSwizzleBytes;
inline constexpr int kSlabValues = 64;
inline constexpr int kPanelFeatures = 64;
inline constexpr int kTokenStep = 16;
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
  int group = 0;     ///< This many 4-bit weights form a scale group: 32, 64 or 128.
  int features = 0;  ///< Rows of B in a tile; users call it `features`.
  int tokens = 0;    ///< Rows of A that a tile has room for; users call it `tokens`. See `room_for`.
  int panels = 1;    ///< Per consumer warpgroup; users call it `panels`.
  int slabs = 1;     ///< Per stage; users call it `slabs`.
  int stages = 0;
  int multicast = 1;  ///< This many blocks, on neighbouring tiles, share their loads of one operand.

  bool operator==(const Tiling&) const = default;

  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool gated() const { return activation == Activation::swiglu; }
  /// The warpgroups that multiply. The m64 tile i of consumer c is number i * consumers + c of the block's tile.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int workers() const { return features / (panels * kPanelFeatures); }
  /// The columns of the output that an m64 tile gives.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int m64_columns() const { return kPanelFeatures / (gated() ? 2 : 1); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int columns() const { return workers() * panels * m64_columns(); }
  /// Multicast is for the larger operand.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int weights_multicast() const {
    return weights == Weights::plain && features > tokens ? multicast : 1;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int tokens_multicast() const { return multicast / weights_multicast(); }
  /// The `block_m` of the kernel that serves tiles of `wanted` rows. With 16-bit weights, several widths share one.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int room_for(int wanted) const {
    if (weights != Weights::plain || wanted < kTokenStep) return wanted;
    return round_up(wanted, wanted > 2 * kTokenStep ? kWidths * kTokenStep : 2 * kTokenStep);
  }
  /// For 4-bit weights and 8 rows of A, a warp's own mma is quicker.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool uses_wgmma() const {
    return weights != Weights::int4 || tokens > kBandRows;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int k_block_elements() const {
    return weights == Weights::bits ? kSlabBytes : kSlabValues;
  }

  // Shared memory: the stages, each consumer's store buffers, then the barriers. Each main loop lays out its stage.

  [[nodiscard]] RIDGELINE_PORTABLE constexpr int tokens_bytes() const { return slabs * tokens * kSlabBytes; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int weights_bytes() const {
    return slabs * features * (weights == Weights::int4 ? kSlabValues / 2 : kSlabBytes);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int stage_groups() const {
    return weights == Weights::int4 ? ceil_div(slabs * kSlabValues, group) : 0;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int loaded_bytes() const {
    return tokens_bytes() + weights_bytes() + stage_groups() * features * static_cast<int>(sizeof(u32));
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int stage_bytes() const { return round_up(loaded_bytes(), kAtomBytes); }

  /// A consumer's 16-bit output leaves through store buffers of this many rows.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int buffer_rows() const {
    return tokens % 32 == 0 ? 32 : lesser(tokens, 16);
  }
  /// The rows of one TMA store: half a buffer, if tiles of `width` end within one.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int store_tokens(int width) const {
    return width % buffer_rows() == 0 ? buffer_rows() : kTokenStep;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int out_row_bytes() const { return 2 * m64_columns(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int buffer_bytes() const { return buffer_rows() * out_row_bytes(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int store_buffers() const {
    return weights == Weights::bits ? 0 : greater(lesser(tokens, 128) / buffer_rows(), 2);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int buffers_offset() const { return stages * stage_bytes(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int ring_offset() const {
    return buffers_offset() + workers() * store_buffers() * buffer_bytes();
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int shared_bytes() const { return ring_offset() + kBarrierBytes; }
  /// Split-K may need the stages' memory for its inbox: a tile's accumulators, and a few packets more.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool can_split() const {
    constexpr int kSpare = kMaxSplit * kWarp * kChunkBytes;
    return multicast == 1 && features * tokens * static_cast<int>(sizeof(float)) + kSpare <= ring_offset();
  }

  // Registers per thread. Each of an SM's four schedulers has 512 for a lane of all its warps.

  [[nodiscard]] RIDGELINE_PORTABLE static constexpr int registers_among(int warps) {
    return lesser(512 / ceil_div(warps, 4) / 8 * 8, 248);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int needed_registers() const {
    const int fragments = uses_wgmma() ? 16 * greater(slabs * panels, 2) : 32;
    return panels * tokens / 2 + 40 + (weights != Weights::plain ? fragments : panels == 1 ? 8 : 0);
  }
  /// The loader is one warp, unless it takes a whole warpgroup to hand registers to the consumers.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool trades_registers() const {
    return needed_registers() > registers_among(workers() * kGroupWarps + 1);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int threads() const {
    return workers() * kGroupThreads + (trades_registers() ? kGroupThreads : kWarp);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int launch_registers() const { return registers_among(threads() / kWarp); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int loader_registers() const { return workers() == 2 ? 40 : 32; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int worker_registers() const {
    return trades_registers() ? ((workers() + 1) * launch_registers() - loader_registers()) / workers() / 8 * 8
                              : launch_registers();
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int blocks_per_sm() const {
    constexpr int kHalfOfShared = 113 * 1024;
    return shared_bytes() <= kHalfOfShared && needed_registers() <= registers_among(2 * threads() / kWarp) ? 2 : 1;
  }
};

}  // namespace ridgeline::matmul
