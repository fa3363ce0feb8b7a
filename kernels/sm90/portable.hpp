// Integer types and arithmetic for headers that both the host compiler and NVRTC read.
#pragma once

#if defined(__CUDACC__)
#include <cuda/std/cstdint>
#define RIDGELINE_PORTABLE __host__ __device__ __forceinline__
#define RIDGELINE_DEVICE __device__ __forceinline__
#else
#include <cstdint>
#define RIDGELINE_PORTABLE inline
#endif

namespace ridgeline::sm90 {

#if defined(__CUDACC__)
namespace integers = cuda::std;
#else
namespace integers = std;
#endif
using i32 = integers::int32_t;
using i64 = integers::int64_t;
using u8 = integers::uint8_t;
using u16 = integers::uint16_t;
using u32 = integers::uint32_t;
using u64 = integers::uint64_t;

// A group, with no other word to it, is a warpgroup.
inline constexpr int kWarp = 32;
inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kWarp * kGroupWarps;

// A swizzle atom is 8 rows of 128 bytes, whose 16-byte chunks trade places within each row.
inline constexpr int kChunkBytes = 16;
inline constexpr int kSwizzleBytes = 128;
inline constexpr int kAtomRows = 8;
inline constexpr int kAtomBytes = kAtomRows * kSwizzleBytes;

// L2 policies as `createpolicy` encodes them. The values are those of CuTe's CacheHintSm90.
inline constexpr u64 kEvictNormal = 0x1000000000000000;
inline constexpr u64 kEvictFirst = 0x12F0000000000000;
inline constexpr u64 kEvictLast = 0x14F0000000000000;

template <class T>
RIDGELINE_PORTABLE constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
RIDGELINE_PORTABLE constexpr T max(T a, T b) {
  return a < b ? b : a;
}

template <class T>
RIDGELINE_PORTABLE constexpr T clamp(T value, T low, T high) {
  return max(min(value, high), low);
}

template <class T>
RIDGELINE_PORTABLE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
RIDGELINE_PORTABLE constexpr T round_up(T a, T b) {
  return ceil_div(a, b) * b;
}

/// Divides values from 0 to 2^31 - 1 with one multiplication (Granlund and Montgomery's method).
struct Divisor {
  i32 value = 1;
  u32 magic = u32{1} << 31;
  u32 shift = 0;

  RIDGELINE_PORTABLE static constexpr Divisor of(i32 value) {
    u32 shift = 0;
    while ((i64{1} << shift) < value) ++shift;
    return {value, static_cast<u32>(ceil_div(u64{1} << (31 + shift), static_cast<u64>(value))), shift};
  }

  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 quotient(i32 n) const {
    const u32 twice = static_cast<u32>(n) << 1;
    return static_cast<i32>(static_cast<u32>((u64{twice} * magic) >> 32) >> shift);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 remainder(i32 n) const { return n - quotient(n) * value; }
};

}  // namespace ridgeline::sm90
