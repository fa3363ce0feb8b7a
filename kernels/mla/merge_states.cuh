// Joins attention results over disjoint parts of a context. A warp takes one row, and adds the parts in order, so the
// bits are the same on every rank.
#pragma once

namespace ridgeline::mla::state {

/// Strides count bytes.
struct QueryRows {
  char* data;
  long long part_stride;
  long long request_stride;
  long long token_stride;
  long long head_stride;
};

struct MergeParams {
  QueryRows outs;
  QueryRows lses;
  QueryRows out;
  QueryRows lse;
  long long rows;
  int parts;
  int q_len;
  int heads;
  int chunks;
  bool fp16;
};

}  // namespace ridgeline::mla::state

#if defined(__CUDACC__)
#include "mla/state_chunk.cuh"
#include "sm90/timeline.cuh"

namespace ridgeline::mla::state {

struct RowIndex {
  long long request;
  long long token;
  long long head;

  template <class T>
  __device__ T* in(const QueryRows& rows, int part = 0) const {
    return reinterpret_cast<T*>(rows.data + part * rows.part_stride + request * rows.request_stride +
                                token * rows.token_stride + head * rows.head_stride);
  }
};

__device__ inline void merge_row(const MergeParams& params, const RowIndex& row) {
  const float empty = -__int_as_float(0x7f800000);
  // NaN is not empty: it spreads to the result, where it can be seen.
  const auto lse_of = [&](int part) {
    const float lse = *row.in<const float>(params.lses, part);
    return lse == -empty ? empty : lse;
  };

  float largest = empty;
  for (int part = 0; part < params.parts; ++part) largest = fmaxf(largest, lse_of(part));
  float total = 0;
  for (int part = 0; part < params.parts; ++part) {
    if (const float lse = lse_of(part); lse != empty) total += expf(lse - largest);
  }

  for (int index = lane_index(); index < params.chunks; index += kWarpLanes) {
    Chunk sum{};
    for (int part = 0; part < params.parts; ++part) {
      const float lse = lse_of(part);
      if (lse == empty) continue;
      const float weight = expf(lse - largest) / total;
      const Chunk chunk = unpack(row.in<const uint4>(params.outs, part)[index], params.fp16);
#pragma unroll
      for (int value = 0; value < kChunkValues; ++value) sum.values[value] += weight * chunk.values[value];
    }
    row.in<uint4>(params.out)[index] = pack(sum, params.fp16);
  }

  __syncwarp();  // The result may overwrite a part's lse, which other lanes read.
  if (params.lse.data != nullptr && lane_index() == 0) *row.in<float>(params.lse) = largest + logf(total);
}

__global__ void __launch_bounds__(kBlockThreads) merge_states(const __grid_constant__ MergeParams params) {
  RIDGELINE_MARK_KERNEL();
  for (long long row = first_row(); row < params.rows; row += row_step()) {
    const long long token = row / params.heads;
    merge_row(params, {token / params.q_len, token % params.q_len, row % params.heads});
  }
}

}  // namespace ridgeline::mla::state
#endif
