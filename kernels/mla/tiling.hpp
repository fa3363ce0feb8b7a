// The compile-time description of an MLA decode kernel. Host and device derive all sizes from it.
//
// attention/source.hpp describes the boxes of 8 rows that tiles are made of. Once a tile's scores are known, the rope
// atom of each box holds the probabilities of the box's 8 tokens instead.
#pragma once

#include "attention/formats.hpp"
#include "attention/source.hpp"

namespace ridgeline::mla {

using namespace attention;  // NOLINT(google-build-using-namespace): the kernels are built from these parts

inline constexpr int kStepColumns = 16;  ///< the K of one wgmma
inline constexpr int kMmaRows = 64;      ///< the M of one wgmma
inline constexpr int kMaxStages = 6;
inline constexpr int kMaxGroupQueries = 8;

/// Stored tilings spell this struct out in the names of their kernels, so its members keep their order.
struct Tiling {
  bool bf16;  ///< wgmma multiplies bf16 if this is set, and otherwise fp16.
  Source source;
  int latent;
  int rope;
  int rows;             ///< Query rows per block.
  int tokens;           ///< Tokens per tile.
  int stages;           ///< Tiles in the ring.
  int cluster;          ///< This many blocks share each tile by multicast.
  int q_atoms;          ///< With 64 rows, this many 64-column atoms of the queries stay in registers.
  bool sparse = false;  ///< Each query token has lists of slots, in place of a request's page table.
  bool united = false;  ///< sparse only: a list is that of a group of query tokens, from unite.cuh

  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool quantised() const { return source >= Source::fp8; }
  /// Whether tiles stay as they are stored, for the kernel of fp8_scores.cuh.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool keeps_fp8() const {
    return source == Source::fp8 || source == Source::v32;
  }
  /// Whether a tile is first copied to shared memory as it is stored, and converted to bf16 from there.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool staged() const { return quantised() && !keeps_fp8(); }
  /// Whether the rows lie on wgmma's M.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool wide() const { return rows == kMmaRows && !keeps_fp8(); }
  /// Whether the loader leaves it to the readers to make a tile visible to wgmma, as it has copies under way.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool readers_fence() const { return source == Source::gather || sparse; }

  /// Whether a stage is refilled 16 tokens at a time, as the second product leaves them. Where the tokens come from L2,
  /// two stages cannot hide its latency otherwise.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool refills_by_rounds() const {
    return sparse && !quantised() && !wide();
  }

  /// A block's rows belong to at most this many lists.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int members() const { return united ? kMaxGroupQueries : 1; }

  /// A token's size in the cache.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int token_bytes() const {
    if (source == Source::v32) return rope > 0 ? formats::V32::kBytes : formats::V32NoRope::kBytes;
    if (source == Source::v4) return formats::V4::kBytes;
    if (source == Source::v41) return formats::V41::kBytes;
    return (latent + rope) * (quantised() ? 1 : 2);
  }

  [[nodiscard]] RIDGELINE_PORTABLE constexpr int latent_atoms() const { return latent / kAtomColumns; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int atoms() const { return ceil_div(latent + rope, kAtomColumns); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int steps() const { return (latent + rope) / kStepColumns; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int box_bytes() const { return (latent_atoms() + 1) * kAtomBytes; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int rope_offset() const { return latent_atoms() * kAtomBytes; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int stage_bytes() const {
    // Stored tokens are followed by their fp16 probabilities, and in V3.2's layout by four fp16 scales each.
    if (keeps_fp8()) return tokens * (token_pitch() + 2 * rows + (source == Source::v32 ? 8 : 0));
    return tokens / kAtomRows * box_bytes();
  }

  /// With 64 rows the queries pass through the ring on their way to registers, in this many stages.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int query_stages() const { return wide() ? ceil_div(rows, tokens) : 1; }
  /// Fewer rows have buffers of their own, two if there is room, so that the next request's can load early.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int query_buffers() const {
    return wide() || (quantised() && rows >= kMmaRows / 2) ? 1 : 2;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int query_box_bytes() const {
    return wide() ? (atoms() - q_atoms) * kAtomBytes : box_bytes();
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int query_bytes() const { return rows / kAtomRows * query_box_bytes(); }

  /// A token that lies as it is stored takes an odd count of chunks, which spreads its neighbours over the banks.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int token_pitch() const {
    return round_up(token_bytes(), kChunkBytes) | kChunkBytes;
  }
  /// This holds barriers, splits and per-row values. A staged tile leaves no room to round this up.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int control_bytes() const {
    if (keeps_fp8()) return 960 + rows * (68 + 4 * stages);
    return staged() ? 1536 + 256 * stages : 3072;
  }

  [[nodiscard]] RIDGELINE_PORTABLE constexpr int queries_offset() const {
    return round_up(stages * stage_bytes(), kAtomBytes);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int staging_offset() const {
    return queries_offset() + query_buffers() * query_bytes();
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int control_offset() const {
    return staging_offset() + (staged() ? tokens * token_pitch() : 0);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int shared_bytes() const { return control_offset() + control_bytes(); }

  /// Warpgroups that fill the ring. One alone converts tokens more slowly than DRAM delivers them, so two share each
  /// tile where there are registers for that.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int loaders() const { return staged() && !wide() ? 2 : 1; }
  static constexpr int kPvColumns = 256;  ///< Over fp8 tiles, a PV warpgroup has this many columns of the output.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int threads() const {
    if (keeps_fp8()) return (2 + latent / kPvColumns) * kGroupThreads;
    return (loaders() + (wide() ? 3 : 1)) * kGroupThreads;
  }

  /// Whether the warpgroups, which start with as many registers each, then redistribute them.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool trades_registers() const {
    return rows == kMmaRows || (loaders() > 1 && rows == kMmaRows / 2);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int launch_registers() const {
    return threads() == 4 * kGroupThreads ? 128 : 168;
  }
  static constexpr int kConsumerRegisters = 232;
  static constexpr int kSpareRegisters = 32;  ///< ptxas keeps wgmma's operands out of the first 24 and the last 2
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int pv_registers() const {
    return keeps_fp8() ? 176 : latent / 4 + kSpareRegisters;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int qk_registers() const {
    if (keeps_fp8()) return launch_registers();
    return q_atoms * kAtomColumns / 4 + tokens / 2 + kSpareRegisters;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int loader_registers() const {
    if (keeps_fp8()) return latent > kPvColumns ? 32 : 64;
    if (!wide()) return (3 * launch_registers() - kConsumerRegisters) / 2;
    return min(4 * launch_registers() - 2 * pv_registers() - qk_registers(), launch_registers());
  }
  /// Below this the loader spills.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int least_loader_registers() const {
    return staged() ? 56 : source == Source::gather ? 40 : 32;
  }

  bool operator==(const Tiling&) const = default;
};

inline constexpr int kMergeRows = 16;  ///< A block of the merge kernel covers this many rows.
inline constexpr int kMergeThreads = 256;

/// A work tile has at most this many splits, and so a launch at most this many teams.
inline constexpr int kMaxSplits = 144;

}  // namespace ridgeline::mla
