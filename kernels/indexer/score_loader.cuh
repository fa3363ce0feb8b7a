// The shared memory of the scoring kernel, and the warp that fills it.
#pragma once

#include <cute/arch/copy_sm90_tma.hpp>

#include "indexer/score_schedule.cuh"
#include "sm90/copy_groups.cuh"
#include "sm90/ring.cuh"
#include "sm90/tile.cuh"

namespace ridgeline::indexer {

template <ScoreTiling T>
struct Shared {
  using Tile = BoxTile<Element::e4m3, kStageKeys>;
  struct Control {
    Ring<2> q_ring;
    Ring<T.stages> key_ring;
  };
  static_assert(sizeof(Control) <= kControlBytes);

  char* base;

  [[nodiscard]] RIDGELINE_DEVICE Tile q(Cursor<2> at) const { return {base + at.slot() * T.q_bytes()}; }
  [[nodiscard]] RIDGELINE_DEVICE Tile keys(Cursor<T.stages> at) const {
    return {base + T.keys_offset() + at.slot() * kStageKeys * kKeyBytes};
  }
  [[nodiscard]] RIDGELINE_DEVICE float* scales(Cursor<T.stages> at) const {
    return reinterpret_cast<float*>(base + T.scales_offset()) + at.slot() * kStageKeys;
  }
  [[nodiscard]] RIDGELINE_DEVICE i32* steps() const { return reinterpret_cast<i32*>(base + T.steps_offset()); }
  RIDGELINE_DEVICE Control* operator->() const { return reinterpret_cast<Control*>(base + T.control_offset()); }
};

/// A stage may reach past a row's length, where the table holds anything. Such keys come from some page of the cache,
/// and their scores are never read.
template <ScoreTiling T>
class Loader {
 public:
  RIDGELINE_DEVICE Loader(const ScoreParams& params, const ScoreMaps<TensorMap>& maps, Shared<T> shared)
      : params_(params), maps_(maps), shared_(shared) {}

  RIDGELINE_DEVICE void run() {
#pragma unroll 1
    for (WorkRange work(shared_.steps(), params_); work.has_more(); ++work) {
      const i32 token = params_.rows.first_token + work.row();
      table_ = params_.rows.table + params_.rows.queries.request_of(token) * params_.rows.table_stride;
      end_ = work.first_key() + work.steps() * kStageKeys;
      const i32 first_page = page_of(work.first_key() + (lane_index() << max(params_.box_shift, 0)));
      load_queries(token);
      if (params_.box_shift >= 0) {
        load_boxes(work.first_key(), first_page);
      } else {
        load_words(work.first_key());
      }
    }
    commit_copies();
    wait_for_copies<0>();
  }

 private:
  /// The table's entry, which is not yet known to lie in the cache.
  [[nodiscard]] RIDGELINE_DEVICE i32 page_of(i32 key) const {
    return key < min(end_, params_.rows.width) ? table_[params_.cache.page_size.quotient(key)] : 0;
  }
  [[nodiscard]] RIDGELINE_DEVICE i32 within_cache(i32 page) const { return clamp(page, 0, params_.cache.pages - 1); }

  RIDGELINE_DEVICE void load_queries(i32 token) {
    shared_->q_ring.wait_free(q_at_);
    Barrier& full = shared_->q_ring.full(q_at_);
    full.arrive_expecting(T.q_bytes());
    if (cute::elect_one_sync())
      cute::SM90_TMA_LOAD_3D::copy(&maps_.q, full.address(), kEvictNormal, shared_.q(q_at_).data, 0, 0, token);
    __syncwarp();
    ++q_at_;
  }

  /// The lanes look up 32 boxes at once, one lookup ahead.
  RIDGELINE_DEVICE void load_boxes(i32 key, i32 next_pages) {
    constexpr u64 kPolicy = T.shares_keys ? kEvictNormal : kEvictFirst;
    const int box_keys = 1 << params_.box_shift;
#pragma unroll 1
    while (key < end_) {
      const i32 pages = within_cache(next_pages);
      next_pages = page_of(key + (kWarp + lane_index()) * box_keys);
#pragma unroll 1
      for (int box = 0; box < kWarp && key < end_; ++at_) {
        shared_->key_ring.wait_free(at_);
        Barrier& full = shared_->key_ring.full(at_);
        full.arrive_expecting(kStageKeys * kTokenBytes);
#pragma unroll 1
        for (int row = 0; row < kStageKeys; row += box_keys, key += box_keys, ++box) {
          const i32 page = __shfl_sync(kAllLanes, pages, box);
          const i32 offset = params_.cache.page_size.remainder(key);
          if (cute::elect_one_sync()) {
            cute::SM90_TMA_LOAD_3D::copy(&maps_.keys, full.address(), kPolicy, shared_.keys(at_).data + row * kKeyBytes,
                                         0, offset, page);
            copy_bulk(shared_.scales(at_) + row, params_.cache.scale(page, offset), box_keys * sizeof(float), full,
                      kPolicy);
          }
          __syncwarp();
        }
      }
    }
  }

  /// For pages that are aligned to only four bytes.
  RIDGELINE_DEVICE void load_words(i32 key) {
#pragma unroll 1
    for (; key < end_; ++at_) {
      shared_->key_ring.wait_free(at_);
#pragma unroll 1
      for (int first = 0; first < kStageKeys; first += kWarp, key += kWarp) {
        const i32 page = within_cache(page_of(key + lane_index()));
        const i32 offset = params_.cache.page_size.remainder(key + lane_index());
        copy_small_async<4>(shared_.scales(at_) + first + lane_index(), params_.cache.scale(page, offset), true);
#pragma unroll 4
        for (int lane = 0; lane < kWarp; ++lane) {
          const char* const from =
              params_.cache.key(__shfl_sync(kAllLanes, page, lane), __shfl_sync(kAllLanes, offset, lane));
          char* const chunk = shared_.keys(at_).data + Shared<T>::Tile::chunk_offset(first + lane, lane_index() / 4);
          copy_small_async<4>(chunk + lane_index() % 4 * 4, from + lane_index() * 4, true);
        }
      }
      shared_->key_ring.full(at_).arrive_after_copies();
    }
  }

  const ScoreParams& params_;
  const ScoreMaps<TensorMap>& maps_;
  Shared<T> shared_;
  Cursor<2> q_at_;
  Cursor<T.stages> at_;
  const i32* table_ = nullptr;
  i32 end_ = 0;
};

}  // namespace ridgeline::indexer
