#include "ops/prefill/launch.hpp"

#include <algorithm>
#include <numbers>

#include "gpu/tensor_map.hpp"

namespace ridgeline::ops::prefill {
namespace {

namespace kernels = ridgeline::prefill;
using kernels::Geometry, sm90::ceil_div;

constexpr int kElementBytes = 2;

/// The counters come first, then the partial results, then the mask.
struct Layout {
  std::int32_t counters;
  std::size_t partials_offset;
  std::size_t mask_offset;
  std::size_t bytes;

  Layout(const MlaPrefill& call, const Tiling& tiling, const Geometry& geometry)
      : counters(1 + geometry.slots * kernels::kConsumerWarps),
        partials_offset(sm90::round_up<std::size_t>(sizeof(std::int32_t) * counters, sm90::kChunkBytes)),
        mask_offset(partials_offset +
                    std::size_t{sm90::kChunkBytes} * sm90::kWarp * tiling.partial_chunks() * (counters - 1)),
        bytes(mask_offset) {
    const std::size_t tiles = std::max(ceil_div(call.k_tokens, tiling.block_n), 1);
    if (call.indices != nullptr) bytes += tiles * call.tokens * kernels::kMaskWords * sizeof(std::uint32_t);
  }
};

gpu::LaunchShape attend_shape(const Tiling& tiling, const Geometry& geometry) {
  return {.grid = {static_cast<std::uint32_t>(geometry.blocks)},
          .block = {kernels::kThreads},
          .shared_bytes = static_cast<std::size_t>(tiling.shared_bytes()),
          .dependent_launch = true};
}

gpu::LaunchShape prepare_shape(const MlaPrefill& call) {
  const std::int32_t blocks = call.indices != nullptr ? ceil_div(call.tokens, kernels::kMaskWarps) : 1;
  return {.grid = {static_cast<std::uint32_t>(std::max(blocks, 1))},
          .block = {kernels::kMaskWarps * sm90::kWarp},
          .dependent_launch = true};
}

/// One of `kernels::Maps`.
gpu::TensorMap map_of(TokenTensor<const void> tensor, std::int32_t tokens, std::int32_t heads, int width,
                      int box_rows) {
  const auto stride = [](std::int64_t elements, std::int32_t entries) {
    return static_cast<std::uint64_t>(runtime::stride_bytes(elements, entries, kElementBytes));
  };
  const auto extent = [](std::int32_t entries) { return static_cast<std::uint64_t>(std::max(entries, 1)); };
  const std::uint64_t token_stride = stride(tensor.token_stride, tokens);
  return gpu::encode_tensor_map({.base = tensor.data,
                                 .rank = 4,
                                 .extents = {extent(width), extent(tokens), extent(tokens), extent(heads)},
                                 .stride_bytes = {0, token_stride, token_stride, stride(tensor.head_stride, heads)},
                                 .box = {kernels::kBoxColumns, static_cast<std::uint32_t>(box_rows), 1, 1},
                                 .swizzle = gpu::Swizzle::bytes_128});
}

kernels::Maps<gpu::TensorMap> maps_of(const MlaPrefill& c, const Tiling& tiling) {
  const int nope = c.qk_width - kernels::kRope;
  // Without keys nothing is in bounds, and any address will do.
  const auto keys = [&](TokenTensor<const void> tensor, std::int32_t heads, int width) {
    return map_of(c.k_tokens > 0 ? tensor : TokenTensor<const void>{c.q.data}, c.k_tokens, heads, width,
                  tiling.block_n);
  };
  const auto* const own_rope = static_cast<const std::uint16_t*>(c.k.data) + (c.k_tokens > 0 ? nope : 0);
  return {map_of(c.q, c.tokens, c.heads, c.qk_width, kernels::kConsumerRows), keys(c.k, c.kv_heads, nope),
          c.k_rope != nullptr ? keys({c.k_rope, c.k_rope_stride}, 1, kernels::kRope)
                              : keys({own_rope, c.k.token_stride, c.k.head_stride}, c.kv_heads, kernels::kRope),
          keys(c.v, c.kv_heads, c.v_width)};
}

template <class Element, class Given>
kernels::Rows<Element> rows_of(const MlaPrefill& c, TokenTensor<Given> tensor) {
  return {static_cast<Element*>(tensor.data), runtime::stride_bytes(tensor.token_stride, c.tokens, 1),
          runtime::stride_bytes(tensor.head_stride, c.heads, 1)};
}

}  // namespace

kernels::Batch batch_of(const MlaPrefill& call) {
  return {attention::Ragged::of(call.cu_seqlens_q, call.batch, call.tokens),
          attention::Ragged::of(call.cu_seqlens_k, call.batch, call.k_tokens)};
}

Geometry geometry_of(const MlaPrefill& call, const Tiling& tiling, const arch::Card& card) {
  constexpr int kSlotsPerBlock = 8;
  constexpr int kFewestTilesToSplit = 4;
  // Data that all SMs read lies in both halves of L2.
  const std::size_t cached_bytes = card.l2_bytes * 2 / 5;
  return {.block_n = tiling.block_n,
          .heads = call.heads,
          .causal = call.causal,
          .blocks = card.sm_count,
          .slots = call.k_tokens < kFewestTilesToSplit * tiling.block_n ? 0 : kSlotsPerBlock * card.sm_count,
          .cached_tiles = static_cast<std::int32_t>(cached_bytes / (tiling.k_bytes() + tiling.v_bytes()))};
}

std::size_t workspace_bytes(const MlaPrefill& call, const Tiling& tiling, const arch::Card& card) {
  return Layout(call, tiling, geometry_of(call, tiling, card)).bytes;
}

plan::Plan make_plan(const MlaPrefill& call, const plan::Tiling& named, const arch::Card& card) {
  const Tiling tiling = tiling_of(PrefillClass::of(call), named);
  return {named,
          {{attend_variant(tiling), attend_shape(tiling, geometry_of(call, tiling, card)), true},
           {prepare_variant(call.indices != nullptr), prepare_shape(call)}},
          workspace_bytes(call, tiling, card)};
}

void launch(const MlaPrefill& c, const Ready& ready, const runtime::Allocator& allocate, Stream stream) {
  const Geometry geometry = geometry_of(c, ready.tiling, *ready.card);
  const Layout layout(c, ready.tiling, geometry);
  auto* const memory = static_cast<std::byte*>(allocate(layout.bytes).data);
  const kernels::Counters counters{reinterpret_cast<std::int32_t*>(memory), layout.counters};
  auto* const mask = c.indices != nullptr ? reinterpret_cast<std::uint32_t*>(memory + layout.mask_offset) : nullptr;
  const kernels::Maps<gpu::TensorMap> maps = maps_of(c, ready.tiling);
  if (mask != nullptr) {
    const kernels::MaskParams params{.batch = batch_of(c),
                                     .counters = counters,
                                     .causal = c.causal,
                                     .block_n = sm90::Divisor::of(ready.tiling.block_n),
                                     .indices = c.indices,
                                     .indices_stride = runtime::stride_bytes(c.indices_stride, c.tokens, 1),
                                     .topk = c.topk,
                                     .mask = mask};
    gpu::launch(ready.prepare, prepare_shape(c), stream, params);
  } else {
    gpu::launch(ready.prepare, prepare_shape(c), stream, counters);
  }
  const kernels::Params params{.batch = batch_of(c),
                               .geometry = geometry,
                               .scale = c.softmax_scale.value_or(0) * std::numbers::log2e_v<float>,
                               .heads_per_kv = sm90::Divisor::of(c.heads / c.kv_heads),
                               .shares_rope = c.k_rope != nullptr,
                               .mask = mask,
                               .out = rows_of<std::uint16_t>(c, c.out),
                               .lse = rows_of<float>(c, c.lse),
                               .earlier_out = rows_of<const std::uint16_t>(c, c.earlier_out),
                               .earlier_lse = rows_of<const float>(c, c.earlier_lse),
                               .counters = counters.data,
                               .partials = memory + layout.partials_offset};
  gpu::launch(ready.attend, attend_shape(ready.tiling, geometry), stream, params, maps);
}

}  // namespace ridgeline::ops::prefill
