// A block's part of a row of scores, in vectors of four. Shared memory keeps as much of it as fits, and the rest is read
// again in each pass.
#pragma once

#include "indexer/params.hpp"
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
    return is_aligned() && position + 4 <= length ? *reinterpret_cast<const float4*>(row + position) : load_singly(position);
  }

  /// The first pass. Once its first loads are on their way, it calls `begin()`, which gives what `visit(scores)` is.
  template <class Begin>
  RIDGELINE_DEVICE void load_and_keep(Begin begin) const {
    for_each_loaded(static_cast<i32>(threadIdx.x), vectors, [&] {
      return [&, visit = begin()](i32 vector, float4 scores) {
        if (vector < kept_vectors) kept[vector] = scores;
        visit(scores);
      };
    });
  }

  /// A later pass: calls `visit(vector, scores)` for the thread's vectors from `start` to before `end`.
  template <class Visit>
  RIDGELINE_DEVICE void for_each_vector(i32 start, i32 end, Visit visit) const {
    i32 vector = start + static_cast<i32>(threadIdx.x);
#pragma unroll 2
    for (; vector < min(end, kept_vectors); vector += Threads) visit(vector, float4{kept[vector]});
    if (end > kept_vectors) for_each_loaded(vector, end, [&] { return visit; });
  }

 private:
  [[nodiscard]] RIDGELINE_DEVICE bool is_aligned() const { return reinterpret_cast<u64>(row) % kChunkBytes == 0; }

  /// Past the row's end it gives -inf, which loses even a tie by its position.
  [[nodiscard]] RIDGELINE_DEVICE float4 load_singly(i32 position) const {
    const auto one = [&](int index) { return position + index < length ? row[position + index] : -kInfinity; };
    return {one(0), one(1), one(2), one(3)};
  }

  template <class Begin>
  RIDGELINE_DEVICE void for_each_loaded(i32 vector, i32 end, Begin begin) const {
    constexpr int kInFlight = 4;
    const i32 whole_end = is_aligned() ? min(end, (length - first) / 4) : 0;
    float4 scores[kInFlight];
    const auto load = [&](int index, i32 wanted) {
      if (wanted < whole_end) scores[index] = __ldcg(reinterpret_cast<const float4*>(row + first) + wanted);
    };
#pragma unroll
    for (int index = 0; index < kInFlight; ++index) load(index, vector + index * Threads);
    // One thread may have the row's last few scores, and should not wait for them last.
    const i32 own_edge = vector + static_cast<i32>(round_up<u32>(max(whole_end - vector, 0), Threads));
    float4 edge = own_edge < end ? load_singly(first + 4 * own_edge) : float4{};
    const auto visit = begin();
#pragma unroll 1
    while (vector < whole_end) {
#pragma unroll
      for (int index = 0; index < kInFlight; ++index) {
        if (vector >= whole_end) break;
        visit(vector, scores[index]);
        load(index, vector + kInFlight * Threads);
        vector += Threads;
      }
    }
#pragma unroll 1
    while (vector < end) {
      visit(vector, edge);
      vector += Threads;
      if (vector < end) edge = load_singly(first + 4 * vector);
    }
  }
};

}  // namespace ridgeline::indexer
