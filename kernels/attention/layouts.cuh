// The quantised layouts, as the loader converts them. formats.hpp says where their parts lie.
//
// A layout is made from a token in shared memory, and reads this thread's part of it: one chunk of eight columns in
// each atom, and their scales, which there always follow the row. `chunk` then gives those columns in bf16.
#pragma once

#include "attention/formats.hpp"
#include "attention/rows.cuh"
#include "sm90/numeric.cuh"

namespace ridgeline::attention {

namespace formats = mla::formats;

RIDGELINE_DEVICE uint4 scaled(uint4 values, u32 factors) {
  return {multiply_bf16(values.x, factors), multiply_bf16(values.y, factors), multiply_bf16(values.z, factors),
          multiply_bf16(values.w, factors)};
}

/// Eight e4m3 values times byte `byte` of `word`, a ue8m0 scale.
RIDGELINE_DEVICE uint4 times_ue8m0(uint2 values, u32 word, u32 byte) {
  constexpr u32 kToBothHalves = 0x00800080;
  // An exponent field of 0 would be the number 0. This is 2^-127.
  constexpr u32 kSmallest = kToBothHalves / 2;
  const u32 factors = max(permute(word, 0, 0x4440 | byte) * kToBothHalves, kSmallest);
  return scaled(e4m3_to_bf16(values), factors);
}

/// Eight e2m1 values as bf16. Hopper has no instruction for that, so each byte of the result is looked up in a table.
RIDGELINE_DEVICE uint4 e2m1_to_bf16(u32 values) {
  // These are the bytes of 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
  constexpr uint2 kHighBytes{0x3F3F3F00, 0x40404040};
  constexpr uint2 kLowBytes{0xC0800000, 0xC0804000};
  constexpr u32 kSigns = 0x80808080;
  const u32 magnitudes = values & 0x77777777;
  const auto four = [&](u32 selector, u32 signs) {
    const u32 high = and_or(signs, kSigns, permute(kHighBytes.x, kHighBytes.y, selector));
    const u32 low = permute(kLowBytes.x, kLowBytes.y, selector);
    return uint2{__byte_perm(low, high, 0x5140), __byte_perm(low, high, 0x7362)};
  };
  const uint2 first = four(magnitudes, __byte_perm(values << 4, values, 0x5140));
  const uint2 second = four(magnitudes >> 16, __byte_perm(values << 4, values, 0x7362));
  return {first.x, first.y, second.x, second.y};
}

template <class Stored, int Atoms>
RIDGELINE_DEVICE void read_chunks(Stored (&chunks)[Atoms], const char* values) {
#pragma unroll
  for (int atom = 0; atom < Atoms; ++atom) {
    chunks[atom] = reinterpret_cast<const Stored*>(values)[atom * kOctet + own_chunk()];
  }
}

/// A token's scales, all of which every thread of the octet reads.
template <class Word, int Count>
struct alignas(min<int>(sizeof(Word) * Count, kChunkBytes)) Scales {
  Word words[Count];

  RIDGELINE_DEVICE static Scales at(const char* address) { return *reinterpret_cast<const Scales*>(address); }
};

class V4Layout : public formats::V4 {
 public:
  RIDGELINE_DEVICE explicit V4Layout(const char* token) : scales_(Scales<u32, 2>::at(token + kRowBytes)) {
    read_chunks(scaled_, token);
    read_chunks(unscaled_, token + kUnscaled);
  }

  [[nodiscard]] RIDGELINE_DEVICE uint4 chunk(int atom) const {
    if (atom * kAtomColumns == kScaled) return unscaled_[0];
    return times_ue8m0(scaled_[atom], scales_.words[atom / 4], atom % 4);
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
    return times_ue8m0(scaled_[atom], scales_.words[atom / 2], atom % 2 * 2 + own_chunk() / 4);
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
    // Two atoms share the conversion of their scales.
    const int even = atom / 2 * 2;
    const u32 scales = permute(scales_.words[even], scales_.words[even + 1], own_chunk() / 2 * 0x11 + 0x40);
    return scaled(e2m1_to_bf16(scaled_[atom]), twice(pack_exact(unpack_fp16(e4m3_to_fp16(scales).x)), atom % 2));
  }

 private:
  Scales<u32, 8> scales_;
  u32 scaled_[kScaled / kAtomColumns];
};

}  // namespace ridgeline::attention
