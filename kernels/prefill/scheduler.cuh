// The warp that draws tickets and hands out their work tiles. schedule.hpp has the order.
#pragma once

#include "prefill/shared.cuh"
#include "sm90/warp.cuh"

namespace ridgeline::prefill {

template <Tiling T>
RIDGELINE_DEVICE Geometry geometry_of(const Params& params) {
  Geometry geometry = params.geometry;
  geometry.block_n = T.block_n;  // This makes it a constant.
  return geometry;
}

inline constexpr i32 kNoLimit = 1 << 30;

/// The most tiles of keys that one split may have. Each lane tries one count of splits.
RIDGELINE_DEVICE i32 split_limit(const Batch& batch, const Geometry& g) {
  if (g.slots == 0) return kNoLimit;
  Load load;
  for (i32 index = lane_index(); index < batch.queries.requests; index += kWarp)
    load.longest = max(load.longest, batch.request(index).k_tiles(g));
  load.longest = max(__reduce_max_sync(kAllLanes, load.longest), 1);
  for (i32 index = lane_index(); index < batch.queries.requests; index += kWarp) {
    const Request request = batch.request(index);
    load.work += request.work(g);
    if (!load.is_long(request.k_tiles(g))) continue;
    load.long_work += request.work(g);
    load.long_q_tiles += static_cast<float>(request.q_tiles());
  }
  load = {load.longest, sum_in_warp(load.work), sum_in_warp(load.long_work), max(sum_in_warp(load.long_q_tiles), 1.0F)};
  if (!load.may_gain(g)) return kNoLimit;
  const u32 time = __float_as_uint(load.time(g, lane_index() + 1));  // Positive floats are ordered like their bits.
  const int splits = first_lane(time == __reduce_min_sync(kAllLanes, time)) + 1;
  return splits == 1 ? kNoLimit : static_cast<i32>(ceil_div<u32>(load.longest, splits));
}

/// The tickets of 32 requests, one in each lane. The request with the most keys comes first.
class Window {
 public:
  /// Moves on until `ticket` is among these, and says whether any request has it.
  RIDGELINE_DEVICE bool reach(const Batch& batch, const Geometry& g, i32 limit, i32 ticket) {
#pragma unroll 1
    while (ticket >= end_ticket_) {
      first_request_ += kWarp;
      if (first_request_ >= batch.queries.requests) return false;
      read(batch, g, limit);
    }
    return true;
  }

  [[nodiscard]] RIDGELINE_DEVICE WorkTile work_tile(const Batch& batch, const Geometry& g, i32 ticket) const {
    const int lane = first_lane(ticket >= first_ticket_ && ticket - first_ticket_ < tickets_);
    const auto from_lane = [&](i32 value) { return __shfl_sync(kAllLanes, value, lane); };
    return batch.request(first_request_ + lane)
        .work_tile(g, from_lane(splits_), from_lane(first_slot_), ticket - from_lane(first_ticket_));
  }

 private:
  RIDGELINE_DEVICE void read(const Batch& batch, const Geometry& g, i32 limit) {
    const Request request = batch.request(first_request_ + lane_index());
    const i32 k_tiles = request.k_tiles(g);
    const i32 whole = request.q_tiles() * g.heads;
    splits_ = 1;
    if (limit != kNoLimit) split(g, limit, k_tiles, whole);

    tickets_ = whole * splits_;
    first_ticket_ = end_ticket_;
#pragma unroll 1
    for (int lane = 0; lane < min(kWarp, batch.queries.requests - first_request_); ++lane) {
      const i32 others = __shfl_sync(kAllLanes, k_tiles, lane);
      const i32 tickets = __shfl_sync(kAllLanes, tickets_, lane);
      if (others > k_tiles || (others == k_tiles && lane < lane_index())) first_ticket_ += tickets;
    }
    end_ticket_ += sum_in_warp(tickets_);
  }

  RIDGELINE_DEVICE void split(const Geometry& g, i32 limit, i32 k_tiles, i32 whole) {
    splits_ = static_cast<i32>(ceil_div<u32>(k_tiles, limit));
    // A request is not split once the slots have run out.
    const i32 slots = splits_ > 1 ? min(whole, g.slots) * splits_ : 0;
    first_slot_ = end_slot_ + inclusive_sum(slots) - slots;
    if (first_slot_ + slots > g.slots) splits_ = 1;
    end_slot_ = min(end_slot_ + sum_in_warp(slots), g.slots);
  }

  i32 first_request_ = -kWarp;
  i32 end_ticket_ = 0;
  i32 end_slot_ = 0;

  i32 first_ticket_ = 0;
  i32 tickets_ = 0;
  i32 splits_ = 0;
  i32 first_slot_ = 0;
};

template <Tiling T>
RIDGELINE_DEVICE void publish(Shared<T> shared, Cursor<kWorkSlots> at, const WorkTile& work) {
  if (lane_index() == 0) shared->work[at.slot()] = work;
  shared->work_ring.full(at).arrive();
}

/// A block's first ticket is its own number, which needs no counter.
template <Tiling T>
RIDGELINE_DEVICE void schedule(const Params& params, Shared<T> shared, i32 limit) {
  const Geometry g = geometry_of<T>(params);
  Window window;
  Cursor<kWorkSlots> at;
#pragma unroll 1
  for (auto ticket = static_cast<i32>(blockIdx.x); window.reach(params.batch, g, limit, ticket);) {
    shared->work_ring.wait_free(at);
    const WorkTile work = window.work_tile(params.batch, g, ticket);
    if (uniform(work.tiles) > 0) {
      publish(shared, at, work);
      shared->keys_loading.wait(at.slot() % 2);
      ++at;
    }
    wait_for_earlier_kernels();
    ticket = g.blocks + uniform(lane_index() == 0 ? atomicAdd(params.counters, 1) : 0);
  }
  shared->work_ring.wait_free(at);
  publish(shared, at, {});
}

}  // namespace ridgeline::prefill
