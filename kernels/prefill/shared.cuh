// The prefill kernel's shared memory, as tiling.hpp lays it out.
#pragma once

#include "prefill/params.hpp"
#include "sm90/copy.cuh"
#include "sm90/ring.cuh"
#include "sm90/tile.cuh"

namespace ridgeline::prefill {

inline constexpr int kWorkSlots = 4;
inline constexpr int kLoaderWarps = 3;

template <Tiling T>
struct Control {
  WorkTile work[kWorkSlots];
  Ring<kWorkSlots> work_ring;
  Ring<1> q_ring[kConsumers];
  Ring<T.k_stages> k_ring;
  Ring<T.v_stages> v_ring;
  Barrier keys_loading;  ///< A work tile's last keys are about to be loaded, so it is time to draw the next.
  Barrier
      first_keys_loaded;  ///< Until then only q and those load, or they would share the memory's rate with four tiles.

  RIDGELINE_DEVICE void init() {
    work_ring.init(1, kConsumerWarps + kLoaderWarps);
    for (auto& ring : q_ring) ring.init(1, kGroupWarps);
    k_ring.init(1, kConsumerWarps);
    v_ring.init(1, kConsumerWarps);
    keys_loading.init(1);
    first_keys_loaded.init(1);
  }

  /// Waits for a work tile, and says whether there is one.
  [[nodiscard]] RIDGELINE_DEVICE bool has_work(Cursor<kWorkSlots> at) const {
    work_ring.wait_full(at);
    return uniform(work[at.slot()].tiles) > 0;
  }
};

template <Tiling T>
struct Shared {
  static_assert(sizeof(Control<T>) <= kControlBytes);
  using QTile = BoxTile<T.bf16, kConsumerRows>;
  using KeyTile = BoxTile<T.bf16, T.block_n>;

  char* base;

  [[nodiscard]] RIDGELINE_DEVICE QTile q(int consumer) const { return {base + consumer * T.q_bytes()}; }
  [[nodiscard]] RIDGELINE_DEVICE KeyTile k(int slot) const { return {base + T.k_offset() + slot * T.k_bytes()}; }
  [[nodiscard]] RIDGELINE_DEVICE KeyTile v(int slot) const { return {base + T.v_offset() + slot * T.v_bytes()}; }
  [[nodiscard]] RIDGELINE_DEVICE BoxTile<T.bf16, kWarpRows> staging(int warp) const {
    return {base + T.staging_offset() + warp * kStagingBytes};
  }
  RIDGELINE_DEVICE Control<T>* operator->() const { return reinterpret_cast<Control<T>*>(base + T.control_offset()); }
};

}  // namespace ridgeline::prefill
