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

#include "mla/output.cuh"
#include "mla/sparse_sources.cuh"

namespace ridgeline::mla {

/// The consumer warpgroup's work on one split: both products and the online softmax.
template <Tiling T>
class Consumer {
 public:
  RIDGELINE_DEVICE Consumer(const ParamsOf<T>& params, Shared<T> shared, const SplitInfo& split, KvTile<T> queries)
      : params_(params),
        shared_(shared),
        split_(split),
        queries_(queries),
        own_limit_(split.limit(params, row(own()))),
        unmasked_end_(uniform(own_limit_)) {
#pragma unroll
    for (float& row_max : row_max_) row_max = kNoScore;
  }

  RIDGELINE_DEVICE void attend(Cursor<T.stages> at, i32 first_token, Gaps gaps, float scale) {
    const KvTile<T> tile = shared_.stage(at);
    float scores[kEntries];
    multiply(scores, [&] {
      const auto keys = tile.view();
      const auto queries = queries_.view();
#pragma unroll
      for (int step = 0; step < T.steps(); ++step) {
        wgmma(scores, keys.at(0, step * kStepColumns), queries.at(0, step * kStepColumns), step > 0);
      }
    });
    const bool masked = T.sparse ? gaps.any() : first_token < split_.begin || first_token + T.tokens > unmasked_end_;
    const bool first = first_token <= split_.begin;
    for_each_entry([&](int e, int) { scores[e] = __fmul_rn(scores[e], scale); });
    if (masked) {
      const u32 hidden = T.sparse ? hidden_entries(gaps) : hidden_entries(first_token);
      for_each_entry([&](int e, int) { scores[e] = (hidden >> e & 1) != 0 ? -kInfinity : scores[e]; });
    }
    if (first || needs_true_max(params_) || !try_old_max(scores, tile)) {
      raise_max(scores, first);
      float row_sums[kRowsPerThread];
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
    for (int i = 0; i < kRowsPerThread; ++i) factor[i] = of_row(i, own_factor);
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
    const int own_row = row(own());
    if (warp() != 0 || lane_index() % (kWarp / kRowsPerThread) >= 4 || !destination.has(own_row)) return;
    destination.write_lse(own_row, result.log2_sum);
    destination.write_max(own_row, own_max_ + kHeadroom<T.bf16>);
    if (destination.whole()) return;
    const float stored_factor = __fdividef(result.normalise, own_factor);
    destination.scale(own_row, 0).factor = destination.scale(own_row, 1).factor = stored_factor;
  }

 private:
  static constexpr int kEntries = T.rows / 2;        // A thread has this many entries of an accumulator.
  static constexpr int kRowsPerThread = T.rows / 4;  // wgmma spreads N over the four lanes of a quad.

  RIDGELINE_DEVICE static int row(int i) { return i / 2 * 8 + lane_index() % 4 * 2 + i % 2; }
  /// The entry of row `i` in the first or second of the warp's two boxes.
  RIDGELINE_DEVICE static constexpr int entry(int i, int box) { return i / 2 * 4 + box * 2 + i % 2; }
  RIDGELINE_DEVICE static int warp() { return thread_in_group() / kWarp; }

  /// Eight lanes of each warp have entries of the same rows. Each lane looks after one of those rows.
  RIDGELINE_DEVICE static int own() { return lane_index() * kRowsPerThread / kWarp; }
  /// `value` as the lane that looks after row `i` has it.
  template <class Value>
  RIDGELINE_DEVICE static Value of_row(int i, Value value) {
    return __shfl_sync(kAllLanes, value, i * (kWarp / kRowsPerThread) + lane_index() % 4);
  }

  /// A bit for each entry whose row does not see its token.
  [[nodiscard]] RIDGELINE_DEVICE u32 hidden_entries(i32 first_token) const {
    u32 hidden = 0;
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) {
      const i32 limit = of_row(i, own_limit_);
#pragma unroll
      for (int box = 0; box < 2; ++box) {
        const i32 token =
            token_of_row<T>(first_token + (2 * warp() + box) * kAtomRows, lane_index() / 4, split_.begin, split_.end);
        if (token >= limit) hidden |= 1U << entry(i, box);
      }
    }
    return hidden;
  }

  RIDGELINE_DEVICE static u32 hidden_entries(Gaps gaps) {
    u32 hidden = 0;
#pragma unroll
    for (int box = 0; box < 2; ++box) {
      if (!gaps.has((2 * warp() + box) * kAtomRows + lane_index() / 4)) continue;
#pragma unroll
      for (int i = 0; i < kRowsPerThread; ++i) hidden |= 1U << entry(i, box);
    }
    return hidden;
  }

  /// The first half of a reduction of each row's values over the warpgroup. `gather` follows a barrier.
  template <class Combine>
  RIDGELINE_DEVICE void scatter(int channel, float (&values)[kRowsPerThread], Combine combine) const {
    // In each step a lane keeps half of its rows, and gives the other half away.
#pragma unroll
    for (int distance = kWarp / 2; distance >= 4; distance /= 2) {
      const int kept = kRowsPerThread * distance / kWarp;
      const bool upper = (lane_index() & distance) != 0;
#pragma unroll
      for (int i = 0; i < max(kept, 1); ++i) {
        const float given = upper ? values[i] : values[i + kept];
        values[i] = combine(upper ? values[i + kept] : values[i], __shfl_xor_sync(kAllLanes, given, distance));
      }
    }
    if (lane_index() % (kWarp / kRowsPerThread) < 4) {
      reinterpret_cast<float*>(&shared_->warp_values[channel][row(own())])[warp()] = values[0];
    }
  }

  /// The result for the lane's own row.
  template <class Combine>
  [[nodiscard]] RIDGELINE_DEVICE float gather(int channel, Combine combine) const {
    const float4 values = shared_->warp_values[channel][row(own())];
    return combine(combine(values.x, values.y), combine(values.z, values.w));
  }

  /// Writes the tile's probabilities relative to the old row max, and says whether they will do.
  RIDGELINE_DEVICE bool try_old_max(const float (&scores)[kEntries], KvTile<T> tile) {
    float exponents[kEntries];
    for_each_entry([&](int e, int i) { exponents[e] = scores[e] - row_max_[i]; });
    float row_sums[kRowsPerThread];
    write_probs(exponents, row_sums, tile);
    float largest = 0;
#pragma unroll
    for (const float sum : row_sums) largest = fmaxf(largest, sum);
    if (any_in_group(kSoftmaxBarrier, largest > kMaxLazySum<T.bf16>)) return false;
    add_to_row_sums(row_sums);
    return true;
  }

  RIDGELINE_DEVICE void add_to_row_sums(const float (&row_sums)[kRowsPerThread]) {
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) row_sum_[i] = __fadd_rn(row_sum_[i], row_sums[i]);
  }

  /// Brings the row max up to the tile's largest scores, and turns the scores into exponents. A row that could have
  /// kept its old max does, so that its bits do not depend on which rows share its block.
  RIDGELINE_DEVICE void raise_max(float (&scores)[kEntries], bool first) {
    float tile_max[kRowsPerThread];
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) tile_max[i] = fmaxf(scores[entry(i, 0)], scores[entry(i, 1)]);
    scatter(0, tile_max, Max{});
    sync_group(kSoftmaxBarrier);
    const float largest = gather(0, Max{});
    const bool keeps = !first && !needs_true_max(params_) && largest - own_max_ <= kMaxLazyExponent<T.bf16>;
    const float row_max = keeps ? own_max_ : fmaxf(own_max_, largest - kHeadroom<T.bf16>);
    if (!first) {
      const float own_rescale = fast_exp2(own_max_ - row_max);
      float rescale[kRowsPerThread];
#pragma unroll
      for (int i = 0; i < kRowsPerThread; ++i) {
        rescale[i] = of_row(i, own_rescale);
        row_sum_[i] *= rescale[i];
      }
      for_each_acc([&](float& sum, int i) { sum *= rescale[i]; });
    }
    own_max_ = row_max;
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) row_max_[i] = of_row(i, row_max);
    for_each_entry([&](int e, int i) { scores[e] -= row_max_[i]; });
  }

  /// A warp's probabilities replace the rope values of its own tokens, which no other warp reads.
  RIDGELINE_DEVICE static void write_probs(float (&exponents)[kEntries], float (&row_sums)[kRowsPerThread],
                                           KvTile<T> tile) {
    float probs[kEntries];
    for_each_entry([&](int e, int) { probs[e] = fast_exp2(exponents[e]); });
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) row_sums[i] = probs[entry(i, 0)] + probs[entry(i, 1)];
    char* const to = tile.data + T.rope_offset() + (2 * warp() + lane_index() / 8 % 2) * T.box_bytes() +
                     lane_index() % 8 * kChunkBytes;
#pragma unroll
    for (int e = 0; e < kEntries; e += 4) {
      store_matrices_transposed(to + ProbabilityTile<T>::offset(2 * e, 0), pack(probs[e], probs[e + 1], T.bf16),
                                pack(probs[e + 2], probs[e + 3], T.bf16));
    }
    fence_for_async_readers();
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
    scatter(0, row_sum_, Add{});
    scatter(1, bounds, Max{});
    sync_group(kSoftmaxBarrier);
    const RowResult result = destination.result(row(own()), own_max_, gather(0, Add{}));
    return {result, whole ? result.normalise : partial_gain(gather(1, Max{}))};
  }

  template <bool Bf16>
  RIDGELINE_DEVICE void stage_rows(const float (&factor)[kRowsPerThread]) const {
    char* const to = queries_.data + queries_.chunk_offset(lane_index() % 8, 2 * warp() + lane_index() / 8 % 2);
#pragma unroll
    for (int atom = 0; atom < T.latent_atoms(); ++atom) {
#pragma unroll
      for (int i = 0; i < kRowsPerThread; i += 2) {
        const auto pair = [&](int box) {
          return pack(acc_[atom][entry(i, box)] * factor[i], acc_[atom][entry(i + 1, box)] * factor[i + 1], Bf16);
        };
        store_matrices_transposed(to + i / 2 * T.box_bytes() + atom * kAtomBytes, pair(0), pair(1));
      }
    }
  }

  /// Calls `visit` with each entry of an accumulator and its row.
  template <class Visit>
  RIDGELINE_DEVICE static void for_each_entry(Visit visit) {
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) {
      visit(entry(i, 0), i);
      visit(entry(i, 1), i);
    }
  }

  template <class Visit>
  RIDGELINE_DEVICE void for_each_acc(Visit visit) {
#pragma unroll
    for (auto& sums : acc_) for_each_entry([&](int e, int i) { visit(sums[e], i); });
  }

  const ParamsOf<T>& params_;
  Shared<T> shared_;
  const SplitInfo& split_;
  KvTile<T> queries_;
  i32 own_limit_;
  i32 unmasked_end_;  ///< This is the limit of row 0, which no other row's is below.
  float own_max_ = kNoScore;
  float row_max_[kRowsPerThread];
  float row_sum_[kRowsPerThread] = {};          ///< It covers only this thread's own tokens.
  float acc_[T.latent_atoms()][kEntries] = {};  // (atom, entry)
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
