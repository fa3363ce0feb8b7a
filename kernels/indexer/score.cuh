// score[token, key] = scale[key] * sum over heads of weight[token, head] * relu(q[token, head] . key)
//
//   role      warps   waits for        signals
//   consumer  4 each  q and keys full  both free
//   loader    1       q and keys free  both full
//
// Keys lie on wgmma's M and heads on its N, as in DeepGEMM, so the sum over heads stays within a quad. Its order is the
// same in every tiling, and so are a score's bits.
#pragma once

#include "indexer/score_loader.cuh"

namespace ridgeline::indexer {

template <ScoreTiling T>
class Scorer {
 public:
  RIDGELINE_DEVICE Scorer(const ScoreParams& params, Shared<T> shared, int index)
      : params_(params), shared_(shared), index_(index) {}

  RIDGELINE_DEVICE void run() {
#pragma unroll 1
    for (WorkRange work(shared_.steps(), params_); work.has_more(); ++work, ++q_at_) {
      begin_group(work);
      if (T.shares_keys && uniform(queries_left_) <= 0) {
        skip_steps(work.steps());
      } else if constexpr (T.parts() == 1) {
        take_steps(work.steps());
      } else {
        overlap_steps(work.steps());
      }
      shared_->q_ring.release(q_at_);
    }
  }

 private:
  static constexpr int kTileKeys = 64;
  static constexpr int kTiles = T.shares_keys ? kStageKeys / kTileKeys : 1;
  static constexpr int kPartQueries = T.queries / T.parts();
  using Acc = Accumulator<kPartQueries * T.heads>;

  [[nodiscard]] RIDGELINE_DEVICE int first_query() const { return T.shares_keys ? index_ * T.queries : 0; }
  [[nodiscard]] RIDGELINE_DEVICE int first_key() const { return T.shares_keys ? 0 : index_ * kTileKeys; }
  /// After the sum in a quad, a lane has one of its two keys for every other query.
  [[nodiscard]] RIDGELINE_DEVICE int own_key() const { return first_key() + accumulator_row(lane_index() % 2); }
  RIDGELINE_DEVICE static int own_query() { return lane_index() / 2 % 2; }

  RIDGELINE_DEVICE void begin_group(const WorkRange& work) {
    const Rows& rows = params_.rows;
    const i32 row = work.row() + first_query();
#pragma unroll
    for (int query = 0; query < T.queries; ++query) {
      const float* const own =
          params_.weights + (rows.first_token + min(row + query, rows.count - 1)) * params_.weights_stride;
#pragma unroll
      for (int n8 = 0; n8 < T.heads / 8; ++n8)
        weights_[query][n8] = *reinterpret_cast<const float2*>(own + 8 * n8 + quad_column());
    }
    queries_left_ = Group::at(rows, work.row(), T.block_queries()).rows - first_query() - own_query();
    out_ = rows.scores + (row + own_query()) * rows.scores_stride + work.first_key() + own_key();
    shared_->q_ring.wait_full(q_at_);
  }

  RIDGELINE_DEVICE void skip_steps(i32 count) {
    for (; count > 0; --count, ++at_) {
      shared_->key_ring.wait_full(at_);
      shared_->key_ring.release(at_);
    }
  }

  RIDGELINE_DEVICE void wait_for_keys(Cursor<T.stages> at) const {
    shared_->key_ring.wait_full(at);
    if (params_.box_shift < 0) fence_for_async_readers();
  }

  [[nodiscard]] RIDGELINE_DEVICE float scale_of(int tile) const {
    return shared_.scales(at_)[tile * kTileKeys + own_key()] / 2;  // `sum_heads` gives twice the sum.
  }

  RIDGELINE_DEVICE void take_steps(i32 count) {
#pragma unroll 1
    for (; count > 0; --count, ++at_, out_ += kStageKeys) {
      wait_for_keys(at_);
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        Acc acc;
        issue(acc, shared_.keys(at_), tile);
        const float scale = scale_of(tile);
        wait_for(acc);
        if (tile + 1 == kTiles) shared_->key_ring.release(at_);
        finish(acc, scale, tile);
      }
    }
  }

  /// Two accumulators take turns, so that one's wgmma run while the other's sums are made. Nothing is in flight where
  /// the loop repeats, or the assembler would serialise them all.
  RIDGELINE_DEVICE void overlap_steps(i32 count) {
    constexpr int kUnits = kTiles * T.parts();
    Acc acc[T.parts()];
    wait_for_keys(at_);
    issue(acc[0], shared_.keys(at_), 0);
    wait_for(acc[0]);
#pragma unroll 1
    for (; count > 0; --count, ++at_, out_ += kStageKeys) {
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        const float scale = scale_of(unit / T.parts());
        if (unit + 1 < kUnits) {
          issue(acc[(unit + 1) % 2], shared_.keys(at_), unit + 1);
        } else {
          // After the last step q stands in for the keys, which needs no branch.
          wait_for_keys(count > 1 ? at_.next() : at_);
          shared_->key_ring.release(at_);
          issue(acc[0], count > 1 ? shared_.keys(at_.next()) : shared_.q(q_at_), 0);
        }
        finish(acc[unit % 2], scale, unit);
        wait_for(acc[(unit + 1) % 2]);
      }
    }
  }

  RIDGELINE_DEVICE static void wait_for(Acc& acc) {
    cute::warpgroup_wait<0>();
    pin(acc);
  }

  /// A unit is one m64 tile of keys against one part of the queries.
  RIDGELINE_DEVICE void issue(Acc& acc, typename Shared<T>::Tile stage, int unit) const {
    constexpr int kStep = Element(Element::e4m3).k();
    const auto keys = stage.view().at(first_key() + unit / T.parts() * kTileKeys, 0);
    const auto q = shared_.q(q_at_).view().at((first_query() + unit % T.parts() * kPartQueries) * T.heads, 0);
    pin(acc);
    cute::warpgroup_arrive();
#pragma unroll
    for (int column = 0; column < kKeyBytes; column += kStep)
      wgmma(acc, keys.at(0, column), q.at(0, column), column > 0);
    cute::warpgroup_commit_batch();
  }

  RIDGELINE_DEVICE void finish(const Acc& acc, float scale, int unit) const {
    const int first = unit % T.parts() * kPartQueries;
    float sums[kPartQueries][2];
    sum_heads(sums, acc, first);
    store(sums, scale, first, unit / T.parts() * kTileKeys);
  }

  /// x + |x| is exactly twice the ReLU, and Hopper adds at twice the rate at which it takes a maximum.
  RIDGELINE_DEVICE void sum_heads(float (&sums)[kPartQueries][2], const Acc& acc, int first) const {
#pragma unroll
    for (int n8 = 0; n8 < T.heads / 8; ++n8) {
#pragma unroll
      for (int index = 0; index < 2 * kPartQueries; ++index) {
        const float* const dots = &acc[index / 2 * T.heads / 2 + 4 * n8 + index % 2 * 2];
        const float2 weights = weights_[first + index / 2][n8];
        float& sum = sums[index / 2][index % 2];
        sum = fmaf(dots[0] + fabsf(dots[0]), weights.x, n8 == 0 ? 0 : sum);
        sum = fmaf(dots[1] + fabsf(dots[1]), weights.y, sum);
      }
    }
    pin(sums);
  }

  /// The lower of two lanes gets the sum of their `first`, and the upper that of their `second`.
  RIDGELINE_DEVICE static float add_across(float first, float second, int distance) {
    const bool is_upper = (lane_index() & distance) != 0;
    return (is_upper ? second : first) + __shfl_xor_sync(kAllLanes, is_upper ? first : second, distance);
  }

  RIDGELINE_DEVICE void store(const float (&sums)[kPartQueries][2], float scale, int first, int key) const {
#pragma unroll
    for (int query = 0; query < kPartQueries; query += 2) {
      const bool is_pair = query + 1 < kPartQueries;
      const float even = add_across(sums[query][0], sums[query][1], 1);
      const float odd = is_pair ? add_across(sums[query + 1][0], sums[query + 1][1], 1) : even;
      const float score = add_across(even, odd, 2) * scale;
      store_if(out_ + (first + query) * params_.rows.scores_stride + key, score,
               first + query < queries_left_ && (is_pair || own_query() == 0));
    }
  }

  /// A branch here would serialise the wgmma around it.
  RIDGELINE_DEVICE static void store_if(float* to, float value, bool wanted) {
    asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.f32 [%0], %1;}" ::"l"(to), "f"(value),
                 "r"(static_cast<u32>(wanted)));
  }

  const ScoreParams& params_;
  Shared<T> shared_;
  int index_;
  Cursor<2> q_at_;
  Cursor<T.stages> at_;
  float2 weights_[T.queries][T.heads / 8];
  float* out_ = nullptr;
  i32 queries_left_ = 0;
};

/// The first keys are three dependent loads away: lengths, table, keys. This brings the second into L2 beside the
/// first.
RIDGELINE_DEVICE void prefetch_table(const ScoreParams& params) {
  constexpr u32 kLineEntries = kLineBytes / sizeof(i32);
  const Rows& rows = params.rows;
  const u32 lines = ceil_div<u32>(params.cache.page_size.quotient(rows.width), kLineEntries);
  const u32 line = lane_index() * gridDim.x + blockIdx.x;
  if (lines > 0 && line / lines < rows.queries.requests)
    prefetch_to_l2(rows.table + line / lines * rows.table_stride + line % lines * kLineEntries);
}

template <ScoreTiling T>
__global__ void __launch_bounds__(T.threads(), 1)
    score(const __grid_constant__ ScoreParams params, const __grid_constant__ ScoreMaps<TensorMap> maps) {
  RIDGELINE_MARK_KERNEL();
  constexpr int kConsumerWarps = kConsumers * kGroupWarps;
  const Shared<T> shared{dynamic_shared_memory()};
  const int warp = uniform(static_cast<int>(threadIdx.x / kWarp));
  if (threadIdx.x == 7 * kWarp) {
    shared->q_ring.init(1, kConsumerWarps);
    shared->key_ring.init(1, kConsumerWarps);
  }
  if (warp == kConsumerWarps && lane_index() < 2) prefetch_descriptor((&maps.q)[lane_index()]);
  warm_constants(params);
  wait_for_earlier_kernels();
  if (warp == kConsumerWarps) prefetch_table(params);
  count_steps<T.block_queries(), T.threads()>(params.rows, shared.steps());
  publish_barriers<1>();

  if (warp >= kConsumerWarps) {
    if constexpr (T.trades_registers()) set_registers<168, 24>();
    if (warp == kConsumerWarps) {
      RIDGELINE_MARK_ROLE("loader");
      Loader<T>(params, maps, shared).run();
    }
  } else {
    if constexpr (T.trades_registers()) set_registers<168, 240>();
    RIDGELINE_MARK_ROLE("scorer");
    Scorer<T>(params, shared, warp / kGroupWarps).run();
  }
}

}  // namespace ridgeline::indexer
