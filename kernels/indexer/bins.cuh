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

/// Evenly spaced points over the range of a sample of the scores. Their distance is a power of two, so nothing rounds.
/// An even bin holds the scores at one point, as the zeros of a ReLU are, and an odd bin those between two. The first
/// and last points also take all scores beyond them.
class Lattice {
 public:
  /// Called by a whole warp.
  RIDGELINE_DEVICE explicit Lattice(float4 sample) {
    constexpr float kLargest = 0x1p100F;
    constexpr u32 kMantissa = (1U << 23) - 1;
    float low = kLargest;
    float high = -kLargest;
    const float values[] = {sample.x, sample.y, sample.z, sample.w};
#pragma unroll
    for (const float value : values) {
      low = fabsf(value) < kLargest ? fminf(low, value) : low;
      high = fabsf(value) < kLargest ? fmaxf(high, value) : high;
    }
    low = score_of(__reduce_min_sync(kAllLanes, ordinal_of(low)));
    high = score_of(__reduce_max_sync(kAllLanes, ordinal_of(high)));
    // The row's largest scores lie above the sample's.
    const float least = fmaxf((high - low) * (1.25F / kLastPoint), fmaxf(fabsf(low), fabsf(high)) * 0x1p-20F);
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
