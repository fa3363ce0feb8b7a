// Finding a team's work range. Nothing loads until this is done, and a lone warp runs an instruction
// about every three cycles, so it is written to be short. A jump costs as much as 30 of them, as the code is cold.
#pragma once

#include "mla/shared.cuh"

namespace ridgeline::mla {

// The grid is [block of a team, team].
RIDGELINE_DEVICE i32 rank_in_team() { return static_cast<i32>(blockIdx.x); }
RIDGELINE_DEVICE i32 own_team() { return static_cast<i32>(blockIdx.y); }

/// The sum of `value` over the warpgroup's earlier threads, and over all of them.
struct Prefix {
  i32 before;
  i32 total;

  RIDGELINE_DEVICE static Prefix of(i32 value, int4& warp_sums, int barrier) {
    i32 through = value;
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const i32 earlier = __shfl_up_sync(kAllLanes, through, distance);
      if (lane_index() >= distance) through += earlier;
    }
    const int warp = thread_in_group() / kWarp;
    if (lane_index() == kWarp - 1) reinterpret_cast<i32*>(&warp_sums)[warp] = through;
    sync_group(barrier);
    const int4 sums = warp_sums;
    return {through - value + (warp > 0 ? sums.x : 0) + (warp > 1 ? sums.y : 0) + (warp > 2 ? sums.z : 0),
            sums.x + sums.y + sums.z + sums.w};
  }
};

/// The first two warpgroups each find one of the range's boundaries. A loader returns once both are in shared
/// memory. The second finds the start, and has time to spare for a note to the merge about it, which the
/// merge reads before it waits.
template <Tiling T>
RIDGELINE_DEVICE void find_work_range(const ParamsOf<T>& params, Shared<T> shared, int group) {
  RIDGELINE_MARK_SPAN("finds its work");
  constexpr int kGroups = 1 + T.loaders();
  if (T.loaders() > 1 && group == 2) return wait_for_other_groups<kGroups>(kRangeBarrier);
  const int side = 1 - group;
  const Schedule& schedule = params.schedule;
  const u32 each = ceil_div<u32>(params.batch, kGroupThreads);
  const u32 end = min<u32>(requests_to_do(params), (thread_in_group() + 1) * each);
  u32 index = thread_in_group() * each;
  Request request = index < end ? request_at(params, index) : Request{};
  i32 cost = schedule.cost(request);
#pragma unroll 1
  for (u32 other = index + 1; other < end; ++other) cost += schedule.cost(request_at(params, other));

  const Prefix prefix = Prefix::of(cost, shared->warp_costs[side], kFirstGroupBarrier + group);
  const i32 range_cost = schedule.range_cost(prefix.total);
  const i32 place = (own_team() + side) * range_cost;
  i32 offset = place - prefix.before;
  const bool found = offset >= 0 && offset < cost;
  const bool mine = found || (place >= prefix.total && thread_in_group() == 0);
  Boundary boundary =
      found ? schedule.boundary_in(range_cost, index, 0, request.length, offset) : Boundary{params.batch, 0, 0};
  Opening opening = schedule.open_to_end(own_team(), boundary, request);
  if (found && (schedule.fixed_splits != 0 || offset >= schedule.cost({request.length, min(request.work_tiles, 1)}))) {
#pragma unroll 1
    while (offset >= schedule.cost(request)) {
      offset -= schedule.cost(request);
      request = request_at(params, ++index);
    }
    boundary = schedule.boundary(range_cost, index, request, offset);
    opening = schedule.open(own_team(), boundary, request);
  }
  if (mine && side == 0) shared->first_split = opening;
  if (mine && side == 1) shared->range_end = boundary;
  __syncwarp();
  if (group == 0) return wait_for_other_groups<kGroups>(kRangeBarrier);
  signal_other_groups<kGroups>(kRangeBarrier);

  wait_before_admitting();
  if (mine && rank_in_team() == 0) {
    MergeNote note{};
    if (boundary.token != 0) {
      note = {row_block(params, boundary.request, boundary.work_tile, 0),
              schedule.teams_of(own_team(), range_cost, request.length, boundary.token)};
    }
    params.notes[own_team()] = note;
  }
  if (mine) publish_and_admit();
  __syncwarp();
}

}  // namespace ridgeline::mla
