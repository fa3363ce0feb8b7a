// The matrices that wgmma keeps in registers, and which thread holds what of them.
//
// A quad is four neighbouring lanes. It holds two rows of a 64-row matrix, 8 rows apart. An accumulator is a run of n8
// tiles of 8 columns, each with four entries per thread. Entry 4j + 2h + e of a thread is
//   row     16 * warp + 8h + lane / 4
//   column  8j + 2 * (lane % 4) + e
#pragma once

#include "sm90/sync.cuh"
#include "sm90/wgmma.cuh"

namespace ridgeline::sm90 {

/// A thread's entries of a 64 x N accumulator.
template <int N, class Value = float>
using Accumulator = Value[N / 2];

/// A thread's part of one wgmma's A: 64 rows by 32 bytes. `load_matrices` fills it when lane l gives the address of
/// chunk l / 16 in the warp's row l % 16.
template <Element E>
struct Fragment {
  u32 words[4];
};

/// The first (0) or second (1) of the thread's two rows.
RIDGELINE_DEVICE int accumulator_row(int half) { return thread_in_group() / kWarp * 16 + half * 8 + lane_index() / 4; }

/// The first of the thread's two columns in an n8 tile.
RIDGELINE_DEVICE int quad_column() { return lane_index() % 4 * 2; }

/// Calls `visit` with each of the thread's entries in its row `half`.
template <int Count, class Visit>
RIDGELINE_DEVICE void for_each_in_row(float (&acc)[Count], int half, Visit visit) {
#pragma unroll
  for (int e = 2 * half; e < Count; e += 4) {
    visit(acc[e]);
    visit(acc[e + 1]);
  }
}

template <int Tiles, int Count, class Visit>
RIDGELINE_DEVICE void for_each_in_row(float (&tiles)[Tiles][Count], int half, Visit visit) {
#pragma unroll
  for (auto& acc : tiles) for_each_in_row(acc, half, visit);
}

/// Combines the values of the four lanes that hold a row. Each gets the result.
template <class Value, class Combine>
RIDGELINE_DEVICE Value reduce_in_quad(Value value, Combine combine) {
  value = combine(value, __shfl_xor_sync(kAllLanes, value, 1));
  return combine(value, __shfl_xor_sync(kAllLanes, value, 2));
}

}  // namespace ridgeline::sm90
