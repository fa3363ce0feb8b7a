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
  i32 work_tiles;
};

/// Where one team's work range ends and the next begins. It splits its work tile unless `token` is 0.
struct Boundary {
  i32 request;
  i32 work_tile;
  i32 token;
};

/// The consecutive teams that do the splits of a work tile.
struct SplitTeams {
  i32 first_team;
  i32 splits;
};

/// Tokens `begin` to `end` of one work tile, which may be all of them.
struct KvSplit {
  static constexpr i32 kWhole = -1;

  i32 request;
  i32 work_tile;
  i32 begin;
  i32 end;
  i32 slot;  ///< Its partial result goes to this slot, unless that is kWhole.
};

/// The split that starts at a boundary, before a work range cuts it short.
struct Opening {
  KvSplit split;
  Request request;
};

/// The line is measured in granules of tokens, which the host makes large enough for it to stay below 2^30.
struct Schedule {
  static constexpr i32 kMaxCost = i32{1} << 30;
  static constexpr i32 kLeastGranuleShift = 3;     ///< The smallest granule is a box of 8 tokens.
  static constexpr i32 kShortestFixedSplit = 384;  ///< in tokens

  Divisor team_count;
  i32 granule_shift;
  i32 overhead;        ///< It is at least 1.
  i32 min_range_cost;  ///< It is at least 1. A small batch leaves teams idle rather than give them less.
  /// If not 0, a request has at most this many splits, set by its own shape alone, and boundaries fall between them.
  i32 fixed_splits;
  i32 max_work_tiles;  ///< No request has more.

  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 granules(i32 length) const {
    return ((length - 1) >> granule_shift) + 1;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 cost(Request request) const {
    return request.work_tiles * (overhead + granules(request.length));
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 range_cost(i32 total_cost) const {
    return max(min_range_cost, team_count.quotient(total_cost + team_count.value - 1));
  }

  /// A boundary this close to a work tile's edge moves there, which saves a merge and costs less than the overhead.
  /// None moves while teams are idle, as that could only add a tile to the longest range.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 margin(i32 range_cost, i32 length) const {
    return range_cost == min_range_cost ? 0 : min(min(overhead >> 1, range_cost >> 2), granules(length) >> 1);
  }

  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 fixed_split_tokens(Request request) const {
    constexpr i32 kWholeTiles = 192;  // Tiles of 32, 48 and 64 tokens all divide this.
    const i32 splits = max(1, fixed_splits / request.work_tiles);
    return max(kShortestFixedSplit, round_up(ceil_div(request.length, splits), kWholeTiles));
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 fixed_slot(i32 index, Request request, i32 work_tile) const {
    return index * fixed_splits + work_tile * (fixed_splits / request.work_tiles);
  }
  /// A request has two merge blocks for each work tile that can have several splits.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 fixed_merges() const { return 2 * min(max_work_tiles, fixed_splits); }

  /// A team has a slot for the work tile that it inherits and one for the work tile that it leaves unfinished.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i32 slot(i32 team_index, bool first_split) const {
    return first_split ? team_count.value + team_index : team_index;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr i64 slots(i32 batch) const {
    return fixed_splits == 0 ? 2 * i64{team_count.value} : i64{batch} * fixed_splits;
  }

  /// The boundary that falls `offset` into the cost of request `index`.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr Boundary boundary(i32 range_cost, i32 index, Request request,
                                                               i32 offset) const {
    const i32 tile_cost = overhead + granules(request.length);
    const i32 work_tile = offset / tile_cost;
    offset -= work_tile * tile_cost;
    if (fixed_splits == 0) return boundary_in(range_cost, index, work_tile, request.length, offset);
    const i32 split_tokens = fixed_split_tokens(request);
    const i32 token = ((max(offset - overhead, 0) << granule_shift) + split_tokens / 2) / split_tokens * split_tokens;
    return token > 0 && token >= request.length ? Boundary{index, work_tile + 1, 0} : Boundary{index, work_tile, token};
  }

  /// The same `offset` into the cost of a work tile. It is not for fixed splits.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr Boundary boundary_in(i32 range_cost, i32 index, i32 work_tile, i32 length,
                                                                  i32 offset) const {
    const i32 granule = offset - overhead;
    const bool is_at_start = granule <= margin(range_cost, length);
    const bool is_at_end = !is_at_start && granule >= granules(length) - margin(range_cost, length);
    return {index, work_tile + (is_at_end ? 1 : 0), is_at_start || is_at_end ? 0 : granule << granule_shift};
  }

  /// The teams of the work tile of `length` tokens in which a team starts at `token`. It is not for fixed splits.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr SplitTeams teams_of(i32 team_index, i32 range_cost, i32 length,
                                                                 i32 token) const {
    const i32 granule = token >> granule_shift;
    const i32 earlier = (granule - margin(range_cost, length) - 1) / range_cost;
    const i32 later = (granules(length) - margin(range_cost, length) - granule - 1) / range_cost;
    return {team_index - earlier - 1, earlier + later + 2};
  }

  [[nodiscard]] RIDGELINE_PORTABLE constexpr Opening open(i32 team_index, const Boundary& at, Request request) const {
    Opening opening = open_to_end(team_index, at, request);
    if (fixed_splits != 0 && at.work_tile < request.work_tiles) {
      const i32 split_tokens = fixed_split_tokens(request);
      opening.split.end = at.token + min(request.length - at.token, split_tokens);
      opening.split.slot = fixed_slot(at.request, request, at.work_tile) + at.token / split_tokens;
    }
    return opening;
  }

  /// The same without fixed splits.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr Opening open_to_end(i32 team_index, const Boundary& at,
                                                                 Request request) const {
    return {{at.request, at.work_tile, at.token, request.length, slot(team_index, at.token == 0)}, request};
  }

  /// Calls `visit(split, whether it is the last)` for the work range from `first` to `to`. `request_at` gives a
  /// `Request`. The first split comes opened, so that the way to its loads is short and has no jump.
  template <class RequestAt, class Visit>
  RIDGELINE_PORTABLE void for_each_split(i32 team_index, Opening first, Boundary to, RequestAt request_at,
                                         Visit visit) const {
    if (!precedes({first.split.request, first.split.work_tile, first.split.begin}, to)) return;
    for (Opening opening = first;;) {
      auto [split, request] = opening;
      if (split.request == to.request && split.work_tile == to.work_tile) split.end = min(split.end, to.token);
      if (split.begin == 0 && split.end == request.length) split.slot = KvSplit::kWhole;
      const bool is_tile_done = split.end >= request.length;
      const bool is_request_done = split.work_tile + (is_tile_done ? 1 : 0) >= request.work_tiles;
      const Boundary next = is_request_done ? Boundary{split.request + 1, 0, 0}
                            : is_tile_done  ? Boundary{split.request, split.work_tile + 1, 0}
                                            : Boundary{split.request, split.work_tile, split.end};
      const bool is_last = !precedes(next, to);
      if (split.work_tile < request.work_tiles) visit(split, is_last);
      if (is_last) return;
      opening = open(team_index, next, request_at(next.request));
    }
  }

  RIDGELINE_PORTABLE static constexpr bool precedes(const Boundary& a, const Boundary& b) {
    const bool in_request = a.work_tile != b.work_tile ? a.work_tile < b.work_tile : a.token < b.token;
    return a.request != b.request ? a.request < b.request : in_request;
  }
};

}  // namespace ridgeline::mla
