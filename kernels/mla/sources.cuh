// The ways in which the loader's warpgroup brings a 16-bit cache's tokens into the ring.
//
// A source is made for one segment, which starts its first page look-ups, and then `load` is called for each tile.
// Rows without a token of the segment get zeros or other tokens of the same request, never what lies beyond its end:
// those rows have weight 0, but 0 times a NaN would still spoil the output.
#pragma once

#include "mla/shared.cuh"
#include "sm90/copy.cuh"

namespace ridgeline::mla {

/// The tokens that a source has still to load.
struct Span {
  static constexpr i32 kNoPage = -1;

  i32 request;
  i32 kv_head;
  i32 begin;
  i32 end;
  i32 next;  ///< where the next tile starts

  /// May be anything, as it comes from the caller.
  [[nodiscard]] RIDGELINE_DEVICE i32 page_of(const Params& params, i32 token) const {
    return token >= begin && token < end
               ? params.table[request * params.table_stride + params.page_size.quotient(token)]
               : kNoPage;
  }

  RIDGELINE_DEVICE static bool in_pool(const Params& params, i32 page) { return static_cast<u32>(page) < params.pages; }

  /// Null if the page is not in the pool.
  [[nodiscard]] RIDGELINE_DEVICE const char* address(const Params& params, i32 page, i32 token) const {
    const u32 in_page = params.page_size.remainder(token);
    const char* const row = params.cache + static_cast<u32>(page) * params.page_stride + in_page * params.token_stride +
                            static_cast<u32>(kv_head) * params.head_stride;
    return in_pool(params, page) ? row : nullptr;
  }
};

// The warpgroup's octets move 16 rows in a round, and up to 64 rows in all. A warp's 16 addresses are worked out side
// by side, one in each lane of a half of the warp, and each is handed to its octet when its round comes.

inline constexpr int kHalfWarp = kWarp / 2;
inline constexpr int kWarpOctets = kWarp / kOctet;

RIDGELINE_DEVICE int octet_row(int round) { return round * kGroupOctets + thread_in_group() / kOctet; }

/// Loaders are warpgroups 0 and 2, and each has its own run of a tile's rounds.
template <Tiling T>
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

/// Starts this thread's share of its octet's copy of a 16-bit row, or of zeros if `latent` is null.
template <Tiling T, class... Policy>
RIDGELINE_DEVICE void copy_row(char* bands, int row, const char* latent, const char* rope, Policy... policy) {
  const int chunk = thread_in_group() % kOctet;
  const bool wanted = latent != nullptr;
  char* const to = bands + chunk_offset(T.band_bytes(), row, chunk);
#pragma unroll
  for (int atom = 0; atom < T.latent_atoms(); ++atom) {
    copy_async(to + atom * kAtomBytes, latent + chunk * kChunkBytes + atom * kAtomRowBytes, wanted, policy...);
  }
  if (chunk * kChunkBytes < 2 * T.rope)
    copy_async(to + T.weights_offset(), rope + chunk * kChunkBytes, wanted, policy...);
}

/// One TMA box for each band, over [64 columns, token of a page, atom, KV head, page]. TMA gives zeros outside those
/// extents, which takes care of bad pages and of bands past the end. The box of a last, partial band is moved back so
/// that it ends with the last token; `token_of_row` undoes that.
template <Tiling T>
class TmaSource {
 public:
  RIDGELINE_DEVICE TmaSource(const Params& params, Span span) : span_(span), page_(look_up(params, 0)) {
    if constexpr (kPrefetches) next_page_ = look_up(params, 1);
  }

  RIDGELINE_DEVICE void load(const Params& params, const TensorMap& map, Shared<T> shared, Cursor<T.stages> at) {
    const i32 token = span_.next + band() * kBandRows;
    const i32 in_page = params.page_size.remainder(token) - clamp(token + kBandRows - span_.end, 0, kBandRows);
    if constexpr (kPrefetches) prefetch(params, map, token + T.tokens);
    shared->ring.wait_free(at);
    Barrier& full = shared->ring.full(at);
    full.arrive_expecting(kBands * T.atoms() * kAtomBytes / kGroupWarps);
    if (band() < kBands) {
      char* const to = shared.stage(at) + band() * T.band_bytes();
      const i32 page = Span::in_pool(params, page_) ? page_ : Span::kNoPage;
      if constexpr (T.cluster == 1) {
        cute::SM90_TMA_LOAD_5D::copy(&map, full.address(), params.cache_policy, to, 0, in_page, 0, span_.kv_head, page);
      } else {
        cute::SM90_TMA_LOAD_MULTICAST_5D::copy(&map, full.address(), (1 << T.cluster) - 1, params.cache_policy, to, 0,
                                               in_page, 0, span_.kv_head, page);
      }
    }
    __syncwarp();
    span_.next += T.tokens;
    page_ = kPrefetches ? next_page_ : look_up(params, 0);
    if constexpr (kPrefetches) next_page_ = look_up(params, 1);
  }

 private:
  static constexpr int kBands = T.tokens / kBandRows;
  /// A cluster uses up a tile faster than DRAM answers, and its ring has room for only one on the way. So it asks for
  /// the next one to be brought as far as L2.
  static constexpr bool kPrefetches = T.cluster > 1;

  /// Each warp has two bands. Its first two lanes take them, or its first lane in each of two blocks.
  RIDGELINE_DEVICE static int band() {
    const int in_pair = lane_index() * T.cluster + static_cast<int>(blockIdx.x % T.cluster);
    return in_pair < 2 ? thread_in_group() / kWarp * 2 + in_pair : kBands;
  }

  /// A team's clusters take turns.
  RIDGELINE_DEVICE void prefetch(const Params& params, const TensorMap& map, i32 token) {
    if (turn_ == 0 && Span::in_pool(params, next_page_)) {
      prefetch_to_l2(map, params.cache_policy, 0, params.page_size.remainder(token), 0, span_.kv_head, next_page_);
    }
    __syncwarp();
    turn_ = (turn_ == 0 ? gridDim.x / T.cluster : turn_) - 1;
  }

  [[nodiscard]] RIDGELINE_DEVICE i32 look_up(const Params& params, int tiles_ahead) const {
    const i32 token = span_.next + tiles_ahead * T.tokens + band() * kBandRows;
    return band() < kBands ? span_.page_of(params, token) : Span::kNoPage;
  }

  Span span_;
  i32 page_;
  i32 next_page_ = Span::kNoPage;
  u32 turn_ = blockIdx.x / T.cluster;
};

/// cp.async, an octet for each token, for pages of any size.
template <Tiling T>
class GatherSource {
 public:
  RIDGELINE_DEVICE GatherSource(const Params& params, Span span)
      : span_(span), page_(span.page_of(params, span.next + lane_row())) {}

  RIDGELINE_DEVICE void load(const Params& params, const TensorMap&, Shared<T> shared, Cursor<T.stages> at) {
    const char* const address = span_.address(params, page_, span_.next + lane_row());
    span_.next += T.tokens;
    page_ = span_.page_of(params, span_.next + lane_row());
    shared->ring.wait_free(at);
#pragma unroll
    for (int round = 0; round < T.tokens / kGroupOctets; ++round) {
      const char* const from = octet_address(address, round);
      copy_row<T>(shared.stage(at), octet_row(round), from, from + 2 * T.latent, params.cache_policy);
    }
    shared->ring.full(at).arrive_after_copies();
  }

 private:
  Span span_;
  i32 page_;
};

/// Which token row `row` of the band that starts at `band_start` holds: `end` or more if none that counts.
template <Tiling T>
RIDGELINE_DEVICE i32 token_of_row(i32 band_start, int row, i32 begin, i32 end) {
  if (band_start < begin) return end;
  if constexpr (T.source == Source::tma) {
    const i32 moved_back = greater(band_start + kBandRows - end, 0);
    return row < moved_back ? end : band_start + row - moved_back;
  } else {
    return band_start + row;
  }
}

}  // namespace ridgeline::mla
