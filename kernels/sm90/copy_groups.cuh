// cp.async copies that the thread which started them waits for itself, in groups.
#pragma once

#include "sm90/copy.cuh"

namespace ridgeline::sm90 {

/// `copy_async` for 4, 8 or 16 bytes, which go through L1.
template <int Bytes>
RIDGELINE_DEVICE void copy_small_async(void* to, const void* from, bool wanted) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(cute::cast_smem_ptr_to_uint(to)), "l"(from),
               "n"(Bytes), "r"(wanted ? Bytes : 0)
               : "memory");
}

/// The same in the lanes that are `active`, without a branch.
template <int Bytes>
RIDGELINE_DEVICE void copy_small_async(void* to, const void* from, bool wanted, bool active) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %4, 0; @p cp.async.ca.shared.global [%0], [%1], %2, %3;}" ::"r"(
                   cute::cast_smem_ptr_to_uint(to)),
               "l"(from), "n"(Bytes), "r"(wanted ? Bytes : 0), "r"(static_cast<u32>(active))
               : "memory");
}

/// `copy_async` in the lanes that are `active`, without a branch.
RIDGELINE_DEVICE void copy_async_if(void* to, const void* from, bool wanted, bool active) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %3, 0; @p cp.async.cg.shared.global [%0], [%1], 16, %2;}" ::"r"(
                   cute::cast_smem_ptr_to_uint(to)),
               "l"(from), "r"(wanted ? 16 : 0), "r"(static_cast<u32>(active))
               : "memory");
}

/// Makes a group, which may be empty, of the thread's copies since the last one.
RIDGELINE_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Returns once all but the thread's newest `Pending` groups have landed.
template <int Pending>
RIDGELINE_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

}  // namespace ridgeline::sm90
