// Markers for `ridgeline explain --timeline`. Without RIDGELINE_TIMELINE, which only that command defines, they are
// nothing. A name is a string literal of up to 31 bytes.
//
//   RIDGELINE_MARK_KERNEL();        first in a kernel: when each warp starts and ends
//   RIDGELINE_MARK_ROLE("loader");  names this warp
//   RIDGELINE_MARK_SPAN("softmax"); from here to the end of the scope, in the first block
#pragma once

#if defined(RIDGELINE_TIMELINE)

#include "sm90/recording.hpp"

__device__ ridgeline::Recording ridgeline_recording;

// A warp's lanes all store the same to the warp's own place, so a marker needs no atomic and no elected lane.
namespace ridgeline {
namespace timeline {

__device__ __forceinline__ unsigned now() {
  unsigned nanoseconds;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(nanoseconds)::"memory");
  return nanoseconds;
}

__device__ __forceinline__ unsigned warp() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) / warpSize;
}

__device__ __forceinline__ unsigned block() { return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z); }

/// Null for a block in the middle of a large grid.
__device__ __forceinline__ Recording::Life* life() {
  constexpr unsigned kHalf = Recording::kBlocks / 2;
  const unsigned from_end = gridDim.x * gridDim.y * gridDim.z - block();
  if (block() >= kHalf && from_end > kHalf) return nullptr;
  return &ridgeline_recording.lives[block() < kHalf ? block() : Recording::kBlocks - from_end][warp()];
}

__device__ __forceinline__ void set_role(const char* name) {
  if (Recording::Life* const own = life()) own->role = reinterpret_cast<unsigned long long>(name);
}

struct Kernel {
  __device__ __forceinline__ Kernel() {
    unsigned sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    const unsigned begin = now();
    if (Recording::Life* const own = life()) *own = {0, begin, begin, block(), sm + 1};
  }
  __device__ __forceinline__ ~Kernel() {
    if (Recording::Life* const own = life()) own->end = now();
  }
};

struct Span {
  __device__ __forceinline__ ~Span() {
    // The clock of an H100 or H200 moves in steps of 32 ns, so this may be a wait that was over already.
    constexpr unsigned kTick = 32;
    if ((blockIdx.x | blockIdx.y | blockIdx.z) != 0) return;
    // A warp gets past a barrier's instruction, and even reads the clock, before it blocks. An access to memory waits.
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(ridgeline_recording.counts)) : "memory");
    const unsigned end = now();
    if (end - begin <= kTick) return;
    const unsigned index = ridgeline_recording.counts[warp()]++;
    if (index < Recording::kSpans)
      ridgeline_recording.spans[warp()][index] = {reinterpret_cast<unsigned long long>(name), begin, end};
  }

  const char* name;
  unsigned begin;
};

}  // namespace timeline
}  // namespace ridgeline

#define RIDGELINE_NAME(name, text) static __device__ const char name[::ridgeline::Recording::kNameBytes] = text
#define RIDGELINE_SPAN_WITH(number, text)        \
  RIDGELINE_NAME(ridgeline_name_##number, text); \
  const ::ridgeline::timeline::Span ridgeline_span_##number = {ridgeline_name_##number, ::ridgeline::timeline::now()}
// This step expands `number` before it is joined to a name.
#define RIDGELINE_NUMBERED_SPAN(number, text) RIDGELINE_SPAN_WITH(number, text)

#define RIDGELINE_MARK_KERNEL() const ::ridgeline::timeline::Kernel ridgeline_kernel
#define RIDGELINE_MARK_ROLE(text)                    \
  do {                                               \
    RIDGELINE_NAME(ridgeline_name, text);            \
    ::ridgeline::timeline::set_role(ridgeline_name); \
  } while (false)
#define RIDGELINE_MARK_SPAN(text) RIDGELINE_NUMBERED_SPAN(__COUNTER__, text)

#else

#define RIDGELINE_MARK_KERNEL()
#define RIDGELINE_MARK_ROLE(text)
#define RIDGELINE_MARK_SPAN(text)

#endif
