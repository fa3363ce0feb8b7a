// Sources, which bring the tokens of a paged 16-bit cache into a ring of tiles.
//
// A source is made for one range of tokens, which starts its first page look-ups, and then `load` is called for each
// tile. Rows without a token of the range get zeros or other tokens of the same request, never what lies beyond its
// end: those rows have probability 0, but 0 times a NaN would still spoil the output.
//
// A kernel's `params` must describe the cache with these members: table, table_stride, page_size, pages, cache,
// page_stride, token_stride, head_stride and cache_policy. Its `shared` must have `->ring`, and a KvTile `stage(at)`.
#pragma once

#include "attention/rows.cuh"
#include "sm90/ring.cuh"

namespace ridgeline::attention {

/// The tokens that a source has still to load.
struct TokenRange {
  static constexpr i32 kNoPage = -1;

  i32 request;
  i32 kv_head;
  i32 begin;
  i32 end;
  i32 next;  ///< The next tile starts here.

  /// The result may be anything, as it comes from the caller.
  [[nodiscard]] RIDGELINE_DEVICE i32 page_of(const auto& params, i32 token) const {
    return token >= begin && token < end
               ? params.table[request * params.table_stride + params.page_size.quotient(token)]
               : kNoPage;
  }

  RIDGELINE_DEVICE static bool in_pool(const auto& params, i32 page) { return static_cast<u32>(page) < params.pages; }

  /// Null if the page is not in the pool.
  [[nodiscard]] RIDGELINE_DEVICE const char* address(const auto& params, i32 page, i32 token) const {
    const u32 in_page = params.page_size.remainder(token);
    const char* const row = params.cache + static_cast<u32>(page) * params.page_stride + in_page * params.token_stride +
                            static_cast<u32>(kv_head) * params.head_stride;
    return in_pool(params, page) ? row : nullptr;
  }
};

/// One TMA box for each 8 tokens, over [64 columns, token of a page, atom, KV head, page]. TMA gives zeros outside
/// those extents, which takes care of bad pages and of boxes before the range. A last, partial box is moved back so
/// that it ends with the last token; `token_of_row` undoes that.
template <auto T>
class TmaSource {
 public:
  RIDGELINE_DEVICE TmaSource(const auto& params, TokenRange range) : range_(range), page_(look_up(params, 0)) {
    if constexpr (kPrefetches) next_page_ = look_up(params, 1);
  }

  RIDGELINE_DEVICE void load(const auto& params, const TensorMap& map, auto shared, Cursor<T.stages> at) {
    const i32 token = range_.next + box() * kAtomRows;
    const i32 in_page = params.page_size.remainder(token) - clamp(token + kAtomRows - range_.end, 0, kAtomRows);
    if constexpr (kPrefetches) prefetch(params, map, token + T.tokens);
    shared->ring.wait_free(at);
    Barrier& full = shared->ring.full(at);
    const int cleared = kClears ? max(range_.begin - range_.next, 0) / kAtomRows : 0;
    if constexpr (!kClears) full.arrive_expecting(kBoxes * kBoxBytes / kGroupWarps);
    if (box() >= cleared && box() < kBoxes) {
      char* const to = shared.stage(at).data + box() * T.box_bytes();
      const i32 page = TokenRange::in_pool(params, page_) ? page_ : TokenRange::kNoPage;
      if constexpr (T.cluster == 1) {
        cute::SM90_TMA_LOAD_5D::copy(&map, full.address(), params.cache_policy, to, 0, in_page, 0, range_.kv_head,
                                     page);
      } else {
        cute::SM90_TMA_LOAD_MULTICAST_5D::copy(&map, full.address(), (1 << T.cluster) - 1, params.cache_policy, to, 0,
                                               in_page, 0, range_.kv_head, page);
      }
    }
    __syncwarp();
    if constexpr (kClears) {
      if (first_box() < cleared) clear(shared.stage(at), min(cleared, first_box() + 2));
      full.arrive_expecting((kBoxes - cleared) * (kBoxBytes / kGroupWarps));
    }
    range_.next += T.tokens;
    page_ = kPrefetches ? next_page_ : look_up(params, 0);
    if constexpr (kPrefetches) next_page_ = look_up(params, 1);
  }

  /// Brings the next tile as far as L2.
  RIDGELINE_DEVICE void prefetch_next(const auto& params, const TensorMap& map) const {
    if (TokenRange::in_pool(params, page_)) {
      prefetch_to_l2(map, params.cache_policy, 0, params.page_size.remainder(range_.next + box() * kAtomRows), 0,
                     range_.kv_head, page_);
    }
    __syncwarp();
  }

 private:
  static constexpr int kBoxes = T.tokens / kAtomRows;
  static constexpr int kBoxBytes = T.atoms() * kAtomBytes;
  /// TMA fills with zeros more slowly than it fetches, and a first tile's tokens would queue behind the empty boxes. So
  /// the warps clear those. With 64 rows the loader has no registers to spare, and the tile follows the queries anyway.
  static constexpr bool kClears = !T.wide();
  /// A cluster uses up a tile faster than DRAM answers, and its ring has room for only one on the way. So it asks for
  /// the next one to be brought as far as L2.
  static constexpr bool kPrefetches = T.cluster > 1;

  /// Each warp has two boxes. Its first two lanes take them, or its first lane in each of two blocks.
  RIDGELINE_DEVICE static int first_box() { return thread_in_group() / kWarp * 2; }
  RIDGELINE_DEVICE static int box() {
    const int in_pair = lane_index() * T.cluster + static_cast<int>(blockIdx.x % T.cluster);
    return in_pair < 2 ? first_box() + in_pair : kBoxes;
  }

  /// Clears the warp's boxes before `end`. A warp with no other box does so while the rest wait for their pages.
  RIDGELINE_DEVICE static void clear(KvTile<T> tile, int end) {
#pragma unroll 1
    for (int index = first_box(); index < end; ++index) {
      uint4* const chunks = reinterpret_cast<uint4*>(tile.data + index * T.box_bytes()) + lane_index();
#pragma unroll
      for (int chunk = 0; chunk < kBoxBytes / kChunkBytes; chunk += kWarp) chunks[chunk] = {};
    }
    fence_for_async_readers();
    __syncwarp();
  }

  /// A team's clusters take turns.
  RIDGELINE_DEVICE void prefetch(const auto& params, const TensorMap& map, i32 token) {
    if (turn_ == 0 && TokenRange::in_pool(params, next_page_)) {
      prefetch_to_l2(map, params.cache_policy, 0, params.page_size.remainder(token), 0, range_.kv_head, next_page_);
    }
    __syncwarp();
    turn_ = (turn_ == 0 ? gridDim.x / T.cluster : turn_) - 1;
  }

  [[nodiscard]] RIDGELINE_DEVICE i32 look_up(const auto& params, int tiles_ahead) const {
    const i32 token = range_.next + tiles_ahead * T.tokens + box() * kAtomRows;
    return box() < kBoxes ? range_.page_of(params, token) : TokenRange::kNoPage;
  }

  TokenRange range_;
  i32 page_;
  i32 next_page_ = TokenRange::kNoPage;
  u32 turn_ = blockIdx.x / T.cluster;
};

/// Goes through a range, a tile at a time. Each lane has one row, and its page is read a tile before it is needed.
template <auto T>
class PageWalk {
 public:
  /// Where a token is stored, or null if the row has none.
  struct Place {
    const char* row;
  };

  RIDGELINE_DEVICE PageWalk(const auto& params, TokenRange range)
      : range_(range), page_(range.page_of(params, range.next + lane_row())) {}

  /// The lane's row of the next tile.
  RIDGELINE_DEVICE Place take(const auto& params) {
    const char* const address = range_.address(params, page_, range_.next + lane_row());
    range_.next += T.tokens;
    page_ = range_.page_of(params, range_.next + lane_row());
    return {address};
  }

 private:
  TokenRange range_;
  i32 page_;
};

/// cp.async, an octet for each token, for pages of any size.
template <auto T>
class GatherSource {
 public:
  RIDGELINE_DEVICE GatherSource(const auto& params, TokenRange range) : tokens_(params, range) {}

  RIDGELINE_DEVICE void load(const auto& params, const TensorMap&, auto shared, Cursor<T.stages> at) {
    const char* const address = tokens_.take(params).row;
    shared->ring.wait_free(at);
#pragma unroll
    for (int round = 0; round < T.tokens / kGroupOctets; ++round) {
      const char* const from = octet_address(address, round);
      copy_row<T>(shared.stage(at), octet_row(round), from, from + 2 * T.latent, params.cache_policy);
    }
    shared->ring.full(at).arrive_after_copies();
  }

 private:
  PageWalk<T> tokens_;
};

/// Which token row `row` of the box that starts at `box_start` holds: `end` or more if none that counts.
template <auto T>
RIDGELINE_DEVICE i32 token_of_row(i32 box_start, int row, i32 begin, i32 end) {
  if (box_start < begin) return end;
  if constexpr (T.source == Source::tma) {
    const i32 moved_back = max(box_start + kAtomRows - end, 0);
    return row < moved_back ? end : box_start + row - moved_back;
  } else {
    return box_start + row;
  }
}

}  // namespace ridgeline::attention
