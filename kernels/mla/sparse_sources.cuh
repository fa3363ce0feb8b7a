// The ways in which the loader's warpgroup brings the selected tokens of a sparse call into the ring.
//
// A row whose index is out of range, or past its list's length, is a gap: it gets zeros, and nothing is read for it.
#pragma once

#include "attention/layouts.cuh"
#include "attention/paged_sources.cuh"
#include "mla/shared.cuh"
#include "sm90/copy_groups.cuh"

namespace ridgeline::mla {

/// A bit for each row of a tile that holds no token, in the order of the loader's warps and their lanes. With a
/// united list, each query token of the group has its own.
struct Gaps {
  u64 bits;

  template <Tiling T>
  RIDGELINE_DEVICE static Gaps of(Shared<T> shared, Cursor<T.stages> at, int member = 0) {
    return {T.sparse ? shared->gaps[at.slot()][member] : 0};
  }

  /// A loader warp's part, from each lane's address.
  template <Tiling T>
  RIDGELINE_DEVICE static u32 of_warp(const char* lane_address) {
    return __ballot_sync(kAllLanes, lane_address == nullptr) & ((1U << T.tokens / kGroupWarps) - 1);
  }

  template <Tiling T>
  RIDGELINE_DEVICE static void post(Shared<T> shared, Cursor<T.stages> at, u32 of_warp, int member = 0) {
    auto* const of_warps = reinterpret_cast<unsigned short*>(&shared->gaps[at.slot()][member]);
    if (lane_index() == 0) of_warps[thread_in_group() / kWarp] = static_cast<unsigned short>(of_warp);
  }

  [[nodiscard]] RIDGELINE_DEVICE bool any() const { return bits != 0; }
  /// This holds only for tiles of 64 tokens.
  [[nodiscard]] RIDGELINE_DEVICE bool all() const { return ~bits == 0; }
  [[nodiscard]] RIDGELINE_DEVICE bool has(u32 row) const { return (from(row).bits & 1) != 0; }
  /// Row r of the result is row `row + r` of this, provided that `row` and r share no bit.
  [[nodiscard]] RIDGELINE_DEVICE Gaps from(u32 row) const {
    const u32 warp = row / kWarpOctets % kGroupWarps;
    return {bits >> (warp * kHalfWarp + row / kGroupOctets * kWarpOctets + row % kWarpOctets)};
  }
};

/// Where a token is stored.
struct Place {
  const char* row;    ///< null for a gap
  u32 scale_gap = 0;  ///< bytes between its values and its scales
  bool fp4 = false;
  u32 members = 0;  ///< In a united list, a bit for each query token that selects it.
};

/// Goes through a range of a query token's lists, a tile at a time. Each lane has one row, and its index is read a tile
/// before it is needed.
template <Tiling T>
class Selection {
 public:
  RIDGELINE_DEVICE Selection(const SparseParams& params, TokenRange range)
      : range_(range),
        query_(Query::at(params, range.request)),
        first_length_(query_.length(params.lists[0])),
        slot_(look_up(params)) {}

  [[nodiscard]] RIDGELINE_DEVICE bool has_more() const { return range_.next < range_.end; }

  /// The lane's row of the next tile.
  RIDGELINE_DEVICE Place take(const SparseParams& params) {
    const SlotList& list = list_of(params, range_.next + lane_row());
    const i32 slot = T.united ? slot_ & kUnitedSlotMask : slot_;
    const u32 page = list.page_size.quotient(slot);
    const u32 in_page = slot - page * list.page_size.value;
    const char* const row = list.cache + page * list.page_stride + in_page * list.token_stride;
    const Place place{static_cast<u32>(slot) < list.slots ? row : nullptr,
                      list.scale_gap - in_page * list.scale_gap_step, list.fp4,
                      static_cast<u32>(slot_) >> kUnitedSlotBits};
    range_.next += T.tokens;
    slot_ = look_up(params);
    return place;
  }

 private:
  static constexpr i32 kNoSlot = -1;

  [[nodiscard]] RIDGELINE_DEVICE const SlotList& list_of(const SparseParams& params, i32 token) const {
    return params.lists[token >= second_list_start(first_length_) ? 1 : 0];
  }

  /// The result may be anything, as it comes from the caller.
  [[nodiscard]] RIDGELINE_DEVICE i32 look_up(const SparseParams& params) const {
    const i32 token = range_.next + lane_row();
    const i32 in_second = token - second_list_start(first_length_);
    const bool listed = token >= range_.begin && token < range_.end && (token < first_length_ || in_second >= 0);
    return listed ? query_.in(list_of(params, token).indices)[in_second < 0 ? token : in_second] : kNoSlot;
  }

  TokenRange range_;
  Query query_;
  i32 first_length_;
  i32 slot_;
};

/// A 16-bit cache: cp.async, an octet for each token.
template <Tiling T>
class SelectedSource {
 public:
  RIDGELINE_DEVICE SelectedSource(const SparseParams& params, TokenRange range) : selection_(params, range) {}

  RIDGELINE_DEVICE void load(const SparseParams& params, const TensorMap&, Shared<T> shared, Cursor<T.stages> at) {
    const Place place = selection_.take(params);
    const char* const address = place.row;
    constexpr int kRounds = T.tokens / kGroupOctets;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (round == (T.refills_by_rounds() ? kRounds - 1 : 0)) {
        shared->ring.wait_free(at);
      } else if constexpr (T.refills_by_rounds()) {
        shared->round_free[at.slot()][round].wait(at.parity() ^ 1);
      }
      const char* const from = octet_address(address, round);
      copy_row<T>(shared.stage(at), octet_row(round), from, from + 2 * T.latent, params.cache_policy);
    }
#pragma unroll
    for (int member = 0; member < T.members(); ++member) {
      const bool is_selected = !T.united || (place.members >> member & 1) != 0;
      Gaps::post(shared, at, Gaps::of_warp<T>(is_selected ? address : nullptr), member);
    }
    shared->ring.full(at).arrive_after_copies();
  }

 private:
  Selection<T> selection_;
};

/// A quantised cache. Tokens are copied to a staging area as they are stored, and converted to bf16 from there. As soon
/// as a round has been converted, its room takes the same round of the next tile. So most of a tile is always on its
/// way, and takes no registers. An octet converts only what it copied, so warps do not wait for each other.
template <Tiling T>
class StagedSource {
 public:
  RIDGELINE_DEVICE StagedSource(const SparseParams& params, TokenRange range) : selection_(params, range) {}

  /// Starts the copies of the first tile.
  RIDGELINE_DEVICE void start(const SparseParams& params, Shared<T> shared) {
    const Rows first = take(params);
#pragma unroll 1
    for (int round = Rounds<T>::first(); round < Rounds<T>::first() + kRounds; ++round) {
      copy(params, staged(shared, round), octet_place(first, round), true);
    }
    note_staged(first);
  }

  RIDGELINE_DEVICE void load(const SparseParams& params, const TensorMap&, Shared<T> shared, Cursor<T.stages> at) {
    const Rows next = take(params);
    shared->ring.wait_free(at);
#pragma unroll kUnrolled
    for (int turn = 0; turn < kRounds; ++turn) {
      const int round = Rounds<T>::first() + turn;
      char* const token = staged(shared, round);
      const Place from = octet_place(next, round);
      const auto refill = [&] {
        __syncwarp();
        copy(params, token, from, next.wanted);
      };
      // With 64 rows the loader sets the pace, and starting the copy first hides the latency of the token's reads.
      // With fewer, that order is slower.
      const auto convert = [&](const auto& values) {
        if constexpr (T.wide()) refill();
        write(shared.stage(at), round, values);
      };
      wait_for_copies<kRounds - 1>();
      __syncwarp();
      if ((gaps_ >> round * kWarpOctets & kWholeRound) == kWholeRound) {
        convert(NoToken{});
      } else if (is_fp4(fp4_, round)) {
        convert(V41Fp4Layout(token));
      } else {
        convert(Layout(token));
      }
      if constexpr (!T.wide()) refill();
    }
    if (Rounds<T>::first() == 0) Gaps::post(shared, at, gaps_);
    shared->ring.full(at).arrive();
    note_staged(next);
  }

 private:
  using Layout = cute::conditional_t<T.source == Source::v4, V4Layout, V41Layout>;
  static_assert(Layout::kWidth == T.latent + T.rope);

  static constexpr int kRounds = Rounds<T>::kCount;
  /// With 64 rows the roles' loops already crowd the instruction cache, and unrolling costs a tenth.
  static constexpr int kUnrolled = T.wide() ? 1 : kRounds;
  static constexpr u32 kWholeRound = (1U << kWarpOctets) - 1;

  /// The warp's rows of a tile.
  struct Rows {
    Place place;  ///< This is where the lane's row is stored.
    u32 fp4;      ///< a bit for each lane's row
    bool wanted;  ///< false past the end of the range
  };

  struct NoToken {
    [[nodiscard]] RIDGELINE_DEVICE uint4 chunk(int) const { return {}; }
  };

  RIDGELINE_DEVICE Rows take(const SparseParams& params) {
    const bool wanted = selection_.has_more();
    const Place place = selection_.take(params);
    return {place, T.source == Source::v41 ? __ballot_sync(kAllLanes, place.fp4) : 0, wanted};
  }

  RIDGELINE_DEVICE void note_staged(const Rows& rows) {
    gaps_ = Gaps::of_warp<T>(rows.place.row);
    fp4_ = rows.fp4;
  }

  /// The room of the octet's token. A warp's four are 0, 4, 2 and 6 tokens into a run of eight, which makes them 0, 64,
  /// 32 and 96 bytes into the banks, or 0, 64, 96 and 32: its reads of 8 or 4 bytes a thread have no conflicts.
  RIDGELINE_DEVICE static char* staged(Shared<T> shared, int round) {
    const u32 octet = thread_in_group() / kOctet;
    const u32 place = (octet & 8) | (octet & 1) << 2 | (octet & 2) | (octet & 4) >> 2;
    return shared.staging() + place * T.token_pitch() + round * kGroupOctets * T.token_pitch();
  }

  /// A warp's tokens of one round come from one list.
  RIDGELINE_DEVICE static bool is_fp4(u32 rows, int round) {
    return T.source == Source::v41 && (rows >> round * kWarpOctets & 1) != 0;
  }

  RIDGELINE_DEVICE static Place octet_place(const Rows& rows, int round) {
    return {octet_address(rows.place.row, round),
            __shfl_sync(kAllLanes, rows.place.scale_gap, round * kWarpOctets + lane_index() / kOctet),
            is_fp4(rows.fp4, round)};
  }

  RIDGELINE_DEVICE static void copy(const SparseParams& params, char* to, Place from, bool wanted) {
    if (wanted) {
      if (from.fp4) {
        copy_row<V41Fp4Layout>(to, from, params.cache_policy);
      } else {
        copy_row<Layout>(to, from, params.cache_policy);
      }
      if constexpr (T.source == Source::v4) {
        const char* const scales = from.row + from.scale_gap + Layout::kRowBytes;
        if (own_chunk() == 0) copy_small_async<8>(to + Layout::kRowBytes, scales, from.row != nullptr);
      }
    }
    commit_copies();
  }

  /// Where DRAM is the limit, an octet copies a line of L2 at a time, so that no sector is asked for twice. With 64
  /// rows the loader's own instructions count for more.
  template <class Format>
  RIDGELINE_DEVICE static void copy_row(char* to, Place from, u64 policy) {
    constexpr int kBytes = Format::kRowBytes;
    constexpr int kMostSkipped = T.wide() ? 0 : kLineBytes - kChunkBytes;
    const i32 skipped = static_cast<i32>(reinterpret_cast<u64>(from.row) & kMostSkipped);
    const i32 own = static_cast<i32>(own_chunk()) * kChunkBytes - skipped;
    to += own;
    const char* const own_from = from.row + own;
#pragma unroll
    for (int offset = 0; offset < kBytes + kMostSkipped; offset += kLineBytes) {
      const bool inside =
          (offset >= kMostSkipped && offset + kLineBytes <= kBytes) || static_cast<u32>(offset + own) < kBytes;
      u32 gap = 0;
      if constexpr (T.source == Source::v41) {
        if (offset >= Format::kScales && offset + own >= Format::kScales) gap = from.scale_gap;
      }
      if (inside) copy_async(to + offset, own_from + gap + offset, from.row != nullptr, policy);
    }
  }

  template <class Token>
  RIDGELINE_DEVICE static void write(KvTile<T> tile, int round, const Token& token) {
    constexpr int kRoundBytes = kGroupOctets / kAtomRows * T.box_bytes();
    char* const row = tile.data + round * kRoundBytes + tile.chunk_offset(octet_row(0), own_chunk());
#pragma unroll
    for (int atom = 0; atom < T.atoms(); ++atom) *reinterpret_cast<uint4*>(row + atom * kAtomBytes) = token.chunk(atom);
  }

  Selection<T> selection_;
  // These describe the staged tile.
  u32 gaps_ = 0;
  u32 fp4_ = 0;
};

}  // namespace ridgeline::mla
