// For a step of one or two tokens: merges attention's splits and takes the result to v's space, in one launch.
//
// The grid is [slice of the latent, head, token], and a head's slices are a cluster. A block merges its slice,
// multiplies it with the weights that it loaded while attention ran, and sends each column's term to the block that
// owns the column. All sums have a fixed order.
#pragma once

#include "layers/split_rows.cuh"
#include "sm90/cluster.cuh"

namespace ridgeline::layers {

inline constexpr int kSliceValues = kLatent / MergedValues::kSlices;
inline constexpr int kSliceChunks = kSliceValues / 8;
inline constexpr int kMergeWarps = MergedValues::kThreads / kWarp;

struct SliceMemory {
  alignas(kChunkBytes) float warp_sums[kMergeWarps][kSliceValues];
  alignas(kChunkBytes) float merged[kSliceValues];
  float inbox[MergedValues::kSlices][MergedValues::kMaxWidth / MergedValues::kSlices];
  float warp_maxima[kMergeWarps];
  float warp_masses[kMergeWarps];
  SplitRow row;
  Barrier inbox_full;
};

/// Two neighbouring threads share a column of v, and each has half of the slice.
template <int Turns>
class SliceWeights {
 public:
  RIDGELINE_DEVICE explicit SliceWeights(const UpProjection& up) {
    const u32 first = blockIdx.x * kSliceValues + threadIdx.x % 2 * (kSliceValues / 2);
#pragma unroll
    for (int turn = 0; turn < Turns; ++turn) {
      if (column(turn) >= up.v_width) break;
      const u32 row = blockIdx.y * (up.nope + up.v_width) + up.nope + column(turn);
      const u64 place = (u64{row} * kLatent + first) / 8;
      const float scale =
          up.scales == nullptr ? 1 : up.scales[row / kScaleBlock * (kLatent / kScaleBlock) + first / kScaleBlock];
#pragma unroll
      for (int index = 0; index < kChunks; ++index) {
        chunks_[turn][index] = up.scales == nullptr
                                   ? static_cast<const uint4*>(up.weights)[place + index]
                                   : e4m3_to_bf16(static_cast<const uint2*>(up.weights)[place + index], scale);
      }
    }
  }

  RIDGELINE_DEVICE static i32 column(int turn) {
    return turn * MergedValues::kTurnColumns + static_cast<i32>(threadIdx.x / 2);
  }

  /// Called by whole warps.
  [[nodiscard]] RIDGELINE_DEVICE float times(const float* slice, int turn) const {
    const auto* const values = reinterpret_cast<const float4*>(slice) + threadIdx.x % 2 * 2 * kChunks;
    float4 sums{};
    const auto add = [&](u32 low, u32 high, float4 x) {
      sums = {fmaf(unpack<true>(low).x, x.x, sums.x), fmaf(unpack<true>(low).y, x.y, sums.y),
              fmaf(unpack<true>(high).x, x.z, sums.z), fmaf(unpack<true>(high).y, x.w, sums.w)};
    };
#pragma unroll
    for (int index = 0; index < kChunks; ++index) {
      add(chunks_[turn][index].x, chunks_[turn][index].y, values[2 * index]);
      add(chunks_[turn][index].z, chunks_[turn][index].w, values[2 * index + 1]);
    }
    const float half = sums.x + sums.y + (sums.z + sums.w);
    return half + __shfl_xor_sync(kAllLanes, half, 1);
  }

 private:
  static constexpr int kChunks = kSliceChunks / 2;
  uint4 chunks_[Turns][kChunks] = {};
};

/// Eight lanes read the slice of one split. A warp adds up its splits, relative to the largest lse among them.
RIDGELINE_DEVICE void add_splits(const mla::Params& params, SplitRow row, SliceMemory& memory) {
  constexpr int kSets = MergedValues::kThreads / kSliceChunks;
  constexpr int kLoads = ceil_div(mla::kMaxSplits, kSets);
  const auto over_sets = [](float value, auto combine) {
#pragma unroll
    for (int distance = kSliceChunks; distance < kWarp; distance *= 2)
      value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    return value;
  };
  const u32 chunk = blockIdx.x * kSliceChunks + threadIdx.x % kSliceChunks;
  mla::PartialScale scales[kLoads] = {};
  uint4 stored[kLoads] = {};
#pragma unroll
  for (int turn = 0; turn < kLoads; ++turn) {
    const i32 split = turn * kSets + static_cast<i32>(threadIdx.x / kSliceChunks);
    scales[turn].log2_sum = -kInfinity;
    if (split >= row.splits) continue;
    const u32 slot = row.slot(split);
    scales[turn] = params.partial_scales[2 * slot + blockIdx.x / (MergedValues::kSlices / 2)];
    stored[turn] = reinterpret_cast<const uint4*>(params.partials)[slot * (kLatent / 8) + chunk];
  }

  float largest = kLowestFloat;
#pragma unroll
  for (const mla::PartialScale& scale : scales) largest = fmaxf(largest, scale.log2_sum);
  largest = over_sets(largest, Max{});
  float total = 0;
  float sums[8] = {};
#pragma unroll
  for (int turn = 0; turn < kLoads; ++turn) {
    const float mass = fast_exp2(scales[turn].log2_sum - largest);
    const float weight = mass * scales[turn].factor;
    const u32 pairs[] = {stored[turn].x, stored[turn].y, stored[turn].z, stored[turn].w};
    total += mass;
#pragma unroll
    for (int index = 0; index < 4; ++index) {
      sums[2 * index] += unpack_fp16(pairs[index]).x * weight;
      sums[2 * index + 1] += unpack_fp16(pairs[index]).y * weight;
    }
  }
  total = over_sets(total, Add{});
#pragma unroll
  for (float& sum : sums) sum = over_sets(sum, Add{});

  const u32 warp = threadIdx.x / kWarp;
  if (lane_index() >= kSliceChunks) return;
  auto* const to = reinterpret_cast<float4*>(memory.warp_sums[warp]) + 2 * lane_index();
  to[0] = {sums[0], sums[1], sums[2], sums[3]};
  to[1] = {sums[4], sums[5], sums[6], sums[7]};
  if (lane_index() > 0) return;
  memory.warp_maxima[warp] = largest;
  memory.warp_masses[warp] = total;
}

RIDGELINE_DEVICE float join_warps(const SliceMemory& memory) {
  float largest = kLowestFloat;
#pragma unroll
  for (const float own : memory.warp_maxima) largest = fmaxf(largest, own);
  float total = 0;
  float sum = 0;
#pragma unroll
  for (int warp = 0; warp < kMergeWarps; ++warp) {
    const float weight = fast_exp2(memory.warp_maxima[warp] - largest);
    total += weight * memory.warp_masses[warp];
    sum += weight * memory.warp_sums[warp][threadIdx.x];
  }
  return total == 0 ? 0 : sum * fast_reciprocal(total);
}

/// With 64 registers two blocks fit beside one of attention, so that no cluster has to wait for room.
template <int Turns>
__global__ void __launch_bounds__(MergedValues::kThreads, Turns == 1 ? 4 : 3)
    merge_values(const __grid_constant__ mla::Params params, const __grid_constant__ MergedValues values) {
  RIDGELINE_MARK_KERNEL();
  __shared__ SliceMemory memory;
  const i32 width = values.up.v_width;
  const i32 owned = values.owned_columns.value;
  if (threadIdx.x == 0) {
    memory.inbox_full.init(1);
    memory.row.splits = 0;
  }
  const SliceWeights<Turns> weights(values.up);
  warm_constants(params, values);
  publish_barriers<MergedValues::kSlices>();
  if (threadIdx.x < kWarp) memory.inbox_full.arrive_expecting(width * sizeof(float));
  find_splits(params, values, blockIdx.y, blockIdx.z, 1, &memory.row);
  __syncthreads();
  wait_for_earlier_kernels();

  if (const SplitRow row = memory.row; row.splits > 0) {
    add_splits(params, row, memory);
    __syncthreads();
    if (threadIdx.x < kSliceValues) memory.merged[threadIdx.x] = join_warps(memory);
  } else if (threadIdx.x < kSliceValues) {
    memory.merged[threadIdx.x] =
        unpack<true>(values.whole.at(blockIdx.z, blockIdx.y)[blockIdx.x * kSliceValues + threadIdx.x]).x;
  }
  __syncthreads();

#pragma unroll
  for (int turn = 0; turn < Turns; ++turn) {
    const i32 column = weights.column(turn);
    if (column >= width) break;
    const float term = weights.times(memory.merged, turn);
    const i32 owner = values.owned_columns.quotient(column);
    if (threadIdx.x % 2 == 0)
      store_remote(&memory.inbox[blockIdx.x][column - owner * owned], term, memory.inbox_full, owner);
  }
  if (threadIdx.x >= kWarp) return;
  memory.inbox_full.wait(0);
  if (lane_index() >= owned) return;
  float sum = 0;
#pragma unroll
  for (const auto& terms : memory.inbox) sum += terms[lane_index()];
  values.out.at(blockIdx.z, blockIdx.y)[blockIdx.x * owned + lane_index()] = static_cast<u16>(pack(sum, 0, true));
}

}  // namespace ridgeline::layers
