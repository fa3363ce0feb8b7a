// The three warps that have TMA load q, k and v. Each follows the work tiles at its own pace.
#pragma once

#include <cute/arch/copy_sm90_tma.hpp>

#include "prefill/shared.cuh"

namespace ridgeline::prefill {

template <Tiling T, class Load>
RIDGELINE_DEVICE void for_each_work_tile(Shared<T> shared, Load load) {
#pragma unroll 1
  for (Cursor<kWorkSlots> at; shared->has_work(at); ++at) {
    load(shared->work[at.slot()]);
    shared->work_ring.release(at);
  }
}

template <Tiling T>
RIDGELINE_DEVICE void load_queries(const Maps<TensorMap>& maps, Shared<T> shared) {
  Cursor<1> at;
  for_each_work_tile(shared, [&](const WorkTile& work) {
#pragma unroll 1
    for (int consumer = 0; consumer < kConsumers; ++consumer) {
      Ring<1>& ring = shared->q_ring[consumer];
      ring.wait_free(at);
      ring.full(at).arrive_expecting(T.q_bytes());
      if (cute::elect_one_sync()) {
#pragma unroll
        for (int column = 0; column < T.qk_width; column += kBoxColumns) {
          cute::SM90_TMA_LOAD_4D::copy(&maps.q, ring.full(at).address(), kEvictFirst,
                                       shared.q(consumer).data + Shared<T>::QTile::offset(0, column), column,
                                       work.row + consumer * kConsumerRows, work.q_start, work.head);
        }
      }
      __syncwarp();
    }
    ++at;
  });
}

/// Loads `columns` of a tile of keys or values to those from `first` on.
template <Tiling T>
RIDGELINE_DEVICE void load_boxes(const TensorMap& map, Barrier& full, typename Shared<T>::KeyTile tile, int first,
                                 int columns, i32 key, i32 start, i32 head) {
#pragma unroll
  for (int column = 0; column < columns; column += kBoxColumns) {
    cute::SM90_TMA_LOAD_4D::copy(&map, full.address(), kEvictNormal, tile.data + tile.offset(0, first + column), column,
                                 key, start, head);
  }
}

/// Calls `load(barrier, slot)` in one lane, once the slot is free.
template <int Slots, class Load>
RIDGELINE_DEVICE void fill_slot(Ring<Slots>& ring, Cursor<Slots>& at, int bytes, Load load) {
  ring.wait_free(at);
  ring.full(at).arrive_expecting(bytes);
  if (cute::elect_one_sync()) load(ring.full(at), at.slot());
  __syncwarp();
  ++at;
}

template <Tiling T>
RIDGELINE_DEVICE void load_keys(const Params& params, const Maps<TensorMap>& maps, Shared<T> shared) {
  constexpr int kNope = T.qk_width - kRope;
  Cursor<T.k_stages> at;
  bool is_first = true;
  for_each_work_tile(shared, [&](const WorkTile& work) {
    const i32 head = params.heads_per_kv.quotient(work.head);
#pragma unroll 1
    for (i32 left = uniform(work.tiles), key = uniform(work.key); left > 0; --left, key -= T.block_n) {
      if (left == 1) shared->keys_loading.arrive();
      fill_slot(shared->k_ring, at, T.k_bytes(), [&](Barrier& full, int slot) {
        load_boxes<T>(maps.k, full, shared.k(slot), 0, kNope, key, work.k_start, head);
        load_boxes<T>(maps.k_rope, full, shared.k(slot), kNope, kRope, key, work.k_start,
                      params.shares_rope ? 0 : head);
      });
      if (is_first) {
        shared->k_ring.wait_full({});
        shared->first_keys_loaded.arrive();
        is_first = false;
      }
    }
  });
}

template <Tiling T>
RIDGELINE_DEVICE void load_values(const Params& params, const Maps<TensorMap>& maps, Shared<T> shared) {
  Cursor<T.v_stages> at;
  for_each_work_tile(shared, [&](const WorkTile& work) {
    shared->first_keys_loaded.wait(0);
    const i32 head = params.heads_per_kv.quotient(work.head);
#pragma unroll 1
    for (i32 left = uniform(work.tiles), key = uniform(work.key); left > 0; --left, key -= T.block_n) {
      fill_slot(shared->v_ring, at, T.v_bytes(), [&](Barrier& full, int slot) {
        load_boxes<T>(maps.v, full, shared.v(slot), 0, T.v_width, key, work.k_start, head);
      });
    }
  });
}

}  // namespace ridgeline::prefill
