// Reading a sparse batch. Each query token is a request of its own, whose rows are its heads, and whose tokens are the
// entries of its first list followed by those of its second.
#pragma once

#include "attention/softmax.cuh"
#include "mla/batch.cuh"

namespace ridgeline::mla {

/// Where a request of the schedule is in the caller's tensors.
struct Query {
  i32 request;
  i32 token;

  RIDGELINE_DEVICE static Query at(const SparseParams& params, i32 index) {
    const i32 query = params.first_query + index;
    return {params.request_queries.quotient(query), params.request_queries.remainder(query)};
  }

  [[nodiscard]] RIDGELINE_DEVICE const i32* in(const QueryCounts& counts) const {
    return counts.data + static_cast<u32>(request) * counts.request_stride +
           static_cast<u32>(token) * counts.token_stride;
  }

  [[nodiscard]] RIDGELINE_DEVICE i32 length(const SlotList& list) const {
    return list.lengths.data == nullptr ? list.topk : clamp(*in(list.lengths), 0, list.topk);
  }
};

/// The second list starts on a multiple of 8, so the tokens that a warp converts together have one layout.
RIDGELINE_DEVICE i32 second_list_start(i32 first_length) {
  return static_cast<i32>(round_up<u32>(first_length, kAtomRows));
}

RIDGELINE_DEVICE i32 requests_to_do(const SparseParams& params) {
  const bool is_chosen = params.is_united == nullptr || (*params.is_united != 0) == (params.group_queries != 0);
  return is_chosen ? params.batch : 0;
}

RIDGELINE_DEVICE Request request_at(const SparseParams& params, i32 index) {
  const Query query = Query::at(params, index);
  return {second_list_start(query.length(params.lists[0])) + query.length(params.lists[1]),
          params.schedule.max_work_tiles};
}

RIDGELINE_DEVICE RowBlock row_block(const SparseParams& params, i32 index, i32 work_tile, i32 rank) {
  const Query query = Query::at(params, index);
  const i32 first_row = work_tile * params.work_tile_rows.value + rank * params.block_rows;
  const i32 token = query.token * max(params.group_queries, 1);
  const i32 tokens = params.group_queries == 0 ? 1 : min(params.group_queries, params.q_len - token);
  return {query.request, token, 0, first_row, tokens * params.heads_per_kv.value - first_row};
}

RIDGELINE_DEVICE Sink sink_of(const SparseParams& params, const RowBlock& block, int row) {
  if (params.sink == nullptr || row >= block.rows) return {};
  return {params.sink[params.heads_per_kv.remainder(block.first_row + row)] * (1 / kLn2)};
}

/// `row_max` is in base 2, and the lowest float for a row that saw no token.
RIDGELINE_DEVICE void write_max_logit(const SparseParams& params, const RowBlock& block, int row, float row_max) {
  *reinterpret_cast<float*>(row_address(params, params.max_logits, block, row)) =
      row_max == kLowestFloat ? -kInfinity : row_max * params.log_of_2;
}

}  // namespace ridgeline::mla
