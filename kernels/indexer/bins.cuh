// The two ways in which selection sorts scores into the bins of a histogram. A higher score never has a lower bin.
#pragma once

#include "indexer/params.hpp"
#include "sm90/numeric.cuh"
#include "sm90/sync.cuh"

namespace ridgeline::indexer {

inline constexpr int kBinBits = 12;
inline constexpr int kBins = 1 << kBinBits;

/// A score as an integer of the same order, whose digits are bins. Both zeros are one, and NaN is the largest, as in
/// `torch.topk`.
RIDGELINE_DEVICE u32 ordinal_of(float score) {
  float canonical;
  asm("add.rn.f32 %0, %1, 0f00000000;" : "=f"(canonical) : "f"(score));
  const u32 bits = __float_as_uint(canonical);
  return bits ^ (static_cast<u32>(static_cast<i32>(bits) >> 31) | 1U << 31);
}

RIDGELINE_DEVICE float score_of(u32 ordinal) {
  return __uint_as_float(ordinal ^ (static_cast<u32>(static_cast<i32>(~ordinal) >> 31) | 1U << 31));
}

/// Evenly spaced points over the upper range of a sample of the scores. Their distance is a power of two, so nothing
/// rounds. An even bin holds the scores at one point, as the zeros of a ReLU are, and an odd bin those between two. The
/// first and last points also take all scores beyond them.
class Lattice {
 public:
  /// Called by a whole warp, to select `topk` of `length` scores.
  RIDGELINE_DEVICE Lattice(float4 sample, i32 topk, i32 length) {
    constexpr float kLargest = 0x1p100F;
    constexpr u32 kMantissa = (1U << 23) - 1;
    // Atomics on one bin cost no more than one of them, so the more scores lie below the first point, the better. It is
    // the least of the maxima of groups of the sample. Under one row in 1,000 has its threshold below that.
    const auto least_max = [&](float a, float b) { return length >= 4 * topk ? fmaxf(a, b) : fminf(a, b); };
    float low = least_max(least_max(sample.x, sample.y), least_max(sample.z, sample.w));
    if (length >= 12 * topk) low = fmaxf(low, __shfl_xor_sync(kAllLanes, low, kWarp / 2));
    if (length >= 32 * topk) low = fmaxf(low, __shfl_xor_sync(kAllLanes, low, kWarp / 4));
    float high = fmaxf(fmaxf(sample.x, sample.y), fmaxf(sample.z, sample.w));
    low = score_of(__reduce_min_sync(kAllLanes, ordinal_of(fabsf(low) < kLargest ? low : kLargest)));
    high = score_of(__reduce_max_sync(kAllLanes, ordinal_of(fabsf(high) < kLargest ? high : -kLargest)));
    // The row's largest scores lie above the sample's.
    const float least = fmaxf((high - low) * (1.5F / kLastPoint), fmaxf(fabsf(low), fabsf(high)) * 0x1p-20F);
    const u32 bits = (__float_as_uint(fmaxf(least, 1 / kLargest)) + kMantissa) & ~kMantissa;
    step_ = __uint_as_float(bits);
    inverse_ = __uint_as_float(2 * __float_as_uint(1.0F) - bits);
    first_ = __fmaf_rd(low, inverse_, kWhole - 1) - kWhole;
  }

  [[nodiscard]] RIDGELINE_DEVICE u32 bin_of(float score) const {
    const float inside = fmaxf(fminf(score, point(kLastPoint)), point(0));
    return __float_as_uint(__fmaf_rd(inside, inverse_, kWhole - first_)) +
           __float_as_uint(__fmaf_ru(inside, inverse_, kWhole - first_)) - 2 * __float_as_uint(kWhole);
  }

  [[nodiscard]] RIDGELINE_DEVICE static bool is_inside(int bin) { return bin > 0 && bin < 2 * kLastPoint; }
  [[nodiscard]] RIDGELINE_DEVICE float point(int index) const { return (first_ + static_cast<float>(index)) * step_; }

 private:
  static constexpr int kLastPoint = kBins / 2 - 1;
  /// Near this, floats are whole numbers, and their bits count them.
  static constexpr float kWhole = 0x1.8p23F;

  float step_;
  float inverse_;
  float first_;
};

}  // namespace ridgeline::indexer
