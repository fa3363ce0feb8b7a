// Turns pairs of narrow weights into 16-bit ones. With a small M, these instructions are the limit.
#pragma once

#include "gemm/int4.hpp"
#include "sm90/fragment.cuh"
#include "sm90/numeric.cuh"

namespace ridgeline::matmul {

inline constexpr u32 kBothHalves = 0x10001;
inline constexpr u32 kNegative = 0x8000 * kBothHalves;

/// A pair of bf16 that are both 2 to the power `exponent`.
RIDGELINE_DEVICE constexpr u32 power(int exponent) { return (127U + exponent << 7) * kBothHalves; }

// Integer codes become (code - zero point) * scale, rounded once. A pair takes three instructions: a mask makes its
// codes floating-point numbers, the second takes away the zero point exactly, and the third scales. Either half of a
// byte can be masked where it lies, so a word's four pairs need only one shift.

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

// A small float becomes a bf16 or fp16 that is smaller by a power of two once its bits are in place, subnormals too.

/// Sums of widened e4m3 weights lack this factor.
template <bool Bf16>
inline constexpr float kWidenedFp8Factor = Bf16 ? 1 : 256;

/// The selector with which `permute` takes pair number `pair` of eight bytes, and extends their signs to 16 bits.
RIDGELINE_DEVICE constexpr u32 fp8_pair_selector(u32 pair) { return 0x9180 + 0x2222 * pair; }

/// Two e4m3 values with extended signs, exactly. The code of NaN, which no checkpoint has, is read as 480.
template <bool Bf16>
RIDGELINE_DEVICE u32 widen_fp8(u32 pair) {
  if constexpr (Bf16) return multiply_bf16(pair << 4 & 0x87f0 * kBothHalves, power(120));
  return pair << 7 & 0xbf80 * kBothHalves;
}

/// Sums of widened 4-bit rows lack this factor. A code in place is a tiny bf16, and its scale can make up for only half
/// of that. So scales from 2^-62 to 2^57 are exact.
template <Weights W>
inline constexpr float kWidenedNibbleFactor = is_nibble_rows(W) ? 0x1p63F : 1;

/// Codes number `pair` and `pair` + 4 of a word, as bf16. Their scale is number `index` of `scales`, a word of bf16 or
/// ue8m0. What several calls share, the compiler works out once.
template <Weights W>
RIDGELINE_DEVICE u32 widen_nibbles(u32 codes, int pair, u32 scales, int index) {
  const int shift = pair % 2 * kCodeBits;
  if constexpr (W == Weights::int4_rows) {
    // A bf16 whose high byte is 0 is its low byte times 2^-133. So one instruction gives code * scale - 8 * scale.
    u32 both = codes >> pair / 2 * 8 & kCodeMask * kBothHalves << shift;
    asm("fma.rn.bf16x2 %0, %0, %1, %2;"
        : "+r"(both)
        : "r"(twice(multiply_bf16(scales, power(133 - 63 - shift)), index)),
          "r"(twice(multiply_bf16(scales, power(3 - 63) | kNegative), index)));
    return both;
  } else {
    // In place, an e2m1 has its sign in bit 15 and the rest in bits 8 to 6, and is 2^-126 of its value. `two` has a
    // byte's upper code in place, and its lower one four bits down.
    constexpr u32 kMagnitudes = 0x01dc * kBothHalves;
    const u32 two =
        pair < 2 ? select_bits(codes << 2, codes << 8, kMagnitudes) : select_bits(codes >> 6, codes, kMagnitudes);
    const u32 powers = (index % 2 == 0 ? scales << 7 : scales >> 1) & 0x7f80 * kBothHalves;
    return multiply_bf16(two << (kCodeBits - shift) & 0x81c0 * kBothHalves,
                         twice(multiply_bf16(powers, power(126 - 63)), index / 2));
  }
}

/// The fragment of mma number `step` over a chunk of each of a thread's two rows. It takes the values in the order in
/// which they lie, and at 4 bits in that of `pairs_four_apart`. The scales are for 4-bit weights.
template <Tiling T>
RIDGELINE_DEVICE Fragment<T.bf16> widen_chunks(const uint4& first, const uint4& second, int step, u32 first_scale = 0,
                                               u32 second_scale = 0) {
  constexpr int kWordPairs = 16 / weight_bits(T.weights);
  Fragment<T.bf16> fragment;
#pragma unroll
  for (int index = 0; index < 4; ++index) {
    const uint4& chunk = index % 2 == 0 ? first : second;
    const u32 words[] = {chunk.x, chunk.y, chunk.z, chunk.w};
    const int pair = 2 * step + index / 2;
    u32& word = fragment.words[index] = words[pair / kWordPairs];
    if constexpr (is_fp8(T.weights)) word = widen_fp8<T.bf16>(permute(word, 0, fp8_pair_selector(pair % 2)));
    if constexpr (is_nibble_rows(T.weights)) {
      word = widen_nibbles<T.weights>(word, pair % 4, index % 2 == 0 ? first_scale : second_scale, 0);
    }
  }
  return fragment;
}

/// Eight activations as the pairs that meet those of `widen_nibbles`.
RIDGELINE_DEVICE uint4 pairs_four_apart(uint4 eight) {
  return {permute(eight.x, eight.z, 0x5410), permute(eight.x, eight.z, 0x7632), permute(eight.y, eight.w, 0x5410),
          permute(eight.y, eight.w, 0x7632)};
}

/// Where column `k` of the activations goes, so that wgmma finds it opposite its weight: lane q of a quad has word q of
/// a row's 16 bytes.
RIDGELINE_DEVICE constexpr i32 nibble_place(i32 k) { return (k & ~31) + (k & 3) * 8 + (k >> 3 & 3) * 2 + (k >> 2 & 1); }

}  // namespace ridgeline::matmul
