// MLA decode for up to 32 query rows. Tokens lie on wgmma's M and rows on its N, so no row is padding:
//
//   scores' [64 tokens, rows] = tile [64 tokens, width] . q' [width, rows]
//   out'    [latent, rows]   += tile' [latent, 64 tokens] . P' [64 tokens, rows]
//
//   role      warps   waits for                    signals
//   loader    4 or 8  query_ring free, ring free   query_ring full, ring full
//   consumer  4       query_ring full, ring full   query_ring free, ring free
//
// A tile's arithmetic takes about a third of the time that an SM needs to get it from DRAM, so one warpgroup does it
// all, step after step.
#pragma once

#include "mla/transposed_softmax.cuh"

namespace ridgeline::mla {

/// The consumer warpgroup's work on one split: both products and the online softmax.
template <Tiling T>
class Consumer {
 public:
  RIDGELINE_DEVICE Consumer(const ParamsOf<T>& params, Shared<T> shared, const SplitInfo& split, KvTile<T> queries)
      : params_(params), shared_(shared), split_(split), queries_(queries), softmax_(params, split) {
#pragma unroll
    for (float& row_max : row_max_) row_max = kNoScore;
  }

  RIDGELINE_DEVICE void attend(Cursor<T.stages> at, i32 first_token, Gaps gaps, float scale) {
    const KvTile<T> tile = shared_.stage(at);
    Entries scores;
    multiply(scores, [&] {
      const auto keys = tile.view();
      const auto queries = queries_.view();
#pragma unroll
      for (int step = 0; step < T.steps(); ++step) {
        wgmma(scores, keys.at(0, step * kStepColumns), queries.at(0, step * kStepColumns), step > 0);
      }
    });
    const bool first = first_token <= split_.begin;
    Rows::for_each_entry([&](int e, int, int) { scores[e] = __fmul_rn(scores[e], scale); });
    softmax_.mask(scores, params_, split_, first_token, gaps);
    if (first || needs_true_max(params_) || !try_old_max(scores, tile)) {
      softmax_.raise_max(scores, shared_->warp_values[0], first, !needs_true_max(params_), [&](int i, float factor) {
#pragma unroll
        for (auto& sums : acc_) {
          sums[Rows::entry(i, 0)] *= factor;
          sums[Rows::entry(i, 1)] *= factor;
        }
      });
#pragma unroll
      for (int i = 0; i < kRowsPerThread; ++i) row_max_[i] = Rows::of_row(i, softmax_.own_max);
      OfRows row_sums;
      write_probs(scores, row_sums, tile);
      add_to_row_sums(row_sums);
      sync_group(kSoftmaxBarrier);
    }
    multiply(acc_, [&] {
      const auto values = tile.template view<Major::MN>();
      const auto probs = ProbabilityTile<T>{tile.data + T.rope_offset()}.view();
#pragma unroll
      for (int token = 0; token < T.tokens; token += kStepColumns) {
#pragma unroll
        for (int atom = 0; atom < T.latent_atoms(); ++atom) {
          wgmma(acc_[atom], values.at(token, atom * kAtomColumns), probs.at(0, token), true);
          if (T.refills_by_rounds() && token > 0 && atom + 1 == T.latent_atoms() / 2) {
            cute::warpgroup_commit_batch();
            cute::warpgroup_wait<1>();
            shared_->round_free[at.slot()][token / kStepColumns - 1].arrive_if(true);
          }
        }
        if (T.refills_by_rounds() && token + kStepColumns < T.tokens) cute::warpgroup_commit_batch();
      }
    });
  }

  /// Writes the rows, by way of the query buffer, where they are turned the right way round.
  RIDGELINE_DEVICE void finish() {
    RIDGELINE_MARK_SPAN("epilogue");
    const Destination<T> destination{params_, split_};
    const auto [result, own_factor] = reduce_rows(destination);
    float factor[kRowsPerThread];
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) factor[i] = Rows::of_row(i, {own_factor});
    if (destination.bf16()) {
      stage_rows<true>(factor);
    } else {
      stage_rows<false>(factor);
    }
    sync_group(kSoftmaxBarrier);
    const int chunk = thread_in_group() % kOctet;
#pragma unroll
    for (int first = 0; first < T.rows; first += kGroupOctets) {
      const int row = first + thread_in_group() / kOctet;
      if (row >= T.rows || !destination.has(row)) continue;
      const char* const from = queries_.data + queries_.chunk_offset(row, chunk);
      uint4 values[T.latent_atoms()];
#pragma unroll
      for (int atom = 0; atom < T.latent_atoms(); ++atom) {
        values[atom] = *reinterpret_cast<const uint4*>(from + atom * kAtomBytes);
      }
      auto* const to = reinterpret_cast<uint4*>(destination.values(row)) + chunk;
#pragma unroll
      for (int atom = 0; atom < T.latent_atoms(); ++atom) to[atom * kOctet] = values[atom];
    }
    const int own_row = Rows::own_row(0);
    if (Rows::warp() != 0 || !Rows::speaks_for_own_rows() || !destination.has(own_row)) return;
    destination.write_lse(own_row, result.log2_sum);
    destination.write_max(own_row, softmax_.own_max[0] + kHeadroom<T.bf16>);
    if (destination.whole()) return;
    const float stored_factor = __fdividef(result.normalise, own_factor);
    destination.scale(own_row, 0).factor = destination.scale(own_row, 1).factor = stored_factor;
  }

 private:
  using Rows = TransposedRows<T.rows>;
  using Entries = typename Rows::Entries;
  using OfRows = typename Rows::OfRows;
  static constexpr int kRowsPerThread = Rows::kRowsPerThread;
  static_assert(Rows::kOwnRows == 1);

  /// Writes the tile's probabilities relative to the old row max, and says whether they will do.
  RIDGELINE_DEVICE bool try_old_max(const Entries& scores, KvTile<T> tile) {
    OfRows row_sums;
    write_probs(scores, row_sums, tile);
    float largest = 0;
#pragma unroll
    for (const float sum : row_sums) largest = fmaxf(largest, sum);
    if (any_in_group(kSoftmaxBarrier, largest > kMaxLazySum<T.bf16>)) return false;
    add_to_row_sums(row_sums);
    return true;
  }

  RIDGELINE_DEVICE void add_to_row_sums(const OfRows& row_sums) {
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) softmax_.row_sum[i] = __fadd_rn(softmax_.row_sum[i], row_sums[i]);
  }

  /// A warp's probabilities replace the rope values of its own tokens, which no other warp reads.
  RIDGELINE_DEVICE void write_probs(const Entries& scores, OfRows& row_sums, KvTile<T> tile) const {
    Entries probs;
    Rows::for_each_entry([&](int e, int i, int) { probs[e] = fast_exp2(scores[e] - row_max_[i]); });
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) row_sums[i] = probs[Rows::entry(i, 0)] + probs[Rows::entry(i, 1)];
    Rows::template store<T.bf16>(ProbabilityTile<T>{tile.data + T.rope_offset()}, probs);
  }

  /// This describes the lane's own row.
  struct Finished {
    RowResult result;
    float factor;  ///< Its accumulator is stored times this.
  };

  RIDGELINE_DEVICE Finished reduce_rows(const Destination<T>& destination) {
    const bool whole = destination.whole();
    float bounds[kRowsPerThread] = {};
    for_each_acc([&](float sum, int i) { bounds[i] += fabsf(sum); });
    auto& [sums, largest] = shared_->warp_values;
    Rows::scatter(sums, softmax_.row_sum, Add{});
    Rows::scatter(largest, bounds, Max{});
    sync_group(kSoftmaxBarrier);
    const int row = Rows::own_row(0);
    const RowResult result = destination.result(row, softmax_.own_max[0], Rows::gather(sums, row, Add{}));
    return {result, whole ? result.normalise : partial_gain(Rows::gather(largest, row, Max{}))};
  }

  template <bool Bf16>
  RIDGELINE_DEVICE void stage_rows(const float (&factor)[kRowsPerThread]) const {
    char* const to = queries_.data + queries_.chunk_offset(lane_index() % 8, 2 * Rows::warp() + lane_index() / 8 % 2);
#pragma unroll
    for (int atom = 0; atom < T.latent_atoms(); ++atom) {
#pragma unroll
      for (int i = 0; i < kRowsPerThread; i += 2) {
        const auto pair = [&](int box) {
          return pack(acc_[atom][Rows::entry(i, box)] * factor[i], acc_[atom][Rows::entry(i + 1, box)] * factor[i + 1],
                      Bf16);
        };
        store_matrices_transposed(to + i / 2 * T.box_bytes() + atom * kAtomBytes, pair(0), pair(1));
      }
    }
  }

  template <class Visit>
  RIDGELINE_DEVICE void for_each_acc(Visit visit) {
#pragma unroll
    for (auto& sums : acc_) Rows::for_each_entry([&](int e, int i, int) { visit(sums[e], i); });
  }

  const ParamsOf<T>& params_;
  Shared<T> shared_;
  const SplitInfo& split_;
  KvTile<T> queries_;
  TransposedSoftmax<T, T.bf16> softmax_;
  OfRows row_max_;
  Entries acc_[T.latent_atoms()] = {};
};

template <Tiling T>
RIDGELINE_DEVICE void run_consumer(const ParamsOf<T>& params, Shared<T> shared) {
  const float scale = score_scale<T>(params);
  Cursor<T.stages> at;
  Cursor<T.query_buffers()> query_at;
  for (u32 index = 0;; ++index, ++query_at) {
    shared->query_ring.wait_full(query_at);
    const SplitInfo split = shared.split_info(index);
    const i32 tiles = uniform(split.tiles.count);
    if (tiles == 0) return;
    fence_for_async_readers();
    Consumer<T> consumer(params, shared, split, shared.queries(query_at.slot()));
    for (i32 tile = 0; tile < tiles; ++tile, ++at) {
      shared->ring.wait_full(at);
      if constexpr (T.readers_fence()) fence_for_async_readers();
      const Gaps gaps = Gaps::of(shared, at);
      if (!T.sparse || uniform(!gaps.all())) {
        consumer.attend(at, split.tiles.start + tile * T.tokens, gaps, scale);
      } else if constexpr (T.refills_by_rounds()) {
        for (Barrier& round : shared->round_free[at.slot()]) round.arrive();
      }
      shared->ring.release(at);
    }
    consumer.finish();
    shared->query_ring.release(query_at);
  }
}

}  // namespace ridgeline::mla
