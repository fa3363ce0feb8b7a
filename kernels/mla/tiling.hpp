// The compile-time description of an MLA decode kernel. Host and device derive all sizes from it.
//
// Tokens, queries and staged outputs lie in shared memory in one way: bands of 8 rows, each band a run of 1 KiB
// atoms of 8 rows by 64 values under the 128-byte swizzle. One TMA box fills a band, so every page size that is a
// multiple of 8 costs the same. A band's last atom holds the rope values, and once the scores are known it holds the
// softmax weights of the band's 8 tokens instead.
#pragma once

#include "mla/formats.hpp"
#include "sm90/portable.hpp"

namespace ridgeline::mla {

using namespace sm90;  // NOLINT(google-build-using-namespace): the kernels are built from these parts

inline constexpr int kBandRows = 8;
inline constexpr int kAtomColumns = 64;
inline constexpr int kAtomBytes = 1024;
inline constexpr int kChunkBytes = 16;
inline constexpr int kStepColumns = 16;  ///< the K of one wgmma
inline constexpr int kMmaRows = 64;      ///< the M of one wgmma
inline constexpr int kMaxStages = 6;

/// How cache tokens reach shared memory.
enum class Source : u8 {
  tma,     ///< 16-bit, in boxes of 8 tokens
  gather,  ///< 16-bit, token by token with cp.async
  fp8,     ///< e4m3 under one scale, converted to 16 bits on the way
  v32,     ///< DeepSeek V3.2's 656 bytes, or 528 without rope, converted alike
  v4,      ///< sparse only: V4's 584 bytes, converted alike
  v41      ///< sparse only: V4.1's 528 bytes, or its 288 in fp4, converted alike
};

struct Tiling {
  bool bf16;  ///< the type that wgmma multiplies; otherwise fp16
  Source source;
  int latent;
  int rope;
  int rows;             ///< query rows of a block: 64 lie on wgmma's M, fewer on its N
  int tokens;           ///< of a tile
  int stages;           ///< tiles in the ring
  int cluster;          ///< blocks that share each tile by multicast
  int q_atoms;          ///< with 64 rows: how many 64-column atoms of the queries stay in registers
  bool sparse = false;  ///< each query token has lists of slots, where a request has a page table

  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool wide() const { return rows == kMmaRows; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool quantised() const { return source >= Source::fp8; }
  /// Whether a tile is first copied to shared memory as it is stored, and converted from there.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool staged() const { return sparse && quantised(); }
  /// Whether the loader leaves it to the readers to make a tile visible to wgmma, as it has copies under way.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool readers_fence() const {
    return source == Source::gather || sparse || loaders() > 1;
  }

  /// In the cache.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int token_bytes() const {
    if (source == Source::v32) return rope > 0 ? formats::V32::kBytes : formats::V32NoRope::kBytes;
    if (source == Source::v4) return formats::V4::kBytes;
    if (source == Source::v41) return formats::V41::kBytes;
    return (latent + rope) * (quantised() ? 1 : 2);
  }

  [[nodiscard]] RIDGELINE_PORTABLE constexpr int latent_atoms() const { return latent / kAtomColumns; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int atoms() const { return ceil_div(latent + rope, kAtomColumns); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int steps() const { return (latent + rope) / kStepColumns; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int band_bytes() const { return (latent_atoms() + 1) * kAtomBytes; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int weights_offset() const { return latent_atoms() * kAtomBytes; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int stage_bytes() const { return tokens / kBandRows * band_bytes(); }

  /// With 64 rows the queries pass through the ring on their way to registers, in this many stages.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int query_stages() const { return wide() ? ceil_div(rows, tokens) : 1; }
  /// Fewer rows have buffers of their own, two if there is room, so that the next request's can load early.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int query_buffers() const {
    return wide() || (staged() && rows == kMmaRows / 2) ? 1 : 2;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int query_band_bytes() const {
    return wide() ? (atoms() - q_atoms) * kAtomBytes : band_bytes();
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int query_bytes() const { return rows / kBandRows * query_band_bytes(); }

  /// An odd count of chunks, which spreads neighbouring tokens over the banks.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int staged_token_bytes() const {
    return staged() ? round_up(token_bytes(), kChunkBytes) | kChunkBytes : 0;
  }
  /// Barriers, segments and per-row values. A staged tile leaves no room to round this up.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int control_bytes() const { return staged() ? 1536 + 256 * stages : 3072; }

  [[nodiscard]] RIDGELINE_PORTABLE constexpr int queries_offset() const { return stages * stage_bytes(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int staging_offset() const {
    return queries_offset() + query_buffers() * query_bytes();
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int control_offset() const {
    return staging_offset() + tokens * staged_token_bytes();
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int shared_bytes() const { return control_offset() + control_bytes(); }

  /// Warpgroups that fill the ring. One alone converts tokens more slowly than DRAM delivers them, so two share each
  /// tile where there are registers for that.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int loaders() const { return quantised() && !wide() ? 2 : 1; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int threads() const {
    return (loaders() + (wide() ? 3 : 1)) * kGroupThreads;
  }

  /// Whether the warpgroups, which start with as many registers each, then share them out.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool trades_registers() const {
    return wide() || (loaders() > 1 && rows == kMmaRows / 2);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int launch_registers() const { return wide() ? 128 : 168; }
  static constexpr int kAttenderRegisters = 232;
  static constexpr int kSpareRegisters = 32;  ///< ptxas keeps wgmma's operands out of the first 24 and the last 2
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int summer_registers() const { return latent / 4 + kSpareRegisters; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int scorer_registers() const {
    return q_atoms * kAtomColumns / 4 + tokens / 2 + kSpareRegisters;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int loader_registers() const {
    if (!wide()) return (3 * launch_registers() - kAttenderRegisters) / 2;
    return lesser(4 * launch_registers() - 2 * summer_registers() - scorer_registers(), launch_registers());
  }
  /// Below this the loader spills. One that converts holds a whole tile, unless that is staged.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int least_loader_registers() const {
    if (staged()) return 56;
    return quantised() ? 32 + tokens * latent / 384 : source == Source::gather ? 40 : 32;
  }

  bool operator==(const Tiling&) const = default;
};

inline constexpr int kMergeRows = 16;  ///< of a block of the merge kernel
inline constexpr int kMergeThreads = 256;

/// Of an item, and so the most workers.
inline constexpr int kMaxParts = 144;

}  // namespace ridgeline::mla
