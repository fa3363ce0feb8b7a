// The online softmax, in base 2.
//
// A row's probabilities are relative to a row max that may lag behind its largest score. A tile is first tried with the
// old row max, which needs no reduction and no rescaling, and is done again in full only if its probabilities grow too
// large. FlashAttention-4 skips the rescaling in a like way.
#pragma once

#include "attention/source.hpp"
#include "sm90/fragment.cuh"
#include "sm90/numeric.cuh"

namespace ridgeline::attention {

/// A row max starts here, not at -inf, so that a masked score less it is -inf and not NaN.
inline constexpr float kNoScore = kLowestFloat;

/// A row max is kept this far below the largest score. That moves fp16 probabilities to the top of their range, so that
/// those beside a dominant token do not underflow.
template <bool Bf16>
inline constexpr int kHeadroom = Bf16 ? 0 : 11;

/// The row max for a largest score. It is rounded up, or the probability of a score near 2^27 would overflow.
template <bool Bf16>
RIDGELINE_DEVICE float row_max_for(float largest) {
  return Bf16 ? largest : __fadd_ru(largest, -kHeadroom<Bf16>);
}

/// The old row max will do while a thread's probabilities in a tile add up to no more than this. In fp16 that
/// keeps each of them finite.
template <bool Bf16>
inline constexpr float kMaxLazySum = Bf16 ? 256 : 30 << kHeadroom<Bf16>;
/// A larger exponent is sure to exceed that sum, and this one is still finite in fp16.
template <bool Bf16>
inline constexpr float kMaxLazyExponent = Bf16 ? 8.1F : 4.95F + kHeadroom<Bf16>;

/// The softmax of a thread's two rows, where the query rows lie on wgmma's M. It hands each tile to an `out` with
///   write_rescale(first, second)  the factors for the two rows of the output's accumulator
///   write_probs(exponent)         stores 2^exponent(entry, half) for each entry, and returns each row's sum
/// With `TracksLargest`, the true maximum costs one more instruction per score, and still no rescaling.
template <bool Bf16, bool TracksLargest>
struct OnlineSoftmax {
  float row_max[2];
  float row_sum[2];  ///< It covers only this thread's own columns.
  float largest[2];  ///< This is the thread's largest score in the tiles that left the row max as it was.

  RIDGELINE_DEVICE void reset() {
    row_max[0] = row_max[1] = kNoScore;
    row_sum[0] = row_sum[1] = 0;
    largest[0] = largest[1] = kNoScore;
  }

  /// Writes the warp's probabilities relative to the old row max, and says whether they will do.
  template <int Count>
  RIDGELINE_DEVICE bool try_old_max(const float (&scores)[Count], float scale, const auto& out) {
    out.write_rescale(1, 1);
    float lead[2] = {};
    const float2 sums = out.write_probs([&](int e, int half) {
      const float exponent = fmaf(scores[e], scale, -row_max[half]);
      lead[half] = fmaxf(lead[half], exponent);
      return exponent;
    });
    if (__any_sync(kAllLanes, fmaxf(sums.x, sums.y) > kMaxLazySum<Bf16>)) return false;
    if constexpr (TracksLargest) {
      largest[0] = fmaxf(largest[0], row_max[0] + lead[0]);
      largest[1] = fmaxf(largest[1], row_max[1] + lead[1]);
    }
    row_sum[0] += sums.x;
    row_sum[1] += sums.y;
    return true;
  }

  /// Brings the row max up to the tile's largest scores, which are scaled and masked, and writes the probabilities.
  template <int Count>
  RIDGELINE_DEVICE void raise_max(float (&scores)[Count], const auto& out) {
    float rescale[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float tile_max = -kInfinity;
      for_each_in_row(scores, half, [&](float score) { tile_max = fmaxf(tile_max, score); });
      const float new_max = fmaxf(row_max[half], row_max_for<Bf16>(reduce_in_quad(tile_max, Max{})));
      rescale[half] = fast_exp2(row_max[half] - new_max);
      row_max[half] = new_max;
    }
    out.write_rescale(rescale[0], rescale[1]);
    const float2 sums = out.write_probs([&](int e, int half) { return scores[e] - row_max[half]; });
    row_sum[0] = row_sum[0] * rescale[0] + sums.x;
    row_sum[1] = row_sum[1] * rescale[1] + sums.y;
  }
};

/// A row's softmax once it has seen all its tokens.
struct RowResult {
  float log2_sum;   ///< It is -inf for a row that saw no token.
  float normalise;  ///< The accumulator times this is the output.

  RIDGELINE_DEVICE RowResult(float row_max, float row_sum, float value_scale)
      : log2_sum(row_max + fast_log2(row_sum)),
        normalise(row_sum == 0 ? 0.0F : value_scale * fast_reciprocal(row_sum)) {}
};

/// An attention sink: a score that takes part in a row's softmax, and has no value.
struct Sink {
  float log2_weight = -kInfinity;

  /// The fraction of the row's probability that is left to its tokens.
  [[nodiscard]] RIDGELINE_DEVICE float leaves(float log2_sum) const {
    return log2_sum == -kInfinity ? 0.0F : fast_reciprocal(1 + fast_exp2(log2_weight - log2_sum));
  }
};

/// Scales values no larger than `largest` to the top of fp16's range, where a partial result loses least.
RIDGELINE_DEVICE float partial_gain(float largest) {
  constexpr float kTop = 32768;
  constexpr float kSmallest = 1e-33F;  // keeps the gain finite
  return __fdividef(kTop, fmaxf(largest, kSmallest));
}

}  // namespace ridgeline::attention
