// MLA decode for 64 query rows a block, which lie on wgmma's M.
//
//   role    warps  holds in registers          waits for  signals
//   loader  4                                  ring free  ring full
//   QK      4      the queries and the scores  ring full  scored, and ring free for the queries
//   PV      2 x 4  half of the output each     scored     ring free
//
// With the queries in registers, the QK product reads half as much shared memory, and the ring gets their room. The QK
// warpgroup holds back `scored` for a tile until it has issued most of the next tile's product. The PV warpgroups'
// wgmma then runs during its next softmax, when the tensor cores would otherwise be idle.
#pragma once

#include "mla/output.cuh"
#include "mla/sparse_sources.cuh"

namespace ridgeline::mla {

template <Tiling T>
class QkWarpgroup {
 public:
  RIDGELINE_DEVICE QkWarpgroup(const ParamsOf<T>& params, Shared<T> shared) : params_(params), shared_(shared) {}

  RIDGELINE_DEVICE void run() {
    const float scale = score_scale<T>(params_);
    for (u32 index = 0;; ++index) {
      shared_->ring.wait_full(at_);
      const SplitInfo& split = shared_.split_info(index);
      if (uniform(split.tiles.count) == 0) return pass_on_the_end();
      take_queries();
      softmax_.reset();
      const i32 end = uniform(split.end);
      const i32 unmasked_end = uniform(split.limit(params_, 0));
      i32 token = uniform(split.tiles.start);
      bool holding = false;
      do {
        float scores[kEntries];
        score(scores, holding);
        // Either way starts with a barrier, so that no warp still reads the rope values, which the probabilities
        // replace.
        if constexpr (T.united) {
          take_united(scores, scale, !holding);
        } else {
          sync_group(kSoftmaxBarrier);
          const bool masked =
              !holding || (T.sparse ? uniform(Gaps::of(shared_, at_).any()) : token + T.tokens > unmasked_end);
          if (masked || (!kTracksLargest && needs_true_max(params_)) || !softmax_.try_old_max(scores, scale, *this)) {
#pragma unroll
            for (float& score : scores) score = __fmul_rn(score, scale);
            if constexpr (T.sparse) {
              if (masked) mask(scores, Gaps::of(shared_, at_), Gaps::of(shared_, at_));
            } else {
              if (masked) mask(scores, split, token, end);
            }
            softmax_.raise_max(scores, *this);
          }
        }
        fence_for_async_readers();
        __syncwarp();
        holding = true;
        token += T.tokens;
        ++at_;
      } while (token < end);
      finish_rows(split, shared_->normalise[index % kSplitsInFlight]);
      hand_over(at_.previous());
    }
  }

 private:
  static constexpr int kEntries = T.tokens / 2;
  /// Only a sparse call can ask for `max_logits`, and a staged tile leaves no registers to track it.
  static constexpr bool kTracksLargest = T.sparse && !T.staged();
  using Softmax = OnlineSoftmax<T.bf16, kTracksLargest>;
  friend Softmax;
  static constexpr int kStageRows = T.rows / T.query_stages();
  static constexpr int kAtomSteps = kAtomColumns / kStepColumns;
  static constexpr int kRegisterSteps = min(T.q_atoms * kAtomSteps, T.steps());
  /// The PV warpgroups need about as long to wake as the steps after this one take.
  static constexpr int kHandOverStep = T.steps() - 6;

  RIDGELINE_DEVICE void hand_over(Cursor<T.stages> at) const { shared_->scored[at.slot()].arrive(); }

  /// Moves the warp's 16 rows from the ring to registers, and what does not fit to the query buffer.
  RIDGELINE_DEVICE void take_queries() {
    if constexpr (T.query_stages() > 1) shared_->ring.wait_full(at_.next());
    const u32 thread = opaque(thread_in_group());
    const u32 row = thread / kWarp * 16 + thread % 16;
    const KvTile<T> stage = shared_.stage(row < kStageRows ? at_ : at_.next());
#pragma unroll
    for (int in_atom = 0; in_atom < kAtomSteps; ++in_atom) {
      const u32 chunk = 2 * in_atom + thread / 16 % 2;
      const char* const from = stage.data + stage.chunk_offset(row % kStageRows, chunk);
      char* const to = shared_.queries().data + shared_.queries().chunk_offset(row, chunk);
#pragma unroll
      for (int step = in_atom; step < T.steps(); step += kAtomSteps) {
        const int atom = step / kAtomSteps;
        if (step < kRegisterSteps) {
          load_matrices(queries_[step].words, from + atom * kAtomBytes);
        } else {
          *reinterpret_cast<uint4*>(to + (atom - T.q_atoms) * kAtomBytes) =
              *reinterpret_cast<const uint4*>(from + atom * kAtomBytes);
        }
      }
    }
    fence_for_async_readers();
    sync_group(kSoftmaxBarrier);
#pragma unroll
    for (int i = 0; i < T.query_stages(); ++i, ++at_) {
      // The PV warpgroups may still be writing the last split's rows, so this one releases the stage for both.
      hand_over(at_);
      shared_->ring.release(at_);
      shared_->ring.release(at_);
    }
  }

  RIDGELINE_DEVICE void pass_on_the_end() {
#pragma unroll
    for (int i = 0; i < T.query_stages(); ++i) ++at_;
    shared_->ring.wait_full(at_);
    hand_over(at_);
  }

  /// `holding` says that the tile before has not been handed over yet.
  RIDGELINE_DEVICE void score(float (&scores)[kEntries], bool holding) {
    if (holding && !shared_->ring.is_full(at_)) {
      hand_over(at_.previous());
      holding = false;
    }
    shared_->ring.wait_full(at_);
    if constexpr (T.readers_fence()) fence_for_async_readers();
    multiply(scores, [&] {
      const auto keys = shared_.stage(at_).view();
      const auto queries = shared_.queries().view();
#pragma unroll
      for (int step = 0; step < T.steps(); ++step) {
        if (step == kHandOverStep) shared_->scored[at_.previous().slot()].arrive_if(holding);
        if (step < kRegisterSteps) {
          wgmma(scores, queries_[step], keys.at(0, step * kStepColumns), step > 0);
        } else {
          wgmma(scores, queries.at(0, (step - kRegisterSteps) * kStepColumns), keys.at(0, step * kStepColumns), true);
        }
      }
    });
  }

  RIDGELINE_DEVICE void mask(float (&scores)[kEntries], const SplitInfo& split, i32 first_token, i32 end) const {
    const i32 limit[2] = {split.limit(params_, accumulator_row(0)), split.limit(params_, accumulator_row(1))};
#pragma unroll
    for (int e = 0; e < kEntries; ++e) {
      const i32 token = token_of_row<T>(first_token + e / 4 * kAtomRows, quad_column() + e % 2, split.begin, end);
      if (token >= limit[e / 2 % 2]) scores[e] = -kInfinity;
    }
  }

  /// Each of the thread's two rows has its gaps.
  RIDGELINE_DEVICE static void mask(float (&scores)[kEntries], Gaps first, Gaps second) {
    const Gaps own[] = {first.from(quad_column()), second.from(quad_column())};
#pragma unroll
    for (int e = 0; e < kEntries; ++e) {
      if (own[e / 2 % 2].has(e / 4 * kAtomRows + e % 2)) scores[e] = -kInfinity;
    }
  }

  /// Such a value spoils its token's scores, and so the rows that select it. Times a probability of 0, it would spoil
  /// those of the other query tokens too.
  RIDGELINE_DEVICE void clear_values_that_are_not_finite() const {
    constexpr u32 kExponent = T.bf16 ? 0x7f80 : 0x7c00;
    auto* const values = reinterpret_cast<u16*>(shared_.stage(at_).data);
#pragma unroll 1
    for (u32 index = thread_in_group(); index < T.stage_bytes() / sizeof(u16); index += kGroupThreads) {
      if ((values[index] & kExponent) == kExponent) values[index] = 0;
    }
    sync_group(kSoftmaxBarrier);
  }

  /// The softmax of a united list's tile, nearly all of which have a token that some row does not see.
  RIDGELINE_DEVICE void take_united(float (&scores)[kEntries], float scale, bool first) {
    float sum = 0;
    for_each_in_row(scores, 0, [&](float score) { sum += score; });
    if (any_in_group(kSoftmaxBarrier, !(fabsf(sum) < kInfinity))) clear_values_that_are_not_finite();
    const auto gaps = [&](int half) {
      return Gaps::of(shared_, at_, min(params_.heads_per_kv.quotient(accumulator_row(half)), T.members() - 1));
    };
#pragma unroll
    for (float& score : scores) score = __fmul_rn(score, scale);
    mask(scores, gaps(0), gaps(1));
    if (first || !softmax_.try_old_max(scores, 1, *this)) softmax_.raise_max(scores, *this);
  }

  RIDGELINE_DEVICE void write_rescale(float first, float second) const {
    if (lane_index() % 4 == 0) shared_->rescale[at_.slot()][thread_in_group() / 4] = {first, second};
  }

  /// Returns the sums of the thread's probabilities in its two rows.
  template <class Exponent>
  RIDGELINE_DEVICE float2 write_probs(Exponent exponent) const {
    char* const to = shared_.stage(at_).data + T.rope_offset() + lane_index() / 16 * T.box_bytes() +
                     (thread_in_group() / kWarp * 16 + lane_index() % 16) * kChunkBytes;
    float sums[2] = {-0.0F, -0.0F};
#pragma unroll
    for (int e = 0; e < kEntries; e += 8) {
      u32 pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float first = fast_exp2(exponent(e + 2 * i, i % 2));
        const float second = fast_exp2(exponent(e + 2 * i + 1, i % 2));
        sums[i % 2] += first + second;
        pairs[i] = pack(first, second, T.bf16);
      }
      store_matrices(to + e / 4 * T.box_bytes(), pairs);
    }
    return {sums[0], sums[1]};
  }

  RIDGELINE_DEVICE void finish_rows(const SplitInfo& split, float (&normalise)[kMmaRows]) const {
    const float row_sums[2] = {reduce_in_quad(softmax_.row_sum[0], Add{}), reduce_in_quad(softmax_.row_sum[1], Add{})};
    const auto in_row = [&](int which) {
      return kTracksLargest ? reduce_in_quad(softmax_.largest[which], Max{}) : kNoScore;
    };
    const float largest[2] = {in_row(0), in_row(1)};
    const int which = lane_index() % 4;
    if (which >= 2) return;
    const Destination<T> destination{params_, split};
    const float row_max = which == 0 ? softmax_.row_max[0] : softmax_.row_max[1];
    const RowResult result =
        destination.result(accumulator_row(which), row_max, which == 0 ? row_sums[0] : row_sums[1]);
    normalise[accumulator_row(which)] = result.normalise;
    if (!destination.has(accumulator_row(which))) return;
    destination.write_lse(accumulator_row(which), result.log2_sum);
    destination.write_max(accumulator_row(which),
                          fmaxf(row_max + kHeadroom<T.bf16>, which == 0 ? largest[0] : largest[1]));
  }

  const ParamsOf<T>& params_;
  Shared<T> shared_;
  Cursor<T.stages> at_;
  Fragment<T.bf16> queries_[kRegisterSteps];
  Softmax softmax_;
};

template <Tiling T>
class PvWarpgroup {
 public:
  RIDGELINE_DEVICE PvWarpgroup(const ParamsOf<T>& params, Shared<T> shared, int half)
      : params_(params), shared_(shared), half_(half) {}

  RIDGELINE_DEVICE void run() {
    for (u32 index = 0;; ++index) {
#pragma unroll
      for (int i = 0; i < T.query_stages(); ++i) ++at_;
      wait_scored();
      const SplitInfo& split = shared_.split_info(index);
      const i32 tiles = uniform(split.tiles.count);
      if (tiles == 0) return;
      Accumulators acc = {};
      for (i32 tile = 1;; ++tile) {
        add_tile(acc, tile == 1);
        if (tile == tiles) break;
        release();
        wait_scored();
      }
      const float normalise[2] = {shared_->normalise[index % kSplitsInFlight][accumulator_row(0)],
                                  shared_->normalise[index % kSplitsInFlight][accumulator_row(1)]};
      release();
      RIDGELINE_MARK_SPAN("epilogue");
#pragma unroll
      for (int which = 0; which < 2; ++which) write_row(acc, which, {params_, split}, normalise[which]);
    }
  }

 private:
  /// ptxas refuses an instruction that needs more registers than the launch has, which rules out 256 columns.
  static constexpr int kColumns = 128;
  static constexpr int kBlocks = T.latent / 2 / kColumns;
  static constexpr int kEntries = kColumns / 2;
  using Accumulators = Accumulator<kColumns>[kBlocks];

  RIDGELINE_DEVICE void wait_scored() const {
    RIDGELINE_MARK_SPAN("waits for the scores");
    shared_->scored[at_.slot()].wait_unmarked(at_.parity());
  }
  RIDGELINE_DEVICE void release() {
    shared_->ring.release(at_);
    ++at_;
  }

  RIDGELINE_DEVICE void add_tile(Accumulators& acc, bool first) const {
    const float2 rescale = shared_->rescale[at_.slot()][thread_in_group() / 4];
    if (!first && __any_sync(kAllLanes, rescale.x != 1 || rescale.y != 1)) {
      for_each_in_row(acc, 0, [&](float& sum) { sum *= rescale.x; });
      for_each_in_row(acc, 1, [&](float& sum) { sum *= rescale.y; });
    }
    multiply(acc, [&] {
      const KvTile<T> tile = shared_.stage(at_);
      const auto probs = ProbabilityTile<T>{tile.data + T.rope_offset()}.view();
      const auto values = KvTile<T>{tile.data + half_ * T.rope_offset() / 2}.template view<Major::MN>();
#pragma unroll
      for (int token = 0; token < T.tokens; token += kStepColumns) {
#pragma unroll
        for (int block = 0; block < kBlocks; ++block) {
          wgmma(acc[block], probs.at(0, token), values.at(token, block * kColumns), true);
        }
      }
    });
  }

  RIDGELINE_DEVICE void write_row(Accumulators& acc, int which, const Destination<T>& destination, float factor) const {
    const int row = accumulator_row(which);
    if (uniform(!destination.whole())) {
      float bound = 0;
#pragma unroll
      for (auto& block : acc) {
        float block_bound = 0;
        for_each_in_row(block, which, [&](float sum) { block_bound += fabsf(sum); });
        bound = fmaxf(bound, block_bound);
      }
      const float gain = partial_gain(reduce_in_quad(bound, Max{}));
      if (lane_index() % 4 == 0 && destination.has(row)) {
        destination.scale(row, half_).factor = __fdividef(factor, gain);
      }
      factor = gain;
    }
    auto* const to = reinterpret_cast<uint4*>(destination.values(row) + half_ * T.latent) + lane_index() % 4;
    const bool wanted = destination.has(row);
    const bool bf16 = destination.bf16();
#pragma unroll
    for (int e = 2 * which; e < kBlocks * kEntries; e += 16) {
      const float* const from = &acc[e / kEntries][e % kEntries];
      const auto pair = [&](int i) { return pack(from[i] * factor, from[i + 1] * factor, bf16); };
      const uint4 chunk = transpose_in_quad({pair(0), pair(4), pair(8), pair(12)});
      if (wanted) to[e / 16 * 4] = chunk;
    }
  }

  const ParamsOf<T>& params_;
  Shared<T> shared_;
  int half_;
  Cursor<T.stages> at_;
};

}  // namespace ridgeline::mla
