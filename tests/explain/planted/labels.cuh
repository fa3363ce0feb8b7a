// A kernel's first template argument is its label: the remedy for the fault that is planted in it, `fixed` for the same
// kernel without the fault, or `roof` for one that does useful work at a roof. The labels are model-labelled.
#pragma once

#include <type_traits>

struct async_copy;
struct bank_conflicts;
struct coalescing;
struct coarsening;
struct vectorization;
struct divergence;
struct grid_size;
struct local_memory;
struct occupancy;
struct privatization;
struct tiling;
struct fixed;
struct roof;

template <class Label>
constexpr bool kFixed = std::is_same_v<Label, fixed>;

__device__ inline int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline int thread_count() { return gridDim.x * blockDim.x; }
__device__ inline int lane() { return threadIdx.x % 32; }

__device__ inline float warp_sum(float value) {
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0U, value, distance);
  return value;
}

__device__ inline float iterate(float x, int steps) {
  for (int i = 0; i < steps; ++i) x = 3.7F * x * (1 - x);
  return x;
}
