// How the blocks share the scoring. A step is one stage of keys against one group of a request's query tokens. All
// steps lie in a line, group after group, and each block takes an equal range. No score is a sum over blocks.
#pragma once

#include "indexer/params.hpp"
#include "sm90/warp.cuh"

namespace ridgeline::indexer {

/// The rows that are scored together with `row`, if that is the first of them.
struct Group {
  i32 request = -1;
  i32 rows = 0;

  RIDGELINE_DEVICE static Group at(const Rows& all, i32 row, u32 most) {
    const i32 token = all.first_token + row;
    const i32 request = all.queries.request_of(token);
    if (request < 0) return {};
    const TokenRange range = all.queries.range(request);
    if (static_cast<u32>(token - max(range.start, all.first_token)) % most != 0) return {};
    return {request, min(min(range.start + range.length - token, all.count - row), static_cast<i32>(most))};
  }
};

/// Each group's steps go to its first row, and 0 to its others. Rows that keep all their keys need no scores.
template <int GroupRows, int Threads>
RIDGELINE_DEVICE void count_steps(const Rows& rows, i32* steps) {
#pragma unroll 1
  for (auto row = static_cast<i32>(threadIdx.x); row < round_up(rows.count, kWarp); row += Threads) {
    const i32 members = row < rows.count ? Group::at(rows, row, GroupRows).rows : 0;
    i32 longest = 0;
#pragma unroll
    for (int member = 0; member < GroupRows; ++member)
      longest = max(longest, member < members ? rows.length(row + member) : 0);
    steps[row] = longest > rows.topk ? ceil_div(longest, kStageKeys) : 0;
  }
}

/// The block's range, one group at a time. Each warp keeps its own.
class WorkRange {
 public:
  RIDGELINE_DEVICE WorkRange(const i32* steps, const ScoreParams& params) : steps_(steps), rows_(params.rows.count) {
    i32 own = 0;
#pragma unroll 1
    for (i32 row = lane_index(); row < rows_; row += kWarp) own += steps[row];
    const u32 total = sum_in_warp(own);
    i32 skipped = params.blocks.quotient(static_cast<i32>(total * blockIdx.x));
    left_ = params.blocks.quotient(static_cast<i32>(total * (blockIdx.x + 1))) - skipped;
    if (left_ == 0) return;
    for (i32 sum; (sum = sum_in_warp(steps[row_ + lane_index()])) <= skipped; row_ += kWarp) skipped -= sum;
    const i32 end = inclusive_sum(steps[row_ + lane_index()]);
    const int lane = first_lane(end > skipped);
    row_ += lane;
    first_step_ = uniform(skipped - __shfl_sync(kAllLanes, end, lane) + steps[row_]);
  }

  [[nodiscard]] RIDGELINE_DEVICE bool has_more() const { return left_ > 0; }
  [[nodiscard]] RIDGELINE_DEVICE i32 row() const { return row_; }
  [[nodiscard]] RIDGELINE_DEVICE i32 first_key() const { return first_step_ * kStageKeys; }
  [[nodiscard]] RIDGELINE_DEVICE i32 steps() const { return min(uniform(steps_[row_]) - first_step_, left_); }

  RIDGELINE_DEVICE void operator++() {
    left_ -= steps();
    first_step_ = 0;
    for (int lane = -1; left_ > 0 && lane < 0; row_ += lane < 0 ? kWarp : 1 + lane) {
      const i32 row = row_ + 1 + lane_index();
      lane = first_lane(row < rows_ && steps_[row] > 0);
    }
  }

 private:
  const i32* steps_;
  i32 rows_;
  i32 row_ = 0;
  i32 first_step_ = 0;
  i32 left_;
};

}  // namespace ridgeline::indexer
