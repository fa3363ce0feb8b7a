// Products of the typed tiles and fragments of kernels/sm90, each of them 64 x 16 x 256.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "sm90/copy.cuh"
#include "sm90/tile.cuh"

using namespace ridgeline::sm90;

constexpr int kM = 64;
constexpr int kN = 16;
constexpr int kK = 256;

template <class Value, class Tile>
RIDGELINE_DEVICE void fill(Tile tile, const float* from, int rows) {
  constexpr int kChunkValues = kChunkBytes / sizeof(Value);
#pragma unroll 1
  for (int index = threadIdx.x; index < rows * kK; index += blockDim.x) {
    const int column = index % kK;
    char* const chunk = tile.chunk_after(tile.chunk_offset(index / kK, 0), column - column % kChunkValues);
    reinterpret_cast<Value*>(chunk)[column % kChunkValues] = Value(from[index]);
  }
}

RIDGELINE_DEVICE void store(const Accumulator<kN>& acc, float*& out) {
#pragma unroll
  for (int e = 0; e < kN / 2; ++e) out[accumulator_row(e / 2 % 2) * kN + e / 4 * 8 + quad_column() + e % 2] = acc[e];
  out += kM * kN;
}

// Writes a . b^T twice: with a read from shared memory, and from registers.
template <Element E, class Value>
RIDGELINE_DEVICE void multiply_both_ways(const float* a, const float* b, float*& out) {
  extern __shared__ __align__(kAtomBytes) char memory[];
  const BoxTile<E, kM> a_tile{memory};
  const BoxTile<E, kN> b_tile{memory + kM * kK * E.bytes()};
  __syncthreads();
  fill<Value>(a_tile, a, kM);
  fill<Value>(b_tile, b, kN);
  fence_for_async_readers();
  __syncthreads();

  constexpr int kSteps = kK / E.k();
  Accumulator<kN> acc = {};
  multiply(acc, [&] {
#pragma unroll
    for (int k = 0; k < kK; k += E.k()) wgmma(acc, a_tile.view().at(0, k), b_tile.view().at(0, k), k > 0);
  });
  store(acc, out);

  const int lane_offset = a_tile.chunk_offset(threadIdx.x / kWarp * 16 + lane_index() % 16, lane_index() / 16);
  Fragment<E> fragments[kSteps];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    load_matrices(fragments[step].words, a_tile.chunk_after(lane_offset, step * E.k()));
  }
  multiply(acc, [&] {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) wgmma(acc, fragments[step], b_tile.view().at(0, step * E.k()), step > 0);
  });
  store(acc, out);
}

extern "C" __global__ void __launch_bounds__(kGroupThreads) tiles(const float* a, const float* b, float* out) {
  multiply_both_ways<Element::e4m3, __nv_fp8_e4m3>(a, b, out);
  multiply_both_ways<Element::bf16, __nv_bfloat16>(a, b, out);
  multiply_both_ways<Element::fp16, __half>(a, b, out);
}
