// Reading the batch: lengths, query rows and the causal mask.
//
// Whatever comes from the caller's memory is clamped here, so that nothing after it can leave a buffer.
#pragma once

#include "mla/params.hpp"
#include "sm90/numeric.cuh"
#include "sm90/sync.cuh"

namespace ridgeline::mla {

struct QueryRange {
  i32 start;
  i32 count;
};

RIDGELINE_DEVICE QueryRange query_range(const Params& params, i32 request) {
  if (params.q_starts == nullptr) return {0, params.q_len};
  const i32 start = clamp(params.q_starts[request], 0, params.q_tokens);
  const i32 end = clamp(params.q_starts[request + 1], start, params.q_tokens);
  return {start, min(end - start, params.q_len)};
}

RIDGELINE_DEVICE i32 length_of(const Params& params, i32 request) {
  return clamp(params.lengths[request], 0, params.max_length);
}

RIDGELINE_DEVICE i32 requests_to_do(const Params& params) { return params.batch; }

RIDGELINE_DEVICE Request request_at(const Params& params, i32 request) {
  const i32 length = length_of(params, request);
  if (params.q_starts == nullptr) return {length, params.schedule.max_work_tiles};
  const i32 rows = query_range(params, request).count * params.heads_per_kv.value;
  return {length, params.work_tile_rows.quotient(rows + params.work_tile_rows.value - 1) * params.kv_heads.value};
}

RIDGELINE_DEVICE RowBlock row_block(const Params& params, i32 request, i32 work_tile, i32 rank) {
  const QueryRange queries = query_range(params, request);
  const i32 first_row = params.kv_heads.quotient(work_tile) * params.work_tile_rows.value + rank * params.block_rows;
  return {request, queries.start, params.kv_heads.remainder(work_tile), first_row,
          queries.count * params.heads_per_kv.value - first_row};
}

RIDGELINE_DEVICE i32 query_token(const Params& params, const RowBlock& block, int row) {
  return params.heads_per_kv.quotient(block.first_row + row);
}

RIDGELINE_DEVICE char* row_address(const Params& params, const RowTensor& tensor, const RowBlock& block, int row) {
  const u32 token = block.q_start + query_token(params, block, row);
  const u32 head = block.kv_head * params.heads_per_kv.value + params.heads_per_kv.remainder(block.first_row + row);
  return tensor.data + static_cast<u32>(block.request) * tensor.request_stride + token * tensor.token_stride +
         head * tensor.head_stride;
}

RIDGELINE_DEVICE void write_lse(const Params& params, const RowBlock& block, int row, float log2_sum) {
  if (params.lse.data == nullptr) return;
  *reinterpret_cast<float*>(row_address(params, params.lse, block, row)) =
      log2_sum == -kInfinity ? params.empty_lse : log2_sum * params.log_of_2;
}

/// It comes from L2, since a reader that has not waited may have an earlier call's in L1.
RIDGELINE_DEVICE MergeNote note_of(const Params& params, i32 team_index) {
  static_assert(sizeof(MergeNote) == 2 * sizeof(int4));
  const int4* const from = reinterpret_cast<const int4*>(params.notes + team_index);
  const int4 first = __ldcg(from);
  const int4 second = __ldcg(from + 1);
  return {{first.x, first.y, first.z, first.w, second.x}, {second.y, second.z}};
}

/// The tiles of a split. The short one comes first: at the end it would arrive together with the one before it, and
/// both would be worked through after DRAM has gone idle.
struct Tiles {
  i32 count;  ///< at least 1
  i32 start;  ///< the token at which the first would begin if it were full; may be negative

  RIDGELINE_DEVICE static Tiles of(i32 begin, i32 end, u32 tile_tokens) {
    const u32 tokens = round_up<u32>(end - begin, kAtomRows);
    const u32 count = max(1U, ceil_div(tokens, tile_tokens));
    return {static_cast<i32>(count), static_cast<i32>(begin + tokens - count * tile_tokens)};
  }
};

/// A split as the loader hands it to the other roles.
struct SplitInfo {
  RowBlock block;
  i32 begin;
  i32 end;
  Tiles tiles;  ///< a count of 0 says that the block's work is done
  i32 horizon;  ///< query token t sees (horizon + t) / shards tokens
  i32 partial;  ///< the index of its first row's partial result, or KvSplit::kWhole

  RIDGELINE_DEVICE static i32 horizon_of(const Params& params, i32 request) {
    if (!params.causal) return kMaxLength;
    const i32 total = params.total_lengths == nullptr ? length_of(params, request)
                                                      : clamp(params.total_lengths[request], 0, kMaxLength);
    return total - (query_range(params, request).count - 1) + params.later_shards;
  }

  /// The row sees the split's tokens before this one.
  [[nodiscard]] RIDGELINE_DEVICE i32 limit(const Params& params, int row) const {
    return min(end, params.shards.quotient(max(horizon + query_token(params, block, row), 0)));
  }
};

}  // namespace ridgeline::mla
