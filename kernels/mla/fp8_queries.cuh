// Makes the queries ready for a tile that stays in e4m3, where they lie in their buffer.
//
// They become fp16. A bf16 row is first scaled by a power of two to the top of that type's range, so values within
// 2^-31 of its largest stay exact. Each 16 columns are put in the order in which a thread gets the keys' bytes.
#pragma once

#include "mla/fp8_tile.cuh"
#include "sm90/copy_groups.cuh"

namespace ridgeline::mla {

/// Starts this thread's part of its octet's copy of an e4m3 row. Each 8 values take the first half of their chunk.
template <Tiling T>
RIDGELINE_DEVICE void copy_e4m3_row(KvTile<T> tile, int row, const char* latent, const char* rope) {
  const int column = static_cast<int>(own_chunk()) * kOctet;
  char* const to = tile.data + tile.chunk_offset(row, own_chunk());
#pragma unroll
  for (int atom = 0; atom < T.latent_atoms(); ++atom) {
    copy_small_async<kOctet>(to + atom * kAtomBytes, latent + column + atom * kAtomColumns, latent != nullptr);
  }
  if (column < T.rope) copy_small_async<kOctet>(to + T.rope_offset(), rope + column, latent != nullptr);
}

/// A thread's part of its octet's row.
template <Tiling T>
class QueryRow {
 public:
  RIDGELINE_DEVICE QueryRow(KvTile<T> tile, int row, int chunk) : tile_(tile), row_(row), chunk_(chunk) {
    const char* const from = tile.data + tile.chunk_offset(row, chunk_);
#pragma unroll
    for (int atom = 0; atom < T.atoms(); ++atom) {
      if (has(atom)) chunks_[atom] = *reinterpret_cast<const uint4*>(from + atom * kAtomBytes);
    }
  }

  /// Returns what the row must be multiplied by to be as it was.
  RIDGELINE_DEVICE float convert(QueryType type) {
    float unit = 1;
    if constexpr (T.bf16) {
      if (T.source == Source::fp8 && type == QueryType::e4m3) {
#pragma unroll
        for (uint4& chunk : chunks_) chunk = e4m3_to_fp16(uint2{chunk.x, chunk.y});
      } else {
        unit = narrow_to_fp16();
      }
    }
    __syncwarp();
    write();
    return unit;
  }

 private:
  /// V3.2's rope values are bf16, and so the queries' stay.
  RIDGELINE_DEVICE static constexpr bool meets_e4m3(int atom) {
    return !Fp8Tile<T>::kScaled || atom < T.latent_atoms();
  }
  [[nodiscard]] RIDGELINE_DEVICE bool has(int atom) const {
    return atom < T.latent_atoms() || chunk_ * kOctet < T.rope;
  }

  RIDGELINE_DEVICE float narrow_to_fp16() {
    constexpr i32 kTopExponent = 14;
    constexpr i32 kLeastExponent = -100;
    u32 largest = 0;
#pragma unroll
    for (const uint4& chunk : chunks_) {
      largest = larger_magnitudes(larger_magnitudes(largest, larger_magnitudes(chunk.x, chunk.y)),
                                  larger_magnitudes(chunk.z, chunk.w));
    }
#pragma unroll
    for (int distance = 1; distance < kOctet; distance *= 2) {
      largest = larger_magnitudes(largest, __shfl_xor_sync(kAllLanes, largest, distance));
    }
    const float2 halves = unpack<true>(largest);
    const i32 log2_unit = max(exponent_of(fmaxf(fabsf(halves.x), fabsf(halves.y))), kLeastExponent) - kTopExponent;
    const u32 over_unit = pack_exact({power_of_two(-log2_unit), power_of_two(-log2_unit)});
#pragma unroll
    for (int atom = 0; atom < T.atoms(); ++atom) {
      const auto scaled = [&](u32 pair) {
        pair = multiply_bf16(pair, over_unit);
        return meets_e4m3(atom) ? pack(unpack<true>(pair).x, unpack<true>(pair).y, false) : pair;
      };
      const uint4 chunk = chunks_[atom];
      chunks_[atom] = {scaled(chunk.x), scaled(chunk.y), scaled(chunk.z), scaled(chunk.w)};
    }
    return power_of_two(log2_unit);
  }

  /// The even pairs of 16 columns go to their first chunk, and the odd ones to their second.
  RIDGELINE_DEVICE void write() const {
    const int even = tile_.chunk_offset(row_, chunk_ / 2 * 2) + chunk_ % 2 * sizeof(uint2);
#pragma unroll
    for (int atom = 0; atom < T.atoms(); ++atom) {
      char* const to = tile_.data + atom * kAtomBytes;
      const uint4 chunk = chunks_[atom];
      if (!meets_e4m3(atom)) {
        *reinterpret_cast<uint4*>(to + tile_.chunk_offset(row_, chunk_)) = chunk;
      } else if (has(atom)) {
        *reinterpret_cast<uint2*>(to + even) = {chunk.x, chunk.z};
        *reinterpret_cast<uint2*>(to + (even ^ kChunkBytes)) = {chunk.y, chunk.w};
      }
    }
  }

  KvTile<T> tile_;
  int row_;
  int chunk_;
  uint4 chunks_[T.atoms()] = {};
};

}  // namespace ridgeline::mla
