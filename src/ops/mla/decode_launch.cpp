// Binds a dense call to its kernels.
#include <algorithm>
#include <cstdint>

#include "ops/mla/decode.hpp"
#include "ops/mla/launch_parts.hpp"

namespace ridgeline::ops::mla {
namespace {

using sm90::Divisor;

void bind_queries(device::Params& params, const DecodeCall& call) {
  params.q_starts = call.q_starts;
  params.q_len = call.q_len;
  params.q_tokens = call.q_tokens;
  params.kv_heads = Divisor::of(call.kv_heads);
  params.heads_per_kv = Divisor::of(call.heads / call.kv_heads);
  params.q_scale = call.dtype == DataType::e4m3 ? call.q_scale : nullptr;
  const bool packed = call.q_starts != nullptr;
  bind_rows(params, call, {packed ? 1 : call.batch, packed ? call.q_tokens : call.q_len, call.heads}, call.latent);
}

void bind_cache(device::Params& params, const MlaDecode& call) {
  const PagedCache& cache = call.cache;
  const int bytes = cache_element_bytes(cache.layout);
  params.lengths = call.lengths;
  params.max_length = max_length(call);
  params.table = call.table.data;
  params.table_stride = stride_bytes(call.table.stride, call.batch, 1);
  params.cache = static_cast<const char*>(cache.data);
  params.pages = static_cast<std::uint32_t>(cache.pages);
  params.page_size = Divisor::of(cache.page_size);
  params.page_stride = stride_bytes(cache.page_stride, cache.pages, bytes);
  params.token_stride = stride_bytes(cache.token_stride, cache.pages > 0 ? cache.page_size : 0, bytes);
  params.head_stride = stride_bytes(cache.head_stride, cache.pages > 0 ? call.kv_heads : 0, bytes);
  params.cache_scale = cache.scale;
}

void bind_mask(device::Params& params, const MlaDecode& call) {
  params.causal = call.causal == true;
  if (params.causal && call.shard.world_size > 1) {
    params.shards = Divisor::of(call.shard.world_size);
    params.later_shards = call.shard.world_size - 1 - call.shard.rank;
    params.total_lengths = call.shard.total_lengths;
  }
}

// Drops the first `requests` requests.
void skip(device::Params& params, std::int32_t requests) {
  params.lengths += requests;
  if (params.table != nullptr) params.table += requests * params.table_stride;
  if (params.q_starts != nullptr) params.q_starts += requests;
  if (params.total_lengths != nullptr) params.total_lengths += requests;
  for (device::RowTensor* tensor : {&params.q, &params.q_rope, &params.out, &params.lse}) {
    if (tensor->data != nullptr) tensor->data += requests * tensor->request_stride;
  }
}

// See TmaSource in kernels/attention/paged_sources.cuh.
gpu::TensorMap cache_map(const device::Params& params, const device::Tiling& kernel) {
  const auto wide = [](auto value) { return static_cast<std::uint64_t>(value); };
  const auto atoms = static_cast<std::uint32_t>(kernel.atoms());
  // An empty pool has no address to describe. The kernel never asks for a page of it, so the workspace stands in.
  const void* const base = params.pages > 0 ? static_cast<const void*>(params.cache) : params.notes;
  return gpu::encode_tensor_map({.base = base,
                                 .rank = 5,
                                 .extents = {device::kAtomColumns, wide(params.page_size.value), atoms,
                                             wide(params.kv_heads.value), std::max(params.pages, 1U)},
                                 .stride_bytes = {0, wide(params.token_stride), wide(2 * device::kAtomColumns),
                                                  wide(params.head_stride), wide(params.page_stride)},
                                 .box = {device::kAtomColumns, device::kAtomRows, atoms, 1, 1},
                                 .swizzle = gpu::Swizzle::bytes_128});
}

}  // namespace

void DecodeOp::launch(const Call& call, const ReadyAttention& ready, const runtime::Allocator& allocate,
                      Stream stream) {
  if (call.checks_indices) check_indices(call, stream);
  const SizedPlan sized{ready.prepared, ready.tiling, ready.layout_for(call), call.chain};
  device::Params params{};
  bind_queries(params, call);
  bind_cache(params, call);
  bind_mask(params, call);
  params.log_of_2 = std::numbers::ln2_v<float>;
  sized.bind(params, allocate(sized.layout.bytes));
  const device::Tiling& kernel = ready.tiling.kernel;
  const gpu::TensorMap map = kernel.source == device::Source::tma ? cache_map(params, kernel) : gpu::TensorMap{};
  sized.launch(call.batch, params, map, stream, [&](std::int32_t done) { skip(params, done); });
}

}  // namespace ridgeline::ops::mla
