// A loader's warpgroup: it alone follows the schedule. For each split it posts the details and the queries, then
// streams the tiles, of which a second loader may take half. It runs ahead of the arithmetic, so a request starts
// loading while the one before is finished.
#pragma once

#include "mla/fp8_queries.cuh"
#include "mla/fp8_source.cuh"
#include "mla/work_range.cuh"

namespace ridgeline::mla {

template <Tiling T>
class Loader {
 public:
  /// Whether it waits for the earlier kernel by itself, once it has looked up its first tile.
  static constexpr bool kStartsEarly = T.source == Source::tma && !T.wide();

  RIDGELINE_DEVICE Loader(const ParamsOf<T>& params, Shared<T> shared) : params_(params), shared_(shared) {}

  RIDGELINE_DEVICE void run(const TensorMap& map) {
    params_.schedule.for_each_split(
        own_team(), shared_->first_split, shared_->range_end, [&](i32 request) { return request_at(params_, request); },
        [&](const KvSplit& split, bool is_last) { load(split, is_last, map); });
    if (!is_first()) return;
    // A last split has no tiles. With 64 rows the PV warpgroups learn of it where its first tile would be.
    for (int stage = 0; stage < (T.wide() ? T.query_stages() + 1 : 1); ++stage) {
      wait_for_query_buffer();
      if (stage == 0 && thread_in_group() == 0) shared_.split_info(splits_).tiles.count = 0;
      end_query_stage();
    }
  }

 private:
  using PagedSource = cute::conditional_t<T.source == Source::tma, TmaSource<T>, GatherSource<T>>;
  using SparseSource = cute::conditional_t<T.staged(), StagedSource<T>, SelectedSource<T>>;
  using TileSource =
      cute::conditional_t<T.keeps_fp8(), Fp8Source<T>, cute::conditional_t<T.sparse, SparseSource, PagedSource>>;
  /// Queries with a buffer of their own can follow the block's very first copies, which puts DRAM to work sooner.
  static constexpr bool kCanDelayQueries = !T.wide() && !T.quantised();
  static constexpr int kStageRounds = ceil_div(T.rows / T.query_stages(), kGroupOctets);

  RIDGELINE_DEVICE static bool is_first() { return Rounds<T>::first() == 0; }

  RIDGELINE_DEVICE void load(const KvSplit& split, bool is_last, const TensorMap& map) {
    const Tiles tiles = Tiles::of(split.begin, split.end, T.tokens);
    TileSource source(
        params_, {split.request, params_.kv_heads.remainder(split.work_tile), split.begin, split.end, tiles.start});
    if constexpr (T.staged()) source.start(params_, shared_);
    i32 tile = 0;
    if (kCanDelayQueries && splits_ == 0) {
      if constexpr (kStartsEarly) {
        // The earlier kernel may write any token, even of another request that shares the page. L2 is coherent.
        if (params_.constant_batch) source.prefetch_next(params_, map);
        wait_before_admitting();
      }
      source.load(params_, map, shared_, at_);
      ++at_;
      ++tile;
    }
    if constexpr (T.keeps_fp8() && T.query_buffers() == 1) {
      // The ring does not drain while the last split's queries still hold their buffer.
#pragma unroll 1
      for (; splits_ > 0 && tile < min(tiles.count, T.stages - 2); ++tile, ++at_)
        source.load(params_, map, shared_, at_);
    }
    if (is_first()) post_split(split, tiles);
#pragma unroll 1
    for (; tile < tiles.count; ++tile, ++at_) {
      const bool follows_prefetch = kStartsEarly && params_.constant_batch && splits_ == 1 && tile == 1;
      // Nothing hides the work on a block's last tile, so it should not arrive together with the one before.
      const bool is_paced = params_.paced || (!T.quantised() && is_last && tile + 1 == tiles.count);
      if (!T.wide() && is_paced && tile > 0 && !follows_prefetch) shared_->ring.wait_full(at_.previous());
      source.load(params_, map, shared_, at_);
    }
  }

  RIDGELINE_DEVICE void post_split(const KvSplit& split, Tiles tiles) {
    const RowBlock block = row_block(params_, split.request, split.work_tile, rank_in_team());
    // One half of the warp knows where the rows' latent values are, and the other their rope values.
    const RowTensor& tensor = lane_index() < kHalfWarp ? params_.q : params_.q_rope;
    const char* const address = lane_row() < block.rows ? row_address(params_, tensor, block, lane_row()) : nullptr;

    wait_for_query_buffer();
    start_query_stage(address, 0);
    if (thread_in_group() == 0) {
      const i32 partial =
          split.slot == KvSplit::kWhole ? KvSplit::kWhole : rank_in_team() * T.rows * params_.slots + split.slot;
      shared_.split_info(splits_) = {
          block, split.begin, split.end, tiles, SplitInfo::horizon_of(params_, split.request), partial};
    }
    ++splits_;
    end_query_stage();
    if constexpr (T.query_stages() > 1) {
      wait_for_query_buffer();
      start_query_stage(address, kStageRounds);
      end_query_stage();
    }
  }

  RIDGELINE_DEVICE void start_query_stage(const char* lane_address, int first_round) const {
    const KvTile<T> buffer{T.wide() ? shared_.stage(at_).data : shared_.queries(query_at_.slot()).data};
#pragma unroll 1
    for (int round = 0; round < kStageRounds; ++round) {
      const char* const latent = octet_address(lane_address, first_round + round);
      const char* const rope = octet_address(lane_address, first_round + round, 1);
      if (T.rows < kGroupOctets && octet_row(round) >= T.rows) break;
      if (T.source == Source::fp8 && T.bf16 && params_.q_type == QueryType::e4m3) {
        copy_e4m3_row<T>(buffer, octet_row(round), latent, rope);
      } else {
        copy_row<T>(buffer, octet_row(round), latent, rope);
      }
    }
  }

  RIDGELINE_DEVICE void end_query_stage() {
    queries_full().arrive_after_copies();
    if constexpr (T.wide()) {
      ++at_;
    } else {
      ++query_at_;
    }
  }

  RIDGELINE_DEVICE void wait_for_query_buffer() const {
    if constexpr (T.wide()) {
      shared_->ring.wait_free(at_);
    } else {
      shared_->query_ring.wait_free(query_at_);
    }
  }

  [[nodiscard]] RIDGELINE_DEVICE Barrier& queries_full() const {
    if constexpr (T.wide()) {
      return shared_->ring.full(at_);
    } else {
      return shared_->query_ring.full(query_at_);
    }
  }

  const ParamsOf<T>& params_;
  Shared<T> shared_;
  Cursor<T.stages> at_;
  Cursor<T.query_buffers()> query_at_;
  u32 splits_ = 0;
};

}  // namespace ridgeline::mla
