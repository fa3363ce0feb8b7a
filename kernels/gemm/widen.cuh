// Turns 4-bit codes into 16-bit weights: (code - zero point) * scale, rounded once.
//
// With a small M, these instructions are the limit. A pair takes three: a mask makes its codes floating-point numbers,
// the second takes away the zero point exactly, and the third scales. Either half of a byte can be masked where it
// lies, so a word's four pairs need only one shift.
#pragma once

#include "gemm/int4.hpp"
#include "sm90/numeric.cuh"

namespace ridgeline::matmul {

inline constexpr u32 kBothHalves = 0x10001;

/// Set in the last places of 1,024, or one code further up in 64, a code adds itself to that number.
RIDGELINE_DEVICE u32 widen_fp16(u32 bytes, bool upper, u32 word) {
  constexpr u32 k64 = 0x5400;
  constexpr u32 k960 = 0x6380;
  u32 scale = twice(word, 0);
  u32 zero = twice(word, 1);
  if (upper) asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(zero) : "r"(k960 * kBothHalves));
  u32 pair =
      and_or(bytes, kCodeMask * kBothHalves << upper * kCodeBits, (upper ? k64 : biased(0, false)) * kBothHalves);
  asm("{.reg .b32 t; sub.rn.f16x2 t, %0, %1; mul.rn.f16x2 %0, t, %2;}" : "+r"(pair) : "r"(zero), "r"(scale));
  return pair;
}

/// A bf16 has too few places for that, but one whose high byte is 0 is its low byte times 2^-133. The largest power of
/// two raises that to a 64th of the code, and the scale makes up for the rest.
RIDGELINE_DEVICE u32 widen_bf16(u32 bytes, bool upper, u32 word) {
  const auto power = [](int exponent) { return (127U + exponent << 7) * kBothHalves; };
  constexpr u32 kNegative = 0x8000 * kBothHalves;
  u32 scale = twice(word, 0);
  u32 zero = twice(word, 1);
  asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(scale) : "r"(power(kBf16ScaleShift)));
  // -(128 + z) / 64 + 2
  asm("fma.rn.bf16x2 %0, %0, %1, %2;"
      : "+r"(zero)
      : "r"(power(-kBf16ScaleShift) | kNegative), "r"(power(7 - kBf16ScaleShift)));
  u32 pair = bytes & kCodeMask * kBothHalves << upper * kCodeBits;
  asm("{.reg .b32 t; fma.rn.bf16x2 t, %0, %1, %2; mul.rn.bf16x2 %0, t, %3;}"
      : "+r"(pair)
      : "r"(power(133 - kBf16ScaleShift - upper * kCodeBits)), "r"(zero), "r"(scale));
  return pair;
}

/// The codes that lie `shift` bits up in each half of `codes`. `word` holds their scale and zero point.
template <bool Bf16>
RIDGELINE_DEVICE u32 widen(u32 codes, int shift, u32 word) {
  const u32 bytes = codes >> shift / 8 * 8;
  return Bf16 ? widen_bf16(bytes, shift % 8 != 0, word) : widen_fp16(bytes, shift % 8 != 0, word);
}

}  // namespace ridgeline::matmul
