// A block's part of a row of scores, in vectors of four. Shared memory keeps as much of it as fits, and the rest is
// read again in each pass.
#pragma once

#include "indexer/params.hpp"
#include "sm90/copy_groups.cuh"
#include "sm90/numeric.cuh"

namespace ridgeline::indexer {

template <class Visit>
RIDGELINE_DEVICE void for_each_of(float4 scores, Visit visit) {
  visit(scores.x, 0);
  visit(scores.y, 1);
  visit(scores.z, 2);
  visit(scores.w, 3);
}

template <int Threads>
struct Slice {
  const float* row;
  i32 length;  ///< Of the row.
  i32 first;   ///< The position at which the slice starts.
  i32 vectors;
  float4* kept;
  i32 kept_vectors;

  /// Four scores for each lane from all over the row, the same in every warp and block.
  [[nodiscard]] RIDGELINE_DEVICE float4 sample() const {
    const i32 position = static_cast<i32>(threadIdx.x % kWarp * static_cast<u32>(length) / (4 * kWarp) * 4);
    return is_aligned() && position + 4 <= length ? *reinterpret_cast<const float4*>(row + position)
                                                  : load_singly(position);
  }

  /// Starts to copy the thread's vectors that are kept. Only it reads them, after `wait_for_copies`.
  RIDGELINE_DEVICE void keep() const {
    const i32 end = min(vectors, kept_vectors);
    const i32 whole_end = min(end, whole_vectors());
    auto vector = static_cast<i32>(threadIdx.x);
#pragma unroll 2
    for (; vector < whole_end; vector += Threads) copy_async(kept + vector, row + first + 4 * vector, true);
    commit_copies();
#pragma unroll 1
    for (; vector < end; vector += Threads) kept[vector] = load_singly(first + 4 * vector);
  }

  /// Calls `visit(vector, scores)` for the thread's vectors from `start` to before `end`.
  template <class Visit>
  RIDGELINE_DEVICE void for_each_vector(i32 start, i32 end, Visit visit) const {
    i32 vector = start + static_cast<i32>(threadIdx.x);
#pragma unroll 2
    for (; vector < min(end, kept_vectors); vector += Threads) visit(vector, float4{kept[vector]});
    if (end > kept_vectors) for_each_loaded(vector, end, visit);
  }

 private:
  [[nodiscard]] RIDGELINE_DEVICE bool is_aligned() const { return reinterpret_cast<u64>(row) % kChunkBytes == 0; }
  /// So many from the slice's start on can be read at once.
  [[nodiscard]] RIDGELINE_DEVICE i32 whole_vectors() const { return is_aligned() ? (length - first) >> 2 : 0; }

  /// Past the row's end it gives -inf, which loses even a tie by its position.
  [[nodiscard]] RIDGELINE_DEVICE float4 load_singly(i32 position) const {
    const float* const from = row + position;
    const auto one = [&](int index) { return position + index < length ? from[index] : -kInfinity; };
    return {one(0), one(1), one(2), one(3)};
  }

  template <class Visit>
  RIDGELINE_DEVICE void for_each_loaded(i32 vector, i32 end, Visit visit) const {
    constexpr int kInFlight = 4;
    const i32 whole_end = min(end, whole_vectors());
#pragma unroll 1
    while (vector < whole_end) {
      float4 scores[kInFlight];
#pragma unroll
      for (int index = 0; index < kInFlight; ++index) {
        scores[index] =
            __ldcg(reinterpret_cast<const float4*>(row + first) + min(vector + index * Threads, whole_end - 1));
      }
#pragma unroll
      for (int index = 0; index < kInFlight; ++index) {
        if (vector >= whole_end) break;
        visit(vector, scores[index]);
        vector += Threads;
      }
    }
#pragma unroll 1
    for (; vector < end; vector += Threads) visit(vector, load_singly(first + 4 * vector));
  }
};

}  // namespace ridgeline::indexer
