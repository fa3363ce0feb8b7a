// Routes a step's few tokens by the sigmoids of fp32 logits and sorts their pairs, in one launch. It is one cluster,
// whose warps take the tokens in turn and send their choices to the first block. That one sorts, as sort.cuh does.
#pragma once

#include "experts/route.cuh"
#include "experts/tiles.cuh"
#include "sm90/cluster.cuh"

namespace ridgeline::moe {

struct FewPairs {
  i32 experts[kMaxRouteAndSortPairs];  ///< of this rank, or -1
  i32 counts[kMaxRouteAndSortThreads];
  u32 warp_sums[kWarp];
  Barrier experts_full;
};

/// A block has a thread for each expert, and for each `Turns` pairs.
template <int Turns>
RIDGELINE_DEVICE void sort_few_pairs(const SortParams& params, FewPairs& memory) {
  const Routing& routing = params.routing;
  const i32 pairs = routing.tokens * routing.top_k.value;
  i32 experts[Turns];
  i32 ranks[Turns] = {};
#pragma unroll
  for (int turn = 0; turn < Turns; ++turn) {
    const i32 pair = turn * blockDim.x + threadIdx.x;
    experts[turn] = pair < pairs ? memory.experts[pair] : -1;
    if (experts[turn] >= 0) ranks[turn] = atomicAdd(&memory.counts[experts[turn]], 1);
  }
  __syncthreads();

  // One word counts the rows in its lower half, and the tiles in its upper.
  const i32 rows = memory.counts[threadIdx.x];
  const i32 tiles = tiles_for(params, rows);
  const u32 own = rows + (tiles << 16);
  u32 sum = inclusive_sum(own);
  if (lane_index() == kWarp - 1) memory.warp_sums[threadIdx.x / kWarp] = sum;
  __syncthreads();
  sum += __reduce_add_sync(kAllLanes, lane_index() < threadIdx.x / kWarp ? memory.warp_sums[lane_index()] : 0);
  const int2 before{static_cast<i32>((sum - own) & 0xffff), static_cast<i32>((sum - own) >> 16)};
  memory.counts[threadIdx.x] = before.x;
  __syncthreads();

#pragma unroll
  for (int turn = 0; turn < Turns; ++turn) {
    const i32 pair = turn * blockDim.x + threadIdx.x;
    const i32 position = experts[turn] >= 0 ? memory.counts[experts[turn]] + ranks[turn] : -1;
    if (pair < pairs) params.positions[pair] = position;
    if (position >= 0) params.sources[position] = routing.top_k.quotient(pair);
  }
  list_tiles(params, rows, before, 0, 1);
}

template <int Count>
__global__ void __launch_bounds__(kMaxRouteAndSortThreads, 2)
    route_and_sort(const __grid_constant__ RouteParams route, const __grid_constant__ SortParams sort) {
  RIDGELINE_MARK_KERNEL();
  __shared__ FewPairs memory;
  const int warp = uniform(static_cast<int>(threadIdx.x / kWarp));
  if (threadIdx.x == 0) memory.experts_full.init(blockDim.x / kWarp + 1);
  memory.counts[threadIdx.x] = 0;
  warm_constants(route, sort);
  const Router<Count> router(route, dynamic_shared_memory() + warp * choice_bytes(Count));
  publish_barriers<kMaxSorters>();
  if (blockIdx.x == 0 && warp == 0) {
    const u32 others = route.tokens - ceil_div<u32>(route.tokens, gridDim.x);
    memory.experts_full.arrive_expecting(others * route.top_k * sizeof(i32));
  }
  wait_for_earlier_kernels();

  // The last warp is the likeliest to have no token.
  if (blockIdx.x == gridDim.x - 1 && warp == blockDim.x / kWarp - 1) list_shared_tokens(sort, lane_index(), kWarp);
#pragma unroll 1
  for (i32 token = warp * gridDim.x + blockIdx.x; token < route.tokens; token += blockDim.x / kWarp * gridDim.x) {
    const Choice choice = router.choose(token, Scoring::sigmoid, LogitType::fp32, /*has_table=*/false);
    const i32 expert = sort.routing.own_expert(choice.expert);
    i32* const place = &memory.experts[token * route.top_k + lane_index()];
    if (lane_index() < route.top_k && blockIdx.x == 0) *place = expert;
    if (lane_index() < route.top_k && blockIdx.x > 0)
      store_remote(reinterpret_cast<float*>(place), __int_as_float(expert), memory.experts_full, 0);
    router.store_weight(token, choice);
    __syncwarp();
  }
  if (blockIdx.x > 0) return;
  memory.experts_full.arrive();
  memory.experts_full.wait(0);
  if (route.tokens * route.top_k <= blockDim.x) {
    sort_few_pairs<1>(sort, memory);
  } else {
    sort_few_pairs<kMaxRouteAndSortPairs / kMaxRouteAndSortThreads>(sort, memory);
  }
}

}  // namespace ridgeline::moe
