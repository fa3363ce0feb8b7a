// The two products of absorbed attention, each with one head's part of the up-projection, read as a checkpoint has it.
//
// Absorbing takes q's first columns into the latent's space, and so reads the matrix transposed. The other takes the
// attention's output from there to v's. A block is one warpgroup. It rounds its tile of the weights to bf16 before the
// earlier kernels have ended, since a layer's weights are constant.
#pragma once

#include "layers/params.hpp"
#include "sm90/copy_groups.cuh"
#include "sm90/numeric.cuh"
#include "sm90/tile.cuh"

namespace ridgeline::layers {

/// Calls `visit(turn, row, column)` for each of the thread's chunks of eight values, among `Chunks` from number `first`
/// on.
template <int Columns, int Chunks, class Visit>
RIDGELINE_DEVICE void for_each_chunk(int first, Visit visit) {
#pragma unroll
  for (int turn = 0; turn < Chunks / kGroupThreads; ++turn) {
    const u32 index = first + turn * kGroupThreads + threadIdx.x;
    visit(turn, static_cast<int>(index / (Columns / 8)), static_cast<int>(index % (Columns / 8) * 8));
  }
}

RIDGELINE_DEVICE char* chunk_at(auto tile, int row, int column) {
  constexpr int kBoxColumns = kSwizzleBytes / 2;
  return tile.data + column / kBoxColumns * tile.offset(0, kBoxColumns) +
         tile.chunk_offset(row, column % kBoxColumns / 8);
}

template <int Rows, int Columns>
RIDGELINE_DEVICE void stage_weights(BoxTile<Element::bf16, Rows> tile, const UpProjection& up, i32 first_row,
                                    i32 first_column) {
  constexpr int kChunks = Rows * Columns / 8;
  constexpr int kAtOnce = kChunks <= 12 * kGroupThreads ? kChunks : 8 * kGroupThreads;
  const auto place = [&](int row, int column) { return i64{first_row + row} * kLatent + first_column + column; };
  if (up.scales == nullptr) {
    for_each_chunk<Columns, kChunks>(0, [&](int /*turn*/, int row, int column) {
      copy_async(chunk_at(tile, row, column), static_cast<const u16*>(up.weights) + place(row, column), true);
    });
    return;
  }
#pragma unroll 1
  for (int first = 0; first < kChunks; first += kAtOnce) {
    uint2 values[kAtOnce / kGroupThreads];
    float scales[kAtOnce / kGroupThreads];
    for_each_chunk<Columns, kAtOnce>(first, [&](int turn, int row, int column) {
      values[turn] = *reinterpret_cast<const uint2*>(static_cast<const u8*>(up.weights) + place(row, column));
      scales[turn] = up.scales[static_cast<u32>(first_row + row) / kScaleBlock * (kLatent / kScaleBlock) +
                               static_cast<u32>(first_column + column) / kScaleBlock];
    });
    for_each_chunk<Columns, kAtOnce>(first, [&](int turn, int row, int column) {
      *reinterpret_cast<uint4*>(chunk_at(tile, row, column)) = e4m3_to_bf16(values[turn], scales[turn]);
    });
  }
}

template <int N>
RIDGELINE_DEVICE void store_rows(const Accumulator<N>& acc, const HeadProduct& product, i32 first_token, i32 head,
                                 i32 column) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const i32 token = first_token + accumulator_row(half);
    u16* const row = product.out.at(token, head) + column;
    const auto pair = [&](int n8) { return pack(acc[4 * n8 + 2 * half], acc[4 * n8 + 2 * half + 1], true); };
#pragma unroll
    for (int n8 = 0; n8 < N / 8; n8 += N % 32 == 0 ? 4 : 1) {
      if constexpr (N % 32 == 0) {
        const uint4 chunk = transpose_in_quad({pair(n8), pair(n8 + 1), pair(n8 + 2), pair(n8 + 3)});
        if (token < product.tokens) reinterpret_cast<uint4*>(row)[n8 + lane_index() % 4] = chunk;
      } else {
        if (token < product.tokens) *reinterpret_cast<u32*>(row + 8 * n8 + quad_column()) = pair(n8);
      }
    }
  }
}

template <int N, int K, bool Absorbs>
RIDGELINE_DEVICE void multiply_head(const HeadProduct& product) {
  constexpr int kTokens = HeadProduct::kTileTokens;
  constexpr int kRows = Absorbs ? K : N;
  const BoxTile<Element::bf16, kRows> weights{dynamic_shared_memory()};
  const BoxTile<Element::bf16, kTokens> tokens{weights.data + 2 * N * K};
  const i32 tile = product.tiles.remainder(static_cast<i32>(blockIdx.x));
  const i32 head = product.column_tiles.quotient(tile);
  const i32 column = product.column_tiles.remainder(tile) * N;
  const i32 head_row = head * (product.up.nope + product.up.v_width);
  stage_weights<kRows, Absorbs ? N : K>(weights, product.up, Absorbs ? head_row : head_row + product.up.nope + column,
                                        Absorbs ? column : 0);
  wait_for_earlier_kernels();
#pragma unroll 1
  for (i32 first = product.tiles.quotient(static_cast<i32>(blockIdx.x)) * kTokens; first < product.tokens;
       first += product.token_step * kTokens) {
    // The rows past the last token keep what they hold, and their results are dropped.
    const int chunks = min(product.tokens - first, kTokens) * (K / 8);
#pragma unroll 4
    for (auto index = static_cast<int>(threadIdx.x); index < chunks; index += kGroupThreads) {
      const int row = static_cast<int>(static_cast<u32>(index) / (K / 8));
      const int k = 8 * index - row * K;
      copy_async(chunk_at(tokens, row, k), product.in.at(first + row, head) + k, true);
    }
    commit_copies();
    wait_for_copies<0>();
    fence_for_async_readers();
    __syncthreads();
    Accumulator<N> acc;
    multiply(acc, [&] {
#pragma unroll
      for (int k = 0; k < K; k += 16) {
        if constexpr (Absorbs) wgmma(acc, tokens.view().at(0, k), weights.template view<Major::MN>().at(k, 0), k > 0);
        if constexpr (!Absorbs) wgmma(acc, tokens.view().at(0, k), weights.view().at(0, k), k > 0);
      }
    });
    store_rows<N>(acc, product, first, head, column);
    __syncthreads();
  }
}

template <int N>
__global__ void __launch_bounds__(kGroupThreads) project_values(const __grid_constant__ HeadProduct product) {
  RIDGELINE_MARK_KERNEL();
  multiply_head<N, kLatent, false>(product);
}

}  // namespace ridgeline::layers
