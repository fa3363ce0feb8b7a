// How a batch becomes work tiles. The host's tests read this too.
//
// Tiles of queries and of keys are counted from a request's end, where the causal diagonal lies. So the diagonal
// crosses as few tiles as it can, and the partial tile of queries is the one with the fewest keys. Partial tiles reach
// before the request's start, where TMA gives zeros.
//
// Blocks draw numbered tickets. A request's tickets go through groups of heads whose
// keys fit in L2 together, and within a group from the longest work tile to the shortest, as in FlashAttention-3.
// Where work tiles are too few or too long to fill the card, the longest requests use split-KV.
#pragma once

#include "attention/ragged.hpp"
#include "prefill/tiling.hpp"

namespace ridgeline::prefill {

using namespace attention;  // NOLINT(google-build-using-namespace): the kernels are built from these parts

struct Geometry {
  i32 block_n;
  i32 heads;
  bool causal;
  i32 blocks;
  i32 slots;         ///< There is room for so many partial results.
  i32 cached_tiles;  ///< So many tiles of keys and values stay in L2.
};

/// `kBlockRows` rows of one head, against a run of key tiles. Rows and keys count from their request's start.
struct alignas(kChunkBytes) WorkTile {
  i32 tiles;  ///< After the last work tile it is 0.
  i32 head;
  i32 k_start;
  i32 key;  ///< The first tile starts here, and each later one `block_n` earlier.

  i32 q_start;
  i32 row;
  i32 reach;   ///< A row sees the keys up to its own number plus this.
  i32 k_tile;  ///< The first tile's number.

  i32 splits;
  i32 split;
  i32 slot;  ///< That of split 0. The others follow it.
};

struct Request {
  TokenRange q;
  TokenRange k;

  [[nodiscard]] RIDGELINE_PORTABLE i32 q_tiles() const { return ceil_div(q.length, kBlockRows); }
  /// Rows that see no key take one masked tile, which writes their zeros.
  [[nodiscard]] RIDGELINE_PORTABLE i32 k_tiles(const Geometry& g) const {
    return q.length == 0 ? 0 : max(ceil_div(k.length, g.block_n), 1);
  }
  /// About how many tiles of keys one head takes.
  [[nodiscard]] RIDGELINE_PORTABLE float work(const Geometry& g) const {
    const auto seeing = static_cast<float>(g.causal ? min(q_tiles(), ceil_div(k.length, kBlockRows)) : q_tiles());
    const float slope = g.causal ? static_cast<float>(kBlockRows) / static_cast<float>(g.block_n) : 0;
    return seeing * (static_cast<float>(k_tiles(g)) - slope * (seeing - 1) / 2);
  }

  /// The work tile of one of the request's `heads * q_tiles * splits` tickets. Under a causal mask a split may hold no
  /// key that its rows see, and then has no tiles.
  [[nodiscard]] RIDGELINE_PORTABLE WorkTile work_tile(const Geometry& g, i32 splits, i32 first_slot, u32 ticket) const {
    const u32 rows = q_tiles();
    const u32 length = splits == 1 ? k_tiles(g) : ceil_div<u32>(k_tiles(g), splits);
    // The first group has the heads that are left over, so that the last is whole.
    const u32 group = clamp<u32>(g.cached_tiles / length, 1, g.heads);
    const u32 first_group = g.heads % group;
    const u32 whole_heads = ticket / (rows * splits);
    const u32 first_head = whole_heads < first_group ? 0 : whole_heads - (whole_heads - first_group) % group;
    const u32 size = whole_heads < first_group ? first_group : group;
    const u32 in_group = ticket - first_head * rows * splits;
    const auto head = static_cast<i32>(first_head + in_group % size);
    const auto split = static_cast<i32>(in_group / size / rows);
    const auto q_tile = static_cast<i32>(in_group / size % rows);

    const i32 nearest = g.causal ? min(q_tile * kBlockRows / g.block_n, k_tiles(g) - 1) : 0;
    const i32 end = k_tiles(g) - split * static_cast<i32>(length);
    const i32 first = max(end - static_cast<i32>(length), nearest);
    return {.tiles = max(end - first, 0),
            .head = head,
            .k_start = k.start,
            .key = k.length - (first + 1) * g.block_n,
            .q_start = q.start,
            .row = q.length - (q_tile + 1) * kBlockRows,
            .reach = g.causal ? k.length - q.length : k.length + kBlockRows,
            .k_tile = first,
            .splits = splits == 1 ? 1 : static_cast<i32>(ceil_div<u32>(k_tiles(g) - nearest, length)),
            .split = split,
            .slot = first_slot + (head * static_cast<i32>(rows) + q_tile) * splits};
  }
};

/// Only estimates use it, and a block waits for them.
RIDGELINE_PORTABLE float rough_ratio(float a, float b) {
#if defined(__CUDA_ARCH__)
  return __fdividef(a, b);
#else
  return a / b;
#endif
}

/// What decides on split-KV. Work counts one head's tiles of keys.
struct Load {
  i32 longest = 0;  ///< The most tiles of keys that any request has.
  float work = 0;
  float long_work = 0;  ///< These two cover the requests that are `is_long`.
  float long_q_tiles = 0;

  [[nodiscard]] RIDGELINE_PORTABLE bool is_long(i32 k_tiles) const { return 4 * k_tiles >= 3 * longest; }

  /// Whether the longest work tile is much of a block's share.
  [[nodiscard]] RIDGELINE_PORTABLE bool may_gain(const Geometry& g) const {
    return 3 * static_cast<float>(longest) * static_cast<float>(g.blocks) > static_cast<float>(g.heads) * work;
  }

  /// The call's time, in tiles of keys, if the longest request has so many splits.
  [[nodiscard]] RIDGELINE_PORTABLE float time(const Geometry& g, i32 splits) const {
    constexpr float kNever = 1e30F;
    constexpr float kPerWorkTile = 0.5F;
    constexpr float kMerge = 1.5F;
    constexpr float kMergePerSplit = 0.4F;
    const auto heads = static_cast<float>(g.heads);
    const auto blocks = static_cast<float>(g.blocks);
    if (splits > 1 && heads * long_q_tiles * static_cast<float>(splits) > static_cast<float>(g.slots)) return kNever;
    const float length = rough_ratio(static_cast<float>(longest), static_cast<float>(splits));
    // Splits of nearly the full length run in waves. The shorter ones fill the gaps.
    const auto full_splits =
        static_cast<float>(static_cast<i32>(rough_ratio(long_work, long_q_tiles * length) + 0.25F));
    const float full = heads * long_q_tiles * full_splits;
    const auto waves = static_cast<float>(static_cast<i32>(rough_ratio(max(full - 0.5F, 0.0F), blocks)) + 1);
    const float merge = splits > 1 ? kMerge + kMergePerSplit * static_cast<float>(splits) : 0;
    return max(rough_ratio(heads * work + kPerWorkTile * full, blocks), waves * (length + kPerWorkTile)) + merge;
  }
};

}  // namespace ridgeline::prefill
