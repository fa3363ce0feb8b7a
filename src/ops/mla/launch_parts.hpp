// What dense and sparse calls bind alike: their rows, their schedule and their workspace.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>

#include "gpu/kernel.hpp"
#include "gpu/tensor_map.hpp"
#include "mla/params.hpp"
#include "ops/mla/attention.hpp"
#include "ops/mla/cache_layouts.hpp"

namespace ridgeline::ops::mla {

using runtime::stride_bytes;

/// The extents of a `QueryTensor`.
struct RowExtents {
  std::int64_t requests = 0;
  std::int64_t tokens = 0;
  std::int64_t heads = 0;
};

template <class Element>
device::RowTensor row_tensor(const QueryTensor<Element>& tensor, RowExtents extents, int element_bytes) {
  return {runtime::writable_bytes(tensor.data), stride_bytes(tensor.request_stride, extents.requests, element_bytes),
          stride_bytes(tensor.token_stride, extents.tokens, element_bytes),
          stride_bytes(tensor.head_stride, extents.heads, element_bytes)};
}

/// The queries, their scale and the outputs.
template <class Call>
void bind_rows(device::Params& params, const Call& call, RowExtents extents, int latent) {
  const int bytes = q_element_bytes(call.dtype);
  params.q_type = call.dtype == DataType::bf16   ? device::QueryType::bf16
                  : call.dtype == DataType::fp16 ? device::QueryType::fp16
                                                 : device::QueryType::e4m3;
  params.q = row_tensor(call.q, extents, bytes);
  params.q_rope = row_tensor(call.q_rope.data != nullptr ? call.q_rope : call.q, extents, bytes);
  if (call.q_rope.data == nullptr) params.q_rope.data += std::ptrdiff_t{latent} * bytes;
  params.out = row_tensor(call.out, extents, 2);
  params.lse = row_tensor(call.lse, extents, sizeof(float));
  params.empty_lse = call.empty_lse;
  const double scale = call.softmax_scale ? *call.softmax_scale : 1 / std::sqrt(latent + call.rope);
  params.log2_scale = static_cast<float>(scale * std::numbers::log2e);
}

/// A plan, applied to one call of its class.
struct SizedPlan {
  const plan::Prepared& prepared;
  const DecodeTiling& tiling;
  DecodeLayout layout;
  Chain chain;
  std::size_t decode = 0;  ///< Its decode kernel is this launch of the plan, and its merge the next.

  void bind(device::Params& params, Workspace workspace) const {
    params.constant_batch = chain.constant_batch;
    params.schedule = layout.schedule;
    params.block_rows = tiling.kernel.rows;
    params.paced = tiling.paced;
    params.work_tile_rows = sm90::Divisor::of(tiling.team * tiling.kernel.rows);
    params.slots = static_cast<std::int32_t>(layout.schedule.slots(layout.wave));
    // Two blocks read a token at so nearly the same time that L2 need not keep it.
    const bool read_once = tiling.team <= 2 && layout.schedule.max_work_tiles == params.kv_heads.value;
    params.cache_policy = read_once ? device::kEvictFirst : device::kEvictNormal;
    auto* const scratch = static_cast<char*>(workspace.data);
    params.notes = reinterpret_cast<device::MergeNote*>(scratch);
    params.partial_scales = reinterpret_cast<device::PartialScale*>(scratch + layout.scales_offset);
    params.partials = scratch + layout.partials_offset;
  }

  /// Launches both kernels for each wave of requests. Before each, `skip` drops the requests of the one before.
  template <class Params, class Skip>
  void launch(std::int32_t requests, Params& params, const gpu::TensorMap& map, Stream stream, Skip skip) const {
    gpu::LaunchShape merge = prepared.plan.launches[decode + 1].shape;
    for (std::int32_t left = requests; left > 0; left -= params.batch) {
      skip(params.batch);
      params.batch = std::min(left, layout.wave);
      merge.grid.x = layout.merge_jobs(params.batch);
      gpu::launch(prepared.kernels[decode], prepared.plan.launches[decode].shape, stream, params, map);
      if (chain.merge != nullptr) {
        (*chain.merge)(params);
      } else {
        gpu::launch(prepared.kernels[decode + 1], merge, stream, params);
      }
    }
  }
};

}  // namespace ridgeline::ops::mla
