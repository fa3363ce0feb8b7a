// What the kernels of a mixture of experts are told at run time.
//
// A pair is one of a token's choices: token * top_k + slot. Sorting gives each pair a position, and the pairs of one
// expert neighbouring ones. The shared expert's tokens follow from position tokens * top_k on. "Up" is the product
// with w1 and its SwiGLU, which gives h, and "down" that with w2, which gives y.
#pragma once

#include "gemm/gemv.hpp"

namespace ridgeline::moe {

using namespace matmul;  // NOLINT(google-build-using-namespace): the experts are products

inline constexpr int kMaxExperts = 1024;
inline constexpr int kMaxTopK = kWarp;
inline constexpr int kSortThreads = kMaxExperts;
inline constexpr int kMaxSorters = 8;
inline constexpr int kCombineThreads = 128;
inline constexpr int kRouteWarps = 4;
// The limits of route_and_sort.cuh.
inline constexpr int kMaxRouteAndSortThreads = 512;
inline constexpr int kMaxRouteAndSortPairs = 2048;

/// A matrix of int32 or int64.
struct Integers {
  const void* data;
  i64 stride;
  bool wide;

  [[nodiscard]] RIDGELINE_PORTABLE i64 at(i64 row, i32 column) const {
    const i64 index = row * stride + column;
    return wide ? static_cast<const i64*>(data)[index] : static_cast<const i32*>(data)[index];
  }
};

struct Routing {
  i32 tokens;
  Divisor top_k;
  i32 experts;      ///< on this rank
  i32 all_experts;  ///< that ids may name
  Integers ids;
  const float* weights;
  i64 weights_stride;
  const i32* expert_map;  ///< optional

  /// The expert of this rank that a token chose, or -1.
  [[nodiscard]] RIDGELINE_PORTABLE i32 expert(i32 token, i32 slot) const { return own_expert(ids.at(token, slot)); }
  [[nodiscard]] RIDGELINE_PORTABLE i32 own_expert(i64 id) const {
    if (id < 0 || id >= all_experts) return -1;
    const i32 own = expert_map != nullptr ? expert_map[id] : static_cast<i32>(id);
    return own >= 0 && own < experts ? own : -1;
  }
};

/// One matrix of each expert, packed. Strides count bytes.
struct Matrices {
  const char* data;
  i64 row_stride;
  i64 expert_stride;
  const char* scales;
  i64 scale_row_stride;
  i64 scale_expert_stride;
};

// ---- A few tokens

/// Of both kernels. A token's row of h holds its slots, and then the shared expert's part.
struct FewParams {
  Routing routing;
  i32 hidden;
  i32 width;
  i32 shared_width;     ///< 0 without a shared expert
  Divisor slot_chunks;  ///< A row of w2 has this many chunks.
  i32 routed_threads;   ///< of down, in whole warps
  float clamp;
  const u16* x;
  i64 x_stride;
  u16* h;
  u16* out;
  i64 out_stride;
  Matrices w1;
  Matrices w2;
  Matrices shared_w1;
  Matrices shared_w2;

  [[nodiscard]] RIDGELINE_PORTABLE i64 h_stride() const { return i64{routing.top_k.value} * width + shared_width; }
};

// ---- Sorted tokens

/// Up to `block_m` neighbouring positions of one expert.
struct alignas(16) TokenTile {
  i32 expert;  ///< -1 for the shared one
  i32 first;
  i32 rows;
  i32 done;  ///< This many warps have stored their part of its h.
};

/// The tiles of the shared expert come first.
struct TileCounts {
  i32 all;
  i32 shared;
  i32 routed;
  i32 next_tickets[4];  ///< One for each launch of grouped.cuh. Sorting sets them to 0.
};

/// What sorting does to x meanwhile, for the product that reads it.
enum class Preparation : int { none, quantise, permute };

struct SortParams {
  Routing routing;
  Divisor block_m;
  i32 row_step;  ///< A tile of fewer rows than a multiple of this is no quicker.
  i32 sorters;   ///< The first cluster sorts, and has this many blocks.
  bool has_shared;
  TileCounts* counts;
  TokenTile* tiles;
  i32* sources;    ///< the token at each position
  i32* positions;  ///< of each pair, or -1
  Prologue x;
};

/// Of up or down.
struct ProductParams {
  i32 column_tiles;
  i32 n;  ///< The output has this many columns.
  i32 k;
  i32 steps;
  const char* a;  ///< Up has a row for each token, and down one for each position.
  u32 a_stride;   ///< in bytes
  const float* a_scales;
  Matrices routed;
  Matrices shared;
  u16* out;  ///< packed, with a row for each position
};

/// Which of the two products a launch of grouped.cuh makes.
enum class Products : int { up, down, both };

/// Runs of weights that are `stride` bytes apart, each of whole pieces.
struct WeightRuns {
  static constexpr int kPieceBytes = 4096;

  const char* data;
  i64 stride;
  Divisor run_pieces;
  i32 pieces;  ///< in all runs
};

struct GroupedParams {
  const i32* count;  ///< of token tiles
  TokenTile* tiles;
  i32* next_ticket;
  const i32* sources;
  Divisor up_tickets;    ///< for each token tile: one for each column tile
  Divisor down_tickets;  ///< the same, for each `run` column tiles
  i32 run;
  float clamp;
  u64 policy;
  ProductParams up;
  ProductParams down;
  WeightRuns prefetched[3];
};

/// [K, 8 rows, half, row block, expert]
template <class Map>
struct WeightMaps {
  Map routed[2];  ///< of up and of down
  Map shared[2];
};

struct CombineParams {
  Routing routing;
  i32 hidden;
  bool has_shared;
  bool discards;  ///< Rows of y are whole lines, and mostly still in L2.
  const i32* positions;
  const u16* y;
  u16* out;
  i64 out_stride;
};

// ---- Routing

enum class Scoring : int { sigmoid, softmax, sqrt_softplus };
enum class LogitType : int { bf16, fp16, fp32 };

inline constexpr int kRankedAtOnce = 16;

/// A warp's shared memory while it chooses, if a lane has up to `count` experts.
RIDGELINE_PORTABLE constexpr int choice_bytes(int count) { return (3 * count + 2) * kWarp * 4 + kRankedAtOnce * 8; }

struct RouteParams {
  i32 tokens;
  i32 experts;
  i32 top_k;
  i32 groups;
  i32 top_groups;
  i32 group_size;
  i32 group_shift;   ///< A group has two to this power of a warp's lanes.
  i32 lane_experts;  ///< Each has this many, but for the last.
  Scoring scoring;
  bool renormalise;
  float scale;
  LogitType type;
  const void* logits;
  i64 logits_stride;
  const float* bias;  ///< optional
  const u8* padding;  ///< optional: a token whose byte is set takes no expert
  Integers table;     ///< optional
  i32 vocabulary;
  Integers token_ids;
  i32* ids;
  i64 ids_stride;
  float* weights;
  i64 weights_stride;
};

}  // namespace ridgeline::moe
