// The split-KV schedule, as pure arithmetic that the host can test. It balances a batch as stream-K does a GEMM.
//
// A team is the blocks that read the same tokens, each for its own query rows. A work tile is what a team can do in one
// sweep over a request's tokens: one KV head, and as many rows as the team holds. All work tiles lie end to end on a
// line, each as long as its tokens plus an overhead for its start and end. Each team gets an equal work range of the
// line. A boundary between two ranges that falls inside a work tile divides it into splits, which are merged
// afterwards.
#pragma once

#include "mla/tiling.hpp"

namespace ridgeline::mla {

inline constexpr i32 kMaxLength = i32{1} << 30;

struct Request {
  i32 length;
  i32 items;
};

/// Where one team's work range ends and the next begins. It splits its work tile unless `token` is 0.
struct Cut {
  i32 request;
  i32 item;
  i32 token;
};

/// The consecutive teams that do the splits of a work tile.
struct Split {
  i32 first_worker;
  i32 parts;
};

/// Tokens `begin` to `end` of one work tile, which may be all of them.
struct Piece {
  static constexpr i32 kWhole = -1;

  i32 request;
  i32 item;
  i32 begin;
  i32 end;
  i32 slot;  ///< Its partial result goes to this slot, unless that is kWhole.
};

/// The line is measured in granules of tokens, which the host makes large enough for it to stay below 2^30.
struct Schedule {
  static constexpr i32 kMaxCost = i32{1} << 30;
  static constexpr i32 kLeastGranuleShift = 3;    ///< The smallest granule is a box of 8 tokens.
  static constexpr i32 kShortestFixedPart = 384;  ///< in tokens

  Divisor workers;
  i32 granule_shift;
  i32 overhead;   ///< It is at least 1.
  i32 min_share;  ///< It is at least 1. A small batch leaves teams idle rather than give them less.
  /// If not 0, a request has at most this many splits, set by its own shape alone, and boundaries fall between them.
  i32 fixed_parts;
  i32 max_items;  ///< No request has more.

  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 granules(i32 length) const {
    return ((length - 1) >> granule_shift) + 1;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 cost(Request request) const {
    return request.items * (overhead + granules(request.length));
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 share(i32 total_cost) const {
    return greater(min_share, workers.quotient(total_cost + workers.value - 1));
  }

  /// A boundary this close to a work tile's edge moves there, which saves a merge and costs less than the overhead.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 margin(i32 share, i32 length) const {
    return lesser(lesser(overhead >> 1, share >> 2), granules(length) >> 1);
  }

  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 fixed_part_tokens(Request request) const {
    constexpr i32 kWholeTiles = 192;  // Tiles of 32, 48 and 64 tokens all divide this.
    const i32 parts = greater(1, fixed_parts / request.items);
    return greater(kShortestFixedPart, round_up(ceil_div(request.length, parts), kWholeTiles));
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 fixed_slot(i32 index, Request request, i32 item) const {
    return index * fixed_parts + item * (fixed_parts / request.items);
  }
  /// A request has two merge blocks for each work tile that can have several splits.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 fixed_merges() const { return 2 * lesser(max_items, fixed_parts); }

  /// A team has a slot for the work tile that it inherits and one for the work tile that it leaves unfinished.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 slot(i32 worker, bool first_part) const {
    return first_part ? workers.value + worker : worker;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i64 slots(i32 batch) const {
    return fixed_parts == 0 ? 2 * i64{workers.value} : i64{batch} * fixed_parts;
  }

  /// The boundary that falls `offset` into the cost of request `index`.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr Cut cut(i32 share, i32 index, Request request, i32 offset) const {
    const i32 length = request.length;
    const i32 tile_cost = overhead + granules(length);
    const i32 item = offset < tile_cost ? 0 : offset / tile_cost;
    const i32 granule = offset - item * tile_cost - overhead;
    if (fixed_parts != 0) {
      const i32 split_tokens = fixed_part_tokens(request);
      const i32 token = ((greater(granule, 0) << granule_shift) + split_tokens / 2) / split_tokens * split_tokens;
      return token > 0 && token >= length ? Cut{index, item + 1, 0} : Cut{index, item, token};
    }
    if (granule <= margin(share, length)) return {index, item, 0};
    if (granule >= granules(length) - margin(share, length)) return {index, item + 1, 0};
    return {index, item, granule << granule_shift};
  }

  /// The teams of the work tile of `length` tokens in which a team starts at `token`. It is not for fixed splits.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr Split split(i32 worker, i32 share, i32 length, i32 token) const {
    const i32 granule = token >> granule_shift;
    const i32 earlier = (granule - margin(share, length) - 1) / share;
    const i32 later = (granules(length) - margin(share, length) - granule - 1) / share;
    return {worker - earlier - 1, earlier + later + 2};
  }

  /// Calls `visit` with each split in the work range from `from` to `to`. `request_at` gives a `Request`.
  template <class RequestAt, class Visit>
  RIDGELINE_PORTABLE void for_each_piece(i32 worker, const Cut& from, const Cut& to, RequestAt request_at,
                                         Visit visit) const {
    for (Cut at = from; precedes(at, to);) {
      const Request request = request_at(at.request);
      if (at.item >= request.items) {
        at = {at.request + 1, 0, 0};
        continue;
      }
      Piece piece{at.request, at.item, at.token, request.length, slot(worker, at.token == 0)};
      if (fixed_parts != 0) {
        const i32 split_tokens = fixed_part_tokens(request);
        piece.end = at.token + lesser(request.length - at.token, split_tokens);
        piece.slot = fixed_slot(at.request, request, at.item) + at.token / split_tokens;
      } else if (at.request == to.request && at.item == to.item) {
        piece.end = to.token;
      }
      if (piece.begin == 0 && piece.end == request.length) piece.slot = Piece::kWhole;
      at = piece.end < request.length ? Cut{at.request, at.item, piece.end} : Cut{at.request, at.item + 1, 0};
      visit(piece);
    }
  }

  RIDGELINE_PORTABLE static constexpr bool precedes(const Cut& a, const Cut& b) {
    if (a.request != b.request) return a.request < b.request;
    return a.item != b.item ? a.item < b.item : a.token < b.token;
  }
};

}  // namespace ridgeline::mla
