// Sorts the pairs by expert and cuts them into tiles, in one cluster. The other blocks prepare x for the first product.
//
// The order within an expert depends on timing. No result does, since a product treats each row alike.
#pragma once

#include "experts/tiles.cuh"
#include "gemm/prologue.cuh"
#include "gemm/widen.cuh"
#include "sm90/cluster.cuh"
#include "sm90/copy.cuh"

namespace ridgeline::moe {

/// The sums of both values over the threads before this one.
RIDGELINE_DEVICE int2 sums_before(int2 own) {
  __shared__ int2 warp_sums[kSortThreads / kWarp];
  int2 sums = own;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int2 other{__shfl_up_sync(kAllLanes, sums.x, distance), __shfl_up_sync(kAllLanes, sums.y, distance)};
    if (lane_index() >= distance) sums = {sums.x + other.x, sums.y + other.y};
  }
  if (lane_index() == kWarp - 1) warp_sums[threadIdx.x / kWarp] = sums;
  __syncthreads();
  const int2 earlier = lane_index() < threadIdx.x / kWarp ? warp_sums[lane_index()] : int2{};
  return {sums.x - own.x + __reduce_add_sync(kAllLanes, earlier.x),
          sums.y - own.y + __reduce_add_sync(kAllLanes, earlier.y)};
}

/// Calls `visit(pair, token, expert)` for the thread's pairs. Their loads go out several at a time.
RIDGELINE_DEVICE void for_each_pair(const Routing& routing, i32 sorters, auto visit) {
  constexpr int kAtOnce = 4;
  const i32 threads = sorters * kSortThreads;
  const i32 pairs = routing.tokens * routing.top_k.value;
  for (i32 first = blockIdx.x * kSortThreads + threadIdx.x; first < pairs; first += kAtOnce * threads) {
    i32 experts[kAtOnce];
#pragma unroll
    for (int turn = 0; turn < kAtOnce; ++turn) {
      const i32 pair = first + turn * threads;
      if (pair >= pairs) break;
      experts[turn] = routing.expert(routing.top_k.quotient(pair), routing.top_k.remainder(pair));
    }
#pragma unroll
    for (int turn = 0; turn < kAtOnce; ++turn) {
      const i32 pair = first + turn * threads;
      if (pair >= pairs) break;
      visit(pair, routing.top_k.quotient(pair), experts[turn]);
    }
  }
}

RIDGELINE_DEVICE void sort_pairs(const SortParams& params) {
  __shared__ i32 counts[kMaxExperts];
  __shared__ i32 cursors[kMaxExperts];
  const Routing& routing = params.routing;
  counts[threadIdx.x] = 0;
  __syncthreads();
  wait_for_earlier_kernels();
  for_each_pair(routing, params.sorters, [&](i32, i32, i32 expert) {
    if (expert >= 0) atomicAdd(&counts[expert], 1);
  });
  list_shared_tokens(params, blockIdx.x * kSortThreads + threadIdx.x, params.sorters * kSortThreads);

  const i32 expert = threadIdx.x;
  i32 rows = 0;
  i32 in_earlier_blocks = 0;
  if (params.sorters == 1) {
    __syncthreads();
    rows = counts[expert];
  } else {
    cute::cluster_sync();
#pragma unroll
    for (int rank = 0; rank < kMaxSorters; ++rank) {
      if (rank == blockIdx.x) in_earlier_blocks = rows;
      rows += expert < routing.experts ? load_remote(&counts[expert], rank) : 0;
    }
  }
  const int2 before = sums_before({rows, tiles_for(params, rows)});
  cursors[expert] = before.x + in_earlier_blocks;
  list_tiles(params, rows, before, blockIdx.x, params.sorters);
  __syncthreads();
  for_each_pair(routing, params.sorters, [&](i32 pair, i32 token, i32 chosen) {
    const i32 position = chosen >= 0 ? atomicAdd(&cursors[chosen], 1) : -1;
    params.positions[pair] = position;
    if (chosen >= 0) params.sources[position] = token;
  });
  // A block's counts must outlast the others' use of them.
  if (params.sorters > 1) sync_cluster_relaxed();
}

/// Copies `kQuantisedAtOnce` blocks of 128 values with each half of a warp, into the order of `nibble_place`.
RIDGELINE_DEVICE void permute_blocks(const Prologue& pass, u32 first, u32 step) {
  const u32 last = pass.rows * pass.row_blocks.value - 1;
  const auto place = [&](int turn) {
    const i32 index = min(first + turn * step, last);
    const i32 row = pass.row_blocks.quotient(index);
    return int2{row, (index - row * pass.row_blocks.value) * kBlockLanes + lane_index() % kBlockLanes};
  };
  uint4 chunks[kQuantisedAtOnce];
  wait_for_earlier_kernels();
#pragma unroll
  for (int turn = 0; turn < kQuantisedAtOnce; ++turn)
    chunks[turn] = reinterpret_cast<const uint4*>(pass.from + place(turn).x * pass.from_stride)[place(turn).y];
#pragma unroll
  for (int turn = 0; turn < kQuantisedAtOnce; ++turn) {
    const uint4 permuted = transpose_in_quad(pairs_four_apart(chunks[turn]));
    if (first + turn * step <= last)
      reinterpret_cast<uint4*>(pass.to + place(turn).x * pass.to_stride)[place(turn).y] = permuted;
  }
}

template <Preparation P>
__global__ void __launch_bounds__(kSortThreads, 1) sort(const __grid_constant__ SortParams params) {
  RIDGELINE_MARK_KERNEL();
  constexpr int kHalves = kSortThreads / kBlockLanes;
  warm_constants(params);
  if (blockIdx.x < params.sorters) return sort_pairs(params);
  const u32 step = (gridDim.x - params.sorters) * kHalves;
  const u32 count = params.x.rows * params.x.row_blocks.value;
#pragma unroll 1
  for (u32 first = (blockIdx.x - params.sorters) * kHalves; P != Preparation::none && first < count;
       first += kQuantisedAtOnce * step) {
    if constexpr (P == Preparation::quantise)
      quantise_blocks<true, kQuantisedAtOnce>(params.x, first + threadIdx.x / kBlockLanes, step);
    if constexpr (P == Preparation::permute) permute_blocks(params.x, first + threadIdx.x / kBlockLanes, step);
  }
}

}  // namespace ridgeline::moe
