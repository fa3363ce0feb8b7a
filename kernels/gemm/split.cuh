// Adds up the sums of a cluster whose blocks each took a part of K.
//
// A bundle is a warp's quad, and the blocks own the bundles in turn. Each block sends its part of every bundle to the
// owner's inbox, through distributed shared memory. The owner adds the parts in the order of their ranks, so the bits
// never depend on timing. Nothing is read from another block, so a block may exit once its own inbox is full.
#pragma once

#include "gemm/operands.cuh"

namespace ridgeline::matmul {

/// Orders no writes: a release to the whole cluster would wait for global memory.
RIDGELINE_DEVICE void meet_cluster() {
  cute::cluster_arrive_relaxed();
  cute::cluster_wait();
  sm90::compiler_fence();
}

/// Writes to the same place in block `rank`, and counts the bytes at the same barrier there.
RIDGELINE_DEVICE void send_to_block(uint4* place, uint4 words, sm90::Barrier& barrier, int rank) {
  const auto remote = [&](const void* own) { return cute::set_block_rank(cute::cast_smem_ptr_to_uint(own), rank); };
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
                   remote(place)),
               "r"(remote(barrier.address())), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
               : "memory");
}

RIDGELINE_DEVICE u32 bits_of(u32 sum) { return sum; }
RIDGELINE_DEVICE u32 bits_of(float sum) { return __float_as_uint(sum); }
RIDGELINE_DEVICE void add_bits(u32& sum, u32 bits) { sum += bits; }
RIDGELINE_DEVICE void add_bits(float& sum, u32 bits) { sum += __uint_as_float(bits); }

template <Tiling T>
class Split {
 public:
  RIDGELINE_DEVICE Split(const Params& params, Shared<T> shared, int rank, Tile tile)
      : split_(params.schedule.split), shared_(shared), rank_(rank), quads_(ceil_div(tile.rows, kBandRows)) {}

  /// Called by all threads, once the block's barriers exist.
  RIDGELINE_DEVICE static void announce() { cute::cluster_arrive_relaxed(); }

  /// Waits until every inbox may be written. Threads that do not `finish` must call it.
  RIDGELINE_DEVICE void wait_for_inboxes() const {
    cute::cluster_wait();
    if (!fits_beside_stages()) meet_cluster();
  }

  template <class Epilogue>
  RIDGELINE_DEVICE void finish(const Sums<T>& sums, const Epilogue (&epilogues)[T.panels]) const {
    const int warp = sm90::uniform(static_cast<int>(threadIdx.x / kWarp));
    const int owned = split_.quotient(bundles() - rank_ + split_.value - 1);
    if (warp == 0) shared_.inbox_full().arrive_expecting(owned * (split_.value - 1) * kPartBytes);
    wait_for_inboxes();
#pragma unroll
    for (int panel = 0; panel < T.panels; ++panel) send(sums[panel], (warp * T.panels + panel) * quads_);
    shared_.inbox_full().wait(0);
#pragma unroll
    for (int panel = 0; panel < T.panels; ++panel) add(epilogues[panel], (warp * T.panels + panel) * quads_);
    __syncwarp();
  }

 private:
  static constexpr int kPartBytes = kWarp * sizeof(uint4);

  [[nodiscard]] RIDGELINE_DEVICE int bundles() const { return T.features / (2 * kBandRows) * quads_; }

  /// A small inbox takes the place of the output's buffers. A large one must wait for that of the stages.
  [[nodiscard]] RIDGELINE_DEVICE bool fits_beside_stages() const {
    const int parts = split_.quotient(bundles() + split_.value - 1) * split_.value;
    return parts * kPartBytes <= T.ring_offset() - T.pieces_offset();
  }

  /// The thread's place in the first part of a bundle. The other parts follow it.
  [[nodiscard]] RIDGELINE_DEVICE uint4* parts_of(int bundle, int owner) const {
    char* const inbox = fits_beside_stages() ? shared_.pieces(0) : shared_.base;
    return reinterpret_cast<uint4*>(inbox + (bundle - owner) * kPartBytes) + lane_index();
  }

  RIDGELINE_DEVICE void send(const Sum<T> (&sums)[T.tokens / 2], int first_bundle) const {
    int owner = split_.remainder(first_bundle);
#pragma unroll
    for (int quad = 0; quad < T.tokens / kBandRows; ++quad) {
      if (quad >= quads_) break;
      const Sum<T>* const four = &sums[4 * quad];
      const uint4 words{bits_of(four[0]), bits_of(four[1]), bits_of(four[2]), bits_of(four[3])};
      uint4* const place = parts_of(first_bundle + quad, owner) + rank_ * kWarp;
      if (owner == rank_) {
        *place = words;
      } else {
        send_to_block(place, words, shared_.inbox_full(), owner);
      }
      owner = owner + 1 == split_.value ? 0 : owner + 1;
    }
  }

  template <class Epilogue>
  RIDGELINE_DEVICE void add(const Epilogue& epilogue, int first_bundle) const {
    constexpr int kQuads = sm90::clamp(T.tokens / 32, 1, 4);  // at once, to overlap their latencies
    const int split = split_.value;
#pragma unroll 1
    for (int first = split_.remainder(rank_ + split - split_.remainder(first_bundle)); first < quads_;
         first += kQuads * split) {
      Sum<T> totals[kQuads][4] = {};
#pragma unroll(kQuads == 1 ? kMaxSplit : 1)
      for (int from = 0; from < (kQuads == 1 ? kMaxSplit : split); ++from) {
#pragma unroll
        for (int index = 0; index < kQuads; ++index) {
          const int quad = first + index * split;
          const uint4 part =
              quad < quads_ && from < split ? parts_of(first_bundle + quad, rank_)[from * kWarp] : uint4{};
          add_bits(totals[index][0], part.x);
          add_bits(totals[index][1], part.y);
          add_bits(totals[index][2], part.z);
          add_bits(totals[index][3], part.w);
        }
      }
#pragma unroll
      for (int index = 0; index < kQuads; ++index) {
        if (first + index * split < quads_) epilogue.store(totals[index], first + index * split);
      }
    }
  }

  Divisor split_;
  Shared<T> shared_;
  int rank_;
  int quads_;
};

}  // namespace ridgeline::matmul
