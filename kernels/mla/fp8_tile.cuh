// A tile that stays in e4m3 in shared memory. Its values are widened in registers, exactly, on their way to the tensor
// cores. The fp8 ones would add their products up with only 14 bits.
//
// Keys become fp16, which takes one instruction for two, and V3.2's four scales are applied to their sums in fp32.
// Values under one scale take q's type, so that bf16 probabilities keep their range. V3.2's have to be multiplied by
// their scales, which bf16 is too coarse for. So they become fp16, and their scales are divided by a power of two, the
// token's unit, that brings the largest between 64 and 128.
#pragma once

#include "mla/shared.cuh"

namespace ridgeline::mla {

/// The bits of what the QK warpgroup says of a stage.
enum TileNote : u32 { kHasTokens = 1, kRescales = 2, kEndsSplit = 4, kEndsWork = 8 };

/// A stage of the ring.
template <Tiling T>
struct Fp8Tile {
  static constexpr bool kScaled = T.source == Source::v32;
  static constexpr int kGroups = formats::V32::kScaled / formats::V32::kGroup;
  static constexpr bool kBf16 = T.bf16 && !kScaled;  ///< the type of the second product
  using Probabilities = SharedTile<kBf16, kChunkBytes, kAtomRows * kChunkBytes, T.rows * kChunkBytes>;

  char* data;

  [[nodiscard]] RIDGELINE_DEVICE char* token(int index) const { return data + index * T.token_pitch(); }
  [[nodiscard]] RIDGELINE_DEVICE Probabilities probabilities() const { return {token(T.tokens)}; }
  /// The tokens' scales for one group of columns, over their units, in fp16.
  [[nodiscard]] RIDGELINE_DEVICE u16* scales(int group) const {
    return reinterpret_cast<u16*>(token(T.tokens)) + (T.rows + group) * T.tokens;
  }
};

/// 2^exponent, within a normal float's range.
RIDGELINE_DEVICE float power_of_two(i32 exponent) { return __int_as_float((exponent + 127) << 23); }
/// The exponent of a value that is not negative.
RIDGELINE_DEVICE i32 exponent_of(float value) { return (__float_as_int(value) >> 23) - 127; }

/// Whether four e4m3 values are.
RIDGELINE_DEVICE bool are_zeros(u32 four) { return (four & 0x7f7f7f7f) == 0; }

/// The scales of a token in V3.2's layout.
struct TokenScales {
  // A row's sum is divided by the unit, and must stay finite and normal.
  static constexpr i32 kLeastExponent = -80;
  static constexpr i32 kMostExponent = 100;

  i32 log2_unit = 0;
  const float* stored = nullptr;

  /// Makes a group's scale 0 if all its values are, since a quantiser may have given it any.
  RIDGELINE_DEVICE static void clear_if_unused(char* token, int group) {
    const auto* const chunks = reinterpret_cast<const uint4*>(token + group * formats::V32::kGroup);
    float& scale = reinterpret_cast<float*>(token + formats::V32::kScales)[group];
#pragma unroll 1
    for (int chunk = 0; scale != 0; ++chunk) {
      if (!are_zeros(chunks[chunk].x | chunks[chunk].y | chunks[chunk].z | chunks[chunk].w)) break;
      if ((chunk + 1) * kChunkBytes == formats::V32::kGroup) scale = 0;
    }
  }

  RIDGELINE_DEVICE static TokenScales of(const char* token) {
    const auto* const stored = reinterpret_cast<const float*>(token + formats::V32::kScales);
    const float4 all = *reinterpret_cast<const float4*>(stored);
    const float largest = fmaxf(fmaxf(fabsf(all.x), fabsf(all.y)), fmaxf(fabsf(all.z), fabsf(all.w)));
    return {clamp(exponent_of(largest) - 6, kLeastExponent, kMostExponent), stored};
  }

  [[nodiscard]] RIDGELINE_DEVICE float over_unit() const { return power_of_two(-log2_unit); }

  /// Brings sums from the scale of a group's values to that of the next group's, and after the last group to 1.
  [[nodiscard]] RIDGELINE_DEVICE float ratio_after(int group) const {
    const bool is_last = (group + 1) * formats::V32::kGroup == formats::V32::kScaled;
    return is_last ? divisor(group) : divisor(group) * fast_reciprocal(divisor(group + 1));
  }

  /// A group's scale, but not so small that a division by it could overflow. What that adds is lost in rounding.
  [[nodiscard]] RIDGELINE_DEVICE float divisor(int group) const {
    const float least = power_of_two(max(log2_unit - 84, -126));
    return fabsf(stored[group]) < least ? least : stored[group];
  }
};

/// What `e4m3_pair_as_bf16` lacks is this power of two. The probabilities make up for nearly all of it.
inline constexpr i32 kLog2Widening = 120;
inline constexpr i32 kLog2ProbabilityGain = 118;

/// Byte `byte` of two words, as a pair of bf16 that are too small by a power of two. That only moves bits.
RIDGELINE_DEVICE u32 e4m3_pair_as_bf16(u32 first, u32 second, int byte) {
  constexpr u32 kWithSigns = 0xc480;  // Each byte is followed by eight copies of its sign.
  return permute(first, second, kWithSigns + 0x1111 * byte) << 4 & 0x87f087f0;
}

/// Runs `Count` wgmma whose A is made in registers, in batches of `Batch`: one is made while the one before is
/// multiplied. For the wgmma number `index`, `read(index)` loads what `make(index, words)` turns into the fragment, and
/// `issue(index, words)` starts it. After each `Run` of them but the last, `between()` may change the accumulator.
template <int Count, int Batch, int Run, class Acc, class Read, class Make, class Issue, class Between>
RIDGELINE_DEVICE void multiply_widened(Acc& acc, Read read, Make make, Issue issue, Between between) {
  const auto for_batch = [](int first, auto visit) {
#pragma unroll
    for (int index = first; index < first + Batch; ++index) {
      if (index < Count) visit(index);
    }
  };
  u32 fragments[2 * Batch][4];
  for_batch(0, read);
  pin(acc);
#pragma unroll
  for (int first = 0; first < Count; first += Batch) {
    if (first >= 2 * Batch) cute::warpgroup_wait<1>();
    for_batch(first, [&](int index) {
      make(index, fragments[index % (2 * Batch)]);
      pin(fragments[index % (2 * Batch)]);
    });
    for_batch(first + Batch, read);
    if (first > 0 && first % Run == 0) {
      cute::warpgroup_wait<0>();
      pin(acc);
      between();
      pin(acc);
    }
    cute::warpgroup_arrive();
    for_batch(first, [&](int index) { issue(index, fragments[index % (2 * Batch)]); });
    cute::warpgroup_commit_batch();
  }
  cute::warpgroup_wait<0>();
  pin(acc);
}

}  // namespace ridgeline::mla
