// The source for 8-bit caches, which converts tokens to 16 bits in the loader's registers. The rest of the kernel is
// then the one for a 16-bit cache. That is bf16 unless q is fp16, which is quicker to reach but has too little range.
#pragma once

#include "attention/paged_sources.cuh"
#include "sm90/numeric.cuh"

namespace ridgeline::attention {

/// An octet loads this many e4m3 values at once. They fill two atoms, and have one scale in the V3.2 layout.
inline constexpr int kBlockValues = kOctet * kChunkBytes;

/// One thread's part of a token as it is stored. It is zeros until it is read.
template <auto T>
struct StoredToken {
  static constexpr int kBlocks = T.latent / kBlockValues;
  static constexpr bool kV32 = T.source == Source::v32;

  uint4 latent[kBlocks] = {};
  cute::conditional_t<kV32, uint4, uint2> rope = {};
  float scale = 0;  ///< In the V3.2 layout, a lane holds the scale of block `lane % kBlocks`.

  RIDGELINE_DEVICE void read(const char* token, u64 policy) {
    const int chunk = thread_in_group() % kOctet;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      latent[block] = load_once(reinterpret_cast<const uint4*>(token + block * kBlockValues) + chunk, policy);
    }
    if constexpr (kV32) scale = reinterpret_cast<const float*>(token + T.latent)[chunk % kBlocks];
    const char* const rope_start = token + T.latent + (kV32 ? 4 * kBlocks : 0);
    if (chunk * kOctet < T.rope) rope = load_once(reinterpret_cast<const decltype(rope)*>(rope_start) + chunk, policy);
  }

  RIDGELINE_DEVICE static uint4 widen(uint2 eight) { return T.bf16 ? e4m3_to_bf16(eight) : e4m3_to_fp16(eight); }

  RIDGELINE_DEVICE void write(KvTile<T> tile, int row) const {
    const int chunk = thread_in_group() % kOctet;
    // The octet's halves write to two atoms. One starts with its odd chunks, or they would meet in the same banks.
    const int upper = chunk / 4;
    const int first = tile.chunk_offset(row, chunk % 4 * 2 + upper) + upper * kAtomBytes;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const uint2 low{latent[block].x, latent[block].y};
      const uint2 high{latent[block].z, latent[block].w};
      const float block_scale = kV32 ? __shfl_sync(kAllLanes, scale, block, kOctet) : 1;
      const auto convert = [&](uint2 eight) { return kV32 ? e4m3_to_bf16(eight, block_scale) : widen(eight); };
      const uint4 values[2] = {convert(upper ? high : low), convert(upper ? low : high)};
      *reinterpret_cast<uint4*>(tile.data + first + 2 * block * kAtomBytes) = values[0];
      *reinterpret_cast<uint4*>(tile.data + (first ^ kChunkBytes) + 2 * block * kAtomBytes) = values[1];
    }
    auto* const to = reinterpret_cast<uint4*>(tile.data + tile.chunk_offset(row, chunk) + T.rope_offset());
    if constexpr (kV32) {
      *to = rope;
    } else if constexpr (T.rope > 0) {
      *to = widen(rope);
    }
  }
};

/// Registers hold only one tile, so the one after it is asked into L2 meanwhile.
template <auto T>
class QuantisedSource {
 public:
  RIDGELINE_DEVICE QuantisedSource(const auto& params, TokenRange range)
      : range_(range), page_(look_up(params, 0)), next_page_(look_up(params, 1)) {}

  RIDGELINE_DEVICE void start(const auto& params, auto) {
    if constexpr (kReadsAhead) read_tile(params);
  }

  RIDGELINE_DEVICE void load(const auto& params, const TensorMap&, auto shared, Cursor<T.stages> at) {
    const char* next = nullptr;
    if constexpr (kReadsAhead) {
      next = lane_address(params);
      advance(params);
    } else {
      read_tile(params);
    }
    shared->ring.wait_free(at);
#pragma unroll
    for (int turn = 0; turn < kRounds; ++turn) {
      tokens_[turn].write(shared.stage(at), octet_row(Rounds<T>::first() + turn));
      if constexpr (kReadsAhead) read(params, next, turn);
    }
    if constexpr (!T.readers_fence()) fence_for_async_readers();
    shared->ring.full(at).arrive();
  }

 private:
  static constexpr int kRounds = Rounds<T>::kCount;
  /// Whether a round's registers take the next tile as soon as they are converted. With 64 rows that is slower.
  static constexpr bool kReadsAhead = !T.wide();

  [[nodiscard]] RIDGELINE_DEVICE const char* lane_address(const auto& params) const {
    return range_.address(params, page_, range_.next + lane_row());
  }

  RIDGELINE_DEVICE void read(const auto& params, const char* address, int turn) {
    tokens_[turn] = {};
    const char* const from = octet_address(address, Rounds<T>::first() + turn);
    if (from != nullptr) tokens_[turn].read(from, params.cache_policy);
  }

  RIDGELINE_DEVICE void read_tile(const auto& params) {
    const char* const address = lane_address(params);
#pragma unroll
    for (int turn = 0; turn < kRounds; ++turn) read(params, address, turn);
    advance(params);
  }

  RIDGELINE_DEVICE void advance(const auto& params) {
    range_.next += T.tokens;
    page_ = next_page_;
    next_page_ = look_up(params, 1);
    if (Rounds<T>::has(lane_row())) prefetch(lane_address(params));
  }

  [[nodiscard]] RIDGELINE_DEVICE i32 look_up(const auto& params, int tiles_ahead) const {
    return lane_row() < T.tokens ? range_.page_of(params, range_.next + tiles_ahead * T.tokens + lane_row())
                                 : TokenRange::kNoPage;
  }

  /// The two lanes that know a token's address take every other line of it.
  RIDGELINE_DEVICE static void prefetch(const char* token) {
    constexpr int kLast = T.token_bytes() - 1;
#pragma unroll
    for (int offset = 0; offset < kLast + kLineBytes; offset += 2 * kLineBytes) {
      if (token != nullptr) prefetch_to_l2(token + min(offset + lane_index() / kHalfWarp * kLineBytes, kLast));
    }
  }

  TokenRange range_;
  i32 page_;
  i32 next_page_;
  StoredToken<T> tokens_[kRounds];
};

/// Writes this thread's part of its octet's e4m3 query row as bf16, or zeros if `latent` is null.
template <auto T>
RIDGELINE_DEVICE void convert_query_row(KvTile<T> tile, int row, const char* latent, const char* rope) {
  const int chunk = thread_in_group() % kOctet;
  uint2 values[T.latent_atoms() + 1] = {};
  if (latent != nullptr) {
#pragma unroll
    for (int atom = 0; atom < T.latent_atoms(); ++atom) {
      values[atom] = reinterpret_cast<const uint2*>(latent)[atom * kOctet + chunk];
    }
    if (chunk * kOctet < T.rope) values[T.latent_atoms()] = reinterpret_cast<const uint2*>(rope)[chunk];
  }
  char* const to = tile.data + tile.chunk_offset(row, chunk);
#pragma unroll
  for (int atom = 0; atom < T.atoms(); ++atom) {
    *reinterpret_cast<uint4*>(to + atom * kAtomBytes) = e4m3_to_bf16(values[atom]);
  }
}

}  // namespace ridgeline::attention
