// Where attention left the partial results of a token's head, for the kernels that take its merge's place.
#pragma once

#include "layers/params.hpp"
#include "mla/batch.cuh"

namespace ridgeline::layers {

/// A row that was not split has no splits.
struct SplitRow {
  i32 splits;
  i32 first_slot;
  i32 other_slots;

  [[nodiscard]] RIDGELINE_DEVICE u32 slot(i32 split) const { return split == 0 ? first_slot : other_slots + split; }
};

/// Fills in those that were split, of a head's rows for `count` tokens. Each thread reads the note of one boundary, and
/// the first boundary within a row's work tile answers.
RIDGELINE_DEVICE void find_splits(const mla::Params& params, const MergedValues& values, i32 head, i32 first_token,
                                  i32 count, SplitRow* found) {
  static_assert(mla::kMaxSplits <= MergedValues::kThreads);
  const auto team = static_cast<i32>(threadIdx.x);
  if (team >= params.schedule.team_count.value) return;
  const auto [block, teams] = mla::note_of(params, team);
  if (teams.splits < 2 || team != teams.first_team + 1) return;
  const i32 heads = params.heads_per_kv.value;
  // The row of the first token, counted from the work tile's first.
  const i32 start =
      (first_token - block.request * values.request_tokens - block.q_start) * heads + head - block.first_row;
  const i32 rows = min(block.rows, params.work_tile_rows.value);
#pragma unroll 1
  for (i32 token = params.heads_per_kv.quotient(max(heads - 1 - start, 0)); token < count; ++token) {
    const i32 row = start + token * heads;
    if (row >= rows) break;
    found[token] = {teams.splits, row * params.slots + params.schedule.slot(teams.first_team, true),
                    row * params.slots + params.schedule.slot(teams.first_team, false)};
  }
}

}  // namespace ridgeline::layers
