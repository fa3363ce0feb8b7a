// The product in float64, straight from its definition, and inputs for it.
#pragma once

#include "gemm/reference.hpp"

namespace ridgeline::matmul {

/// A thread takes one element of `count`.
__global__ void fill(const __grid_constant__ Filling filling) {
  const i64 index = i64{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < filling.count) filling.write(index);
}

/// A block takes 16 x 16 outputs; blocks run along a row of those, then down. The grid's y is the batch.
__global__ void reference(const __grid_constant__ Reference batch) {
  const Reference problem = batch.of_batch(blockIdx.y);
  __shared__ double a[kReferenceSide][kReferenceSide + 1];
  __shared__ double b[kReferenceSide][kReferenceSide + 1];
  const u32 across = ceil_div(problem.columns(), kReferenceSide);
  const i32 row = blockIdx.x / across * kReferenceSide + threadIdx.y;
  const i32 first_column = blockIdx.x % across * kReferenceSide;

  double squares = 0;
  if (problem.norm_weight != nullptr) {
    for (i32 place = threadIdx.x; place < problem.k && row < problem.m; place += kReferenceSide) {
      const double value = problem.a_value(row, place);
      squares += value * value;
      if (problem.expected_sum != nullptr && first_column == 0)
        problem.expected_sum[i64{row} * problem.k + place] = value;
    }
    for (int distance = 1; distance < kReferenceSide; distance *= 2) squares += __shfl_xor_sync(~0U, squares, distance);
  }

  const auto sum_from = [&](i32 first_feature) {
    double sum = 0;
    for (i32 first = 0; first < problem.depth(); first += kReferenceSide) {
      const double value = problem.a_value(row, first + threadIdx.x);
      a[threadIdx.y][threadIdx.x] =
          problem.norm_weight != nullptr ? problem.normalised(value, first + threadIdx.x, squares) : value;
      b[threadIdx.y][threadIdx.x] = problem.b_value(first_feature + threadIdx.y, first + threadIdx.x);
      __syncthreads();
      for (int place = 0; place < kReferenceSide; ++place)
        sum += problem.term(a[threadIdx.y][place], b[threadIdx.x][place]);
      __syncthreads();
    }
    return sum;
  };
  const double sum = sum_from(first_column);
  const double value_sum = problem.activation == Activation::swiglu ? sum_from(problem.columns() + first_column) : 0;
  const i32 column = first_column + threadIdx.x;
  if (row < problem.m && column < problem.columns()) {
    problem.expected[i64{row} * problem.columns() + column] = problem.finish(sum, value_sum, row, column);
  }
}

}  // namespace ridgeline::matmul
