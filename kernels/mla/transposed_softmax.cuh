// A warpgroup's online softmax where the tokens lie on wgmma's M and the query rows on its N. A thread then has two
// tokens of a quarter of the rows, and a row's reduction spans all four warps.
#pragma once

#include "mla/output.cuh"
#include "mla/sparse_sources.cuh"

namespace ridgeline::mla {

/// Which entries of a transposed accumulator a thread has. `i` counts its rows, and `box` its two boxes of 8 tokens.
template <int Rows>
struct TransposedRows {
  static constexpr int kEntries = Rows / 2;
  static constexpr int kRowsPerThread = Rows / 4;  // wgmma spreads N over the four lanes of a quad.
  /// Eight lanes of each warp have entries of the same rows. Each lane looks after this many of those rows.
  static constexpr int kOwnRows = ceil_div(kRowsPerThread, kOctet);
  using Entries = float[kEntries];
  using OfRows = float[kRowsPerThread];
  using OfOwnRows = float[kOwnRows];

  RIDGELINE_DEVICE static int warp() { return thread_in_group() / kWarp; }
  RIDGELINE_DEVICE static int row(int i) { return i / 2 * 8 + lane_index() % 4 * 2 + i % 2; }
  RIDGELINE_DEVICE static int token(int box) { return (2 * warp() + box) * kAtomRows + lane_index() / 4; }
  RIDGELINE_DEVICE static constexpr int entry(int i, int box) { return i / 2 * 4 + box * 2 + i % 2; }

  RIDGELINE_DEVICE static int own_row(int own) { return row(lane_index() / kLanesPerOwner * kOwnRows + own); }
  /// Whether the lane is the first of those that look after the same rows.
  RIDGELINE_DEVICE static bool speaks_for_own_rows() { return lane_index() % kLanesPerOwner < 4; }
  /// The value for row `i`, from the lane that looks after it.
  template <class Value>
  RIDGELINE_DEVICE static Value of_row(int i, const Value (&values)[kOwnRows]) {
    return __shfl_sync(kAllLanes, values[i % kOwnRows], i / kOwnRows * kLanesPerOwner + lane_index() % 4);
  }

  /// Calls `visit(entry, i, box)` for each entry.
  template <class Visit>
  RIDGELINE_DEVICE static void for_each_entry(Visit visit) {
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) {
      visit(entry(i, 0), i, 0);
      visit(entry(i, 1), i, 1);
    }
  }

  /// Reduces each row's values over the warp. The first values are then those of the lane's own rows.
  template <class Combine>
  RIDGELINE_DEVICE static void reduce_in_warp(OfRows& values, Combine combine) {
    // In each step a lane keeps half of its rows, and gives the other half away.
#pragma unroll
    for (int distance = kWarp / 2; distance >= 4; distance /= 2) {
      const int kept = kRowsPerThread * distance / kWarp;
      const bool upper = (lane_index() & distance) != 0;
#pragma unroll
      for (int i = 0; i < kRowsPerThread / 2; ++i) {
        if (i >= max(kept, 1)) continue;
        const float given = upper ? values[i] : values[i + kept];
        values[i] = combine(upper ? values[i + kept] : values[i], __shfl_xor_sync(kAllLanes, given, distance));
      }
    }
  }

  /// The first half of a reduction over the warpgroup. `gather` follows a barrier.
  template <class Combine>
  RIDGELINE_DEVICE static void scatter(float4 (&of_warps)[Rows], OfRows& values, Combine combine) {
    reduce_in_warp(values, combine);
#pragma unroll
    for (int own = 0; own < kOwnRows; ++own) {
      if (speaks_for_own_rows()) reinterpret_cast<float*>(&of_warps[own_row(own)])[warp()] = values[own];
    }
  }

  template <class Combine>
  RIDGELINE_DEVICE static float gather(const float4 (&of_warps)[Rows], int row, Combine combine) {
    const float4 values = of_warps[row];
    return combine(combine(values.x, values.y), combine(values.z, values.w));
  }

  /// The same for each row's largest entry.
  RIDGELINE_DEVICE static void scatter_max(float4 (&of_warps)[Rows], const Entries& entries) {
    OfRows largest;
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) largest[i] = fmaxf(entries[entry(i, 0)], entries[entry(i, 1)]);
    scatter(of_warps, largest, Max{});
  }

  /// Writes the warp's probabilities to a `ProbabilityTile`, and lets wgmma see them.
  template <bool Bf16, Element E, int RowStride, int ColumnStride>
  RIDGELINE_DEVICE static void store(SharedTile<E, kChunkBytes, RowStride, ColumnStride> tile, const Entries& probs) {
    char* const to = tile.data + (2 * warp() + lane_index() / 8 % 2) * ColumnStride + lane_index() % 8 * kChunkBytes;
#pragma unroll
    for (int e = 0; e < kEntries; e += 4) {
      store_matrices_transposed(to + tile.offset(2 * e, 0), pack(probs[e], probs[e + 1], Bf16),
                                pack(probs[e + 2], probs[e + 3], Bf16));
    }
    fence_for_async_readers();
  }

 private:
  static constexpr int kLanesPerOwner = kWarp * kOwnRows / kRowsPerThread;
};

/// The state of one split's rows. `Bf16` is the type of the probabilities.
template <Tiling T, bool Bf16>
class TransposedSoftmax {
 public:
  using Rows = TransposedRows<T.rows>;

  RIDGELINE_DEVICE TransposedSoftmax(const ParamsOf<T>& params, const SplitInfo& split)
      : first_limit_(split.limit(params, Rows::own_row(0))), unmasked_end_(uniform(first_limit_)) {
#pragma unroll
    for (float& value : own_max) value = kNoScore;
  }

  /// Makes the score -inf wherever a row does not see a token.
  RIDGELINE_DEVICE void mask(typename Rows::Entries& scores, const ParamsOf<T>& params, const SplitInfo& split,
                             i32 first_token, Gaps gaps) const {
    if (T.sparse ? !gaps.any() : first_token >= split.begin && first_token + T.tokens <= unmasked_end_) return;
    if constexpr (T.sparse) {
      const bool is_gap[] = {gaps.has(Rows::token(0)), gaps.has(Rows::token(1))};
      Rows::for_each_entry([&](int e, int, int box) { scores[e] = is_gap[box] ? -kInfinity : scores[e]; });
    } else {
      const auto token_of = [&](int box) {
        return token_of_row<T>(first_token + (2 * Rows::warp() + box) * kAtomRows, lane_index() / 4, split.begin,
                               split.end);
      };
      const i32 tokens[] = {token_of(0), token_of(1)};
      // With two rows of its own, a lane has no registers to keep their limits.
      i32 limits[Rows::kOwnRows] = {first_limit_};
#pragma unroll
      for (int own = 0; own < Rows::kOwnRows && Rows::kOwnRows > 1; ++own)
        limits[own] = split.limit(params, Rows::own_row(own));
      i32 limit = 0;
      Rows::for_each_entry([&](int e, int i, int box) {
        if (box == 0) limit = Rows::of_row(i, limits);
        scores[e] = tokens[box] >= limit ? -kInfinity : scores[e];
      });
    }
  }

  /// Brings the row max up to the tile's largest scores. With `is_lazy`, a row that could have kept its old max does,
  /// so that its bits do not depend on which rows share its block. Unless the tile is the `first`, `rescale(i, factor)`
  /// is called for each of the thread's rows of the output's accumulator.
  template <class Rescale>
  RIDGELINE_DEVICE void raise_max(const typename Rows::Entries& scores, float4 (&of_warps)[T.rows], bool first,
                                  bool is_lazy, Rescale rescale) {
    Rows::scatter_max(of_warps, scores);
    sync_group(kSoftmaxBarrier);
    typename Rows::OfOwnRows drop;
#pragma unroll
    for (int own = 0; own < Rows::kOwnRows; ++own) {
      const float largest = Rows::gather(of_warps, Rows::own_row(own), Max{});
      const bool keeps = !first && is_lazy && largest - own_max[own] <= kMaxLazyExponent<Bf16>;
      const float raised = keeps ? own_max[own] : fmaxf(own_max[own], row_max_for<Bf16>(largest));
      drop[own] = own_max[own] - raised;
      own_max[own] = raised;
    }
    if (!first) {
      // With V3.2's units, a row sum may be so large that it outlasts a factor below a float's range.
      constexpr bool kInHalves = T.source == Source::v32;
#pragma unroll
      for (float& value : drop) value = fast_exp2(kInHalves ? value / 2 : value);
#pragma unroll
      for (int i = 0; i < Rows::kRowsPerThread; ++i) {
        const float factor = Rows::of_row(i, drop);
        row_sum[i] = __fmul_rn(kInHalves ? __fmul_rn(row_sum[i], factor) : row_sum[i], factor);
        rescale(i, kInHalves ? factor * factor : factor);
      }
    }
  }

  typename Rows::OfOwnRows own_max;    ///< the row max of the lane's own rows
  typename Rows::OfRows row_sum = {};  ///< It covers only this thread's own tokens.

 private:
  i32 first_limit_;   ///< that of the lane's first own row
  i32 unmasked_end_;  ///< This is the limit of row 0, which no other row's is below.
};

}  // namespace ridgeline::mla
