// Split-K where the operands are not swapped. The blocks of a cluster own a tile's warps in turn. A warp sends its
// accumulator to its owner, whose warp of the same number adds the others' to its own and goes on to the usual
// epilogue.
//
// The inbox is the stages that would come after the owner's last. They are free a few steps before the main loop ends,
// so no block waits for another to finish before it sends.
#pragma once

#include "gemm/shared.cuh"
#include "sm90/cluster.cuh"

namespace ridgeline::matmul {

template <Tiling T>
class UnswappedSplitK {
 public:
  RIDGELINE_DEVICE UnswappedSplitK(const Params& params, Shared<T> shared, int rank, Tile tile)
      : schedule_(params.schedule),
        shared_(shared),
        rank_(rank),
        warps_(ceil_div(tile.rows, kWarpRows)),
        n8_tiles_(params.block_n / kAtomRows) {}

  /// Called by the loader, with its place after the last stage. It stays until every block has signalled
  /// this one. A late arrival at the cluster's barrier would do as a signal, but hangs under compute-sanitizer.
  RIDGELINE_DEVICE void open_inbox(Cursor<T.stages> at) const {
    const int blocks = schedule_.split.value;
    const int terms = schedule_.split.quotient(warps_ - rank_ + blocks - 1) * (blocks - 1);
    shared_.inbox_full().arrive_expecting(terms * n8_tiles_ * kPacketBytes);
    __syncwarp();
#pragma unroll 1
    for (int term = 0; term < terms; term += T.terms_per_stage(), ++at) shared_.ring().wait_free(at);
    cute::cluster_wait();
    shared_.inboxes_open().arrive_in_blocks(blocks);
    shared_.inboxes_open().wait(0);
  }

  /// Returns whether the warp now has the whole sums, and so is to store them.
  RIDGELINE_DEVICE bool reduce(Accumulator<T.block_n>& acc) const {
    const int warp = uniform(static_cast<int>(threadIdx.x / kWarp));
    const int owner = schedule_.split.remainder(warp);
    const int others = schedule_.split.value - 1;
    const int first = schedule_.split.quotient(warp) * others;
    pin(acc);  // Otherwise the assembler serialises the main loop's wgmma.
    cute::cluster_wait();
    if (warp >= warps_) return false;
    if (owner != rank_) {
      uint4* const to = term(owner, first + rank_ - (rank_ > owner));
      shared_.inboxes_open().wait(0);
      for_each_packet([&](int n8) {
        const auto word = [&](int index) { return __float_as_uint(acc[4 * n8 + index]); };
        store_remote(to + n8 * kWarp, {word(0), word(1), word(2), word(3)}, shared_.inbox_full(), owner);
      });
      return false;
    }
    const uint4* from = term(owner, first);
    shared_.inbox_full().wait(0);
#pragma unroll 1
    for (int other = 0; other < others; from = term(owner, first + ++other)) {
      for_each_packet([&](int n8) {
        const float4 four = reinterpret_cast<const float4*>(from)[n8 * kWarp];
        acc[4 * n8] += four.x;
        acc[4 * n8 + 1] += four.y;
        acc[4 * n8 + 2] += four.z;
        acc[4 * n8 + 3] += four.w;
      });
    }
    return true;
  }

 private:
  static constexpr int kPacketBytes = kWarp * sizeof(uint4);
  static constexpr int kNarrowest = [] {
    int width = T.block_n;
    while (T.narrower(width) > 0) width = T.narrower(width);
    return width;
  }();

  RIDGELINE_DEVICE void for_each_packet(auto visit) const {
#pragma unroll
    for (int n8 = 0; n8 < T.block_n / kAtomRows; ++n8) {
      if (n8 < kNarrowest / kAtomRows || n8 < n8_tiles_) visit(n8);
    }
  }

  /// The lane's place in a term of the inbox of block `owner`.
  [[nodiscard]] RIDGELINE_DEVICE uint4* term(int owner, u32 index) const {
    const KRange range = schedule_.k_range(owner);
    const u32 stage = (range.end - range.begin + index / T.terms_per_stage()) % T.stages;
    return reinterpret_cast<uint4*>(shared_.base + stage * T.stage_bytes() +
                                    index % T.terms_per_stage() * T.term_bytes()) +
           lane_index();
  }

  const Schedule& schedule_;
  Shared<T> shared_;
  int rank_;
  int warps_;  ///< This many have rows of the output.
  int n8_tiles_;
};

}  // namespace ridgeline::matmul
