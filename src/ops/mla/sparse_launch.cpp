// Binds a sparse call to its kernels.
#include "ops/mla/launch_parts.hpp"
#include "ops/mla/sparse.hpp"

namespace ridgeline::ops::mla {
namespace {

using sm90::Divisor;

device::QueryCounts counts_of(const QueryIntegers& integers, const MlaSparse& call) {
  return {integers.data, stride_bytes(integers.request_stride, call.batch, 1),
          stride_bytes(integers.token_stride, call.q_len, 1)};
}

device::SlotList list_of(const Selection& selection, const MlaSparse& call) {
  constexpr std::int64_t kIndices = std::int64_t{1} << 31U;
  if (selection.topk == 0) return {};
  const PagedCache& cache = selection.cache;
  const int bytes = cache_element_bytes(cache.layout);
  const std::int64_t row = row_stride(cache);
  const ScalePlaces scales = scale_places(cache);
  return {.lengths = counts_of(selection.lengths, call),
          .topk = selection.topk,
          .slots = static_cast<std::uint32_t>(std::min(std::min(cache.pages, kIndices) * cache.page_size, kIndices)),
          .indices = counts_of(selection.indices, call),
          .cache = static_cast<const char*>(cache.data),
          .page_stride = stride_bytes(cache.page_stride, cache.pages, bytes),
          .token_stride = stride_bytes(row, cache.pages > 0 ? cache.page_size : 0, bytes),
          .page_size = Divisor::of(cache.page_size),
          .scale_gap = static_cast<std::uint32_t>(scales.offset - info_of(cache.layout).scales_offset),
          .scale_gap_step = static_cast<std::uint32_t>(row - scales.stride),
          .fp4 = info_of(cache.layout).encoding == Encoding::v41_fp4};
}

}  // namespace

void SparseOp::launch(const Call& call, const ReadyAttention& ready, const runtime::Allocator& allocate,
                      Stream stream) {
  const DecodeShape shape(call);
  const SizedPlan sized{ready, ready.layout_for(shape), call.chain};
  const Workspace workspace = allocate(sized.layout.bytes);
  const RowExtents extents{call.batch, call.q_len, call.heads};

  device::SparseParams params{};
  params.heads_per_kv = Divisor::of(call.heads);
  params.request_queries = Divisor::of(call.q_len);
  params.lists[0] = list_of(call.selection, call);
  params.lists[1] = list_of(call.extra, call);
  params.sink = call.sink;
  params.log_of_2 = call.base_2 ? 1 : std::numbers::ln2_v<float>;
  params.max_logits = row_tensor(call.max_logits, extents, sizeof(float));
  params.partial_max = reinterpret_cast<float*>(static_cast<char*>(workspace.data) + sized.layout.max_offset);
  bind_rows(params, call, extents, kSparseLatent);
  sized.bind(params, workspace);
  if (call.q_len > 1) params.cache_policy = device::kEvictNormal;  // A request's query tokens select many of the same.
  sized.launch(shape.requests, params, {}, stream, [&](std::int32_t done) { params.first_query += done; });
}

}  // namespace ridgeline::ops::mla
