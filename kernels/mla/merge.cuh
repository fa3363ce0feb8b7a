// Joins the partial results of the items that the decode kernel split.
//
// The grid is [cut, 16 rows, block of a team]. The cuts inside an item share its merge, so every SM has about as much
// to read as any other, whether an item has 2 parts or 132. The merge is bound by latency and by the count of
// instructions, so a thread makes all of its eight or nine loads at once, and no warp waits for another. The order of
// the sums depends only on the number of parts.
#pragma once

#include "mla/shared.cuh"
#include "mla/softmax.cuh"

namespace ridgeline::mla {

/// One block's share of the merge of one item.
struct MergeJob {
  RowBlock block;
  i32 parts = 0;
  i32 first_slot;
  i32 other_slots;  ///< part p, from 1 on, is in this slot + p
  i32 sharer;
  i32 sharers;

  RIDGELINE_DEVICE static MergeJob at_cut(const Params& params) {
    const i32 worker = static_cast<i32>(blockIdx.x);
    MergeNote note = params.notes[worker];
    note.block.first_row += static_cast<i32>(blockIdx.z) * params.block_rows;
    note.block.rows -= static_cast<i32>(blockIdx.z) * params.block_rows;
    const auto [first, parts] = note.split;
    return {note.block,         parts,    params.schedule.slot(first, true), params.schedule.slot(first, false),
            worker - first - 1, parts - 1};
  }

  /// With fixed parts the grid's first dimension is [request, sharer, item].
  template <class P>
  RIDGELINE_DEVICE static MergeJob of_fixed_parts(const P& params) {
    const Schedule& schedule = params.schedule;
    const i32 index = static_cast<i32>(blockIdx.x) / schedule.fixed_merges();
    const i32 place = static_cast<i32>(blockIdx.x) % schedule.fixed_merges();
    const Request request = request_at(params, index);
    if (request.items == 0) return {};
    const i32 item = place % request.items;
    const i32 sharers = schedule.fixed_merges() / request.items;
    if (place / request.items >= sharers) return {};
    const i32 slot = schedule.fixed_slot(index, request, item);
    return {row_block(params, index, item, static_cast<i32>(blockIdx.z)),
            ceil_div(request.length, schedule.fixed_part_tokens(request)),
            slot,
            slot,
            place / request.items,
            sharers};
  }
};

/// How a warp merges. `Width` lanes read a run of chunks within one half of a row, `Chunks` for each lane, from up to
/// `Parts` parts. `Groups` such groups of lanes share out all the parts.
template <class P, int Latent, int Parts, int Chunks, int Width, int Groups>
class Merger {
 public:
  RIDGELINE_DEVICE Merger(const P& params, const MergeJob& job) : params_(params), job_(job) {}

  /// Does one warp's worth of the job, and says whether there was any for this turn.
  RIDGELINE_DEVICE bool take(u32 turn) const {
    constexpr u32 kWarpChunks = kWarp / Groups * Chunks;
    const u32 chunks = clamp(job_.block.rows, 0, params_.block_rows) * kRowChunks;
    const u32 in_warp = lane_index() / (Width * Groups) * Width * Chunks + lane_index() % Width;
    const u32 chunk = turn * kWarpChunks + in_warp;
    if (chunk < chunks) merge(chunk / kRowChunks, chunk % kRowChunks);
    return turn * kWarpChunks < chunks;
  }

 private:
  static_assert(Groups == 1 || Width * Groups == kWarp, "the lanes that exchange sums stay together");
  /// Every lane has this many, or fewer loads or groups would have been chosen.
  static constexpr int kCertainParts = Parts <= 4 ? Parts : Parts / 2;

  static constexpr bool kSparse = cute::is_same_v<P, SparseParams>;
  static constexpr int kChunkValues = kChunkBytes / 2;
  static constexpr u32 kRowChunks = Latent / kChunkValues;

  RIDGELINE_DEVICE static int group() { return lane_index() / Width % Groups; }

  RIDGELINE_DEVICE void merge(u32 row, u32 chunk) const {
    const u32 slots = (blockIdx.z * params_.block_rows + row) * params_.slots;
    const u32 others = slots + job_.other_slots + group();
    const u32 first = group() == 0 ? slots + job_.first_slot : others;
    const PartialScale* const scale_base = params_.partial_scales + chunk / (kRowChunks / 2);
    const uint4* const value_base = reinterpret_cast<const uint4*>(params_.partials) + chunk;
    Sink sink;
    if constexpr (kSparse) sink = Sink::of(params_, job_.block, row);
    PartialScale scales[Parts] = {};
    uint4 stored[Parts][Chunks] = {};
#pragma unroll
    for (int i = 0; i < Parts; ++i) {
      scales[i].log2_sum = -kInfinity;
      if (i >= kCertainParts && group() + i * Groups >= job_.parts) continue;
      const u64 index = u64{i == 0 ? first : others} + i * Groups;
      scales[i] = scale_base[index * 2];
#pragma unroll
      for (int j = 0; j < Chunks; ++j) stored[i][j] = value_base[index * kRowChunks + j * Width];
    }

    float peak = kLowestFloat;
#pragma unroll
    for (const PartialScale& scale : scales) peak = fmaxf(peak, scale.log2_sum);
    peak = across_groups(peak, Max{});
    float total = 0;
    float weights[Parts];
#pragma unroll
    for (int i = 0; i < Parts; ++i) {
      const float share = fast_exp2(scales[i].log2_sum - peak);
      total += share;
      weights[i] = share * scales[i].factor;
    }
    total = across_groups(total, Add{});
    float normalise = total == 0 ? 0.0F : fast_reciprocal(total);
    if constexpr (kSparse) normalise *= sink.leaves(peak + fast_log2(total));
#pragma unroll
    for (float& weight : weights) weight *= normalise;

    uint4* const to = reinterpret_cast<uint4*>(row_address(params_, params_.out, job_.block, row)) + chunk;
#pragma unroll
    for (int j = 0; j < Chunks; ++j) {
      float sums[kChunkValues] = {};

#pragma unroll
      for (int i = 0; i < Parts; ++i) add(sums, stored[i][j], weights[i]);
#pragma unroll
      for (float& sum : sums) sum = across_groups(sum, Add{});
      const auto pair = [&](int i) { return pack(sums[i], sums[i + 1], params_.q_type != QueryType::fp16); };
      if (group() == 0) to[j * Width] = {pair(0), pair(2), pair(4), pair(6)};
    }
    if (group() == 0 && chunk == 0) write_lse(params_, job_.block, row, peak + fast_log2(total));
    if constexpr (kSparse) {
      if (group() == 0 && chunk == 0 && needs_true_peaks(params_)) merge_peaks(row, slots);
    }
  }

  RIDGELINE_DEVICE void merge_peaks(u32 row, u32 slots) const {
    const float* const peaks = params_.partial_peaks + slots;
    float peak = peaks[job_.first_slot];
#pragma unroll 4
    for (i32 part = 1; part < job_.parts; ++part) peak = fmaxf(peak, peaks[job_.other_slots + part]);
    write_max_logit(params_, job_.block, row, peak);
  }

  RIDGELINE_DEVICE static void add(float (&sums)[kChunkValues], uint4 stored, float weight) {
    const u32 pairs[] = {stored.x, stored.y, stored.z, stored.w};
#pragma unroll
    for (int i = 0; i < kChunkValues; i += 2) {
      const float2 pair = unpack_fp16(pairs[i / 2]);
      sums[i] += pair.x * weight;
      sums[i + 1] += pair.y * weight;
    }
  }

  template <class Combine>
  RIDGELINE_DEVICE static float across_groups(float value, Combine combine) {
#pragma unroll
    for (int distance = Width; distance < Width * Groups; distance *= 2) {
      value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    return value;
  }

  const P& params_;
  const MergeJob& job_;
};

/// Merges more than four parts, with the fewest groups that can load them all at once.
template <int Latent, int Groups = 1, class P>
RIDGELINE_DEVICE bool take_turn_of_many(const P& params, const MergeJob& job, u32 turn) {
  constexpr int kLoads = 9;
  if constexpr (Groups * kLoads < kMaxParts) {
    if (job.parts > Groups * kLoads) return take_turn_of_many<Latent, 2 * Groups>(params, job, turn);
  }
  return Merger<P, Latent, kLoads, 1, kWarp / Groups, Groups>(params, job).take(turn);
}

template <int Latent, class P>
RIDGELINE_DEVICE bool take_turn(const P& params, const MergeJob& job, u32 turn) {
  if (job.parts < 2) return false;
  if (job.parts == 2) return Merger<P, Latent, 2, Latent / 128, 8, 1>(params, job).take(turn);
  if (job.parts == 3) return Merger<P, Latent, 3, Latent / 256, 16, 1>(params, job).take(turn);
  if (job.parts == 4) return Merger<P, Latent, 4, Latent / 256, 16, 1>(params, job).take(turn);
  return take_turn_of_many<Latent>(params, job, turn);
}

/// An item of n parts has n - 1 sharers, whose warps are enough for one turn each. Fixed parts may need more.
template <int Latent, bool FixedParts, bool Sparse = false>
__global__ void __launch_bounds__(kMergeThreads, FixedParts ? 2 : kMmaRows / kMergeRows)
    merge(const __grid_constant__ typename ParamsFor<Sparse>::Type params) {
  constexpr u32 kWarps = kMergeThreads / kWarp;
  warm_constants(params);
  wait_for_earlier_kernels();
  const MergeJob job = FixedParts ? MergeJob::of_fixed_parts(params) : MergeJob::at_cut(params);
  u32 turn = (blockIdx.y * kWarps + threadIdx.x / kWarp) * job.sharers + job.sharer;
  while (take_turn<Latent>(params, job, turn) && FixedParts) turn += gridDim.y * kWarps * job.sharers;
}

}  // namespace ridgeline::mla
