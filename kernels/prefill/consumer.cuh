// A consumer warpgroup: 64 rows of each work tile, through QK, the softmax and PV.
//
// The two consumers take turns on the tensor cores, as in FlashAttention-3. A turn is PV of one tile and QK of the
// next, and the softmax runs during the other's turn. The next tile may be the first of a new work tile, so the tensor
// cores do not drain between work tiles.
#pragma once

#include "prefill/output.cuh"

namespace ridgeline::prefill {

template <Tiling T>
class Consumer {
 public:
  RIDGELINE_DEVICE Consumer(const Params& params, Shared<T> shared, int warp)
      : params_(params), shared_(shared), warp_(warp), index_(warp / kGroupWarps) {}

  RIDGELINE_DEVICE void run() {
    wait_for_earlier_kernels();
    if (!begin_work_tile()) return;
    if (index_ == 1) pass_turn();
    take_turn<false>(false);
    wait_for_scores();
#pragma unroll 1
    for (bool has_more = true; has_more;) {
      softmax_.reset();
      mask_scores();
      raise_max<false>();
      bool adds = false;
#pragma unroll 1
      for (; --tiles_left_ > 0; adds = true) {
        key_ -= T.block_n;
        take_turn<true>(adds);
        wait_for_scores();
        mask_scores();
        if (!softmax_.try_old_max(scores_, params_.scale, Probabilities<false>{*this})) raise_max<true>();
      }
      ++work_at_;
      has_more = begin_work_tile();
      take_turn<true>(adds, has_more);
      Output<T>(acc_, softmax_).finish(params_, shared_->work[work_at_.previous().slot()], shared_, warp_);
      shared_->work_ring.release(work_at_.previous());
      wait_for_scores(has_more);
    }
    if (index_ == 0) wait_for_turn();
  }

 private:
  static constexpr Element kElement = T.bf16;
  static constexpr int kStep = kElement.k();

  /// Where the softmax puts a tile.
  template <bool Rescales>
  struct Probabilities {
    Consumer& consumer;

    RIDGELINE_DEVICE void write_rescale(float first, float second) const {
      if constexpr (Rescales) {
        for_each_in_row(consumer.acc_, 0, [&](float& entry) { entry *= first; });
        for_each_in_row(consumer.acc_, 1, [&](float& entry) { entry *= second; });
      }
    }

    RIDGELINE_DEVICE float2 write_probs(auto exponent) const {
      float sums[2];
#pragma unroll
      for (int pair = 0; pair < T.block_n / 4; ++pair) {
        const int half = pair % 2;
        const float first = fast_exp2(exponent(2 * pair, half));
        const float second = fast_exp2(exponent(2 * pair + 1, half));
        sums[half] = pair < 2 ? first + second : sums[half] + (first + second);
        consumer.probabilities_[pair / 4].words[pair % 4] = pack(first, second, T.bf16);
      }
      return {sums[0], sums[1]};
    }
  };

  [[nodiscard]] RIDGELINE_DEVICE const WorkTile& work() const { return shared_->work[work_at_.slot()]; }

  RIDGELINE_DEVICE bool begin_work_tile() {
    if (!shared_->has_work(work_at_)) return false;
    tiles_left_ = uniform(work().tiles);
    key_ = uniform(work().key);
    last_open_key_ = uniform(work().row + work().reach) + index_ * kConsumerRows - (T.block_n - 1);
    shared_->q_ring[index_].wait_full(q_at());
    const typename Shared<T>::QTile q = shared_.q(index_);
    const u32 thread = opaque(thread_in_group());
    const int offset = q.chunk_offset(thread / kWarp * 16 + thread % 16, thread / 16 % 2);
#pragma unroll
    for (int step = 0; step < T.q_registers / kStep; ++step)
      load_matrices(q_[step].words, q.chunk_after(offset, step * kStep));
    if constexpr (!T.keeps_q_in_shared()) shared_->q_ring[index_].release(q_at());
    return true;
  }

  [[nodiscard]] RIDGELINE_DEVICE Cursor<1> q_at() const {
    return work_at_.slot() % 2 == 0 ? Cursor<1>{} : Cursor<1>{}.next();
  }

  RIDGELINE_DEVICE void wait_for_turn() const { wait_for_other_groups<kConsumers>(1 + index_); }
  RIDGELINE_DEVICE void pass_turn() const { signal_other_groups<kConsumers>(2 - index_); }

  /// Returns when PV has ended. `adds` is false for a work tile's first. After the last work tile there are no keys,
  /// and QK runs on stale ones, since a branch around it would serialise the wgmma.
  template <bool Pv>
  RIDGELINE_DEVICE void take_turn(bool adds, bool has_keys = true) {
    if (has_keys && params_.mask != nullptr) load_mask();
    if constexpr (Pv) shared_->v_ring.wait_full(v_at_);
    if (has_keys) shared_->k_ring.wait_full(k_at_);
    // Otherwise the descriptors of all q's steps are kept in registers.
    const auto q = shared_.q(T.keeps_q_in_shared() ? uniform(static_cast<int>(opaque(index_))) : 0).view();
    wait_for_turn();
    if constexpr (Pv) pin(acc_);
    cute::warpgroup_arrive();
    if constexpr (Pv) issue_pv(adds);
    issue_qk(q);
    pass_turn();
    if constexpr (Pv) {
      cute::warpgroup_wait<1>();
      pin(acc_);
      shared_->v_ring.release(v_at_);
      ++v_at_;
    }
  }

  RIDGELINE_DEVICE void wait_for_scores(bool has_keys = true) {
    cute::warpgroup_wait<0>();
    pin(scores_);
    if (!has_keys) return;
    shared_->k_ring.release(k_at_);
    ++k_at_;
    if (T.keeps_q_in_shared() && tiles_left_ == 1) shared_->q_ring[index_].release(q_at());
  }

  RIDGELINE_DEVICE void issue_pv(bool adds) {
    const auto v = shared_.v(v_at_.slot()).template view<Major::MN>();
#pragma unroll
    for (int step = 0; step < T.block_n / kStep; ++step)
      wgmma(acc_, probabilities_[step], v.at(step * kStep, 0), adds || step > 0);
    cute::warpgroup_commit_batch();
  }

  RIDGELINE_DEVICE void issue_qk(auto q) {
    const auto k = shared_.k(k_at_.slot()).view();
#pragma unroll
    for (int column = 0; column < T.qk_width; column += kStep) {
      if (column < T.q_registers) {
        wgmma(scores_, q_[column / kStep], k.at(0, column), column > 0);
      } else {
        wgmma(scores_, q.at(0, column), k.at(0, column), column > 0);
      }
    }
    cute::warpgroup_commit_batch();
  }

  [[nodiscard]] RIDGELINE_DEVICE i32 own_row(int half) const {
    return work().row + warp_ * kWarpRows + half * kAtomRows + lane_index() / 4;
  }

  RIDGELINE_DEVICE void load_mask() {
    const i64 first = i64{work().k_tile + work().tiles - tiles_left_} * params_.batch.queries.tokens + work().q_start;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const i32 row = own_row(half);
      visible_[half] = row < 0 ? 0 : params_.mask[(first + row) * kMaskWords + lane_index() % 4];
    }
  }

  /// The bits of those of the thread's scores in a row that lie before `column`.
  RIDGELINE_DEVICE static u32 columns_before(i32 column) {
    const auto distance = static_cast<u32>(clamp(column - quad_column(), 0, T.block_n));
    return __funnelshift_lc(kAllLanes, 0, distance / 8 * 2 + min(distance % 8, 2U));
  }

  RIDGELINE_DEVICE void mask_scores() {
    if (params_.mask == nullptr) {
      if (key_ >= 0 && key_ <= last_open_key_) return;
#pragma unroll
      for (int half = 0; half < 2; ++half)
        visible_[half] = columns_before(own_row(half) + work().reach - key_ + 1) & ~columns_before(-key_);
    }
#pragma unroll
    for (int entry = 0; entry < T.block_n / 2; ++entry) {
      if ((visible_[entry / 2 % 2] >> (entry / 4 * 2 + entry % 2) & 1) == 0) scores_[entry] = -kInfinity;
    }
  }

  template <bool Rescales>
  RIDGELINE_DEVICE void raise_max() {
#pragma unroll
    for (float& score : scores_) score *= params_.scale;
    softmax_.raise_max(scores_, Probabilities<Rescales>{*this});
  }

  const Params& params_;
  Shared<T> shared_;
  int warp_;
  int index_;
  Cursor<kWorkSlots> work_at_;
  Cursor<T.k_stages> k_at_;
  Cursor<T.v_stages> v_at_;
  i32 tiles_left_;
  i32 key_;
  i32 last_open_key_;  ///< The causal mask hides nothing in a tile that starts here or earlier.
  u32 visible_[2];

  OnlineSoftmax<T.bf16, false> softmax_;
  Fragment<kElement> q_[max(T.q_registers / kStep, 1)];
  Accumulator<T.block_n> scores_;
  Fragment<kElement> probabilities_[T.block_n / kStep];
  Accumulator<T.v_width> acc_;
};

}  // namespace ridgeline::prefill
