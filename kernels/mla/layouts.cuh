// The quantised layouts, as the loader converts them. formats.hpp says where their parts lie.
//
// A layout is made from a token in shared memory, and reads this thread's share of it: one chunk of eight columns in
// each atom, and their scales. `chunk` then gives those columns in fp16.
#pragma once

#include "mla/formats.hpp"
#include "mla/shared.cuh"

namespace ridgeline::mla {

RIDGELINE_DEVICE uint4 scaled(uint4 values, u32 factors) {
  return {multiply_fp16(values.x, factors), multiply_fp16(values.y, factors), multiply_fp16(values.z, factors),
          multiply_fp16(values.w, factors)};
}

/// An fp32 scale is a group's largest value over 448, which is often too small for fp16. So 2^7 moves from the values,
/// exactly, to the scale.
class SmallScale {
 public:
  RIDGELINE_DEVICE explicit SmallScale(float scale)
      : down_(pack(1 / kShift, 1 / kShift, false)), up_(pack(scale * kShift, scale * kShift, false)) {}

  [[nodiscard]] RIDGELINE_DEVICE uint4 times(uint4 values) const {
    const auto one = [&](u32 pair) { return multiply_fp16(multiply_fp16(pair, down_), up_); };
    return {one(values.x), one(values.y), one(values.z), one(values.w)};
  }

 private:
  static constexpr float kShift = 128;
  u32 down_;
  u32 up_;
};

/// Byte `byte` of `word`, a ue8m0 scale, as a pair of fp16. It is exact from 2^-24 to 2^15.
RIDGELINE_DEVICE u32 ue8m0_pair(u32 word, u32 byte) {
  constexpr u32 kToTopByte = 0x0444;
  const float scale = __uint_as_float(__byte_perm(word, 0, kToTopByte | byte << 12) >> 1);
  return pack(scale, scale, false);
}

/// `__byte_perm` without the masking of a selector that is known only at run time.
RIDGELINE_DEVICE u32 permute(u32 a, u32 b, u32 selector) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(selector));
  return a;
}

/// `(a & mask) | b` in one instruction.
RIDGELINE_DEVICE u32 and_or(u32 a, u32 mask, u32 b) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(a) : "r"(mask), "r"(b));
  return a;
}

/// Half `half` of a pair of fp16, twice. Written so, it costs nothing: the multiplication that follows picks the half.
RIDGELINE_DEVICE u32 twice(u32 pair, int half) {
  if (half == 0) {
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %0; mov.b32 %0, {a, a};}" : "+r"(pair));
  } else {
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %0; mov.b32 %0, {b, b};}" : "+r"(pair));
  }
  return pair;
}

/// Eight e2m1 values over 64, as e4m3: the same bits, with the magnitude in bits 2 to 4 and the sign in bit 7.
///
/// The loader is bound by the integer pipe, so the low nibbles move by a multiply-add, which runs on another. Its carry
/// takes the sign to bit 7. `threadIdx.y` is 0, and keeps the compiler from making a shift of it.
RIDGELINE_DEVICE uint2 e2m1_to_small_e4m3(u32 values) {
  constexpr u32 kSigns = 0x80808080;
  constexpr u32 kMagnitudes = 0x1C1C1C1C;
  u32 even;
  asm("mad.lo.u32 %0, %1, %2, 0x60606060;" : "=r"(even) : "r"(values & 0x0F0F0F0F), "r"(threadIdx.y + 4));
  even &= kSigns | kMagnitudes;
  const u32 odd = and_or(values, kSigns, values >> 2 & kMagnitudes);
  return {__byte_perm(even, odd, 0x5140), __byte_perm(even, odd, 0x7362)};
}

/// The thread's place in its octet.
RIDGELINE_DEVICE u32 own_chunk() { return threadIdx.x % kOctet; }

template <class Stored, int Atoms>
RIDGELINE_DEVICE void read_chunks(Stored (&chunks)[Atoms], const char* values) {
#pragma unroll
  for (int atom = 0; atom < Atoms; ++atom) {
    chunks[atom] = reinterpret_cast<const Stored*>(values)[atom * kOctet + own_chunk()];
  }
}

/// Words that the whole octet reads.
template <class Word, int Count>
struct alignas(lesser<int>(sizeof(Word) * Count, kChunkBytes)) Scales {
  Word words[Count];

  RIDGELINE_DEVICE static Scales at(const char* address) { return *reinterpret_cast<const Scales*>(address); }
};

class V32Layout : public formats::V32 {
 public:
  RIDGELINE_DEVICE explicit V32Layout(const char* token) : scales_(Scales<float, 4>::at(token + kScales)) {
    read_chunks(scaled_, token);
    read_chunks(unscaled_, token + kUnscaled);
  }

  [[nodiscard]] RIDGELINE_DEVICE uint4 chunk(int atom) const {
    if (atom * kAtomColumns == kScaled) return bf16_to_fp16(unscaled_[0]);
    return SmallScale(scales_.words[atom * kAtomColumns / kGroup]).times(e4m3_to_fp16(scaled_[atom]));
  }

 private:
  Scales<float, 4> scales_;
  uint2 scaled_[kScaled / kAtomColumns];
  uint4 unscaled_[1];
};

/// In shared memory the scales follow the row.
class V4Layout : public formats::V4 {
 public:
  RIDGELINE_DEVICE explicit V4Layout(const char* token) : scales_(Scales<u32, 2>::at(token + kRowBytes)) {
    read_chunks(scaled_, token);
    read_chunks(unscaled_, token + kUnscaled);
  }

  [[nodiscard]] RIDGELINE_DEVICE uint4 chunk(int atom) const {
    if (atom * kAtomColumns == kScaled) return bf16_to_fp16(unscaled_[0]);
    return scaled(e4m3_to_fp16(scaled_[atom]), ue8m0_pair(scales_.words[atom / 4], atom % 4));
  }

 private:
  Scales<u32, 2> scales_;
  uint2 scaled_[kScaled / kAtomColumns];
  uint4 unscaled_[1];
};

class V41Layout : public formats::V41 {
 public:
  RIDGELINE_DEVICE explicit V41Layout(const char* token) : scales_(Scales<u32, 4>::at(token + kScales)) {
    read_chunks(scaled_, token);
  }

  [[nodiscard]] RIDGELINE_DEVICE uint4 chunk(int atom) const {
    return scaled(e4m3_to_fp16(scaled_[atom]), ue8m0_pair(scales_.words[atom / 2], atom % 2 * 2 + own_chunk() / 4));
  }

 private:
  Scales<u32, 4> scales_;
  uint2 scaled_[kScaled / kAtomColumns];
};

class V41Fp4Layout : public formats::V41Fp4 {
 public:
  RIDGELINE_DEVICE explicit V41Fp4Layout(const char* token) : scales_(Scales<u32, 8>::at(token + kScales)) {
    read_chunks(scaled_, token);
  }

  [[nodiscard]] RIDGELINE_DEVICE uint4 chunk(int atom) const {
    constexpr u32 kSixtyFours = 0x54005400;
    // Two atoms share the conversion of their scales.
    const int even = atom / 2 * 2;
    const u32 scales = permute(scales_.words[even], scales_.words[even + 1], own_chunk() / 2 * 0x11 + 0x40);
    u32 factors;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(factors) : "h"(static_cast<unsigned short>(scales)));
    return scaled(e4m3_to_fp16(e2m1_to_small_e4m3(scaled_[atom])),
                  twice(multiply_fp16(factors, kSixtyFours), atom % 2));
  }

 private:
  Scales<u32, 8> scales_;
  u32 scaled_[kScaled / kAtomColumns];
};

}  // namespace ridgeline::mla
