// Joins the partial results of the work tiles that the decode kernel split.
//
// The grid is [boundary, 16 rows, block of a team]. The boundaries inside a work tile share its merge, so every SM has
// about as much to read as any other, whether a work tile has 2 splits or 132. The merge is bound by latency and by the
// count of instructions, so a thread makes all of its eight or nine loads at once, and no warp waits for another. The
// order of the sums depends only on the number of splits.
#pragma once

#include "mla/output.cuh"

namespace ridgeline::mla {

/// One block's part in the merge of one work tile, which `ranks` blocks do together.
struct MergeJob {
  RowBlock block;
  i32 splits = 0;
  i32 first_slot;
  i32 other_slots;  ///< Split s, from 1 on, is in this slot + s.
  i32 rank;
  i32 ranks;

  RIDGELINE_DEVICE static MergeJob at_boundary(const Params& params) {
    const i32 team_index = static_cast<i32>(blockIdx.x);
    MergeNote note = note_of(params, team_index);
    note.block.first_row += static_cast<i32>(blockIdx.z) * params.block_rows;
    note.block.rows -= static_cast<i32>(blockIdx.z) * params.block_rows;
    const auto [first, splits] = note.teams;
    return {note.block,
            splits,
            params.schedule.slot(first, true),
            params.schedule.slot(first, false),
            team_index - first - 1,
            splits - 1};
  }

  /// With fixed splits the grid's first dimension is [request, rank, work tile].
  template <class P>
  RIDGELINE_DEVICE static MergeJob of_fixed_splits(const P& params) {
    const Schedule& schedule = params.schedule;
    const i32 index = static_cast<i32>(blockIdx.x) / schedule.fixed_merges();
    const i32 place = static_cast<i32>(blockIdx.x) % schedule.fixed_merges();
    const Request request = request_at(params, index);
    if (request.work_tiles == 0) return {};
    const i32 work_tile = place % request.work_tiles;
    const i32 ranks = schedule.fixed_merges() / request.work_tiles;
    if (place / request.work_tiles >= ranks) return {};
    const i32 slot = schedule.fixed_slot(index, request, work_tile);
    return {row_block(params, index, work_tile, static_cast<i32>(blockIdx.z)),
            ceil_div(request.length, schedule.fixed_split_tokens(request)),
            slot,
            slot,
            place / request.work_tiles,
            ranks};
  }
};

/// How a warp merges. `Width` lanes read a run of chunks within one half of a row, `Chunks` for each lane, from up to
/// `Splits` splits. `Sets` such sets of lanes cover all the splits.
template <class P, int Latent, int Splits, int Chunks, int Width, int Sets>
class Merger {
 public:
  RIDGELINE_DEVICE Merger(const P& params, const MergeJob& job) : params_(params), job_(job) {}

  /// Does one warp's worth of the job, and says whether there was any for this turn.
  RIDGELINE_DEVICE bool take(u32 turn) const {
    constexpr u32 kWarpChunks = kWarp / Sets * Chunks;
    const u32 chunks = clamp(job_.block.rows, 0, params_.block_rows) * kRowChunks;
    const u32 in_warp = lane_index() / (Width * Sets) * Width * Chunks + lane_index() % Width;
    const u32 chunk = turn * kWarpChunks + in_warp;
    if (chunk < chunks) merge(chunk / kRowChunks, chunk % kRowChunks);
    return turn * kWarpChunks < chunks;
  }

 private:
  static_assert(Sets == 1 || Width * Sets == kWarp, "the lanes that exchange sums stay together");
  /// Every lane has this many, or fewer loads or sets would have been chosen.
  static constexpr int kCertainSplits = Splits <= 4 ? Splits : Splits / 2;

  static constexpr bool kSparse = cute::is_same_v<P, SparseParams>;
  static constexpr int kChunkValues = kChunkBytes / 2;
  static constexpr u32 kRowChunks = Latent / kChunkValues;

  RIDGELINE_DEVICE static int lane_set() { return lane_index() / Width % Sets; }

  RIDGELINE_DEVICE void merge(u32 row, u32 chunk) const {
    const u32 slots = (blockIdx.z * params_.block_rows + row) * params_.slots;
    const u32 others = slots + job_.other_slots + lane_set();
    const u32 first = lane_set() == 0 ? slots + job_.first_slot : others;
    const PartialScale* const scale_base = params_.partial_scales + chunk / (kRowChunks / 2);
    const uint4* const value_base = reinterpret_cast<const uint4*>(params_.partials) + chunk;
    Sink sink;
    if constexpr (kSparse) sink = sink_of(params_, job_.block, row);
    PartialScale scales[Splits] = {};
    uint4 stored[Splits][Chunks] = {};
#pragma unroll
    for (int i = 0; i < Splits; ++i) {
      scales[i].log2_sum = -kInfinity;
      if (i >= kCertainSplits && lane_set() + i * Sets >= job_.splits) continue;
      const u64 index = u64{i == 0 ? first : others} + i * Sets;
      scales[i] = scale_base[index * 2];
#pragma unroll
      for (int j = 0; j < Chunks; ++j) stored[i][j] = value_base[index * kRowChunks + j * Width];
    }

    float row_max = kLowestFloat;
#pragma unroll
    for (const PartialScale& scale : scales) row_max = fmaxf(row_max, scale.log2_sum);
    row_max = across_sets(row_max, Max{});
    float row_sum = 0;
    float weights[Splits];
#pragma unroll
    for (int i = 0; i < Splits; ++i) {
      const float mass = fast_exp2(scales[i].log2_sum - row_max);
      row_sum += mass;
      weights[i] = mass * scales[i].factor;
    }
    row_sum = across_sets(row_sum, Add{});
    float normalise = row_sum == 0 ? 0.0F : fast_reciprocal(row_sum);
    if constexpr (kSparse) normalise *= sink.leaves(row_max + fast_log2(row_sum));

    uint4* const to = reinterpret_cast<uint4*>(row_address(params_, params_.out, job_.block, row)) + chunk;
#pragma unroll
    for (int i = 0; i < Splits && Sets == 1; ++i) weights[i] *= normalise;
#pragma unroll
    for (int j = 0; j < Chunks; ++j) {
      float acc[kChunkValues] = {};
#pragma unroll
      for (int i = 0; i < Splits; ++i) add(acc, stored[i][j], weights[i]);
      if constexpr (Sets == 1) {
        to[j * Width] = {pair(acc, 0), pair(acc, 2), pair(acc, 4), pair(acc, 6)};
      } else {
        store_across_sets(acc, normalise, to + j * Width);
      }
    }
    if (lane_set() == 0 && chunk == 0) write_lse(params_, job_.block, row, row_max + fast_log2(row_sum));
    if constexpr (kSparse) {
      if (lane_set() == 0 && chunk == 0 && needs_true_max(params_)) merge_max(row, slots);
    }
  }

  [[nodiscard]] RIDGELINE_DEVICE u32 pair(const float (&acc)[kChunkValues], int first) const {
    return pack(acc[first], acc[first + 1], params_.q_type != QueryType::fp16);
  }

  /// Adds up the sets' sums. In each step a lane keeps half of its values, down to a pair, and gives the others away.
  RIDGELINE_DEVICE void store_across_sets(float (&acc)[kChunkValues], float normalise, uint4* to) const {
    constexpr int kParts = min(Sets, kChunkValues / 2);
#pragma unroll
    for (int distance = kWarp / 2; distance >= Width; distance /= 2) {
      const int kept = max(kChunkValues * distance / kWarp, 2);
      const int upper_half = distance >= kWarp / kParts ? kept : 0;
      const bool upper = (lane_index() & distance) != 0;
#pragma unroll
      for (int i = 0; i < kept; ++i) {
        const float given = upper ? acc[i] : acc[i + upper_half];
        acc[i] = (upper ? acc[i + upper_half] : acc[i]) + __shfl_xor_sync(kAllLanes, given, distance);
      }
    }
#pragma unroll
    for (int i = 0; i < kChunkValues / kParts; ++i) acc[i] *= normalise;
    const int part = lane_index() / (kWarp / kParts);
    if constexpr (kParts == 2) {
      reinterpret_cast<uint2*>(to)[part] = {pair(acc, 0), pair(acc, 2)};
    } else if (lane_set() % (Sets / kParts) == 0) {
      reinterpret_cast<u32*>(to)[part] = pair(acc, 0);
    }
  }

  RIDGELINE_DEVICE void merge_max(u32 row, u32 slots) const {
    const float* const maxima = params_.partial_max + slots;
    float row_max = maxima[job_.first_slot];
#pragma unroll 4
    for (i32 split_index = 1; split_index < job_.splits; ++split_index)
      row_max = fmaxf(row_max, maxima[job_.other_slots + split_index]);
    write_max_logit(params_, job_.block, row, row_max);
  }

  RIDGELINE_DEVICE static void add(float (&acc)[kChunkValues], uint4 stored, float weight) {
    const u32 pairs[] = {stored.x, stored.y, stored.z, stored.w};
#pragma unroll
    for (int i = 0; i < kChunkValues; i += 2) {
      const float2 pair = unpack_fp16(pairs[i / 2]);
      acc[i] += pair.x * weight;
      acc[i + 1] += pair.y * weight;
    }
  }

  template <class Combine>
  RIDGELINE_DEVICE static float across_sets(float value, Combine combine) {
#pragma unroll
    for (int distance = Width; distance < Width * Sets; distance *= 2) {
      value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    return value;
  }

  const P& params_;
  const MergeJob& job_;
};

/// Merges more than four splits, with the fewest sets of lanes that can load them all at once.
template <int Latent, int Sets = 1, class P>
RIDGELINE_DEVICE bool take_turn_of_many(const P& params, const MergeJob& job, u32 turn) {
  constexpr int kLoads = 9;
  if constexpr (Sets * kLoads < kMaxSplits) {
    if (job.splits > Sets * kLoads) return take_turn_of_many<Latent, 2 * Sets>(params, job, turn);
  }
  return Merger<P, Latent, kLoads, 1, kWarp / Sets, Sets>(params, job).take(turn);
}

template <int Latent, class P>
RIDGELINE_DEVICE bool take_turn(const P& params, const MergeJob& job, u32 turn) {
  if (job.splits < 2) return false;
  if (job.splits == 2) return Merger<P, Latent, 2, Latent / 128, 8, 1>(params, job).take(turn);
  if (job.splits == 3) return Merger<P, Latent, 3, Latent / 256, 16, 1>(params, job).take(turn);
  if (job.splits == 4) return Merger<P, Latent, 4, Latent / 256, 16, 1>(params, job).take(turn);
  return take_turn_of_many<Latent>(params, job, turn);
}

/// A work tile of n splits has n - 1 ranks, whose warps are enough for one turn each. Fixed splits may need more.
/// `Wide` fits the four blocks that an SM then has.
template <int Latent, bool FixedSplits, bool Sparse = false, bool Wide = false>
__global__ void __launch_bounds__(kMergeThreads, Wide ? kMmaRows / kMergeRows : 2)
    merge(const __grid_constant__ typename ParamsFor<Sparse>::Type params) {
  RIDGELINE_MARK_KERNEL();
  constexpr u32 kWarps = kMergeThreads / kWarp;
  const MergeJob job = FixedSplits ? MergeJob::of_fixed_splits(params) : MergeJob::at_boundary(params);
  warm_constants(params);
  u32 turn = (blockIdx.y * kWarps + threadIdx.x / kWarp) * job.ranks + job.rank;
  wait_for_earlier_kernels();
  while (take_turn<Latent>(params, job, turn) && FixedSplits) turn += gridDim.y * kWarps * job.ranks;
}

}  // namespace ridgeline::mla
