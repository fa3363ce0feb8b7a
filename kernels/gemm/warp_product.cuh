// One warp's product of 16 rows of weights with a few rows of activations, over one block of 128 values of K.
//
// The weights lie in shared memory as swizzled boxes of 16 rows by 128 bytes: one box of fp8, or two of bf16. The
// activations are in registers. Lane 4g + q has chunks q, q + 4, q + 8 and q + 12 of row g of each n8 tile.
//
// One instruction widens a pair of fp8 weights to fp16, and four to bf16. So they meet fp16 activations, which a power
// of two has brought into that type's range.
#pragma once

#include "gemm/tiling.hpp"
#include "sm90/mma.cuh"
#include "sm90/numeric.cuh"
#include "sm90/tile.cuh"

namespace ridgeline::matmul {

inline constexpr int kLaneChunks = kScaleBlock / 8 / 4;

/// The thread's sums are for this row of weights and the next. In this order, neither type's loads meet in a bank.
RIDGELINE_DEVICE int lane_weight_row() {
  return (lane_index() & 4) | (lane_index() >> 2 & 2) | (lane_index() >> 1 & 8);
}

/// Where chunk number `chunk` of row `row` lies, from the start of the boxes.
RIDGELINE_DEVICE int box_offset(u32 row, u32 chunk) {
  constexpr int kRowChunks = kBlockKBytes / kChunkBytes;
  return chunk / kRowChunks * kWarpBoxBytes + BoxTile<Element::bf16, kWarpRows>::chunk_offset(row, chunk % kRowChunks);
}

/// A power of two that takes a magnitude to just under 2^15, and its inverse. Values down to 2^-31 of that magnitude
/// then keep the digits of a bf16.
struct Fp16Scale {
  float factor;
  float inverse;

  RIDGELINE_DEVICE static Fp16Scale of(u32 float_bits) {
    constexpr u32 kOne = 1 << 23;
    const u32 exponent = max(float_bits & 0xff * kOne, 15 * kOne);
    return {__uint_as_float(268 * kOne - exponent), __uint_as_float(exponent - 14 * kOne)};
  }
};

/// Turns the quad's row of bf16 into fp16, and returns what its sums must be multiplied with.
RIDGELINE_DEVICE float scale_to_fp16(uint4 (&row)[kLaneChunks]) {
  const auto larger = [](u32 a, u32 b) {
    asm("{.reg .b32 t; abs.bf16x2 %0, %0; abs.bf16x2 t, %1; max.bf16x2 %0, %0, t;}" : "+r"(a) : "r"(b));
    return a;
  };
  const auto largest_of = [&](uint4 four) { return larger(larger(four.x, four.y), larger(four.z, four.w)); };
  const u32 both = reduce_in_quad(
      largest_of({largest_of(row[0]), largest_of(row[1]), largest_of(row[2]), largest_of(row[3])}), larger);
  const Fp16Scale scale = Fp16Scale::of(larger(both, both << 16));
  const auto convert = [&](u32 pair) {
    const float2 scaled = unpack<true>(multiply_bf16(pair, twice(__float_as_uint(scale.factor), 1)));
    return pack(scaled.x, scaled.y, false);
  };
#pragma unroll
  for (uint4& chunk : row) chunk = {convert(chunk.x), convert(chunk.y), convert(chunk.z), convert(chunk.w)};
  return scale.inverse;
}

template <Weights W>
class WarpProduct {
 public:
  static constexpr bool kBf16 = W == Weights::plain;
  static constexpr int kBytes = kWarpBoxBytes * weight_bits(W) / 8;

  RIDGELINE_DEVICE WarpProduct() {
    const u32 in_quad = lane_index() % 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      offsets_[half] = kBf16 ? box_offset(lane_weight_row() + half, in_quad)
                             : box_offset(lane_weight_row() + half, in_quad / 2) + in_quad % 2 * 8;
    }
  }

  /// Entries 0 and 1 of a tile of `sums` are the first row's, for the thread's two rows of activations.
  template <int Tiles>
  RIDGELINE_DEVICE void multiply(float (&sums)[Tiles][4], const char* boxes,
                                 const uint4 (&x)[Tiles][kLaneChunks]) const {
    float even[Tiles][4] = {};
    float odd[Tiles][4] = {};
#pragma unroll
    for (int turn = 0; turn < kLaneChunks; ++turn) {
      const uint4 first = load(boxes, 0, turn);
      const uint4 second = load(boxes, 1, turn);
      const Fragment<kBf16> low{{first.x, second.x, first.y, second.y}};
      const Fragment<kBf16> high{{first.z, second.z, first.w, second.w}};
#pragma unroll
      for (int n8 = 0; n8 < Tiles; ++n8) {
        mma(even[n8], low, x[n8][turn].x, x[n8][turn].y);
        mma(Tiles == 1 ? odd[n8] : even[n8], high, x[n8][turn].z, x[n8][turn].w);
      }
    }
#pragma unroll
    for (int index = 0; index < 4 * Tiles; ++index)
      sums[index / 4][index % 4] = Tiles == 1 ? even[0][index] + odd[0][index] : even[index / 4][index % 4];
  }

 private:
  [[nodiscard]] RIDGELINE_DEVICE uint4 load(const char* boxes, int half, int turn) const {
    if constexpr (kBf16) {
      return *reinterpret_cast<const uint4*>(boxes + turn / 2 * kWarpBoxBytes + (offsets_[half] ^ turn % 2 * 64));
    } else {
      return e4m3_to_fp16(*reinterpret_cast<const uint2*>(boxes + (offsets_[half] ^ turn * 32)));
    }
  }

  u32 offsets_[2];
};

}  // namespace ridgeline::matmul
