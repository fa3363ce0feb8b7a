// The list of token tiles, for the kernels that sort. A thread stands for the expert of its number.
#pragma once

#include "experts/params.hpp"

namespace ridgeline::moe {

RIDGELINE_DEVICE i32 tiles_for(const SortParams& params, i32 rows) {
  return params.block_m.quotient(rows + params.block_m.value - 1);
}

/// The shared expert's tokens `first`, `first` + `step`, and so on, with the tiles that they start.
RIDGELINE_DEVICE void list_shared_tokens(const SortParams& params, i32 first, i32 step) {
  const Routing& routing = params.routing;
#pragma unroll 1
  for (i32 token = first; params.has_shared && token < routing.tokens; token += step) {
    const i32 position = routing.tokens * routing.top_k.value + token;
    params.sources[position] = token;
    if (params.block_m.remainder(token) == 0)
      params.tiles[params.block_m.quotient(token)] = {-1, position, min(params.block_m.value, routing.tokens - token)};
  }
}

/// The expert's tiles `first`, `first` + `step`, and so on. `before` counts the earlier experts' rows and tiles. The
/// last thread also stores the counts.
RIDGELINE_DEVICE void list_tiles(const SortParams& params, i32 rows, int2 before, i32 first, i32 step) {
  const i32 shared_tiles = params.has_shared ? tiles_for(params, params.routing.tokens) : 0;
  const i32 tiles = tiles_for(params, rows);
  if (threadIdx.x == blockDim.x - 1 && first == 0)
    *params.counts = {shared_tiles + before.y + tiles, shared_tiles, before.y + tiles};
  // An expert's tiles are about equal, since a narrow one waits for its weights.
  i32 size = params.block_m.value;
  if (tiles > 1) size = min(round_up(ceil_div(rows, tiles), params.row_step), size);
#pragma unroll 1
  for (i32 tile = first; tile < tiles; tile += step) {
    params.tiles[shared_tiles + before.y + tile] = {static_cast<i32>(threadIdx.x), before.x + tile * size,
                                                    min(size, rows - tile * size)};
  }
}

}  // namespace ridgeline::moe
