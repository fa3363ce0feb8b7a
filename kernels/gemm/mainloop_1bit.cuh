// The main loop for 1-bit operands. The weights' bits are counted on their way through registers, so a search reads its
// database only once.
#pragma once

#include "gemm/mainloop.cuh"
#include "sm90/numeric.cuh"
#include "sm90/wgmma_b1.cuh"

namespace ridgeline::matmul {

template <Tiling T>
class Mainloop1Bit : public TmaMainloop<T, SwizzledStage<T>> {
 public:
  static_assert(T.m64_tiles == 1);
  using Accumulators = Accumulator<T.block_m, u32>[1];

  RIDGELINE_DEVICE static void multiply(Accumulators& acc, auto& consumer, Tile tile) {
    Mainloop1Bit mainloop;
    for_each_stage(mainloop, acc, consumer);
    const uint2 b_counts{reduce_in_quad(mainloop.counts_[0], Add{}), reduce_in_quad(mainloop.counts_[1], Add{})};
    apply_formula(acc[0], consumer.params, tile, b_counts,
                  !consumer.scheduler.is_split() || consumer.scheduler.rank() == 0);
  }

  RIDGELINE_DEVICE void multiply_stage(Accumulators& acc, Shared<T> shared, Cursor<T.stages> at,
                                       auto release_previous) {
    const auto make = [&](int, int k, Fragment<T.bf16>& b) {
      load_matrices(b.words, SwizzledStage<T>::b(shared, at).chunk_after(lane_offset_, k));
#pragma unroll
      for (int word = 0; word < 4; ++word) counts_[word % 2] += __popc(b.words[word]);
    };
    const auto issue = [&](int, const Fragment<T.bf16>& b, auto a) { wgmma_and_popc(acc[0], b.words, a.operand); };
    pipeline_.multiply(shared.stage(at), make, issue, release_previous);
  }

 private:
  RIDGELINE_DEVICE Mainloop1Bit() {
    const int row = 16 * static_cast<int>(threadIdx.x / kWarp) + lane_index() % 16;
    lane_offset_ = TileB<T>::chunk_offset(row, lane_index() / 16);
  }

  /// `b_counts` are the set bits of the thread's two rows of B in the block's range of K. The ranges' results are added
  /// up, so only the first takes the terms that belong to whole rows.
  RIDGELINE_DEVICE static void apply_formula(Accumulator<T.block_m, u32>& acc, const Params& params, Tile tile,
                                             uint2 b_counts, bool is_first) {
    const auto [both, each, constant] = params.formula;
    if (params.a_counts == nullptr) return;
    const u32 fixed[2] = {each * b_counts.x + (is_first ? constant : 0), each * b_counts.y + (is_first ? constant : 0)};
#pragma unroll
    for (int e = 0; e < T.block_m / 2; ++e) {
      const i32 row = min(thread_row(tile, e / 4) + e % 2, params.m - 1);
      acc[e] = both * acc[e] + fixed[e / 2 % 2] + (is_first ? each : 0) * params.a_counts[row];
    }
  }

  FragmentPipeline<T> pipeline_;
  int lane_offset_;
  u32 counts_[2] = {};
};

}  // namespace ridgeline::matmul
