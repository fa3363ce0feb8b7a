// Conversions of packed pairs, and the fast exponential. The lower half of a pair is its first value.
#pragma once

#include <cuda/std/limits>

#include "sm90/portable.hpp"

namespace ridgeline::sm90 {

inline constexpr float kInfinity = cuda::std::numeric_limits<float>::infinity();
inline constexpr float kLowestFloat = cuda::std::numeric_limits<float>::lowest();
inline constexpr float kLn2 = 0.6931471805599453F;

RIDGELINE_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

RIDGELINE_DEVICE float fast_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

RIDGELINE_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

struct Max {
  RIDGELINE_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};
struct Add {
  template <class Value>
  RIDGELINE_DEVICE Value operator()(Value a, Value b) const {
    return a + b;
  }
};

/// Rounds two floats to a pair of bf16, or else of fp16.
RIDGELINE_DEVICE u32 pack(float first, float second, bool bf16) {
  u32 pair;
  if (bf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

RIDGELINE_DEVICE float2 unpack_fp16(u32 pair) {
  float2 values;
  asm("{.reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
      : "=f"(values.x), "=f"(values.y)
      : "r"(pair));
  return values;
}

template <bool Bf16>
RIDGELINE_DEVICE float2 unpack(u32 pair) {
  return Bf16 ? float2{__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)} : unpack_fp16(pair);
}

RIDGELINE_DEVICE u32 multiply_bf16(u32 a, u32 b) {
  asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

RIDGELINE_DEVICE u32 multiply_fp16(u32 a, u32 b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

/// In each half, the larger magnitude of two bf16, with any sign.
RIDGELINE_DEVICE u32 larger_magnitudes(u32 a, u32 b) {
  asm("max.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

/// Copies one half of a pair to both. Written so, it costs nothing: the multiplication that follows picks the half.
RIDGELINE_DEVICE u32 twice(u32 pair, int half) {
  if (half == 0) {
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %0; mov.b32 %0, {a, a};}" : "+r"(pair));
  } else {
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %0; mov.b32 %0, {b, b};}" : "+r"(pair));
  }
  return pair;
}

/// `(a & mask) | b` in one instruction.
RIDGELINE_DEVICE u32 and_or(u32 a, u32 mask, u32 b) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(a) : "r"(mask), "r"(b));
  return a;
}

/// The bits of `a` where `mask` has one, and elsewhere those of `b`, in one instruction.
RIDGELINE_DEVICE u32 select_bits(u32 a, u32 b, u32 mask) {
  asm("lop3.b32 %0, %0, %1, %2, 0xE4;" : "+r"(a) : "r"(b), "r"(mask));
  return a;
}

/// `__byte_perm` without the masking of a selector that is known only at run time.
RIDGELINE_DEVICE u32 permute(u32 a, u32 b, u32 selector) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(selector));
  return a;
}

/// Four e4m3 values as fp16, exactly. Hopper converts e4m3 to no other type.
RIDGELINE_DEVICE uint2 e4m3_to_fp16(u32 four) {
  uint2 pairs;
  asm("{.reg .b16 a, b; mov.b32 {a, b}, %2; cvt.rn.f16x2.e4m3x2 %0, a; cvt.rn.f16x2.e4m3x2 %1, b;}"
      : "=r"(pairs.x), "=r"(pairs.y)
      : "r"(four));
  return pairs;
}

RIDGELINE_DEVICE uint4 e4m3_to_fp16(uint2 eight) {
  const uint2 low = e4m3_to_fp16(eight.x);
  const uint2 high = e4m3_to_fp16(eight.y);
  return {low.x, low.y, high.x, high.y};
}

/// Rounds four floats to e4m3. Those too large become the largest.
RIDGELINE_DEVICE u32 pack_e4m3(float a, float b, float c, float d) {
  u32 four;
  asm("{.reg .b16 l, h; cvt.rn.satfinite.e4m3x2.f32 l, %2, %1; cvt.rn.satfinite.e4m3x2.f32 h, %4, %3; mov.b32 %0, {l, "
      "h};}"
      : "=r"(four)
      : "f"(a), "f"(b), "f"(c), "f"(d));
  return four;
}

/// Packs two floats that bf16 holds exactly.
RIDGELINE_DEVICE u32 pack_exact(float2 values) {
  return __byte_perm(__float_as_uint(values.x), __float_as_uint(values.y), 0x7632);
}

/// The four pairs of eight e4m3 values, each as `pack_pair` packs its floats.
template <class PackPair>
RIDGELINE_DEVICE uint4 convert_e4m3(uint2 values, PackPair pack_pair) {
  const uint4 pairs = e4m3_to_fp16(values);
  return {pack_pair(unpack_fp16(pairs.x)), pack_pair(unpack_fp16(pairs.y)), pack_pair(unpack_fp16(pairs.z)),
          pack_pair(unpack_fp16(pairs.w))};
}

/// Eight e4m3 values as bf16, exactly.
RIDGELINE_DEVICE uint4 e4m3_to_bf16(uint2 values) {
  return convert_e4m3(values, [](float2 pair) { return pack_exact(pair); });
}

/// Eight e4m3 values times `scale`, rounded to bf16.
RIDGELINE_DEVICE uint4 e4m3_to_bf16(uint2 values, float scale) {
  return convert_e4m3(values, [&](float2 pair) { return pack(pair.x * scale, pair.y * scale, true); });
}

}  // namespace ridgeline::sm90
