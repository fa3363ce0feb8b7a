// The run-time arguments of the MLA decode and merge kernels. All strides are in bytes.
#pragma once

#include "mla/schedule.hpp"

namespace ridgeline::mla {

enum class QueryType : u8 { bf16, fp16, e4m3 };

/// A tensor indexed by request, query token and head.
struct RowTensor {
  char* data;
  i64 request_stride;
  i64 token_stride;
  i64 head_stride;
};

/// A partial result is fp16, scaled row by row to fill that type's range. Each half of a row has one of these.
struct alignas(8) PartialScale {
  float log2_sum;  ///< This is the split's lse in base 2.
  float factor;    ///< The stored values times this are the split's output.
};

/// The query rows that one block has of a work tile.
struct RowBlock {
  i32 request;
  i32 q_start;
  i32 kv_head;
  i32 first_row;
  i32 rows;  ///< The request has this many from `first_row` on: maybe more than the block holds, or not positive.
};

/// What the decode kernel tells the merge about the boundary at the start of a team's work range. It is published
/// before the next kernel is admitted, which need not wait to read it.
struct alignas(16) MergeNote {
  RowBlock block;    ///< These are the rows of the team's first block.
  SplitTeams teams;  ///< It has no splits if the boundary lies between work tiles.
};

// Members are in the order of their first use, as each line of them costs a miss in the constant cache.
struct Params {
  bool constant_batch;  ///< The lengths, `q_starts` and the table may be read while the earlier kernel runs.
  const i32* lengths;
  const i32* q_starts;  ///< null when all requests have q_len tokens
  i32 batch;
  i32 max_length;
  i32 q_len;
  i32 q_tokens;
  Schedule schedule;
  Divisor work_tile_rows;  ///< A team holds this many rows.
  Divisor kv_heads;
  Divisor heads_per_kv;  ///< A request's rows go by query token, then by these heads.
  Divisor page_size;

  const i32* table;
  i64 table_stride;  ///< in entries
  const char* cache;
  i64 page_stride;
  i64 token_stride;
  i64 head_stride;
  u64 cache_policy;
  u32 pages;

  bool paced;  ///< A tile is asked for only when the one before has come, so that SMs share DRAM more evenly.
  bool causal;
  QueryType q_type;
  Divisor shards;            ///< 1 unless the context is sharded and the mask causal
  i32 later_shards;          ///< world size - 1 - rank
  const i32* total_lengths;  ///< null unless `shards` is above 1

  RowTensor q;
  RowTensor q_rope;
  RowTensor out;
  RowTensor lse;  ///< its data may be null
  const float* q_scale;
  const float* cache_scale;
  float log2_scale;  ///< the softmax scale times log2(e)
  float empty_lse;
  float log_of_2;  ///< Its base is that of the lse and the max logits.

  i32 block_rows;  ///< This is the tiling's `rows`, for the merge.
  i32 slots;
  MergeNote* notes;              ///< [teams]
  PartialScale* partial_scales;  ///< [rows of a team, slots, 2]
  char* partials;                ///< [rows of a team, slots, latent] fp16
};

/// Counts indexed by request and query token.
struct QueryCounts {
  const i32* data;
  i64 request_stride;  ///< in entries
  i64 token_stride;    ///< in entries
};

/// A pool of tokens, and the slots in it that each query token attends to.
struct SlotList {
  QueryCounts lengths;  ///< its data is null if all `topk` count
  i32 topk;
  u32 slots;  ///< The pool has this many slots that an index can reach.
  QueryCounts indices;
  const char* cache;
  i64 page_stride;
  i64 token_stride;
  Divisor page_size;
  // From the end of a token's values to its scales are `scale_gap - offset in the page * scale_gap_step` bytes.
  u32 scale_gap;
  u32 scale_gap_step;
  bool fp4;
};

/// An entry of a united list is a slot, under a bit for each query token of the group that selects it.
inline constexpr int kUnitedSlotBits = 32 - kMaxGroupQueries;
inline constexpr u32 kUnitedSlotMask = (1U << kUnitedSlotBits) - 1;
inline constexpr int kMaxUnitedEntries = 16384;  ///< in all the lists of a group
inline constexpr int kUniteTableEntries = 2 * kMaxUnitedEntries;
inline constexpr int kUniteThreads = 1024;

/// A group is neighbouring query tokens of one request.
struct UniteParams {
  SlotList list;
  Divisor member_threads;  ///< Whole warps of this many threads read one query token's list.
  i32 turns;               ///< in which they do
  Divisor request_groups;
  i32 group_queries;
  i32 q_len;
  i32 first_group = 0;
  i32 groups = 0;
  float most_share;  ///< Uniting pays if it leaves no more than this of the entries.
  i32* is_united;
  i32* lengths;  ///< [groups]
  u32* lists;    ///< [groups, group_queries * topk]
};

/// To the schedule each query token is a request, and `batch` counts those of one launch. Of the members that describe
/// the cache only `cache_policy` is used.
struct SparseParams : Params {
  i32 first_query;  ///< This launch starts at this query token.
  Divisor request_queries;
  /// Unless it is null, the launch has work only if this says that the lists were united, or that they were not.
  const i32* is_united;
  i32 group_queries;  ///< If not 0, the requests are groups of this many query tokens, and `q_len` counts a request's.
  SlotList lists[2];

  const float* sink;     ///< [heads], or null
  RowTensor max_logits;  ///< its data may be null
  float* partial_max;    ///< [rows of a team, slots], written if `max_logits` is
};

template <bool Sparse>
struct ParamsFor {
  using Type = Params;
};
template <>
struct ParamsFor<true> {
  using Type = SparseParams;
};
template <Tiling T>
using ParamsOf = typename ParamsFor<T.sparse>::Type;

}  // namespace ridgeline::mla
