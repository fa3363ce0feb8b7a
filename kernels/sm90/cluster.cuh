// Barriers and sums over the blocks of a cluster, through distributed shared memory.
#pragma once

#include "sm90/sync.cuh"

namespace ridgeline::sm90 {

/// Waits for all threads of the cluster. It orders no writes, since a release at that scope waits for global memory.
RIDGELINE_DEVICE void sync_cluster_relaxed() {
  cute::cluster_arrive_relaxed();
  cute::cluster_wait();
  compiler_fence();
}

/// Reads the same address in block `rank`.
RIDGELINE_DEVICE i32 load_remote(const i32* own, int rank) {
  i32 value;
  asm volatile("ld.shared::cluster.b32 %0, [%1];"
               : "=r"(value)
               : "r"(cute::set_block_rank(cute::cast_smem_ptr_to_uint(own), rank))
               : "memory");
  return value;
}

/// Writes to the same address in block `rank`, and counts the bytes at the same barrier there.
RIDGELINE_DEVICE void store_remote(uint4* to, uint4 words, Barrier& barrier, int rank) {
  const auto remote = [&](const void* own) { return cute::set_block_rank(cute::cast_smem_ptr_to_uint(own), rank); };
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
                   remote(to)),
               "r"(remote(barrier.address())), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
               : "memory");
}

RIDGELINE_DEVICE void store_remote(float* to, float value, Barrier& barrier, int rank) {
  const auto remote = [&](const void* own) { return cute::set_block_rank(cute::cast_smem_ptr_to_uint(own), rank); };
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %2, [%1];" ::"r"(remote(to)),
               "r"(remote(barrier.address())), "f"(value)
               : "memory");
}

/// A deterministic reduce-scatter of floats or integers.
///
/// A packet is four values in each lane of a warp. A block has `Arrays` arrays of equally many packets, each in the
/// registers of one warp, and the blocks own the packets in turn. Each block sends its term of every packet to the
/// owner's inbox. The owner adds the terms in the order of their ranks, so the bits never depend on timing. Nothing is
/// read from another block, so a block may exit once its own inbox is full.
///
/// The inbox lies in the `SpareBytes` at `SpareOffset` of the block's shared memory if it fits there. Otherwise it
/// starts at the beginning, which costs a wait until every block has finished with that memory.
template <int MaxBlocks, int Arrays, int SpareOffset, int SpareBytes>
class ClusterReduction {
 public:
  /// An array has `length` packets. `inbox_full` counts one warp, and serves once.
  RIDGELINE_DEVICE ClusterReduction(Divisor blocks, int rank, int length, char* memory, Barrier& inbox_full)
      : blocks_(blocks), rank_(rank), length_(length), memory_(memory), inbox_full_(inbox_full) {}

  /// Called by all threads, once the block's barriers exist.
  RIDGELINE_DEVICE static void announce() { cute::cluster_arrive_relaxed(); }

  /// Called by all threads that send, with their warp's index. It returns when every inbox may be written.
  RIDGELINE_DEVICE void begin(int warp) const {
    const int owned = blocks_.quotient(Arrays * length_ - rank_ + blocks_.value - 1);
    if (warp == 0) inbox_full_.arrive_expecting(owned * (blocks_.value - 1) * kPacketBytes);
    stand_by();
  }

  /// Called instead by the block's other threads.
  RIDGELINE_DEVICE void stand_by() const {
    cute::cluster_wait();
    if (!fits_in_spare()) sync_cluster_relaxed();
  }

  /// Sends this block's terms of array number `array`, which the warp holds.
  template <class Value, int Count>
  RIDGELINE_DEVICE void send(const Value (&values)[Count], int array) const {
    const int first = array * length_;
    int owner = blocks_.remainder(first);
#pragma unroll
    for (int packet = 0; packet < Count / 4; ++packet) {
      if (packet >= length_) break;
      const Value* const four = &values[4 * packet];
      const uint4 words{bits_of(four[0]), bits_of(four[1]), bits_of(four[2]), bits_of(four[3])};
      uint4* const to = terms_of(first + packet, owner) + rank_ * kWarp;
      if (owner == rank_) {
        *to = words;
      } else {
        store_remote(to, words, inbox_full_, owner);
      }
      owner = owner + 1 == blocks_.value ? 0 : owner + 1;
    }
  }

  RIDGELINE_DEVICE void wait() const { inbox_full_.wait(0); }

  /// After `wait`, calls `visit(four sums, index in the array)` for the array's packets that this block owns. It adds
  /// up `Batch` of them at once, to overlap their latencies.
  template <class Value, int Batch, class Visit>
  RIDGELINE_DEVICE void reduce(int array, Visit visit) const {
    const int first = array * length_;
    const int size = blocks_.value;
#pragma unroll 1
    for (int next = blocks_.remainder(rank_ + size - blocks_.remainder(first)); next < length_; next += Batch * size) {
      Value sums[Batch][4] = {};
#pragma unroll(Batch == 1 ? MaxBlocks : 1)
      for (int from = 0; from < (Batch == 1 ? MaxBlocks : size); ++from) {
#pragma unroll
        for (int index = 0; index < Batch; ++index) {
          const int packet = next + index * size;
          const uint4 term = packet < length_ && from < size ? terms_of(first + packet, rank_)[from * kWarp] : uint4{};
          add_bits(sums[index][0], term.x);
          add_bits(sums[index][1], term.y);
          add_bits(sums[index][2], term.z);
          add_bits(sums[index][3], term.w);
        }
      }
#pragma unroll
      for (int index = 0; index < Batch; ++index) {
        if (next + index * size < length_) visit(sums[index], next + index * size);
      }
    }
  }

 private:
  static constexpr int kPacketBytes = kWarp * sizeof(uint4);

  [[nodiscard]] RIDGELINE_DEVICE bool fits_in_spare() const {
    const int terms = blocks_.quotient(Arrays * length_ + blocks_.value - 1) * blocks_.value;
    return terms * kPacketBytes <= SpareBytes;
  }

  /// The lane's place in rank 0's term of a packet. The other ranks' terms follow that one.
  [[nodiscard]] RIDGELINE_DEVICE uint4* terms_of(int packet, int owner) const {
    char* const inbox = fits_in_spare() ? memory_ + SpareOffset : memory_;
    return reinterpret_cast<uint4*>(inbox + (packet - owner) * kPacketBytes) + lane_index();
  }

  RIDGELINE_DEVICE static u32 bits_of(u32 value) { return value; }
  RIDGELINE_DEVICE static u32 bits_of(float value) { return __float_as_uint(value); }
  RIDGELINE_DEVICE static void add_bits(u32& sum, u32 bits) { sum += bits; }
  RIDGELINE_DEVICE static void add_bits(float& sum, u32 bits) { sum += __uint_as_float(bits); }

  Divisor blocks_;
  int rank_;
  int length_;
  char* memory_;
  Barrier& inbox_full_;
};

}  // namespace ridgeline::sm90
