// Who a thread is, and how it waits for others.
//
// With RIDGELINE_DEBUG defined, an mbarrier wait that lasts for seconds traps instead of hanging the GPU, and every
// lane arrives for itself: racecheck credits an arrival only to the thread that makes it.
#pragma once

#include <cutlass/arch/barrier.h>

#include "sm90/portable.hpp"
#include "sm90/timeline.cuh"

namespace ridgeline::sm90 {

inline constexpr u32 kAllLanes = 0xffffffff;

RIDGELINE_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % kWarp); }
RIDGELINE_DEVICE int thread_in_group() { return static_cast<int>(threadIdx.x % kGroupThreads); }

/// Tells the compiler that all lanes hold the same value, so that it can live in a uniform register.
RIDGELINE_DEVICE int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

RIDGELINE_DEVICE int group_index() { return uniform(static_cast<int>(threadIdx.x / kGroupThreads)); }

/// The block's dynamic shared memory, aligned to a swizzle atom.
RIDGELINE_DEVICE char* dynamic_shared_memory() {
  extern __shared__ __align__(kAtomBytes) char memory[];
  // Left to itself, the assembler works the address out again at every use, from a slow special register.
  return static_cast<char*>(__cvta_shared_to_generic(uniform(static_cast<int>(cute::cast_smem_ptr_to_uint(memory)))));
}

/// Keeps the compiler from working out what follows from `value` early, and holding it in registers until it is used.
RIDGELINE_DEVICE u32 opaque(u32 value) {
  asm volatile("shfl.sync.bfly.b32 %0, %0, 0, 31, 0xffffffff;" : "+r"(value));
  return value;
}

/// Keeps the compiler from moving memory accesses across this point.
RIDGELINE_DEVICE void compiler_fence() { asm volatile("" ::: "memory"); }

/// Makes ordinary writes to shared memory visible to wgmma and TMA.
RIDGELINE_DEVICE void fence_for_async_readers() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Named barriers have an `id` from 1 to 15; `__syncthreads` uses 0.

RIDGELINE_DEVICE void sync_group(int id) {
  RIDGELINE_MARK_SPAN("waits for its warpgroup");
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(kGroupThreads) : "memory");
}

/// `sync_group`, which also says whether any thread of the warpgroup has `flag` set.
RIDGELINE_DEVICE bool any_in_group(int id, bool flag) {
  u32 any;
  asm volatile("{.reg .pred p; setp.ne.u32 p, %3, 0; bar.red.or.pred p, %1, %2, p; selp.u32 %0, 1, 0, p;}"
               : "=r"(any)
               : "r"(id), "n"(kGroupThreads), "r"(static_cast<u32>(flag))
               : "memory");
  return any != 0;
}

template <int Groups>
RIDGELINE_DEVICE void signal_other_groups(int id) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(Groups * kGroupThreads) : "memory");
}
template <int Groups>
RIDGELINE_DEVICE void wait_for_other_groups(int id) {
  RIDGELINE_MARK_SPAN("waits for another warpgroup");
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(Groups * kGroupThreads) : "memory");
}

/// Under programmatic dependent launch: returns once earlier kernels have ended and their writes are visible, and only
/// then lets the next kernel become resident. That one may read the results of the kernel two back without waiting.
RIDGELINE_DEVICE void wait_for_earlier_kernels() {
  RIDGELINE_MARK_SPAN("waits for earlier kernels");
  asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
}

/// The first half of `wait_for_earlier_kernels`, for a kernel that has something to tell the next.
RIDGELINE_DEVICE void wait_before_admitting() {
  RIDGELINE_MARK_SPAN("waits for earlier kernels");
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

/// The second half, called by one thread of each block. The next kernel may read at once what that thread has written.
/// A fence that also acquires would empty L1.
RIDGELINE_DEVICE void publish_and_admit() {
  asm volatile("fence.release.gpu;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
}

/// Has the values worked out here. The assembler would put that off until they are used, even past a barrier.
RIDGELINE_DEVICE void compute_now(auto... values) {
  if ((static_cast<u32>(values) ^ ...) == kAllLanes) __nanosleep(0);
}

inline constexpr int kConstantLineWords = 16;

/// Reads a word of each line of a kernel's parameters, so that their misses in the constant cache can be over by the
/// time that the earlier kernels end. Each takes about 60 ns, one after another, so a warp in a hurry should not call
/// it.
template <class... Parameters>
RIDGELINE_DEVICE void warm_constants(const Parameters&... parameters) {
  u32 mixed = 0;
  const auto mix = [&]<class Parameter>(const Parameter& parameter) {
    constexpr int kWords = sizeof(Parameter) / sizeof(u32);
#pragma unroll
    for (int word = 0; word < kWords + kConstantLineWords - 1; word += kConstantLineWords) {
      mixed ^= reinterpret_cast<const u32*>(&parameter)[min(word, kWords - 1)];
    }
  };
  (mix(parameters), ...);
  compute_now(mixed);
}

/// The same where all warps are in a hurry: each reads one line.
template <class Parameter>
RIDGELINE_DEVICE void warm_constants_together(const Parameter& parameter) {
  const int word = min<int>(threadIdx.x / kWarp * kConstantLineWords, sizeof(Parameter) / sizeof(u32) - 1);
  compute_now(reinterpret_cast<const u32*>(&parameter)[word]);
}

/// Lets time pass. `__nanosleep` is too coarse for a few hundred cycles.
RIDGELINE_DEVICE void pause(u32 cycles) {
  for (const u32 start = clock(); static_cast<u32>(clock()) - start < cycles;) {
  }
}

/// Changes a warpgroup's registers per thread from `From`, with which the kernel was launched, to `To`.
template <int From, int To>
RIDGELINE_DEVICE void set_registers() {
  if constexpr (To < From) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(To));
  if constexpr (To >= From) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(To));
}

/// An mbarrier that counts warps, not threads. All lanes of a warp make each call together.
class Barrier {
 public:
  /// Called by one thread.
  RIDGELINE_DEVICE void init(int warps) { Atom::init(&state_, kEveryLaneArrives ? warps * kWarp : warps); }

  RIDGELINE_DEVICE void arrive() {
    __syncwarp();
    if (kEveryLaneArrives || lane_index() == 0) Atom::arrive(&state_);
    compiler_fence();
  }

  /// Arrives without a branch, so it can stand between two wgmma. The lanes' writes must be ordered already.
  RIDGELINE_DEVICE void arrive_if(bool wanted) {
    asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(
                     cute::cast_smem_ptr_to_uint(&state_)),
                 "r"(static_cast<u32>(wanted && (kEveryLaneArrives || lane_index() == 0)))
                 : "memory");
  }

  /// Arrives at this barrier in each of the cluster's blocks.
  template <int Cluster>
  RIDGELINE_DEVICE void arrive_in_cluster() {
    if constexpr (Cluster == 1) {
      arrive();
    } else {
      arrive_in_blocks(Cluster);
    }
  }

  RIDGELINE_DEVICE void arrive_in_blocks(int blocks) {
    __syncwarp();
    if constexpr (kEveryLaneArrives) {
      for (int block = 0; block < blocks; ++block) Atom::arrive(&state_, block, true);
    } else {
      Atom::arrive(&state_, lane_index(), lane_index() < blocks);
    }
    compiler_fence();
  }

  /// Arrives, and holds the phase open until TMA has delivered `bytes` more.
  RIDGELINE_DEVICE void arrive_expecting(u32 bytes) {
    if (lane_index() == 0) {
      Atom::arrive_and_expect_tx(&state_, bytes);
    } else if (kEveryLaneArrives) {
      Atom::arrive(&state_);
    }
    compiler_fence();
  }

  /// Holds the phase open until TMA has delivered `bytes` more. Called by one lane of a warp that has yet to arrive.
  RIDGELINE_DEVICE void expect_bytes(u32 bytes) { Atom::expect_transaction(&state_, bytes); }

  /// Arrives, and holds the phase open until the warp's earlier `cp.async` copies have landed.
  RIDGELINE_DEVICE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(cute::cast_smem_ptr_to_uint(&state_))
                 : "memory");
    arrive();
  }

  [[nodiscard]] RIDGELINE_DEVICE bool has_passed(u32 parity) const {
    return __all_sync(kAllLanes, Atom::test_wait(&state_, parity, true));
  }

  RIDGELINE_DEVICE void wait(u32 parity) const {
    RIDGELINE_MARK_SPAN("waits at an mbarrier");
    wait_unmarked(parity);
  }

  /// For a caller that has a better name for the wait.
  RIDGELINE_DEVICE void wait_unmarked(u32 parity) const {
    compiler_fence();
#if defined(RIDGELINE_DEBUG)
    constexpr i64 kPatienceCycles = i64{1} << 33;
    for (const i64 start = clock64(); !Atom::try_wait(&state_, parity);) {
      if (clock64() - start > kPatienceCycles) __trap();
    }
    __syncwarp();
#else
    Atom::wait(&state_, parity);
#endif
    compiler_fence();
  }

  /// For TMA and other copies that report their bytes. Arrivals go through the calls above.
  [[nodiscard]] RIDGELINE_DEVICE u64* address() { return &state_; }

 private:
  using Atom = cutlass::arch::ClusterTransactionBarrier;
#if defined(RIDGELINE_DEBUG)
  static constexpr bool kEveryLaneArrives = true;
#else
  static constexpr bool kEveryLaneArrives = false;
#endif
  u64 state_;
};

/// Ends a kernel's set-up: every block of the cluster can then use every other's barriers.
template <int Cluster>
RIDGELINE_DEVICE void publish_barriers() {
  RIDGELINE_MARK_SPAN("waits for the set-up");
  cutlass::arch::fence_barrier_init();
  if constexpr (Cluster > 1) {
    cute::cluster_sync();
  } else {
    __syncthreads();
  }
  compiler_fence();
}

/// The same where each role calls it from a branch of its own, which `__syncthreads` does not allow.
template <int Cluster>
RIDGELINE_DEVICE void publish_barriers_in_roles() {
  if constexpr (Cluster > 1) return publish_barriers<Cluster>();
  RIDGELINE_MARK_SPAN("waits for the set-up");
  cutlass::arch::fence_barrier_init();
  asm volatile("barrier.sync 0;" ::: "memory");
}

}  // namespace ridgeline::sm90
