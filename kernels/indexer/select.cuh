// The positions of each row's k largest scores, in rising order. Of equal scores, the earlier wins.
//
// A cluster takes a row, and each of its blocks a slice. Up to three passes of radix select (threshold.cuh) count the
// slice's scores, and one more writes those that are selected. Only counts pass between blocks, so no number of ties
// can overflow a buffer. A block keeps as much of its slice in shared memory as fits, and reads the rest in each pass.
#pragma once

#include "indexer/ordinal.cuh"
#include "indexer/threshold.cuh"
#include "sm90/copy_groups.cuh"
#include "sm90/numeric.cuh"

namespace ridgeline::indexer {

/// In the last pass, a thread takes this many vectors of four neighbouring scores at a time.
inline constexpr int kRunVectors = 8;

inline constexpr int kMaxSelectThreads = 1024;

struct SelectMemory {
  Exchange exchange;
  /// The histograms. Once they have served, the first holds the selected positions, and the second the flags.
  alignas(kChunkBytes) i32 counts[Histogram::kAllCounts];
  i32 pages[kMaxSelectThreads];  ///< The first entries of the table that the slice needs.
  u32 warp_counts[kWarp];
  Threshold threshold;

  RIDGELINE_DEVICE Histogram histogram(int pass) { return {counts + pass * Histogram::kStride}; }
  RIDGELINE_DEVICE i32* selected() { return histogram(0).coarse; }
  /// For each vector, four bits for the scores that reach the threshold, and four for those that tie with it.
  RIDGELINE_DEVICE u8* flags() { return reinterpret_cast<u8*>(histogram(1).coarse); }
};
static_assert(sizeof(SelectMemory) <= kSelectBytes && kMaxTopK <= Histogram::kStride);

/// With `Ordinals`, the scores are stored as those.
template <int Threads, bool Ordinals>
class Selector {
 public:
  static_assert(Threads >= kMaxSelectBlocks * kWarp);

  RIDGELINE_DEVICE Selector(const SelectParams& params, char* shared)
      : params_(params),
        memory_(*reinterpret_cast<SelectMemory*>(shared)),
        kept_(reinterpret_cast<uint4*>(shared + kSelectBytes)),
        scores_(params.rows.scores + blockIdx.y * params.rows.scores_stride) {}

  RIDGELINE_DEVICE void run() {
    const Rows& rows = params_.rows;
    if (!params_.follows_score) wait_for_earlier_kernels();
    const auto row = static_cast<i32>(blockIdx.y);
    const i32 request = rows.queries.request_of(rows.first_token + row);
    length_ = request < 0 ? 0 : rows.length(row);
    table_ = rows.table + request * rows.table_stride;
    out_ = params_.out + (rows.first_token + row) * params_.out_stride;
    blocks_ = length_ > max(kSoloScores, rows.topk) ? params_.blocks : 1;
    const i32 share = ceil_div<u32>(ceil_div<u32>(length_, 4), blocks_);
    first_ = 4 * share * rank();
    vectors_ = min(share, ceil_div(length_ - first_, 4));
#pragma unroll
    for (int first = 0; first < Histogram::kAllCounts / 4; first += Threads) {
      if (first + thread() < Histogram::kAllCounts / 4) reinterpret_cast<uint4*>(memory_.counts)[first + thread()] = {};
    }
    if (blocks_ > 1) memory_.exchange.init(warp_, blocks_);
    if (rows.table != nullptr && length_ > 0 && rank() < blocks_) {
      const i32 page = params_.page_size.quotient(first_) + thread();
      const bool is_used = page <= params_.page_size.quotient(length_ - 1);
      copy_small_async<4>(&memory_.pages[thread()], is_used ? table_ + page : table_, is_used);
    }
    commit_copies();
    __syncthreads();
    if (params_.follows_score) wait_for_earlier_kernels();
    if (rank() >= blocks_) return;

    if (length_ <= rows.topk) {
      write(0, rows.topk, [&](i32 index) { return index < length_ ? index : -1; });
      return;
    }
    find_threshold();
    const Threshold threshold = memory_.threshold;
    const i32 ties = max(threshold.wanted - threshold.earlier_within, 0);
    const i32 count = list_selected(threshold.low, ties, threshold.wanted < threshold.within);
    write(threshold.earlier_above + min(threshold.earlier_within, threshold.wanted), count,
          [&](i32 index) { return memory_.selected()[index]; });
  }

 private:
  RIDGELINE_DEVICE static int thread() { return static_cast<int>(threadIdx.x); }
  RIDGELINE_DEVICE static int rank() { return static_cast<int>(blockIdx.x); }

  RIDGELINE_DEVICE static u32 as_ordinal(u32 bits) { return Ordinals ? bits : ordinal_of(__uint_as_float(bits)); }
  RIDGELINE_DEVICE static uint4 ordinals_of(uint4 scores) {
    return {as_ordinal(scores.x), as_ordinal(scores.y), as_ordinal(scores.z), as_ordinal(scores.w)};
  }
  [[nodiscard]] RIDGELINE_DEVICE uint4 load_whole(i32 vector) const {
    return __ldcg(reinterpret_cast<const uint4*>(scores_ + first_) + vector);
  }

  /// Past the row's end it gives 0, which is never selected.
  [[nodiscard]] RIDGELINE_DEVICE uint4 load(i32 vector) const {
    const auto one = [&](i32 position) { return position < length_ ? as_ordinal(__ldcg(scores_ + position)) : 0; };
    const i32 position = first_ + 4 * vector;
    return {one(position), one(position + 1), one(position + 2), one(position + 3)};
  }

  /// Calls `visit(vector, ordinals)` for the thread's vectors from `vector` to before `end`, out of global memory.
  template <class Visit>
  RIDGELINE_DEVICE void for_each_loaded(i32 vector, i32 end, Visit visit) const {
    constexpr int kInFlight = 4;
    const bool is_aligned = Ordinals || reinterpret_cast<u64>(scores_) % kChunkBytes == 0;
    const i32 whole_end = is_aligned ? min(end, (length_ - first_) / 4) : 0;
#pragma unroll 1
    while (vector < whole_end) {
      uint4 scores[kInFlight];
#pragma unroll
      for (int index = 0; index < kInFlight; ++index) {
        if (vector + index * Threads < whole_end) scores[index] = load_whole(vector + index * Threads);
      }
#pragma unroll
      for (int index = 0; index < kInFlight; ++index) {
        if (vector >= whole_end) break;
        visit(vector, ordinals_of(scores[index]));
        vector += Threads;
      }
    }
#pragma unroll 1
    for (; vector < end; vector += Threads) visit(vector, load(vector));
  }

  /// The same after the first pass, in which this thread has kept them.
  template <class Visit>
  RIDGELINE_DEVICE void for_each_vector(i32 first, i32 end, Visit visit) const {
    i32 vector = first + thread();
#pragma unroll 2
    for (; vector < min(end, params_.kept_vectors); vector += Threads) visit(vector, uint4{kept_[vector]});
    for_each_loaded(vector, end, visit);
  }

  template <class Visit>
  RIDGELINE_DEVICE static void for_each_of(uint4 ordinals, Visit visit) {
    visit(ordinals.x, 0);
    visit(ordinals.y, 1);
    visit(ordinals.z, 2);
    visit(ordinals.w, 3);
  }

  /// Narrows the threshold's range to one bin of the pass.
  RIDGELINE_DEVICE void narrow(int pass) {
    const Histogram histogram = memory_.histogram(pass);
    __syncthreads();
    Threshold threshold = memory_.threshold;
    histogram.sum_coarse<Threads>(bins_of(pass));
    __syncthreads();
    if (warp_ < blocks_) {
      int bin = 0;
#pragma unroll 1
      for (int level = 0; level < 2; ++level) {
        const i32* counts = histogram.coarse + kFan * (level + bin);
        if (blocks_ > 1) counts = memory_.exchange.trade(counts, 2 * pass + level, warp_, rank());
        bin = kFan * bin + threshold.choose(counts, blocks_, rank());
      }
      threshold.low |= static_cast<u32>(bin) << digit_shift(pass);
      if (thread() == 0) memory_.threshold = threshold;
    }
    __syncthreads();
  }

  RIDGELINE_DEVICE void count_and_keep() {
    for_each_loaded(thread(), vectors_, [&](i32 vector, uint4 ordinals) {
      if (vector < params_.kept_vectors) kept_[vector] = ordinals;
      for_each_of(ordinals, [&](u32 ordinal, int /*index*/) {
        atomicAdd(memory_.histogram(0).fine() + (ordinal >> digit_shift(0)), 1);
      });
    });
  }

  /// Counts the scores in the range that starts at `low` by their digit.
  RIDGELINE_DEVICE void count_within(int pass, u32 low) {
    const u32 span = bins_of(pass) << digit_shift(pass);
    i32* const bins = memory_.histogram(pass).fine();
    const int shift = digit_shift(pass);
    for_each_vector(0, vectors_, [&](i32 /*vector*/, uint4 ordinals) {
      // All others count in the entry after the bins, which nothing reads. That is faster than a branch.
      for_each_of(ordinals, [&](u32 ordinal, int /*index*/) {
        atomicAdd(bins + (__viaddmin_u32(ordinal, -low, span) >> shift), 1);
      });
    });
  }

  /// Ends when all scores within the range are selected, or all are equal. The passes share their
  /// code, since fetching it takes longer than running it on a short row.
  RIDGELINE_DEVICE void find_threshold() {
    if (thread() == 0) memory_.threshold = {.wanted = params_.rows.topk};
    count_and_keep();
    if (blocks_ > 1) cute::cluster_wait();
#pragma unroll 1
    for (int pass = 0;; ++pass) {
      narrow(pass);
      const Threshold& threshold = memory_.threshold;
      if (pass + 1 == kPasses || threshold.wanted == threshold.within) return;
      count_within(pass + 1, threshold.low);
    }
  }

  /// The low four bits of each of eight bytes, side by side.
  RIDGELINE_DEVICE static u32 low_nibbles(uint2 bytes) {
    constexpr u32 kLow = 0x0f0f0f0f;
    return __byte_perm(select_bits(bytes.x, bytes.x >> 4, kLow), select_bits(bytes.y, bytes.y >> 4, kLow), 0x6420);
  }

  /// The sums of `own` over the earlier threads, and over all.
  RIDGELINE_DEVICE uint2 sum_in_block(u32 own) {
    const u32 through = inclusive_sum(static_cast<i32>(own));
    if (lane_index() == kWarp - 1) memory_.warp_counts[thread() / kWarp] = through;
    __syncthreads();
    const u32 count = lane_index() < Threads / kWarp ? memory_.warp_counts[lane_index()] : 0;
    return {through - own + __reduce_add_sync(kAllLanes, lane_index() < thread() / kWarp ? count : 0),
            __reduce_add_sync(kAllLanes, count)};
  }

  /// Lists the slice's positions whose ordinals are at least `low`. With `has_ties`, it takes only the first `ties` of
  /// those that equal it. Returns how many that makes.
  RIDGELINE_DEVICE i32 list_selected(u32 low, i32 ties, bool has_ties) {
    constexpr int kRound = Threads * kRunVectors;
    i32 listed = 0;
#pragma unroll 1
    for (i32 first = 0; first < vectors_; first += kRound) {
      for_each_vector(first, min(first + kRound, vectors_), [&](i32 vector, uint4 ordinals) {
        u32 flags = 0;
        for_each_of(ordinals, [&](u32 ordinal, int index) { flags |= ordinal >= low ? 1U << index : 0; });
        if (has_ties)
          for_each_of(ordinals, [&](u32 ordinal, int index) { flags |= ordinal == low ? 16U << index : 0; });
        memory_.flags()[vector - first] = static_cast<u8>(flags);
      });
      __syncthreads();
      const i32 start = first + thread() * kRunVectors;
      const u32 filled = __funnelshift_lc(kAllLanes, 0, 4 * max(vectors_ - start, 0));
      const uint2 flags = filled == 0 ? uint2{} : reinterpret_cast<const uint2*>(memory_.flags())[thread()];
      u32 tied = low_nibbles({flags.x >> 4, flags.y >> 4}) & filled;
      u32 chosen = low_nibbles(flags) & filled & ~tied;
      const uint2 sums = sum_in_block(__popc(chosen) | __popc(tied) << 16);
      const auto earlier_ties = static_cast<i32>(sums.x >> 16);
      for (i32 left = ties - earlier_ties; left > 0 && tied != 0; --left, tied &= tied - 1) chosen |= tied & -tied;
      i32* to = memory_.selected() + listed + (sums.x & 0xffff) + min(earlier_ties, ties);
      for (; chosen != 0; chosen &= chosen - 1) *to++ = first_ + 4 * start + __ffs(static_cast<int>(chosen)) - 1;
      const i32 taken_ties = min(static_cast<i32>(sums.y >> 16), ties);
      listed += static_cast<i32>(sums.y & 0xffff) + taken_ties;
      ties -= taken_ties;
    }
    return listed;
  }

  /// Writes `position(index)`, or its slot, to the `count` entries from `first` on.
  template <class Position>
  RIDGELINE_DEVICE void write(i32 first, i32 count, Position position) const {
    constexpr int kInFlight = 2;
    const Divisor page_size = params_.page_size;
    wait_for_copies<0>();
    __syncthreads();
#pragma unroll 1
    for (i32 index = thread(); index < count; index += kInFlight * Threads) {
      i32 values[kInFlight];
#pragma unroll
      for (int turn = 0; turn < kInFlight; ++turn) {
        i32& value = values[turn] = index + turn * Threads < count ? position(index + turn * Threads) : -1;
        if (params_.rows.table != nullptr && value >= 0) {
          const i32 entry = page_size.quotient(value);
          const i32 copied = entry - page_size.quotient(first_);
          const u32 page = copied < Threads ? memory_.pages[copied] : table_[entry];
          value = static_cast<i32>(page * page_size.value + page_size.remainder(value));
        }
      }
#pragma unroll
      for (int turn = 0; turn < kInFlight; ++turn) {
        if (index + turn * Threads < count) out_[first + index + turn * Threads] = values[turn];
      }
    }
  }

  const SelectParams& params_;
  SelectMemory& memory_;
  uint4* kept_;
  const u32* scores_;
  int warp_ = uniform(thread() / kWarp);
  const i32* table_ = nullptr;
  i32* out_ = nullptr;
  i32 length_ = 0;
  int blocks_ = 1;
  i32 first_ = 0;  ///< The slice starts at this position, and has so many vectors.
  i32 vectors_ = 0;
};

template <int Threads, bool Ordinals>
__global__ void __launch_bounds__(Threads, kMaxSelectThreads / Threads)
    select(const __grid_constant__ SelectParams params) {
  Selector<Threads, Ordinals>(params, dynamic_shared_memory()).run();
}

}  // namespace ridgeline::indexer
