// The barriers of a ring of shared-memory slots between a producer and its consumers.
//
//   producer:  wait_free(at); fill slot at.slot(); arrive at full(at); ++at
//   consumer:  wait_full(at); read slot at.slot(); release(at);        ++at
#pragma once

#include "sm90/sync.cuh"

namespace ridgeline::sm90 {

/// A slot of the ring and the phase of its barriers. Each role keeps its own.
template <int Slots>
class Cursor {
 public:
  [[nodiscard]] RIDGELINE_DEVICE int slot() const { return static_cast<int>(kIsOneCount ? count_ % Slots : count_); }
  [[nodiscard]] RIDGELINE_DEVICE u32 parity() const { return kIsOneCount ? count_ / Slots : parity_; }
  [[nodiscard]] RIDGELINE_DEVICE Cursor next() const {
    return count_ == kLast ? Cursor{0, parity_ ^ 1} : Cursor{count_ + 1, parity_};
  }
  [[nodiscard]] RIDGELINE_DEVICE Cursor previous() const {
    return count_ == 0 ? Cursor{kLast, parity_ ^ 1} : Cursor{count_ - 1, parity_};
  }
  RIDGELINE_DEVICE void operator++() { *this = next(); }

  Cursor() = default;
  /// Where a cursor is after `steps` increments.
  RIDGELINE_DEVICE static Cursor after(u32 steps) requires((Slots & (Slots - 1)) == 0) {
    return {steps % (2 * Slots), 0};
  }

 private:
  /// One count for both saves a register. But a true division takes about as long as a small stage's wgmma.
  static constexpr bool kIsOneCount = (Slots & (Slots - 1)) == 0;
  static constexpr u32 kLast = (kIsOneCount ? 2 : 1) * Slots - 1;
  RIDGELINE_DEVICE Cursor(u32 count, u32 parity) : count_(count), parity_(parity) {}
  u32 count_ = 0;
  u32 parity_ = 0;
};

/// With `Cluster` above 1, a slot is free only when the consumers of every block have released theirs, as multicast
/// needs. No block of such a cluster may exit before the others have made their last release.
template <int Slots, int Cluster = 1>
class Ring {
 public:
  using At = Cursor<Slots>;

  /// Called by one thread, before `publish_barriers`.
  RIDGELINE_DEVICE void init(int producer_warps, int consumer_warps) {
    init_full(producer_warps);
    init_free(consumer_warps);
  }

  /// The same in two halves, for two warps. Barriers are made one after another, even by several lanes of a warp.
  RIDGELINE_DEVICE void init_full(int producer_warps) {
#pragma unroll
    for (int slot = 0; slot < Slots; ++slot) slot_full_[slot].init(producer_warps);
  }
  RIDGELINE_DEVICE void init_free(int consumer_warps) {
#pragma unroll
    for (int slot = 0; slot < Slots; ++slot) slot_free_[slot].init(consumer_warps * Cluster);
  }

  RIDGELINE_DEVICE void wait_free(At at) const {
    RIDGELINE_MARK_SPAN("waits for a free slot");
    slot_free_[at.slot()].wait_unmarked(at.parity() ^ 1);
  }
  [[nodiscard]] RIDGELINE_DEVICE Barrier& full(At at) { return slot_full_[at.slot()]; }

  [[nodiscard]] RIDGELINE_DEVICE bool is_full(At at) const { return slot_full_[at.slot()].has_passed(at.parity()); }
  RIDGELINE_DEVICE void wait_full(At at) const {
    RIDGELINE_MARK_SPAN("waits for a full slot");
    slot_full_[at.slot()].wait_unmarked(at.parity());
  }
  RIDGELINE_DEVICE void release(At at) { slot_free_[at.slot()].template arrive_in_cluster<Cluster>(); }

 private:
  Barrier slot_full_[Slots];
  Barrier slot_free_[Slots];
};

}  // namespace ridgeline::sm90
