// The warp that fills the ring. TMA gives zeros beyond every edge, so no tile is a special case.
#pragma once

#include "gemm/shared.cuh"

namespace ridgeline::matmul {

template <Tiling T>
class Loader {
 public:
  RIDGELINE_DEVICE Loader(const Params& params, const TensorMaps& maps, Shared<T> shared)
      : params_(params), maps_(maps), shared_(shared), share_(params) {}

  RIDGELINE_DEVICE void run() {
    const Steps steps = share_.steps();
    const u32 bytes = T.loaded_bytes() - T.slabs * (T.tokens - share_.tokens()) * kSlabBytes;
    prefetch(share_.first_tile(), steps);
    share_.for_each_tile([&](Tile tile) {
#pragma unroll 1
      for (i32 step = steps.begin; step < steps.end; ++step) {
        fill(bytes, [&](u64* full) {
          for_weights(tile.column, step * T.slabs, [&](const sm90::TensorMap& map, char* to, i32 x, i32 y, i32 z) {
            if constexpr (T.weights_multicast() > 1) {
              cute::SM90_TMA_LOAD_MULTICAST_3D::copy(&map, full, kAllBlocks, params_.weights_policy, to, x, y, z);
            } else {
              cute::SM90_TMA_LOAD_3D::copy(&map, full, params_.weights_policy, to, x, y, z);
            }
          });
          load_tokens(tile.token, step * T.slabs, full);
        });
      }
      if (T.weights != Weights::bits && params_.residual != nullptr && !share_.is_split()) load_residual(tile);
    });
  }

 private:
  static constexpr int kPrefetchedStages = 2;
  static constexpr u16 kAllBlocks = (1 << T.multicast) - 1;

  /// Starts the first stages on their way to L2 while the earlier kernel ends. That kernel may still write them, since
  /// L2 is coherent. More would leave memory idle while the ring catches up.
  RIDGELINE_DEVICE void prefetch(Tile tile, Steps steps) const {
    const auto box = [&](const sm90::TensorMap& map, char*, i32 x, i32 y, i32 z) {
      asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global.L2::cache_hint [%0, {%2, %3, %4}], %1;" ::"l"(&map),
                   "l"(params_.weights_policy), "r"(x), "r"(y), "r"(z));
    };
    if (cute::elect_one_sync()) {
#pragma unroll 1
      for (i32 step = steps.begin; step < lesser(steps.end, steps.begin + kPrefetchedStages); ++step) {
        // Of the blocks that share an operand, one asks.
        if (tile.token == 0) for_weights(tile.column, step * T.slabs, box);
#pragma unroll
        for (int slab = 0; slab < T.slabs && tile.column == 0; ++slab) {
          cute::SM90_TMA_LOAD_2D::PREFETCH::copy(&maps_.tokens, (step * T.slabs + slab) * T.slab_elements(),
                                                 tile.token);
        }
      }
    }
    __syncwarp();
  }

  template <class Copy>
  RIDGELINE_DEVICE void fill(u32 bytes, Copy copy) {
    shared_.ring().wait_free(at_);
    sm90::Barrier& full = shared_.ring().full(at_);
    full.arrive_expecting(bytes);
    if (cute::elect_one_sync()) copy(full.address());
    __syncwarp();
    ++at_;
  }

  RIDGELINE_DEVICE void load_tokens(i32 token, i32 first_slab, u64* full) const {
    const int skipped = T.tokens_multicast() > 1 ? share_.rank() * (share_.tokens() / T.multicast) : 0;
#pragma unroll
    for (int slab = 0; slab < T.slabs; ++slab) {
      char* const to = shared_.tokens(at_) + (slab * T.tokens + skipped) * kSlabBytes;
      const i32 k = (first_slab + slab) * T.slab_elements();
      if constexpr (T.tokens_multicast() > 1) {
        cute::SM90_TMA_LOAD_MULTICAST_2D::copy(&maps_.tokens, full, kAllBlocks, params_.tokens_policy, to, k,
                                               token + skipped);
      } else {
        cute::SM90_TMA_LOAD_2D::copy(&maps_.tokens, full, params_.tokens_policy, to, k, token);
      }
    }
  }

  /// Calls `load(map, place in the stage, x, y, z)` for each box of weights that this block asks for.
  template <class Load>
  RIDGELINE_DEVICE void for_weights(i32 column, i32 first_slab, Load load) const {
    if constexpr (T.weights == Weights::int4) {
      // A band has as many words of codes as K has values.
      const u32 k = first_slab * kSlabValues;
      const i32 band = static_cast<u32>(column) / kBandRows;
      load(maps_.weights, shared_.weights(at_), k, 0, band);
      load(maps_.scales, shared_.scales(at_), k / T.group * kBandRows, 0, band);
    } else {
      constexpr int kOwn = T.features / T.weights_multicast();
      constexpr int kBoxRows = T.gated() ? 2 * kBandRows : kOwn;
      const int skipped = T.weights_multicast() > 1 ? share_.rank() * kOwn : 0;
#pragma unroll
      for (int slab = 0; slab < T.slabs; ++slab) {
#pragma unroll
        for (int box = 0; box < kOwn / kBoxRows; ++box) {
          const int row = skipped + box * kBoxRows;
          load(maps_.weights, shared_.weights(at_) + (slab * T.features + row) * kSlabBytes,
               (first_slab + slab) * T.slab_elements(), column + row / (T.gated() ? 2 : 1), 0);
        }
      }
    }
  }

  /// Each panel's residual takes the place of the tokens in one more stage, and so arrives while the last steps run.
  RIDGELINE_DEVICE void load_residual(Tile tile) {
#pragma unroll 1
    for (int panel = 0; panel < T.workers() * T.panels; ++panel) {
      fill(share_.tokens() * T.out_row_bytes(), [&](u64* full) {
        cute::SM90_TMA_LOAD_2D::copy(&maps_.residual, full, static_cast<u64>(cute::TMA::CacheHintSm90::EVICT_NORMAL),
                                     shared_.tokens(at_), tile.column + panel * T.panel_columns(), tile.token);
      });
    }
  }

  const Params& params_;
  const TensorMaps& maps_;
  Shared<T> shared_;
  Share<T> share_;
  typename Shared<T>::At at_;
};

}  // namespace ridgeline::matmul
