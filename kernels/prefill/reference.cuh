// What `mla_prefill` is checked with: inputs, and attention in float64 straight from its definition. A warp takes one
// head of one token.
#pragma once

#include "prefill/params.hpp"
#include "spec/values.hpp"

#if defined(__CUDACC__)
#include "sm90/numeric.cuh"
#include "sm90/sync.cuh"
#endif

namespace ridgeline::prefill {

inline constexpr int kReferenceWarps = 4;

struct Reference {
  Batch batch;
  i32 heads;
  i32 qk_width;
  i32 v_width;
  bool bf16;
  bool causal;
  double scale;
  Rows<u16> q;
  Rows<const u16> k;
  Rows<const u16> k_rope;
  Rows<const u16> v;
  i32* indices;  ///< optional and packed. None is repeated
  i32 topk;
  Rows<const u16> earlier_out;  ///< optional
  Rows<const float> earlier_lse;
  u64 seed;
  double* out;  ///< packed, like `lse`
  double* lse;
};

#if defined(__CUDACC__)
struct ReferenceRow {
  const Reference& problem;
  i64 index = i64{blockIdx.x} * kReferenceWarps + threadIdx.x / kWarp;
  i32 token = static_cast<i32>(index / problem.heads);
  i32 head = static_cast<i32>(index % problem.heads);
  Request request = problem.batch.request(token < problem.batch.queries.tokens ? problem.batch.queries.request_of(token)
                                                                               : problem.batch.queries.requests);
  i32 visible = max(request.k.length - (problem.causal ? request.q.start + request.q.length - 1 - token : 0), 0);

  [[nodiscard]] RIDGELINE_DEVICE bool exists() const { return request.q.length > 0; }
  [[nodiscard]] RIDGELINE_DEVICE i32* list() const { return problem.indices + i64{token} * problem.topk; }
  [[nodiscard]] RIDGELINE_DEVICE double widen(u16 bits) const {
    return problem.bf16 ? unpack<true>(bits).x : unpack<false>(bits).x;
  }
  [[nodiscard]] RIDGELINE_DEVICE u16 k(i32 key, int column) const {
    const int nope = problem.qk_width - kRope;
    return column < nope ? problem.k.at(request.k.start + key, head)[column]
                         : problem.k_rope.at(request.k.start + key, head)[column - nope];
  }
};

/// Draws one position from each of `topk` stretches of the token's keys and the next one, which it cannot see.
__global__ void __launch_bounds__(kReferenceWarps* kWarp) draw_indices(const __grid_constant__ Reference problem) {
  const ReferenceRow row{problem};
  if (!row.exists() || row.head != 0) return;
  for (i64 entry = lane_index(); entry < problem.topk; entry += kWarp) {
    constexpr i64 kPrime = 1000003;
    const i64 stretch = (entry * kPrime + row.token) % problem.topk;
    const i64 first = stretch * (row.visible + 1) / problem.topk;
    const i64 count = (stretch + 1) * (row.visible + 1) / problem.topk - first;
    row.list()[entry] =
        count == 0 ? -1 : first + static_cast<i64>(spec::mix(problem.seed + row.index * kPrime + entry) % count);
  }
}

/// Makes each query a copy of one key, which then dominates its row if the row sees it: the first, the last that it
/// sees, the one after that, a listed one, or any.
__global__ void __launch_bounds__(kReferenceWarps* kWarp) aim_queries(const __grid_constant__ Reference problem) {
  const ReferenceRow row{problem};
  if (!row.exists() || row.request.k.length == 0) return;
  const u64 draw = spec::mix(problem.seed + row.index);
  const auto any = static_cast<i32>(draw / 8 % max(row.visible, 1));
  const i32 listed = problem.indices != nullptr && problem.topk > 0 ? row.list()[draw / 8 % problem.topk] : any;
  const auto kind = static_cast<i32>(draw % 8);
  const i32 wanted = kind == 0 ? 0 : kind <= 2 ? row.visible - 2 + kind : kind <= 4 ? any : listed;
  const i32 key = clamp(wanted, 0, row.request.k.length - 1);
  for (int column = lane_index(); column < problem.qk_width; column += kWarp)
    problem.q.at(row.token, row.head)[column] = row.k(key, column);
}

__global__ void __launch_bounds__(kReferenceWarps* kWarp) reference(const __grid_constant__ Reference problem) {
  constexpr int kMostColumns = 256 / kWarp;
  const ReferenceRow row{problem};
  if (!row.exists()) return;
  const auto for_columns = [](int width, auto visit) {
#pragma unroll
    for (int own = 0; own < kMostColumns; ++own) {
      if (own * kWarp < width) visit(own, own * kWarp + lane_index());
    }
  };
  double q[kMostColumns] = {};
  double out[kMostColumns] = {};
  double largest = -kInfinity;
  double sum = 0;
  const auto add = [&](double score, const u16* values) {
    if (score > largest) {
      const double rescale = exp(largest - score);
      for_columns(problem.v_width, [&](int own, int /*column*/) { out[own] *= rescale; });
      sum *= rescale;
      largest = score;
    }
    const double weight = exp(score - largest);
    for_columns(problem.v_width, [&](int own, int column) { out[own] += weight * row.widen(values[column]); });
    sum += weight;
  };
  for_columns(problem.qk_width,
              [&](int own, int column) { q[own] = row.widen(problem.q.at(row.token, row.head)[column]); });
  if (problem.earlier_out.data != nullptr)
    add(*problem.earlier_lse.at(row.token, row.head), problem.earlier_out.at(row.token, row.head));
  for (i32 entry = 0; entry < (problem.indices != nullptr ? problem.topk : row.visible); ++entry) {
    const i32 key = problem.indices != nullptr ? row.list()[entry] : entry;
    if (key < 0 || key >= row.visible) continue;
    double dot = 0;
    for_columns(problem.qk_width, [&](int own, int column) { dot += q[own] * row.widen(row.k(key, column)); });
    for (int distance = 1; distance < kWarp; distance *= 2) dot += __shfl_xor_sync(kAllLanes, dot, distance);
    add(dot * problem.scale, problem.v.at(row.request.k.start + key, row.head));
  }
  for_columns(problem.v_width, [&](int own, int column) {
    problem.out[row.index * problem.v_width + column] = sum > 0 ? out[own] / sum : 0;
  });
  if (lane_index() == 0) problem.lse[row.index] = largest + log(sum);
}
#endif

}  // namespace ridgeline::prefill
