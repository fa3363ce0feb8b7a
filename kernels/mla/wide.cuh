// MLA decode for 64 query rows a block, which lie on wgmma's M.
//
//   role     warps  holds in registers          waits for  signals
//   loader   4                                  ring free  ring full
//   scorer   4      the queries and the scores  ring full  scored, and ring free for the queries
//   summers  2 x 4  half of the output each     scored     ring free
//
// With the queries in registers, the score product reads half as much shared memory, and the ring gets their room.
// The scorer holds back `scored` for a tile until it has issued most of the next tile's product. The summers' wgmma
// then runs during its next softmax, when the tensor cores would otherwise be idle.
#pragma once

#include "mla/softmax.cuh"
#include "mla/sparse_sources.cuh"
#include "sm90/wgmma.cuh"

namespace ridgeline::mla {

/// The first or second of a thread's two rows.
RIDGELINE_DEVICE int wide_row(int which) { return thread_in_group() / kWarp * 16 + which * 8 + lane_index() / 4; }

template <class Combine>
RIDGELINE_DEVICE float reduce_in_quad(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(kAllLanes, value, 1));
  return combine(value, __shfl_xor_sync(kAllLanes, value, 2));
}

/// Calls `visit` with each entry of an accumulator that belongs to row `which`.
template <int Count, class Visit>
RIDGELINE_DEVICE void for_each_in_row(float (&entries)[Count], int which, Visit visit) {
#pragma unroll
  for (int e = 2 * which; e < Count; e += 4) {
    visit(entries[e]);
    visit(entries[e + 1]);
  }
}

template <int Blocks, int Count, class Visit>
RIDGELINE_DEVICE void for_each_in_row(float (&blocks)[Blocks][Count], int which, Visit visit) {
#pragma unroll
  for (auto& entries : blocks) for_each_in_row(entries, which, visit);
}

template <Tiling T>
class Scorer {
 public:
  RIDGELINE_DEVICE Scorer(const ParamsOf<T>& params, Shared<T> shared) : params_(params), shared_(shared) {}

  RIDGELINE_DEVICE void run() {
    const float scale = score_scale<T>(params_);
    for (u32 index = 0;; ++index) {
      shared_->ring.wait_full(at_);
      const Segment& segment = shared_.segment(index);
      if (uniform(segment.tiles.count) == 0) return pass_on_the_end();
      take_queries();
      peak_[0] = peak_[1] = kNoScore;
      total_[0] = total_[1] = 0;
      largest_[0] = largest_[1] = kNoScore;
      const i32 end = uniform(segment.end);
      const i32 unmasked_end = uniform(segment.limit(params_, 0));
      i32 token = uniform(segment.tiles.start);
      bool holding = false;
      do {
        float scores[kEntries];
        score(scores, holding);
        sync_group(kSoftmaxBarrier);  // No warp still reads the rope values, which the weights replace.
        const bool masked =
            !holding || (T.sparse ? uniform(Gaps::of(shared_, at_).any()) : token + T.tokens > unmasked_end);
        if (masked || (!kTracksLargest && needs_true_peaks(params_)) || !try_weights(scores, scale)) {
#pragma unroll
          for (float& score : scores) score = __fmul_rn(score, scale);
          if constexpr (T.sparse) {
            if (masked) mask(scores, Gaps::of(shared_, at_));
          } else {
            if (masked) mask(scores, segment, token, end);
          }
          raise_peaks(scores);
        }
        fence_for_async_readers();
        __syncwarp();
        holding = true;
        token += T.tokens;
        ++at_;
      } while (token < end);
      write_totals(segment, shared_->normalise[index % kSegments]);
      hand_over(at_.previous());
    }
  }

 private:
  static constexpr int kEntries = T.tokens / 2;
  /// `max_logits` then costs a maximum for each score, and no rescaling. A staged tile leaves no registers for it.
  static constexpr bool kTracksLargest = T.sparse && !T.staged();
  static constexpr int kStageRows = T.rows / T.query_stages();
  static constexpr int kAtomSteps = kAtomColumns / kStepColumns;
  static constexpr int kRegisterSteps = lesser(T.q_atoms * kAtomSteps, T.steps());
  /// The summers need about as long to wake as the steps after this one take.
  static constexpr int kHandOverStep = T.steps() - 6;

  RIDGELINE_DEVICE void hand_over(Cursor<T.stages> at) const { shared_->scored[at.slot()].arrive(); }

  /// Moves the warp's 16 rows from the ring to registers, and what does not fit to the query buffer.
  RIDGELINE_DEVICE void take_queries() {
    if constexpr (T.query_stages() > 1) shared_->ring.wait_full(at_.next());
    const u32 thread = afresh(thread_in_group());
    const u32 row = thread / kWarp * 16 + thread % 16;
    char* const stage = shared_.stage(row < kStageRows ? at_ : at_.next());
#pragma unroll
    for (int in_atom = 0; in_atom < kAtomSteps; ++in_atom) {
      const u32 chunk = 2 * in_atom + thread / 16 % 2;
      const char* const from = stage + chunk_offset(T.band_bytes(), row % kStageRows, chunk);
      char* const to = shared_.queries() + chunk_offset(T.query_band_bytes(), row, chunk);
#pragma unroll
      for (int step = in_atom; step < T.steps(); step += kAtomSteps) {
        const int atom = step / kAtomSteps;
        if (step < kRegisterSteps) {
          load_matrices(queries_[step], from + atom * kAtomBytes);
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
      // The summers may still be writing the last segment's rows, so the scorer stands in for both.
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
      const Operand keys = Operand::swizzled(shared_.stage(at_), T.band_bytes());
      const Operand queries = Operand::swizzled(shared_.queries(), T.query_band_bytes());
#pragma unroll
      for (int step = 0; step < T.steps(); ++step) {
        if (step == kHandOverStep) shared_->scored[at_.previous().slot()].arrive_if(holding);
        if (step < kRegisterSteps) {
          wgmma<T.bf16, Major::K, Major::K>(scores, queries_[step], keys + step_offset(step), step > 0);
        } else {
          wgmma<T.bf16, Major::K, Major::K>(scores, queries + step_offset(step - kRegisterSteps),
                                            keys + step_offset(step), true);
        }
      }
    });
  }

  RIDGELINE_DEVICE void mask(float (&scores)[kEntries], const Segment& segment, i32 first_token, i32 end) const {
    const i32 limit[2] = {segment.limit(params_, wide_row(0)), segment.limit(params_, wide_row(1))};
#pragma unroll
    for (int e = 0; e < kEntries; ++e) {
      const i32 token =
          token_of_row<T>(first_token + e / 4 * kBandRows, lane_index() % 4 * 2 + e % 2, segment.begin, end);
      if (token >= limit[e / 2 % 2]) scores[e] = -kInfinity;
    }
  }

  RIDGELINE_DEVICE static void mask(float (&scores)[kEntries], Gaps gaps) {
    const Gaps own = gaps.from(lane_index() % 4 * 2);
#pragma unroll
    for (int e = 0; e < kEntries; ++e) {
      if (own.has(e / 4 * kBandRows + e % 2)) scores[e] = -kInfinity;
    }
  }

  /// Writes the warp's weights relative to the old peaks, and says whether they will do.
  RIDGELINE_DEVICE bool try_weights(const float (&scores)[kEntries], float scale) {
    write_rescale(1, 1);
    float lead[2] = {};
    const float2 totals = write_weights([&](int e, int which) {
      const float exponent = fmaf(scores[e], scale, -peak_[which]);
      lead[which] = fmaxf(lead[which], exponent);
      return exponent;
    });
    if (__any_sync(kAllLanes, fmaxf(totals.x, totals.y) > kMaxLazyWeight<T>)) return false;
    if constexpr (kTracksLargest) {
      largest_[0] = fmaxf(largest_[0], peak_[0] + lead[0]);
      largest_[1] = fmaxf(largest_[1], peak_[1] + lead[1]);
    }
    total_[0] += totals.x;
    total_[1] += totals.y;
    return true;
  }

  /// Brings the peaks up to the tile's largest scores, which are scaled and masked, and writes the weights.
  RIDGELINE_DEVICE void raise_peaks(float (&scores)[kEntries]) {
    float rescale[2];
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      float largest = -kInfinity;
      for_each_in_row(scores, which, [&](float score) { largest = fmaxf(largest, score); });
      const float peak = fmaxf(peak_[which], reduce_in_quad(largest, Max{}) - kHeadroom<T>);
      rescale[which] = fast_exp2(peak_[which] - peak);
      peak_[which] = peak;
    }
    write_rescale(rescale[0], rescale[1]);
    const float2 totals = write_weights([&](int e, int which) { return scores[e] - peak_[which]; });
    total_[0] = total_[0] * rescale[0] + totals.x;
    total_[1] = total_[1] * rescale[1] + totals.y;
  }

  RIDGELINE_DEVICE void write_rescale(float first, float second) const {
    if (lane_index() % 4 == 0) shared_->rescale[at_.slot()][thread_in_group() / 4] = {first, second};
  }

  /// Returns the sums of the thread's weights in its two rows.
  template <class Exponent>
  RIDGELINE_DEVICE float2 write_weights(Exponent exponent) const {
    char* const to = shared_.stage(at_) + T.weights_offset() + lane_index() / 16 * T.band_bytes() +
                     (thread_in_group() / kWarp * 16 + lane_index() % 16) * kChunkBytes;
    float totals[2] = {-0.0F, -0.0F};
#pragma unroll
    for (int e = 0; e < kEntries; e += 8) {
      u32 pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float first = fast_exp2(exponent(e + 2 * i, i % 2));
        const float second = fast_exp2(exponent(e + 2 * i + 1, i % 2));
        totals[i % 2] += first + second;
        pairs[i] = pack(first, second, T.bf16);
      }
      store_matrices(to + e / 4 * T.band_bytes(), pairs);
    }
    return {totals[0], totals[1]};
  }

  RIDGELINE_DEVICE void write_totals(const Segment& segment, float (&normalise)[kMmaRows]) const {
    const float sums[2] = {reduce_in_quad(total_[0], Add{}), reduce_in_quad(total_[1], Add{})};
    const auto in_row = [&](int which) { return kTracksLargest ? reduce_in_quad(largest_[which], Max{}) : kNoScore; };
    const float largest[2] = {in_row(0), in_row(1)};
    const int which = lane_index() % 4;
    if (which >= 2) return;
    const Destination<T> destination{params_, segment};
    const float peak = which == 0 ? peak_[0] : peak_[1];
    const RowTotal total = destination.total(wide_row(which), peak, which == 0 ? sums[0] : sums[1]);
    normalise[wide_row(which)] = total.normalise;
    if (!destination.has(wide_row(which))) return;
    destination.write_lse(wide_row(which), total.log2_sum);
    destination.write_peak(wide_row(which), fmaxf(peak + kHeadroom<T>, which == 0 ? largest[0] : largest[1]));
  }

  const ParamsOf<T>& params_;
  Shared<T> shared_;
  Cursor<T.stages> at_;
  u32 queries_[kRegisterSteps][4];  // (step, fragment)
  float peak_[2];
  float total_[2];    ///< of this thread's own columns
  float largest_[2];  ///< of its scores that left the peaks as they were
};

template <Tiling T>
class Summer {
 public:
  RIDGELINE_DEVICE Summer(const ParamsOf<T>& params, Shared<T> shared, int half)
      : params_(params), shared_(shared), half_(half) {}

  RIDGELINE_DEVICE void run() {
    for (u32 index = 0;; ++index) {
#pragma unroll
      for (int i = 0; i < T.query_stages(); ++i) ++at_;
      wait_scored();
      const Segment& segment = shared_.segment(index);
      const i32 tiles = uniform(segment.tiles.count);
      if (tiles == 0) return;
      Sums sums = {};
      for (i32 tile = 1;; ++tile) {
        add_tile(sums, tile == 1);
        if (tile == tiles) break;
        release();
        wait_scored();
      }
      const float normalise[2] = {shared_->normalise[index % kSegments][wide_row(0)],
                                  shared_->normalise[index % kSegments][wide_row(1)]};
      release();
#pragma unroll
      for (int which = 0; which < 2; ++which) write_row(sums, which, {params_, segment}, normalise[which]);
    }
  }

 private:
  /// ptxas refuses an instruction that needs more registers than the launch has, which rules out 256 columns.
  static constexpr int kColumns = 128;
  static constexpr int kBlocks = T.latent / 2 / kColumns;
  static constexpr int kEntries = kColumns / 2;
  using Sums = float[kBlocks][kEntries];

  RIDGELINE_DEVICE void wait_scored() const { shared_->scored[at_.slot()].wait(at_.parity()); }
  RIDGELINE_DEVICE void release() {
    shared_->ring.release(at_);
    ++at_;
  }

  RIDGELINE_DEVICE void add_tile(Sums& sums, bool first) const {
    const float2 rescale = shared_->rescale[at_.slot()][thread_in_group() / 4];
    if (!first && __any_sync(kAllLanes, rescale.x != 1 || rescale.y != 1)) {
      for_each_in_row(sums, 0, [&](float& sum) { sum *= rescale.x; });
      for_each_in_row(sums, 1, [&](float& sum) { sum *= rescale.y; });
    }
    multiply(sums, [&] {
      const char* const tile = shared_.stage(at_);
      const Operand weights = Operand::blocked(tile + T.weights_offset(), kWeightBlockBytes, T.band_bytes());
      const Operand values = Operand::swizzled(tile + half_ * T.weights_offset() / 2, T.band_bytes(), kAtomBytes);
#pragma unroll
      for (int bands = 0; bands < T.stage_bytes(); bands += 2 * T.band_bytes()) {
#pragma unroll
        for (int block = 0; block < kBlocks; ++block) {
          const int columns = block * kColumns / kAtomColumns * kAtomBytes;
          wgmma<T.bf16, Major::K, Major::MN>(sums[block], weights + bands, values + (bands + columns), true);
        }
      }
    });
  }

  RIDGELINE_DEVICE void write_row(Sums& sums, int which, const Destination<T>& destination, float factor) const {
    const int row = wide_row(which);
    if (uniform(!destination.whole())) {
      float bound = 0;
#pragma unroll
      for (auto& block : sums) {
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
      const float* const from = &sums[e / kEntries][e % kEntries];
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
