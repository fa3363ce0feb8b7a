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

void bind_plan(device::SparseParams& params, const SparseCall& call, const SizedPlan& sized, Workspace workspace) {
  sized.bind(params, workspace);
  params.partial_max = reinterpret_cast<float*>(static_cast<char*>(workspace.data) + sized.layout.max_offset);
  if (call.q_len > 1) params.cache_policy = device::kEvictNormal;  // A request's query tokens select many of the same.
}

/// Launches the schedule's requests from `first` to `end`.
void launch_requests(device::SparseParams params, const SizedPlan& sized, std::int32_t first, std::int32_t end,
                     Stream stream) {
  params.first_query = first;
  sized.launch(end - first, params, {}, stream, [&](std::int32_t done) { params.first_query += done; });
}

/// See united.hpp. `apart` are the parameters for the query tokens one by one.
void launch_both_ways(const SparseCall& call, const ReadyAttention& ready, device::SparseParams apart,
                      const runtime::Allocator& allocate, Stream stream) {
  const DecodeShape shape(call);
  const int group = ready.tiling.group;
  const UnitedLayout layout = ready.united_layout_for(shape);
  const Workspace workspace = allocate(layout.bytes);
  const auto at = [&](std::size_t offset) {
    return static_cast<std::int32_t*>(workspace.data) + offset / sizeof(std::int32_t);
  };
  const int member_threads = device::kUniteThreads / device::kWarp / group * device::kWarp;
  device::UniteParams unite{.list = apart.lists[0],
                            .member_threads = Divisor::of(member_threads),
                            .turns = sm90::ceil_div(call.selection.topk, member_threads),
                            .request_groups = Divisor::of(layout.request_groups),
                            .group_queries = group,
                            .q_len = call.q_len,
                            .most_share = most_united_share(ready.tiling),
                            .is_united = at(layout.choice_offset),
                            .lengths = at(layout.lengths_offset),
                            .lists = reinterpret_cast<std::uint32_t*>(at(layout.lists_offset))};
  apart.is_united = unite.is_united;
  device::SparseParams united = apart;
  united.request_queries = unite.request_groups;
  united.group_queries = group;
  united.q_len = call.q_len;
  united.lists[0].topk = group * call.selection.topk;

  const DecodeTiling tiling = united_tiling(shape.kind);
  const SizedPlan united_plan{ready.prepared, tiling, layout.attention, {}, kUnitedDecode};
  const SizedPlan apart_plan{ready.prepared, ready.tiling, ready.layout_for(shape), {}};
  bind_plan(united, call, united_plan, workspace);
  bind_plan(apart, call, apart_plan, workspace);
  const auto first_query = [&](std::int32_t index) {
    return index / layout.request_groups * call.q_len + index % layout.request_groups * group;
  };
  for (std::int32_t first = 0; first < layout.groups; first += unite.groups) {
    unite.first_group = first;
    unite.groups = std::min(layout.groups - first, layout.attention.wave);
    // The workspace starts with group `first`.
    const auto of_groups = [&](std::size_t offset, std::int64_t stride) {
      return device::QueryCounts{at(offset) - first * stride, layout.request_groups * stride, stride};
    };
    united.lists[0].lengths = of_groups(layout.lengths_offset, 1);
    united.lists[0].indices = of_groups(layout.lists_offset, united.lists[0].topk);
    gpu::launch(ready.prepared.kernels[kUnite], ready.prepared.plan.launches[kUnite].shape, stream, unite);
    launch_requests(united, united_plan, first, first + unite.groups, stream);
    launch_requests(apart, apart_plan, first_query(first), first_query(first + unite.groups), stream);
  }
}

}  // namespace

void SparseOp::launch(const Call& call, const ReadyAttention& ready, const runtime::Allocator& allocate,
                      Stream stream) {
  const RowExtents extents{call.batch, call.q_len, call.heads};
  device::SparseParams params{};
  params.heads_per_kv = Divisor::of(call.heads);
  params.request_queries = Divisor::of(call.q_len);
  params.lists[0] = list_of(call.selection, call);
  params.lists[1] = list_of(call.extra, call);
  params.sink = call.sink;
  params.log_of_2 = call.base_2 ? 1 : std::numbers::ln2_v<float>;
  params.max_logits = row_tensor(call.max_logits, extents, sizeof(float));
  bind_rows(params, call, extents, kSparseLatent);
  const bool can_unite = call.selection.topk > 0 && call.extra.topk == 0 && call.chain.merge == nullptr &&
                         params.lists[0].slots <= device::kUnitedSlotMask;
  const DecodeShape shape(call);
  if (ready.tiling.group > 1 && can_unite &&
      (!call.workspace_bytes || *call.workspace_bytes >= ready.united_layout_for(shape).bytes)) {
    return launch_both_ways(call, ready, params, allocate, stream);
  }

  const SizedPlan sized{ready.prepared, ready.tiling, ready.layout_for(shape), call.chain};
  bind_plan(params, call, sized, allocate(sized.layout.bytes));
  launch_requests(params, sized, 0, shape.requests, stream);
}

}  // namespace ridgeline::ops::mla
