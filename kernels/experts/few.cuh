// The experts for a few tokens, in two launches and with no sorting. Both are made of row_product.cuh.
//
//   kernel  a block takes                         its threads split
//   up      a few columns of h for one pair       the hidden size
//   down    a few columns of one token's output   the token's experts and their width
//
// Pairs of one expert are in neighbouring blocks, and so share its weights in L2. `T` is the routed experts' tiling and
// `S` the shared one's, which differ in their weights.
#pragma once

#include "experts/swiglu.cuh"
#include "gemm/row_product.cuh"

namespace ridgeline::moe {

/// The scales of chunk number `chunk` of an expert's rows for the block's columns, of `n`.
template <Tiling T>
RIDGELINE_DEVICE ChunkScales<T> load_scales(const Matrices& matrices, i32 expert, u32 chunk, i32 n) {
  constexpr int kGroupChunks = max((is_fp8(T.weights) ? kScaleBlock : T.group) / chunk_values(T.weights), 1);
  return {matrices.scales + expert * matrices.scale_expert_stride + chunk / kGroupChunks * T.scale_bytes(),
          matrices.scale_row_stride, static_cast<i32>(blockIdx.y * T.columns()), n};
}

template <Tiling T>
RIDGELINE_DEVICE void up_tile(const FewParams& params, const Matrices& w1, i32 token, i32 slot, i32 width,
                              auto find_expert) {
  const u32 chunks = static_cast<u32>(params.hidden) / chunk_values(T.weights);
  const i32 column = blockIdx.y * T.columns();
  const auto within = [&](u32 chunk) { return min(chunk, chunks - 1); };
  const auto load_x = [&](u32 chunk) {
    return Activations<T>::load(params.x + token * params.x_stride, within(chunk));
  };
  wait_for_earlier_kernels();
  Activations<T> x[] = {load_x(threadIdx.x)};
  const i32 expert = uniform(find_expert());
  if (expert < 0 || column >= width) return;
  ChunkScales<T> scales;
  const auto multiply = [&](u32 chunk, bool adds) {
    x[0].clear_unless(chunk < chunks);
    multiply_rows<T>(RowMemory<T>::weights() + within(chunk) * kChunkBytes, chunks * kChunkBytes, scales, x,
                     {.adds = adds});
  };
  RowMemory<T>::copy_rows(w1.data + expert * w1.expert_stride, w1.row_stride, chunks * kChunkBytes, column, width,
                          kEvictFirst, [&] { scales = load_scales<T>(w1, expert, within(threadIdx.x), width); });
  multiply(threadIdx.x, false);
#pragma unroll 1
  for (u32 first = blockDim.x; first < chunks; first += blockDim.x) {
    x[0] = load_x(first + threadIdx.x);
    scales = load_scales<T>(w1, expert, within(first + threadIdx.x), width);
    multiply(first + threadIdx.x, true);
  }
  add_up_terms<T>([&](int, int pair, float2 sums) {
    params.h[token * params.h_stride() + slot * params.width + column + pair] =
        clamped_swiglu(sums.x, sums.y, params.clamp);
  });
}

/// The grid's x counts pairs, and then the shared expert's tokens.
template <Tiling T, Tiling S>
__global__ void __launch_bounds__(max_gemv_threads(T)) few_up(const __grid_constant__ FewParams params) {
  RIDGELINE_MARK_KERNEL();
  const Routing& routing = params.routing;
  const i32 pair = blockIdx.x;
  warm_constants(params);
  RowMemory<T>::init(1);
  if (const i32 token = pair - routing.tokens * routing.top_k.value; token >= 0) {
    return up_tile<S>(params, params.shared_w1, token, routing.top_k.value, params.shared_width, [] { return 0; });
  }
  const i32 token = routing.top_k.quotient(pair);
  const i32 slot = pair - token * routing.top_k.value;
  up_tile<T>(params, params.w1, token, slot, params.width, [&] { return routing.expert(token, slot); });
}

/// A thread's part of down: chunk number `chunk` of the rows of slot `slot`, which lie at `tile` in shared memory. The
/// kernel starts only once `few_up` has waited for all earlier ones, so only h has to wait.
template <Tiling T>
RIDGELINE_DEVICE void down_terms(const FewParams& params, const Matrices& w2, i32 expert, i32 slot, u32 chunk,
                                 float weight, char* tile) {
  const u32 row_bytes = w2.row_stride;
  Barrier& arrival = RowMemory<T>::arrival(0);
  if (expert >= 0 && chunk == 0) {
    arrival.expect_bytes(T.block_n * row_bytes);
    copy_bulk(tile, w2.data + expert * w2.expert_stride + blockIdx.y * T.block_n * w2.row_stride, T.block_n * row_bytes,
              arrival, kEvictFirst);
  }
  arrival.arrive();
  // A quad without an expert multiplies whatever is at the start, and drops the result.
  const bool counts = expert >= 0;
  chunk = counts ? chunk : 0;
  const ChunkScales<T> scales = load_scales<T>(w2, max(expert, 0), chunk, params.hidden);
  const u16* const row = params.h + blockIdx.x * params.h_stride() + (counts ? slot * params.width : 0);
  wait_for_earlier_kernels();
  Activations<T> h[] = {Activations<T>::load(row, chunk)};
  multiply_rows<T, 1>((counts ? tile : RowMemory<T>::weights()) + chunk * kChunkBytes, row_bytes, scales, h,
                      {.factor = weight, .counts = counts});
}

/// The grid's x counts tokens. The shared expert has warps of its own, after the others'.
template <Tiling T, Tiling S>
__global__ void __launch_bounds__(max_gemv_threads(T)) few_down(const __grid_constant__ FewParams params) {
  RIDGELINE_MARK_KERNEL();
  const Routing& routing = params.routing;
  const i32 token = blockIdx.x;
  const i32 top_k = routing.top_k.value;
  warm_constants(params);
  RowMemory<T>::init(blockDim.x / kWarp);
  const auto tile = [&](i32 slot) {
    return RowMemory<T>::weights() + slot * T.block_n * params.slot_chunks.value * kChunkBytes;
  };
  if (const i32 chunk = threadIdx.x - params.routed_threads; uniform(chunk) >= 0) {
    down_terms<S>(params, params.shared_w2, chunk * chunk_values(S.weights) < params.shared_width ? 0 : -1, top_k,
                  chunk, 1, tile(top_k));
  } else {
    const i32 slot = params.slot_chunks.quotient(threadIdx.x);
    const float weight = slot < top_k ? routing.weights[token * routing.weights_stride + slot] : 0;
    down_terms<T>(params, params.w2, slot < top_k ? routing.expert(token, slot) : -1, slot,
                  threadIdx.x - slot * params.slot_chunks.value, weight, tile(slot));
  }
  add_up_terms<T>([&](int, int pair, float2 sums) {
    reinterpret_cast<u32*>(params.out + token * params.out_stride + blockIdx.y * T.columns())[pair] =
        pack(sums.x, sums.y, true);
  });
}

}  // namespace ridgeline::moe
