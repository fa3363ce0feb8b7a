// The positions of each row's k largest scores, in rising order. Of equal scores, the earlier wins.
//
// A cluster takes a row, and each of its blocks a slice. They find the threshold together (threshold.cuh), which also
// tells each block where its part of the list starts.
#pragma once

#include "indexer/threshold.cuh"
#include "sm90/copy_groups.cuh"

namespace ridgeline::indexer {

/// In listing, a thread takes up to this many neighbouring vectors at a time.
inline constexpr int kRunVectors = 8;

template <int Threads>
struct SelectMemory {
  SearchMemory search;
  /// For each vector, four bits for the scores that reach the threshold, and four for those that tie with it.
  alignas(kRunVectors) u8 flags[Threads * kRunVectors];
  i32 pages[Threads];  ///< The first entries of the table that the slice needs.
  u32 warp_counts[kWarp];

  /// The histogram has served by then.
  RIDGELINE_DEVICE i32* selected() { return search.bins; }
};

template <int Threads>
class Selector {
 public:
  static_assert(sizeof(SelectMemory<Threads>) <= select_bytes(Threads) && kMaxTopK <= kBins);

  RIDGELINE_DEVICE Selector(const SelectParams& params, char* shared)
      : params_(params), memory_(*reinterpret_cast<SelectMemory<Threads>*>(shared)) {}

  RIDGELINE_DEVICE void run() {
    const Rows& rows = params_.rows;
    if (!params_.follows_score) wait_for_earlier_kernels();
    const auto row = static_cast<i32>(blockIdx.y);
    const i32 request = rows.queries.request_of(rows.first_token + row);
    const i32 length = request < 0 ? 0 : rows.length(row);
    const int blocks = length > max(kSoloScores, rows.topk) ? params_.blocks.value : 1;
    const i32 share = blocks == 1 ? ceil_div(length, 4) : params_.blocks.quotient(ceil_div(length, 4) + blocks - 1);
    const i32 first = 4 * share * static_cast<i32>(blockIdx.x);
    slice_ = {rows.scores + row * rows.scores_stride,
              length,
              first,
              min(share, ceil_div(length - first, 4)),
              reinterpret_cast<float4*>(reinterpret_cast<char*>(&memory_) + select_bytes(Threads)),
              params_.kept_vectors};
    table_ = rows.table + request * rows.table_stride;
    i32* const out = params_.out + (rows.first_token + row) * params_.out_stride;
    const bool has_slice = static_cast<int>(blockIdx.x) < blocks;
    if (has_slice) copy_pages();
    ThresholdSearch<Threads> search(memory_.search, blocks, rows.topk);
    if (params_.follows_score) wait_for_earlier_kernels();
    if (!has_slice) return;

    if (length <= rows.topk) {
      write(out, rows.topk, [&](i32 index) { return index < length ? index : -1; });
      return;
    }
    Threshold threshold;
    const bool is_number = search.run(slice_, threshold);
    const i32 count = list_selected(threshold, is_number);
    write(out + threshold.earlier_above + min(threshold.earlier_within, threshold.wanted), count,
          [&](i32 index) { return memory_.selected()[index]; });
  }

 private:
  RIDGELINE_DEVICE static int thread() { return static_cast<int>(threadIdx.x); }

  RIDGELINE_DEVICE void copy_pages() {
    if (params_.rows.table != nullptr && slice_.length > 0) {
      const i32 entry = params_.page_size.quotient(slice_.first) + thread();
      if (entry <= params_.page_size.quotient(slice_.length - 1))
        copy_small_async<4>(&memory_.pages[thread()], table_ + entry, true);
    }
    commit_copies();
  }

  RIDGELINE_DEVICE void flag_vectors(i32 first, i32 end, const Threshold& threshold, bool is_number) {
    const bool has_ties = threshold.wanted < threshold.within;
    const float low = score_of(threshold.low);
    slice_.for_each_vector(first, end, [&](i32 vector, float4 scores) {
      u32 flags = 0;
      if (is_number) {
        for_each_of(scores, [&](float score, int index) { flags |= score < low ? 0 : 1U << index; });
        if (has_ties) for_each_of(scores, [&](float score, int index) { flags |= score == low ? 16U << index : 0; });
      } else {
        for_each_of(scores, [&](float score, int index) {
          const u32 ordinal = ordinal_of(score);
          flags |= (ordinal < threshold.low ? 0 : has_ties && ordinal == threshold.low ? 17U : 1U) << index;
        });
      }
      memory_.flags[vector - first] = static_cast<u8>(flags);
    });
  }

  /// The low four bits of each of eight bytes, side by side.
  RIDGELINE_DEVICE static u32 low_nibbles(uint2 bytes) {
    constexpr u32 kLow = 0x0f0f0f0f;
    return __byte_perm(select_bits(bytes.x, bytes.x >> 4, kLow), select_bits(bytes.y, bytes.y >> 4, kLow), 0x6420);
  }

  /// The sums of `own` over the earlier threads, and over all.
  RIDGELINE_DEVICE uint2 sum_in_block(u32 own) {
    const u32 in_warp = __reduce_add_sync(kAllLanes, own);
    if (lane_index() == 0) memory_.warp_counts[thread() / kWarp] = in_warp;
    const u32 through = inclusive_sum(static_cast<i32>(own));
    __syncthreads();
    const u32 count = lane_index() < Threads / kWarp ? memory_.warp_counts[lane_index()] : 0;
    return {through - own + __reduce_add_sync(kAllLanes, lane_index() < thread() / kWarp ? count : 0),
            __reduce_add_sync(kAllLanes, count)};
  }

  /// Lists the slice's selected positions, and returns how many there are.
  RIDGELINE_DEVICE i32 list_selected(const Threshold& threshold, bool is_number) {
    constexpr int kRound = Threads * kRunVectors;
    i32 ties = max(threshold.wanted - threshold.earlier_within, 0);
    i32 listed = 0;
#pragma unroll 1
    for (i32 first = 0; first < slice_.vectors; first += kRound) {
      const i32 vectors = min(slice_.vectors - first, kRound);
      flag_vectors(first, first + vectors, threshold, is_number);
      __syncthreads();
      const int run = vectors > 4 * Threads ? kRunVectors : vectors > 2 * Threads ? 4 : vectors > Threads ? 2 : 1;
      const auto start = static_cast<u32>(thread() * run);
      const u32 own = __funnelshift_lc(kAllLanes, 0, 4 * clamp<i32>(vectors - start, 0, run))
                      << start % kRunVectors * 4;
      const uint2 flags = reinterpret_cast<const uint2*>(memory_.flags)[start / kRunVectors];
      u32 tied = low_nibbles({flags.x >> 4, flags.y >> 4}) & own;
      u32 chosen = low_nibbles(flags) & own & ~tied;
      const uint2 sums = sum_in_block(__popc(chosen) | __popc(tied) << 16);
      const auto earlier_ties = static_cast<i32>(sums.x >> 16);
      for (i32 left = ties - earlier_ties; left > 0 && tied != 0; --left, tied &= tied - 1) chosen |= tied & -tied;
      i32* to = memory_.selected() + listed + (sums.x & 0xffff) + min(earlier_ties, ties);
      const i32 position = slice_.first + 4 * (first + static_cast<i32>(start - start % kRunVectors));
#pragma unroll 2
      for (; chosen != 0; chosen &= chosen - 1) *to++ = position + __popc(~chosen & (chosen - 1));
      const i32 taken_ties = min(static_cast<i32>(sums.y >> 16), ties);
      listed += static_cast<i32>(sums.y & 0xffff) + taken_ties;
      ties -= taken_ties;
    }
    return listed;
  }

  /// Writes `position(index)`, or its slot, to `count` entries.
  template <class Position>
  RIDGELINE_DEVICE void write(i32* out, i32 count, Position position) const {
    const Divisor page_size = params_.page_size;
    const i32 first_entry = page_size.quotient(slice_.first);
    wait_for_copies<0>();
    __syncthreads();
#pragma unroll 2
    for (i32 index = thread(); index < count; index += Threads) {
      i32 value = position(index);
      if (params_.rows.table != nullptr && value >= 0) {
        const i32 entry = page_size.quotient(value);
        const u32 page = entry - first_entry < Threads ? memory_.pages[entry - first_entry] : table_[entry];
        value += static_cast<i32>((page - entry) * page_size.value);
      }
      out[index] = value;
    }
  }

  const SelectParams& params_;
  SelectMemory<Threads>& memory_;
  Slice<Threads> slice_{};
  const i32* table_ = nullptr;
};

template <int Threads>
__global__ void __launch_bounds__(Threads, kMaxSelectThreads / Threads)
    select(const __grid_constant__ SelectParams params) {
  RIDGELINE_MARK_KERNEL();
  Selector<Threads>(params, dynamic_shared_memory()).run();
}

}  // namespace ridgeline::indexer
