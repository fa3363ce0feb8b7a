// The compile-time description of a GEMM kernel, from which host and device derive threads, registers and memory.
//
// In out = a . b^T, a row of `a` is a token and a row of `b`, the weights, is a feature. Features lie on wgmma's M, in
// panels of 64, and tokens on its N. So a few tokens need no padding, and the weights can pass through registers.
//
// A slab is 128 bytes of each token: 64 values, or 1,024 bits. A band is 8 features. A stage of the ring holds
//   tokens   [slabs][tokens][128 bytes], swizzled
//   weights  [slabs][features][128 bytes], swizzled; or at 4 bits [bands][slabs][256 bytes], as in int4.hpp
//   scales   at 4 bits only: [bands][groups of K][32 bytes]
// With SwiGLU, bands of the gate alternate with bands of the value, so that one thread holds both of an output.
#pragma once

#include "sm90/portable.hpp"

namespace ridgeline::matmul {

using sm90::ceil_div;
using sm90::Divisor;
using sm90::greater;
using sm90::i32;
using sm90::i64;
using sm90::kGroupThreads;
using sm90::kGroupWarps;
using sm90::kWarp;
using sm90::lesser;
using sm90::round_up;
using sm90::u32;
using sm90::u64;
using sm90::u8;
using u16 = sm90::integers::uint16_t;

inline constexpr int kChunkBytes = 16;
inline constexpr int kSlabBytes = 128;
inline constexpr int kSlabValues = 64;
inline constexpr int kSlabSteps = 4;  ///< of wgmma
inline constexpr int kBandRows = 8;
inline constexpr int kAtomBytes = kBandRows * kSlabBytes;
inline constexpr int kPanelFeatures = 64;
inline constexpr int kTokenStep = 16;
inline constexpr int kWidths = 4;  ///< of wgmma, a step apart, that one kernel for 16-bit weights has
inline constexpr int kMaxStages = 12;
inline constexpr int kMaxSplit = 8;
inline constexpr int kBarrierBytes = (2 * kMaxStages + 1) * sizeof(u64);

enum class Weights : int { plain, int4, bits };
enum class Activation : int { none, relu, gelu, swiglu };

struct Tiling {
  Weights weights = Weights::plain;
  bool bf16 = true;
  Activation activation = Activation::none;
  int group = 0;  ///< 4-bit weights that share a scale: 32, 64 or 128
  int features = 0;
  int tokens = 0;  ///< that a tile has room for; see `room_for`
  int panels = 1;  ///< of a worker
  int slabs = 1;   ///< of a stage
  int stages = 0;
  int multicast = 1;  ///< blocks, on neighbouring tiles, that share their loads of one operand

  bool operator==(const Tiling&) const = default;

  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool gated() const { return activation == Activation::swiglu; }
  /// Warpgroups that multiply. Panel p of worker w is number p * workers + w of the tile.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int workers() const { return features / (panels * kPanelFeatures); }
  /// Of the output.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int panel_columns() const { return kPanelFeatures / (gated() ? 2 : 1); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int columns() const { return workers() * panels * panel_columns(); }
  /// Multicast is for the larger operand.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int weights_multicast() const {
    return weights == Weights::plain && features > tokens ? multicast : 1;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int tokens_multicast() const { return multicast / weights_multicast(); }
  /// The `tokens` of the kernel that serves tiles of `wanted`. With 16-bit weights, several widths share one.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int room_for(int wanted) const {
    if (weights != Weights::plain || wanted < kTokenStep) return wanted;
    return round_up(wanted, wanted > 2 * kTokenStep ? kWidths * kTokenStep : 2 * kTokenStep);
  }
  /// For 4-bit weights and a band of tokens, a warp's own mma is quicker.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool uses_wgmma() const {
    return weights != Weights::int4 || tokens > kBandRows;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int slab_elements() const {
    return weights == Weights::bits ? kSlabBytes : kSlabValues;
  }

  // Shared memory: the stages, each worker's buffers for output, then the barriers.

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

  /// A worker's 16-bit output leaves in pieces of so many tokens.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int piece_tokens() const {
    return tokens % 32 == 0 ? 32 : lesser(tokens, 16);
  }
  /// The rows of one TMA store: half a piece, if tiles of `width` end within one.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int store_tokens(int width) const {
    return width % piece_tokens() == 0 ? piece_tokens() : kTokenStep;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int out_row_bytes() const { return 2 * panel_columns(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int piece_bytes() const { return piece_tokens() * out_row_bytes(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int piece_buffers() const {
    return weights == Weights::bits ? 0 : greater(lesser(tokens, 128) / piece_tokens(), 2);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int pieces_offset() const { return stages * stage_bytes(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int ring_offset() const {
    return pieces_offset() + workers() * piece_buffers() * piece_bytes();
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int shared_bytes() const { return ring_offset() + kBarrierBytes; }
  /// The sums of a split may need the place of the stages: as many bytes as a tile's, and a few parts more.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool can_split() const {
    constexpr int kSpare = kMaxSplit * kWarp * kChunkBytes;
    return multicast == 1 && features * tokens * static_cast<int>(sizeof(float)) + kSpare <= ring_offset();
  }

  // Registers a thread. Each of an SM's four schedulers has 512 for a lane of all its warps.

  [[nodiscard]] RIDGELINE_PORTABLE static constexpr int registers_among(int warps) {
    return lesser(512 / ceil_div(warps, 4) / 8 * 8, 248);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int needed_registers() const {
    const int fragments = uses_wgmma() ? 16 * greater(slabs * panels, 2) : 32;
    return panels * tokens / 2 + 40 + (weights != Weights::plain ? fragments : panels == 1 ? 8 : 0);
  }
  /// The loader is one warp, unless it takes a whole warpgroup to hand registers to the workers.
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
