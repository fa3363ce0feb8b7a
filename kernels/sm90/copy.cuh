// Moving 16-byte chunks and 8 x 8 matrices between global memory, shared memory and registers.
#pragma once

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm90.hpp>

#include "sm90/sync.cuh"

namespace ridgeline::sm90 {

inline constexpr int kLineBytes = 128;

/// The bits of a `CUtensorMap`.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// Starts a copy of 16 bytes, or of zeros when not `wanted`, in which case `from` is not read.
RIDGELINE_DEVICE void copy_async(void* to, const void* from, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(cute::cast_smem_ptr_to_uint(to)), "l"(from),
               "r"(wanted ? 16 : 0)
               : "memory");
}

/// The same under an L2 policy. ptxas sometimes gets that wrong, and the kernel is then compiled again with the macro
/// below: see src/compile/miscoded.hpp.
RIDGELINE_DEVICE void copy_async(void* to, const void* from, bool wanted, [[maybe_unused]] u64 l2_policy) {
#if defined(RIDGELINE_NO_COPY_POLICY)
  copy_async(to, from, wanted);
#else
  asm volatile(
      "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(cute::cast_smem_ptr_to_uint(to)),
      "l"(from), "r"(wanted ? 16 : 0), "l"(l2_policy)
      : "memory");
#endif
}

/// Starts a copy of whole 16-byte chunks, which reports its bytes to `barrier`. Called by one thread.
RIDGELINE_DEVICE void copy_bulk(void* to, const void* from, u32 bytes, Barrier& barrier, u64 l2_policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(cute::cast_smem_ptr_to_uint(to)),
      "l"(from), "r"(bytes), "r"(cute::cast_smem_ptr_to_uint(barrier.address())), "l"(l2_policy)
      : "memory");
}

/// Loads data that is used once, and keeps it out of L1.
RIDGELINE_DEVICE uint4 load_once(const uint4* from, u64 l2_policy) {
  uint4 value;
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(from), "l"(l2_policy));
  return value;
}

RIDGELINE_DEVICE void prefetch_to_l1(const void* line) { asm volatile("prefetch.global.L1 [%0];" ::"l"(line)); }
RIDGELINE_DEVICE void prefetch_to_l2(const void* line) { asm volatile("prefetch.global.L2 [%0];" ::"l"(line)); }

/// The same for whole 16-byte chunks. Called by one thread.
RIDGELINE_DEVICE void prefetch_to_l2(const void* from, u32 bytes, u64 l2_policy) {
  asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(from), "r"(bytes), "l"(l2_policy));
}

RIDGELINE_DEVICE void prefetch_descriptor(const TensorMap& map) {
  cute::prefetch_tma_descriptor(reinterpret_cast<const cute::TmaDescriptor*>(&map));
}

/// Prefetches the box of a tensor map at these coordinates.
RIDGELINE_DEVICE void prefetch_to_l2(const TensorMap& map, u64 l2_policy, int a, int b, int c, int d, int e) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global.L2::cache_hint [%0, {%2, %3, %4, %5, %6}], %1;" ::"l"(&map),
               "l"(l2_policy), "r"(a), "r"(b), "r"(c), "r"(d), "r"(e));
}

// In the matrix copies, lane l gives the address of row l % 8 of matrix l / 8.

RIDGELINE_DEVICE void load_matrices(u32 (&to)[4], const void* row) {
  cute::SM75_U32x4_LDSM_N::copy(*static_cast<const cute::uint128_t*>(row), to[0], to[1], to[2], to[3]);
}

RIDGELINE_DEVICE void store_matrices(void* row, const u32 (&from)[4]) {
  cute::SM90_U32x4_STSM_N::copy(from[0], from[1], from[2], from[3], *static_cast<cute::uint128_t*>(row));
}

template <int Count>
RIDGELINE_DEVICE void load_matrices_transposed(u32 (&to)[Count], const void* row) {
  static_assert(Count == 1 || Count == 2);
  const auto& from = *static_cast<const cute::uint128_t*>(row);
  if constexpr (Count == 1) cute::SM75_U16x2_LDSM_T::copy(from, to[0]);
  if constexpr (Count == 2) cute::SM75_U16x4_LDSM_T::copy(from, to[0], to[1]);
}

RIDGELINE_DEVICE void store_matrices_transposed(void* row, u32 a) {
  cute::SM90_U16x2_STSM_T::copy(a, *static_cast<cute::uint128_t*>(row));
}

RIDGELINE_DEVICE void store_matrices_transposed(void* row, u32 a, u32 b) {
  cute::SM90_U16x4_STSM_T::copy(a, b, *static_cast<cute::uint128_t*>(row));
}

/// Transposes the 8 x 8 matrix of which each lane has a pair.
RIDGELINE_DEVICE u32 transpose_matrix(u32 pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/// Word w of lane l in each quad becomes word l of lane w.
RIDGELINE_DEVICE uint4 transpose_in_quad(uint4 words) {
  const auto trade = [](u32& low, u32& high, int distance) {
    const bool upper = (lane_index() & distance) != 0;
    const u32 received = __shfl_xor_sync(kAllLanes, upper ? low : high, distance);
    low = upper ? received : low;
    high = upper ? high : received;
  };
  trade(words.x, words.y, 1);
  trade(words.z, words.w, 1);
  trade(words.x, words.z, 2);
  trade(words.y, words.w, 2);
  return words;
}

}  // namespace ridgeline::sm90
