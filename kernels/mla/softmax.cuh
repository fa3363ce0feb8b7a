// What both tile shapes do alike: scale the scores, and turn a row's sums into a result or a partial result.
#pragma once

#include "mla/sparse_batch.cuh"

namespace ridgeline::mla {

/// A row's running maximum starts here, not at -inf, so that a masked score less it is -inf and not NaN.
inline constexpr float kNoScore = kLowestFloat;

/// A row's peak is kept this far below its largest score, in base 2. That moves fp16 weights to the top of their range,
/// so that those beside a dominant token do not underflow.
template <Tiling T>
inline constexpr int kHeadroom = T.bf16 ? 0 : 7;

/// A row's weights are relative to a peak that may lag behind its largest score. So a tile is first tried with the old
/// peaks, which needs no maximum and no rescaling, and done again in full only if a thread's weights add up to more
/// than this. FlashAttention-4 skips the rescaling in a like way.
template <Tiling T>
inline constexpr float kMaxLazyWeight = 256 << kHeadroom<T>;

/// Whether the caller wants each row's largest score, which the peaks alone then do not give.
RIDGELINE_DEVICE constexpr bool needs_true_peaks(const Params&) { return false; }
RIDGELINE_DEVICE bool needs_true_peaks(const SparseParams& params) { return params.max_logits.data != nullptr; }

struct Max {
  RIDGELINE_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};
struct Add {
  RIDGELINE_DEVICE float operator()(float a, float b) const { return a + b; }
};

template <Tiling T>
RIDGELINE_DEVICE float cache_scale(const Params& params) {
  return T.source == Source::fp8 && params.cache_scale != nullptr ? *params.cache_scale : 1.0F;
}

/// Turns a raw product into a score in base 2.
template <Tiling T>
RIDGELINE_DEVICE float score_scale(const Params& params) {
  const float q_scale = T.source == Source::fp8 && params.q_scale != nullptr ? *params.q_scale : 1.0F;
  return params.log2_scale * q_scale * cache_scale<T>(params);
}

/// A row's softmax once it has seen all of a segment.
struct RowTotal {
  float log2_sum;   ///< -inf for a row that saw no token
  float normalise;  ///< times the weighted sum of the stored values gives the output

  RIDGELINE_DEVICE RowTotal(float peak, float sum, float value_scale)
      : log2_sum(peak + fast_log2(sum)), normalise(sum == 0 ? 0.0F : value_scale * fast_reciprocal(sum)) {}
};

/// Where a segment's rows go: to the output, or to the workspace as a partial result.
template <Tiling T>
struct Destination {
  const ParamsOf<T>& params;
  const Segment& segment;

  [[nodiscard]] RIDGELINE_DEVICE bool whole() const { return segment.partial == Piece::kWhole; }
  [[nodiscard]] RIDGELINE_DEVICE bool has(int row) const { return row < segment.block.rows; }
  [[nodiscard]] RIDGELINE_DEVICE bool bf16() const { return whole() && T.bf16; }

  [[nodiscard]] RIDGELINE_DEVICE u64 partial(int row) const {
    return static_cast<u32>(segment.partial + row * params.slots);
  }

  [[nodiscard]] RIDGELINE_DEVICE char* values(int row) const {
    return whole() ? row_address(params, params.out, segment.block, row)
                   : params.partials + partial(row) * (2 * T.latent);
  }

  /// Of one half of a partial row.
  [[nodiscard]] RIDGELINE_DEVICE PartialScale& scale(int row, int half) const {
    return params.partial_scales[partial(row) * 2 + half];
  }

  RIDGELINE_DEVICE void write_lse(int row, float log2_sum) const {
    if (whole()) {
      mla::write_lse(params, segment.block, row, log2_sum);
    } else {
      scale(row, 0).log2_sum = log2_sum;
      scale(row, 1).log2_sum = log2_sum;
    }
  }

  RIDGELINE_DEVICE void write_peak(int row, float peak) const {
    if constexpr (T.sparse) {
      if (!needs_true_peaks(params)) return;
      if (whole()) {
        write_max_logit(params, segment.block, row, peak);
      } else {
        params.partial_peaks[partial(row)] = peak;
      }
    }
  }

  /// A row's total, less the sink's share if the row is whole.
  [[nodiscard]] RIDGELINE_DEVICE RowTotal total(int row, float peak, float sum) const {
    RowTotal total(peak, sum, cache_scale<T>(params));
    if constexpr (T.sparse) {
      if (whole()) total.normalise *= Sink::of(params, segment.block, row).leaves(total.log2_sum);
    }
    return total;
  }
};

/// Takes sums no larger than `largest` to the top of fp16's range, where a partial result loses least.
RIDGELINE_DEVICE float partial_gain(float largest) {
  constexpr float kTop = 32768;
  constexpr float kSmallest = 1e-33F;  // keeps the gain finite
  return __fdividef(kTop, fmaxf(largest, kSmallest));
}

}  // namespace ridgeline::mla
