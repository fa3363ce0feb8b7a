#include "ops/mla/append.hpp"

#include <fmt/format.h>

#include "mla/state_params.hpp"
#include "ops/mla/cache_layouts.hpp"
#include "ops/mla/state_launch.hpp"

namespace ridgeline::ops::mla {
namespace {

namespace state = ridgeline::mla::state;

void check_shape(const MlaAppend& call) {
  require_at_least("mla_append: tokens", call.tokens, 0);
  require_at_least("mla_append: kv_heads", call.kv_heads, 1);
  require_whole_chunks("mla_append: rope", call.rope);
  require_whole_chunks("mla_append: width", call.width);
  require_at_least("mla_append: width", call.width, std::int64_t{call.rope} + state::kChunkValues);
  require_16_bit("mla_append: dtype", call.dtype);
  require_at_least("mla_append: cache.pages", call.cache.pages, 0);
  require_at_least("mla_append: cache.page_size", call.cache.page_size, 1);
  if (!is_layout(call.cache.layout)) {
    throw InputError(
        fmt::format("mla_append: cache.layout is {}, which is no CacheLayout.", static_cast<int>(call.cache.layout)));
  }
  if (const ScaledLayout* const scaled = find_scaled(call.cache.layout);
      scaled != nullptr && call.width != scaled->width) {
    throw InputError(
        fmt::format("mla_append: width is {}; the {} layout needs {}.", call.width, scaled->enumerator, scaled->width));
  }
  if (const LayoutInfo& info = info_of(call.cache.layout); info.page_scales && call.kv_heads != 1) {
    throw InputError(fmt::format("mla_append: kv_heads is {}; the {} layout has 1.", call.kv_heads, info.enumerator));
  }
  if (call.cache.layout == CacheLayout::fp8 && call.cache.scale == nullptr && call.tokens > 0) {
    throw InputError("mla_append: cache.scale is null, and an fp8 cache needs it. Pass the model's, even if it is 1.");
  }
  if (call.cache.layout != CacheLayout::fp8 && call.cache.scale != nullptr) {
    throw InputError("mla_append: cache.scale is set, but the layout is not fp8. Leave it null.");
  }
}

state::TokenRows source_rows(std::string_view name, const NewTokens& tokens) {
  const state::TokenRows rows{static_cast<const char*>(tokens.data), tokens.token_stride * kHalfBytes,
                              tokens.head_stride * kHalfBytes};
  require_aligned(name, rows.data, {rows.token_stride, rows.head_stride});
  return rows;
}

state::AppendParams bind(const MlaAppend& call) {
  const PagedCache& cache = call.cache;
  const std::int64_t element_bytes = cache_element_bytes(cache.layout);
  const state::AppendParams params{
      .kv = source_rows("mla_append: kv", call.kv),
      .kv_rope = call.rope > 0 ? source_rows("mla_append: kv_rope", call.kv_rope) : state::TokenRows{},
      .slots = call.slots,
      .scale = cache.scale,
      .cache = static_cast<char*>(const_cast<void*>(cache.data)),
      .page_stride = cache.page_stride * element_bytes,
      .token_stride = row_stride(cache) * element_bytes,
      .head_stride = cache.head_stride * element_bytes,
      .scales_offset = scale_places(cache).offset,
      .scales_stride = scale_places(cache).stride,
      .pages = cache.pages,
      .rows = std::int64_t{call.tokens} * call.kv_heads,
      .page_size = cache.page_size,
      .kv_heads = call.kv_heads,
      .chunks = call.width / state::kChunkValues,
      .kv_chunks = (call.width - call.rope) / state::kChunkValues,
      .encoding = info_of(cache.layout).encoding,
      .wide_slots = call.wide_slots,
      .fp16 = call.dtype == DataType::fp16};
  require_aligned("mla_append: cache", cache.data, {params.page_stride, params.token_stride, params.head_stride});
  require_aligned("mla_append: slots", call.slots, {}, call.wide_slots ? alignof(std::int64_t) : alignof(std::int32_t));
  if (cache.scale != nullptr) require_aligned("mla_append: cache.scale", cache.scale, {}, alignof(float));
  return params;
}

}  // namespace

const compile::Variant& append_variant() {
  static const compile::Variant variant{.header = "mla/append.cuh", .kernel = "ridgeline::mla::state::append"};
  return variant;
}

void launch_append(const MlaAppend& call, Stream stream) {
  check_shape(call);
  if (call.tokens == 0 || call.cache.pages == 0) return;
  const state::AppendParams params = bind(call);
  gpu::launch(load_row_kernel("mla_append", append_variant()), row_launch_shape(params.rows), stream, params);
}

}  // namespace ridgeline::ops::mla
