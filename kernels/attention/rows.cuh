// How a loader's warpgroup copies rows into a tile.
//
// An octet is eight threads, which move a row together, 128 bytes at a time. So a warpgroup moves 16 rows in a round,
// and up to 64 rows in all. A warp's 16 addresses are worked out side by side, one in each lane of a half of the warp,
// and each is handed to its octet when its round comes.
//
// Here and in the sources, `T` is the kernel's tiling: any struct with the members of mla::Tiling that they read.
#pragma once

#include "attention/source.hpp"
#include "sm90/copy.cuh"
#include "sm90/tile.cuh"

namespace ridgeline::attention {

/// Tokens or queries, with all their columns.
template <auto T>
using KvTile = SharedTile<T.bf16, kSwizzleBytes, T.box_bytes(), kAtomBytes>;

inline constexpr int kOctet = 8;
inline constexpr int kGroupOctets = kGroupThreads / kOctet;
inline constexpr int kWarpOctets = kWarp / kOctet;
inline constexpr int kHalfWarp = kWarp / 2;

/// The thread's chunk in each atom of its octet's row.
RIDGELINE_DEVICE u32 own_chunk() { return threadIdx.x % kOctet; }

RIDGELINE_DEVICE int octet_row(int round) { return round * kGroupOctets + thread_in_group() / kOctet; }

/// Loaders are warpgroups 0 and 2, and each has its own run of a tile's rounds.
template <auto T>
struct Rounds {
  static constexpr int kCount = T.tokens / kGroupOctets / T.loaders();

  RIDGELINE_DEVICE static int first() { return T.loaders() == 1 ? 0 : group_index() / 2 * kCount; }
  RIDGELINE_DEVICE static bool has(int row) {
    return T.loaders() == 1 || static_cast<u32>(row / kGroupOctets - first()) < kCount;
  }
};

/// The row whose address this lane works out.
RIDGELINE_DEVICE int lane_row() {
  return lane_index() % kHalfWarp / kWarpOctets * kGroupOctets + thread_in_group() / kWarp * kWarpOctets +
         lane_index() % kWarpOctets;
}

RIDGELINE_DEVICE const char* octet_address(const char* lane_address, int round, int half = 0) {
  const int lane = half * kHalfWarp + round * kWarpOctets + lane_index() / kOctet;
  return reinterpret_cast<const char*>(__shfl_sync(kAllLanes, reinterpret_cast<u64>(lane_address), lane));
}

/// Starts this thread's part of its octet's copy of a 16-bit row, or of zeros if `latent` is null.
template <auto T, class... Policy>
RIDGELINE_DEVICE void copy_row(KvTile<T> tile, int row, const char* latent, const char* rope, Policy... policy) {
  const int chunk = thread_in_group() % kOctet;
  const bool wanted = latent != nullptr;
  char* const to = tile.data + tile.chunk_offset(row, chunk);
#pragma unroll
  for (int atom = 0; atom < T.latent_atoms(); ++atom) {
    copy_async(to + atom * kAtomBytes, latent + chunk * kChunkBytes + atom * kSwizzleBytes, wanted, policy...);
  }
  if (chunk * kChunkBytes < 2 * T.rope) copy_async(to + T.rope_offset(), rope + chunk * kChunkBytes, wanted, policy...);
}

}  // namespace ridgeline::attention
