// The end of a work tile: joining its result with those of the other splits and of earlier context, and writing it.
// Each warp does that alone, for its 16 rows.
#pragma once

#include "attention/softmax.cuh"
#include "prefill/shared.cuh"

namespace ridgeline::prefill {

/// A thread's part of two rows. A row's output is its accumulator over its row sum.
template <Tiling T>
class Output {
 public:
  using Acc = Accumulator<T.v_width>;

  RIDGELINE_DEVICE Output(Acc& acc, const OnlineSoftmax<T.bf16, false>& softmax)
      : acc_(acc),
        row_max_{softmax.row_max[0], softmax.row_max[1]},
        row_sum_{reduce_in_quad(softmax.row_sum[0], Add{}), reduce_in_quad(softmax.row_sum[1], Add{})} {}

  RIDGELINE_DEVICE void finish(const Params& params, const WorkTile& work, Shared<T> shared, int warp) {
    RIDGELINE_MARK_SPAN("epilogue");
    const i32 first_row = work.row + warp * kWarpRows;
    if (uniform(first_row) + kWarpRows <= 0) return;
    if (uniform(work.splits) > 1 && !join_splits(params, work, warp)) return;
    float normalise[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const i32 row = first_row + half * kAtomRows + lane_index() / 4;
      if (params.earlier_out.data != nullptr) join_earlier(params, half, work.q_start + row, work.head, row >= 0);
      const RowResult result(row_max_[half], row_sum_[half], 1);
      normalise[half] = result.normalise;
      if (params.lse.data != nullptr && row >= 0 && lane_index() % 4 == 0)
        *params.lse.at(work.q_start + row, work.head) = result.log2_sum * kLn2;
    }
    write(params, work, first_row, normalise, shared.staging(warp));
  }

 private:
  /// A thread has so many times 16 bytes of a row.
  static constexpr int kRowChunks = T.v_width / 32;

  /// Makes room in a row for a result with this lse. Gives the weights of the accumulator and of that result.
  RIDGELINE_DEVICE float2 admit(int half, float log2_sum) {
    const float new_max = fmaxf(row_max_[half], log2_sum);
    const float2 weights{fast_exp2(row_max_[half] - new_max), fast_exp2(log2_sum - new_max)};
    row_max_[half] = new_max;
    row_sum_[half] = row_sum_[half] * weights.x + weights.y;
    return weights;
  }

  /// `pairs` holds a row's entries of four n8 tiles.
  template <bool Bf16>
  RIDGELINE_DEVICE void add(int half, int chunk, uint4 pairs, float2 weights) {
    const u32 words[] = {pairs.x, pairs.y, pairs.z, pairs.w};
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      float* const entries = &acc_[16 * chunk + 4 * word + 2 * half];
      const float2 values = unpack<Bf16>(words[word]);
      entries[0] = fmaf(values.x, weights.y, entries[0] * weights.x);
      entries[1] = fmaf(values.y, weights.y, entries[1] * weights.x);
    }
  }

  [[nodiscard]] RIDGELINE_DEVICE uint4 as_fp16(int half, int chunk, float factor) const {
    const auto pair = [&](int word) {
      const float* const entries = &acc_[16 * chunk + 4 * word + 2 * half];
      return pack(entries[0] * factor, entries[1] * factor, false);
    };
    return {pair(0), pair(1), pair(2), pair(3)};
  }

  /// Stores this split's result. The warp whose split ends last reads them all back, in their order so that the bits do
  /// not depend on timing, and returns true.
  RIDGELINE_DEVICE bool join_splits(const Params& params, const WorkTile& work, int warp) {
    constexpr int kSplitStride = kConsumerWarps * T.partial_chunks() * kWarp;
    const i32 place = work.slot * kConsumerWarps + warp;
    uint4* partial = static_cast<uint4*>(params.partials) + place * T.partial_chunks() * kWarp + lane_index();
    save(partial + work.split * kSplitStride);
    __syncwarp();
    i32 ended = 0;
    if (lane_index() == 0) {
      asm volatile("atom.acq_rel.gpu.global.add.s32 %0, [%1], 1;"
                   : "=r"(ended)
                   : "l"(params.counters + 1 + place)
                   : "memory");
    }
    __syncwarp();
    if (uniform(ended + 1 - work.splits) != 0) return false;

    row_max_[0] = row_max_[1] = kNoScore;
    row_sum_[0] = row_sum_[1] = 0;
#pragma unroll
    for (float& entry : acc_) entry = 0;
#pragma unroll 1
    for (i32 left = uniform(work.splits); left > 0; --left, partial += kSplitStride) add_saved(partial);
    return true;
  }

  RIDGELINE_DEVICE void save(uint4* partial) const {
    float2 statistics[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float largest = 0;
      for_each_in_row(acc_, half, [&](float entry) { largest = fmaxf(largest, fabsf(entry)); });
      const float gain = partial_gain(largest);
#pragma unroll
      for (int chunk = 0; chunk < kRowChunks; ++chunk)
        partial[(1 + half * kRowChunks + chunk) * kWarp] = as_fp16(half, chunk, gain);
      const RowResult result(row_max_[half], row_sum_[half], fast_reciprocal(gain));
      statistics[half] = {result.log2_sum, result.normalise};
    }
    *reinterpret_cast<float4*>(partial) = {statistics[0].x, statistics[0].y, statistics[1].x, statistics[1].y};
  }

  RIDGELINE_DEVICE void add_saved(const uint4* partial) {
    const float4 statistics = __ldcg(reinterpret_cast<const float4*>(partial));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float2 weights = admit(half, half == 0 ? statistics.x : statistics.z);
      weights.y *= half == 0 ? statistics.y : statistics.w;
#pragma unroll
      for (int chunk = 0; chunk < kRowChunks; ++chunk)
        add<false>(half, chunk, __ldcg(partial + (1 + half * kRowChunks + chunk) * kWarp), weights);
    }
  }

  RIDGELINE_DEVICE void join_earlier(const Params& params, int half, i32 token, i32 head, bool exists) {
    const float lse = exists ? *params.earlier_lse.at(token, head) : -kInfinity;
    const bool is_empty = fabsf(lse) == kInfinity;
    const float2 weights = admit(half, is_empty ? -kInfinity : lse * (1 / kLn2));
    const auto* const row = reinterpret_cast<const uint4*>(params.earlier_out.at(token, head)) + lane_index() % 4;
    uint4 chunks[kRowChunks];
#pragma unroll
    for (int chunk = 0; chunk < kRowChunks; ++chunk) chunks[chunk] = is_empty ? uint4{} : row[4 * chunk];
#pragma unroll
    for (int chunk = 0; chunk < kRowChunks; ++chunk)
      add<T.bf16>(half, chunk, transpose_in_quad(chunks[chunk]), weights);
  }

  /// Through shared memory, so that each store has whole lines.
  RIDGELINE_DEVICE void write(const Params& params, const WorkTile& work, i32 first_row, const float (&normalise)[2],
                              auto staging) const {
    constexpr int kRowLanes = kSwizzleBytes / kChunkBytes;
    constexpr int kStoreRows = kWarp / kRowLanes;
    const u32 lane = opaque(lane_index());
    const i32 row = first_row + static_cast<i32>(lane / kRowLanes);
    u16* const out = params.out.at(work.q_start + row, work.head) + lane % kRowLanes * 8;
    const int matrix_offset = staging.chunk_offset(lane % kWarpRows, lane / kWarpRows);
#pragma unroll
    for (int first = 0; first < T.v_width; first += kBoxColumns) {
#pragma unroll
      for (int column = 0; column < kBoxColumns; column += 16) {
        u32 pairs[4];
#pragma unroll
        for (int pair = 0; pair < 4; ++pair) {
          const float* const entries = &acc_[(first + column) / 2 + 2 * pair];
          pairs[pair] = pack(entries[0] * normalise[pair % 2], entries[1] * normalise[pair % 2], T.bf16);
        }
        store_matrices(staging.chunk_after(matrix_offset, column), pairs);
      }
      __syncwarp();
#pragma unroll
      for (int later = 0; later < kWarpRows; later += kStoreRows) {
        const uint4 values = *reinterpret_cast<const uint4*>(
            staging.data + staging.chunk_offset(later + lane / kRowLanes, lane % kRowLanes));
        if (row + later >= 0) *reinterpret_cast<uint4*>(out + later * params.out.token_stride + first) = values;
      }
      __syncwarp();
    }
  }

  Acc& acc_;
  float row_max_[2];
  float row_sum_[2];
};

}  // namespace ridgeline::prefill
