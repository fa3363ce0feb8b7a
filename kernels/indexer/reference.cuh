// What `index_topk` is checked with. Its inputs are random numbers of few bits, whose scores fp32 holds exactly, so
// that only one set is right. All tensors are packed.
#pragma once

#include "indexer/params.hpp"
#include "spec/values.hpp"

#if defined(__CUDACC__)
#include "sm90/numeric.cuh"
#include "sm90/sync.cuh"
#endif

namespace ridgeline::indexer {

inline constexpr int kReferenceThreads = 128;

struct Reference {
  Rows rows{};
  Cache cache{};
  i32 heads{};
  u32* q{};
  float* weights{};
  u64 seed{};
  bool has_ties{};   ///< Most keys are zeros.
  double* scores{};  ///< [rows.count, rows.width]
};

#if defined(__CUDACC__)
/// A whole number that is nearly normal, from the count of 64 random bits, which deviates by 4.
RIDGELINE_DEVICE float whole_normal(u64 seed, u64 index, float deviation) {
  const u64 bits = spec::mix(spec::mix(seed) + index);
  const float jitter = static_cast<float>(spec::mix(bits) % 256) / 256 - 0.5F;
  return rintf((static_cast<float>(__popcll(bits) - 32) + jitter) * deviation / 4);
}

/// A warp takes a key of the cache, or a head of a query.
__global__ void __launch_bounds__(kReferenceThreads) fill_inputs(const __grid_constant__ Reference problem) {
  const i64 index = (i64{blockIdx.x} * kReferenceThreads + threadIdx.x) / kWarp;
  const i64 keys = i64{problem.cache.pages} * problem.cache.page_size.value;
  const auto value = [&](int column) {
    return whole_normal(problem.seed, (index * kWarp + lane_index()) * 4 + column, 3);
  };
  const u32 four = pack_e4m3(value(0), value(1), value(2), value(3));
  const u64 draw = spec::mix(~problem.seed + index);
  if (index < keys) {
    const i64 page = index / problem.cache.page_size.value;
    const auto offset = static_cast<i32>(index % problem.cache.page_size.value);
    reinterpret_cast<u32*>(problem.cache.key(page, offset))[lane_index()] =
        problem.has_ties && draw % 64 != 0 ? 0 : four;
    if (lane_index() == 0) *problem.cache.scale(page, offset) = static_cast<float>(8 + draw / 64 % 8) / 1024;
  } else if (index - keys < i64{problem.rows.queries.tokens} * problem.heads) {
    problem.q[(index - keys) * kWarp + lane_index()] = four;
    if (lane_index() == 0) problem.weights[index - keys] = whole_normal(~problem.seed, index, 16) / 64;
  }
}

/// A thread takes a key of a row.
__global__ void __launch_bounds__(kReferenceThreads) reference_scores(const __grid_constant__ Reference problem) {
  constexpr int kWords = kKeyBytes / 4;
  const Rows& rows = problem.rows;
  const auto key = static_cast<i32>(blockIdx.x * kReferenceThreads + threadIdx.x);
  const auto row = static_cast<i32>(blockIdx.y);
  if (key >= rows.length(row)) return;
  const i64 token = rows.first_token + row;
  const Cache& cache = problem.cache;
  const i32 page = rows.table[rows.queries.request_of(token) * rows.table_stride + key / cache.page_size.value];
  const auto* const words = reinterpret_cast<const u32*>(cache.key(page, key % cache.page_size.value));
  const auto widen = [](u32 four) {
    const uint2 pairs = e4m3_to_fp16(four);
    return float4{unpack_fp16(pairs.x).x, unpack_fp16(pairs.x).y, unpack_fp16(pairs.y).x, unpack_fp16(pairs.y).y};
  };
  float4 values[kWords];
#pragma unroll
  for (int word = 0; word < kWords; ++word) values[word] = widen(words[word]);
  double sum = 0;
  for (i64 head = token * problem.heads; head < (token + 1) * problem.heads; ++head) {
    float dot = 0;
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      const float4 q = widen(problem.q[head * kWords + word]);
      dot += q.x * values[word].x + q.y * values[word].y + q.z * values[word].z + q.w * values[word].w;
    }
    sum += static_cast<double>(problem.weights[head]) * fmaxf(dot, 0);
  }
  problem.scores[i64{row} * rows.width + key] = sum * *cache.scale(page, key % cache.page_size.value);
}
#endif

}  // namespace ridgeline::indexer
