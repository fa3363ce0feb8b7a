// The tensor cores' rate on sm_90. It is kept apart from the other probes, since it alone needs CuTe.
#pragma once

#include "probe/rates.cuh"
#include "sm90/wgmma.cuh"

namespace ridgeline::probe {

/// A step is one multiply-add of a 64 x 128 x 16 product on bf16. Warpgroups fill each other's waits.
__global__ void __launch_bounds__(kThreads) multiply_wgmma(const uint4* chunks, u64, int rounds, u32* tallies) {
  constexpr int kEntries = 64;
  constexpr int kDepth = 16;
  constexpr int kBlockBytes = 8 * sizeof(uint4);
  static_assert(kThreads * sizeof(uint4) == 2 * kEntries * kDepth * 2, "each thread brings one chunk of b");
  __shared__ __align__(kBlockBytes) uint4 tile[kThreads];
  tile[threadIdx.x] = chunks[kThreads + threadIdx.x];
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();

  const uint4 chunk = chunks[threadIdx.x];
  const u32 a[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
  const auto b = sm90::Operand::blocked(tile, 2 * kBlockBytes, kBlockBytes);
  float acc[kEntries] = {};
  for (int round = 0; round < rounds; ++round) {
    sm90::multiply(acc, [&] {
#pragma unroll
      for (int product = 0; product < kTensorSteps / (kEntries * kDepth); ++product)
        sm90::wgmma<sm90::Element::bf16, sm90::Major::K, sm90::Major::K>(acc, a, b, true);
    });
  }
  tallies[thread_index()] = tally_of(acc);
}

}  // namespace ridgeline::probe
