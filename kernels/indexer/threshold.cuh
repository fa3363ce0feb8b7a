// Finding the k-th largest score of a row, of which each block of a cluster has a slice.
//
// One histogram over the range of a sample nearly always leaves a few dozen candidates, which are then ranked. If it
// leaves too many, radix select starts again, and takes up to three more passes whatever the scores are. The blocks
// trade only counts and those few candidates, so no number of ties can overflow a buffer.
#pragma once

#include "indexer/bins.cuh"
#include "indexer/exchange.cuh"
#include "indexer/slice.cuh"
#include "sm90/warp.cuh"

namespace ridgeline::indexer {

/// A range of scores that holds the k-th largest. All above it are selected. At the end, either all within it are
/// selected too, or all are equal.
struct alignas(kChunkBytes) Threshold {
  i32 wanted = 0;  ///< So many are selected from within the range.
  i32 within = 0;
  i32 earlier_above = 0;  ///< These two count the scores of the row's earlier blocks.
  i32 earlier_within = 0;
  u32 low = 0;  ///< The ordinal at which the range starts.
  int bin = 0;  ///< The last one that was chosen.

  /// A warp finds which of 64 bins holds the k-th largest, from each block's counts, and narrows the counts to it.
  RIDGELINE_DEVICE int choose(const i32* counts, int blocks, int rank) {
    const int lower_bin = kFan - 2 - 2 * lane_index();
    const auto* const pairs = reinterpret_cast<const int2*>(counts + lower_bin);
    int2 all = pairs[0];
    int2 earlier{};
    if (blocks > 1) {
#pragma unroll
      for (int block = 1; block < kMaxSelectBlocks; ++block) {
        const int2 pair = block < blocks ? pairs[block * kWarp] : int2{};
        if (block == rank) earlier = all;
        all = {all.x + pair.x, all.y + pair.y};
      }
    }
    const i32 through = inclusive_sum(all.x + all.y);
    const int lane = __popc(__ballot_sync(kAllLanes, through < wanted));
    const bool is_upper = through - all.x >= wanted;
    const auto chosen = [&](i32 upper, i32 lower) { return __shfl_sync(kAllLanes, is_upper ? upper : lower, lane); };
    if (blocks > 1) {
      earlier_above += sum_in_warp((through < wanted ? earlier.x : 0) + (is_upper ? 0 : earlier.y));
      earlier_within = chosen(earlier.y, earlier.x);
    }
    within = chosen(all.y, all.x);
    wanted -= chosen(through - all.x - all.y, through - all.x);
    return chosen(lower_bin + 1, lower_bin);
  }
};

struct SearchMemory {
  Exchange exchange;
  Threshold threshold;
  alignas(kChunkBytes) i32 coarse[kFan];  ///< The sums of each 64 bins.
  i32 bins[kBins];
  i32 outside;  ///< What a pass does not count goes here, which is faster than a branch.
  i32 own_candidates;
};

template <int Threads>
class ThresholdSearch {
 public:
  static_assert(Threads >= kMaxRounds * kWarp && Threads >= kMaxSelectBlocks * kWarp);

  /// It touches no score.
  RIDGELINE_DEVICE ThresholdSearch(SearchMemory& memory, int blocks, i32 topk)
      : memory_(memory), blocks_(blocks), topk_(topk) {
    clear_bins();
    if (threadIdx.x == 0) memory.own_candidates = 0;
    if (blocks > 1) memory.exchange.init(warp_, blocks);
    __syncthreads();
    if (blocks > 1) cute::cluster_wait();
  }

  /// Returns whether the threshold's `low` is that of a number.
  RIDGELINE_DEVICE bool run(const Slice<Threads>& slice, Threshold& threshold) {
    const float4 sample = slice.sample();
    slice.keep();
    const Lattice lattice(sample, topk_, slice.length);
    wait_for_copies<0>();
    slice.for_each_vector(0, slice.vectors, [&](i32 /*vector*/, float4 scores) {
      for_each_of(scores, [&](float score, int /*index*/) { atomicAdd(&memory_.bins[lattice.bin_of(score)], 1); });
    });
    threshold = narrow({.wanted = topk_}, 0);
    if (Lattice::is_inside(threshold.bin) && threshold.bin % 2 == 0) {
      threshold.low = ordinal_of(lattice.point(threshold.bin / 2));
      return true;
    }
    if (Lattice::is_inside(threshold.bin) && threshold.within <= kMaxCandidates) {
      gather(slice, threshold, lattice.point(threshold.bin / 2), lattice.point(threshold.bin / 2 + 1));
      threshold = rank_candidates(threshold);
      return true;
    }
    threshold = radix_select(slice);
    return false;
  }

 private:
  RIDGELINE_DEVICE static int rank() { return static_cast<int>(blockIdx.x); }

  RIDGELINE_DEVICE void clear_bins() {
#pragma unroll
    for (int first = 0; first < kBins / 4; first += Threads)
      reinterpret_cast<int4*>(memory_.bins)[first + threadIdx.x] = {};
  }

  /// A few neighbouring threads add up each 64 bins. They read them in an order that avoids bank conflicts.
  RIDGELINE_DEVICE void sum_coarse() {
    constexpr u32 kLanes = Threads / kFan;
    constexpr u32 kVectors = kFan / 4;
    const u32 coarse = threadIdx.x / kLanes;
    i32 sum = 0;
#pragma unroll
    for (u32 first = 0; first < kVectors; first += kLanes) {
      const int4 counts =
          reinterpret_cast<const int4*>(memory_.bins)[coarse * kVectors + (first + threadIdx.x) % kVectors];
      sum += counts.x + counts.y + counts.z + counts.w;
    }
#pragma unroll
    for (u32 distance = 1; distance < kLanes; distance *= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
    if (threadIdx.x % kLanes == 0) memory_.coarse[coarse] = sum;
  }

  /// Narrows the range to one bin of the histogram that has just been counted.
  RIDGELINE_DEVICE Threshold narrow(Threshold threshold, int pass) {
    __syncthreads();
    sum_coarse();
    __syncthreads();
    if (warp_ < blocks_) {
      const i32* counts = memory_.coarse;
      threshold.bin = 0;
#pragma unroll 1
      for (int level = 0; level < 2; ++level) {
        if (blocks_ > 1) counts = memory_.exchange.trade(counts, 2 * pass + level, warp_, rank());
        threshold.bin = kFan * threshold.bin + threshold.choose(counts, blocks_, rank());
        counts = memory_.bins + kFan * (threshold.bin % kFan);
      }
      if (threadIdx.x == 0) memory_.threshold = threshold;
    }
    __syncthreads();
    return memory_.threshold;
  }

  /// Gives every block the row's scores between `low` and `high`, those of earlier blocks first.
  RIDGELINE_DEVICE void gather(const Slice<Threads>& slice, const Threshold& threshold, float low, float high) {
    Exchange& exchange = memory_.exchange;
    const float middle = (low + high) / 2;
    slice.for_each_vector(0, slice.vectors, [&](i32 /*vector*/, float4 scores) {
      float nearest = kInfinity;
      for_each_of(scores, [&](float score, int /*index*/) { nearest = fminf(nearest, fabsf(score - middle)); });
      if (nearest > high - middle) return;
      const auto is_inside = [&](float score) { return score > low && score < high; };
      const int count = is_inside(scores.x) + is_inside(scores.y) + is_inside(scores.z) + is_inside(scores.w);
      float* to = exchange.candidates + threshold.earlier_within + atomicAdd(&memory_.own_candidates, count);
      for_each_of(scores, [&](float score, int /*index*/) {
        if (is_inside(score)) *to++ = score;
      });
    });
    __syncthreads();
    if (blocks_ > 1)
      exchange.trade_candidates(threshold.earlier_within, memory_.own_candidates, threshold.within, warp_, blocks_,
                                rank());
  }

  /// Narrows the range to one value. Each warp tries some of the candidates.
  RIDGELINE_DEVICE Threshold rank_candidates(const Threshold& threshold) {
    const float* const candidates = memory_.exchange.candidates;
#pragma unroll 1
    for (int own = warp_; own < threshold.within; own += Threads / kWarp) {
      const float score = candidates[own];
      i32 above = 0;  // The upper half of each counts those of earlier blocks.
      i32 equal = 0;
#pragma unroll 1
      for (int other = lane_index(); other < threshold.within; other += kWarp) {
        const i32 unit = other < threshold.earlier_within ? 0x10001 : 1;
        above += candidates[other] > score ? unit : 0;
        equal += candidates[other] == score ? unit : 0;
      }
      above = sum_in_warp(above);
      equal = sum_in_warp(equal);
      const Threshold narrowed{threshold.wanted - (above & 0xffff), equal & 0xffff,
                               threshold.earlier_above + (above >> 16), equal >> 16, ordinal_of(score)};
      if (narrowed.wanted > 0 && narrowed.wanted <= narrowed.within && lane_index() == 0) memory_.threshold = narrowed;
    }
    __syncthreads();
    return memory_.threshold;
  }

  RIDGELINE_DEVICE Threshold radix_select(const Slice<Threads>& slice) {
    Threshold threshold{.wanted = topk_};
#pragma unroll 1
    for (int pass = 1, bits = 32; bits > 0 && threshold.wanted != threshold.within; ++pass, bits -= kBinBits) {
      const int shift = max(bits - kBinBits, 0);
      const u32 count = 1U << (bits - shift);
      clear_bins();
      __syncthreads();
      slice.for_each_vector(0, slice.vectors, [&](i32 /*vector*/, float4 scores) {
        for_each_of(scores, [&](float score, int /*index*/) {
          const u32 digit = (ordinal_of(score) - threshold.low) >> shift;
          atomicAdd(digit < count ? &memory_.bins[digit] : &memory_.outside, 1);
        });
      });
      threshold = narrow(threshold, pass);
      threshold.low |= static_cast<u32>(threshold.bin) << shift;
    }
    return threshold;
  }

  SearchMemory& memory_;
  int blocks_;
  i32 topk_;
  int warp_ = uniform(static_cast<int>(threadIdx.x / kWarp));
};

}  // namespace ridgeline::indexer
