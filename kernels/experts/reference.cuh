// A mixture of experts in float64, straight from its definition. All tensors are packed.
#pragma once

#include "experts/params.hpp"
#include "gemm/reference.hpp"

namespace ridgeline::moe {

inline constexpr int kReferenceWarps = 8;

/// One matrix [n, k] of each expert.
struct StoredMatrix {
  Weights weights;
  int group;
  i32 n;
  i32 k;
  const void* values;
  const void* scales;

  [[nodiscard]] RIDGELINE_PORTABLE double at(i32 expert, i32 row, i32 column) const {
    const i64 index = (i64{expert} * n + row) * k + column;
    const auto bf16 = [](const void* data, i64 place) {
      return spec::decode(half_format(true), static_cast<const u16*>(data)[place]);
    };
    const u8* const bytes = static_cast<const u8*>(values);
    if (weights == Weights::plain) return bf16(values, index);
    if (is_fp8(weights)) {
      const i64 block = (i64{expert} * n + row) / kScaleBlock * (k / kScaleBlock) + column / kScaleBlock;
      return spec::decode(e4m3_format(), bytes[index]) * static_cast<const float*>(scales)[block];
    }
    const int code = bytes[index / 2] >> index % 2 * kCodeBits & 0xf;
    const i64 place = (i64{expert} * n + row) * (k / group) + column / group;
    if (weights == Weights::int4_rows) return (code - 8) * bf16(scales, place);
    const int magnitude = code & 7;
    const double value = magnitude < 2 ? 0.5 * magnitude : ldexp(1 + 0.5 * (magnitude & 1), magnitude / 2 - 1);
    return ldexp(code < 8 ? value : -value, static_cast<const u8*>(scales)[place] - 127);
  }
};

/// The shared expert is slot `top_k`. Without one, its matrices have no rows and no columns.
struct ExpertsReference {
  Routing routing;
  i32 hidden;
  double clamp;
  const u16* x;
  StoredMatrix w1;
  StoredMatrix w2;
  StoredMatrix shared_w1;
  StoredMatrix shared_w2;
  double* h;  ///< [tokens, top_k * width + shared width]
  double* expected;

  [[nodiscard]] RIDGELINE_PORTABLE i32 h_width() const { return routing.top_k.value * w2.k + shared_w2.k; }
};

#if defined(__CUDACC__)
RIDGELINE_DEVICE double sum_over_lanes(double value) {
  for (int distance = 1; distance < kWarp; distance *= 2) value += __shfl_xor_sync(~0U, value, distance);
  return value;
}

// In both, the grid's x counts tokens, and a warp takes one column.

__global__ void reference_up(const __grid_constant__ ExpertsReference problem) {
  const i32 token = blockIdx.x;
  const i32 place = blockIdx.y * kReferenceWarps + threadIdx.x / kWarp;
  const i32 slot = min(place / problem.w2.k, problem.routing.top_k.value);
  const bool is_shared = slot == problem.routing.top_k.value;
  const i32 expert = is_shared ? 0 : problem.routing.expert(token, slot);
  if (expert < 0) return;
  const StoredMatrix& w1 = is_shared ? problem.shared_w1 : problem.w1;
  const i32 row = place - slot * problem.w2.k;
  double gate = 0;
  double value = 0;
  for (i32 column = threadIdx.x % kWarp; column < problem.hidden; column += kWarp) {
    const double x = spec::decode(half_format(true), problem.x[i64{token} * problem.hidden + column]);
    gate += x * w1.at(expert, row, column);
    value += x * w1.at(expert, w1.n / 2 + row, column);
  }
  gate = min(sum_over_lanes(gate), problem.clamp);
  value = clamp(sum_over_lanes(value), -problem.clamp, problem.clamp);
  if (threadIdx.x % kWarp == 0) problem.h[i64{token} * problem.h_width() + place] = gate / (1 + exp(-gate)) * value;
}

__global__ void reference_down(const __grid_constant__ ExpertsReference problem) {
  const Routing& routing = problem.routing;
  const i32 token = blockIdx.x;
  const i32 row = blockIdx.y * kReferenceWarps + threadIdx.x / kWarp;
  double sum = 0;
  for (i32 slot = 0; slot <= routing.top_k.value; ++slot) {
    const bool is_shared = slot == routing.top_k.value;
    const i32 expert = is_shared ? 0 : routing.expert(token, slot);
    if (expert < 0) continue;
    const StoredMatrix& w2 = is_shared ? problem.shared_w2 : problem.w2;
    const double weight = is_shared ? 1 : routing.weights[token * routing.weights_stride + slot];
    const double* const h = problem.h + i64{token} * problem.h_width() + slot * problem.w2.k;
    for (i32 column = threadIdx.x % kWarp; column < w2.k; column += kWarp)
      sum += weight * h[column] * w2.at(expert, row, column);
  }
  sum = sum_over_lanes(sum);
  if (threadIdx.x % kWarp == 0) problem.expected[i64{token} * problem.hidden + row] = sum;
}
#endif

}  // namespace ridgeline::moe
