// A block's shared memory. tiling.hpp says where its parts lie.
#pragma once

#include "attention/rows.cuh"
#include "mla/sparse_batch.cuh"
#include "sm90/ring.cuh"

namespace ridgeline::mla {

/// Named barriers.
inline constexpr int kFirstGroupBarrier = 1;
inline constexpr int kSoftmaxBarrier = kFirstGroupBarrier + 1;  ///< This is the second warpgroup's own.
inline constexpr int kRangeBarrier = 3;
inline constexpr int kFirstPvBarrier = 4;

/// A tile's probabilities, [query row, token], which take the place of its rope values. They are not swizzled.
template <Tiling T>
using ProbabilityTile = SharedTile<T.bf16, kChunkBytes, kAtomRows * kChunkBytes, T.box_bytes()>;

/// Fewer splits than this can be in flight at once, as each takes a query buffer or some stages of the ring.
inline constexpr int kSplitsInFlight = 4;

template <Tiling T>
struct NarrowControl {
  Ring<T.query_buffers()> query_ring;
  Barrier round_free[T.stages][T.tokens / kGroupOctets - 1];  ///< See `Tiling::refills_by_rounds`.
  float4 warp_values[2][T.rows];                              ///< Each consumer warp has an element.
};

template <Tiling T>
struct WideControl {
  static_assert((kSplitsInFlight - 1) * (T.query_stages() + 1) > T.stages + T.query_stages() - 1);

  Barrier scored[T.stages];
  float2 rescale[T.stages][kMmaRows / 2];  ///< Each quad has a factor for each of its two rows.
  float normalise[kSplitsInFlight][kMmaRows];
};

/// Where a finished row of the accumulator goes.
struct alignas(16) RowTarget {
  char* values;  ///< null for a row that is padding
  float normalise;
  i32 partial;  ///< the index of its partial result, or KvSplit::kWhole
};

template <Tiling T>
struct Fp8Control {
  Ring<T.query_buffers()> query_ring;
  Ring<1> target_ring;
  Barrier scored[T.stages];
  u32 notes[T.stages];  ///< See `TileNote`.
  float4 warp_values[2][T.rows];
  RowTarget targets[T.rows];
  u32 bounds[2][T.rows];  ///< the bits of the largest magnitude in each half of a row
  // The QK warpgroup has no registers for these.
  float score_scales[T.rows];
  float row_max[T.rows];
  float largest_scores[T.rows];
  float rescale[T.stages][T.rows];
};

template <Tiling T>
using ControlOfRoles =
    cute::conditional_t<T.keeps_fp8(), Fp8Control<T>, cute::conditional_t<T.wide(), WideControl<T>, NarrowControl<T>>>;

template <Tiling T>
struct Shared {
  struct Control : ControlOfRoles<T> {
    Ring<T.stages, T.cluster> ring;
    int4 warp_costs[2];
    Opening first_split;
    Boundary range_end;
    SplitInfo split_infos[kSplitsInFlight];
    u64 gaps[T.stages][T.members()];  ///< sparse only: see `Gaps`
  };
  static_assert(sizeof(Control) <= T.control_bytes());
  using At = Cursor<T.stages>;
  /// With 64 rows it has only the columns that do not stay in registers. Otherwise it is a KvTile.
  using QueryTile = SharedTile<T.bf16, kSwizzleBytes, T.query_box_bytes(), kAtomBytes>;

  char* base;

  [[nodiscard]] RIDGELINE_DEVICE KvTile<T> stage(At at) const { return {base + at.slot() * T.stage_bytes()}; }
  [[nodiscard]] RIDGELINE_DEVICE QueryTile queries(int buffer = 0) const {
    return {base + T.queries_offset() + buffer * T.query_bytes()};
  }
  [[nodiscard]] RIDGELINE_DEVICE char* staging() const { return base + T.staging_offset(); }
  [[nodiscard]] RIDGELINE_DEVICE SplitInfo& split_info(u32 index) const {
    return (*this)->split_infos[index % kSplitsInFlight];
  }
  RIDGELINE_DEVICE Control* operator->() const { return reinterpret_cast<Control*>(base + T.control_offset()); }
};

}  // namespace ridgeline::mla
