// What the tile shapes do alike: scale the scores, and write a row as a result or as a split's partial result.
#pragma once

#include "mla/sparse_batch.cuh"

namespace ridgeline::mla {

/// Whether the caller wants each row's largest score, which a lagging row max does not give.
RIDGELINE_DEVICE constexpr bool needs_true_max(const Params&) { return false; }
RIDGELINE_DEVICE bool needs_true_max(const SparseParams& params) { return params.max_logits.data != nullptr; }

template <Tiling T>
RIDGELINE_DEVICE float cache_scale(const Params& params) {
  return T.source == Source::fp8 && params.cache_scale != nullptr ? *params.cache_scale : 1.0F;
}

/// Turns a raw product into a score in base 2.
template <Tiling T>
RIDGELINE_DEVICE float score_scale(const Params& params) {
  const float q_scale = T.source == Source::fp8 && params.q_scale != nullptr ? *params.q_scale : 1.0F;
  return params.log2_scale * q_scale * cache_scale<T>(params);
}

/// Where a split's rows go: to the output, or to the workspace as a partial result.
template <Tiling T>
struct Destination {
  const ParamsOf<T>& params;
  const SplitInfo& split;

  [[nodiscard]] RIDGELINE_DEVICE bool whole() const { return split.partial == KvSplit::kWhole; }
  [[nodiscard]] RIDGELINE_DEVICE bool has(int row) const { return row < split.block.rows; }
  [[nodiscard]] RIDGELINE_DEVICE bool bf16() const { return whole() && T.bf16; }

  [[nodiscard]] RIDGELINE_DEVICE u64 partial(int row) const {
    return static_cast<u32>(split.partial + row * params.slots);
  }

  [[nodiscard]] RIDGELINE_DEVICE char* values(int row) const {
    return whole() ? row_address(params, params.out, split.block, row)
                   : params.partials + partial(row) * (2 * T.latent);
  }

  /// Each half of a partial row has its own scale.
  [[nodiscard]] RIDGELINE_DEVICE PartialScale& scale(int row, int half) const {
    return params.partial_scales[partial(row) * 2 + half];
  }

  RIDGELINE_DEVICE void write_lse(int row, float log2_sum) const {
    if (whole()) {
      mla::write_lse(params, split.block, row, log2_sum);
    } else {
      scale(row, 0).log2_sum = log2_sum;
      scale(row, 1).log2_sum = log2_sum;
    }
  }

  RIDGELINE_DEVICE void write_max(int row, float row_max) const {
    if constexpr (T.sparse) {
      if (!needs_true_max(params)) return;
      if (whole()) {
        write_max_logit(params, split.block, row, row_max);
      } else {
        params.partial_max[partial(row)] = row_max;
      }
    }
  }

  /// Finishes a row's softmax. The sink counts here only if the row is whole; otherwise the merge applies it.
  [[nodiscard]] RIDGELINE_DEVICE RowResult result(int row, float row_max, float row_sum) const {
    RowResult result(row_max, row_sum, cache_scale<T>(params));
    if constexpr (T.sparse) {
      if (whole()) result.normalise *= sink_of(params, split.block, row).leaves(result.log2_sum);
    }
    return result;
  }
};

}  // namespace ridgeline::mla
