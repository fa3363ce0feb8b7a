#include "ops/mla/append.hpp"

#include "ops/mla/cache_layouts.hpp"
#include "ops/mla/cache_operand.hpp"
#include "ops/row_kernel.hpp"

namespace ridgeline {
namespace ops::mla {
namespace {

struct AppendOp : RowKernel {
  struct Call : MlaAppend {
    std::optional<std::string_view> layout{};
  };
  static constexpr std::string_view kName = "mla_append";

  static void operands(Call& c, runtime::Operands& v) {
    using enum DataType;
    const auto list = [&](runtime::Name name, NewTokens& tokens, runtime::Types types, runtime::Extent width,
                          unsigned traits) {
      return v.in(name, tokens.data, types,
                  {{"tokens", c.tokens, &tokens.token_stride},
                   {"kv_heads", c.kv_heads, &tokens.head_stride, runtime::Form::droppable},
                   {"width", width}},
                  traits | runtime::kVectors);
    };
    const CacheOperand cache(v, "cache", runtime::Access::update, c.cache, c.kv_heads, {"kv", c.dtype, c.width});
    DataType slot_type = c.wide_slots ? int64 : int32;
    v.in("slots", c.slots, {slot_type, {int32, int64}}, {{"tokens", c.tokens}});
    c.wide_slots = slot_type == int64;
    std::int32_t kv_width = c.width - c.rope;
    list("kv", c.kv, {c.dtype, {bf16, fp16}}, runtime::Extent::any(kv_width), 0);
    list("kv_rope", c.kv_rope, c.dtype, c.rope, c.rope == 0 ? runtime::kOptional : 0);
    c.width = kv_width + c.rope;
    list_scale(v, kCacheScale, c.cache.scale);
    v.defaults_follow();
    v.scalar("layout", c.layout);
    cache.bind_layout({"kv", c.dtype, c.width}, {"layout", c.layout});
  }

  static void check(const Call& c, const runtime::Refuser& refuse) {
    refuse.unless_at_least("kv_heads", c.kv_heads, 1);
    refuse.unless_at_least("rope", c.rope, 0);
    refuse.unless_multiple("rope", c.rope, state::kChunkValues);
    refuse.unless_multiple("width", c.width, state::kChunkValues);
    refuse.unless_at_least("width", c.width, std::int64_t{c.rope} + state::kChunkValues);
    refuse.unless_at_least("cache.page_size", c.cache.page_size, 1);
    if (!is_layout(c.cache.layout))
      refuse("cache.layout is {}, which is no CacheLayout.", static_cast<int>(c.cache.layout));
    const LayoutInfo& info = info_of(c.cache.layout);
    if (info.scaled() && c.width != info.width) {
      refuse("width is {}; the {} layout needs {}.", c.width, info.enumerator, info.width);
    }
    if (info.page_scales && c.kv_heads != 1)
      refuse("kv_heads is {}; the {} layout has 1.", c.kv_heads, info.enumerator);
  }

  static void check_tensors(const Call& c, const runtime::Refuser& refuse) {
    check_cache_scale(c.cache, kCacheScale, /*is_required=*/true, refuse);
  }

  static bool is_empty(const Call& c) { return c.tokens == 0 || c.cache.pages == 0; }

  static std::vector<compile::Variant> shipped() { return {{"mla/append.cuh", "ridgeline::mla::state::append"}}; }

  static plan::Plan plan(const Call& c, const plan::Tiling& /*tiling*/, const arch::Card& /*card*/) {
    return {{}, {{shipped().front(), shape_for(std::int64_t{c.tokens} * c.kv_heads)}}};
  }

  static void launch(const Call& c, gpu::Kernel kernel, const runtime::Allocator& /*allocate*/, Stream stream) {
    const state::AppendParams params = append_params(c);
    gpu::launch(kernel, shape_for(params.rows), stream, params);
  }
};

const runtime::Runtime<AppendOp> kAppend;

}  // namespace

state::AppendParams append_params(const MlaAppend& c) {
  using runtime::stride_bytes;
  const auto rows_of = [&](const NewTokens& tokens) {
    return state::TokenRows{static_cast<const char*>(tokens.data), stride_bytes(tokens.token_stride, c.tokens, 2),
                            stride_bytes(tokens.head_stride, c.kv_heads, 2)};
  };
  const PagedCache& cache = c.cache;
  const int bytes = cache_element_bytes(cache.layout);
  return {.kv = rows_of(c.kv),
          .kv_rope = c.rope > 0 ? rows_of(c.kv_rope) : state::TokenRows{},
          .slots = c.slots,
          .scale = cache.scale,
          .cache = writable_bytes(cache.data),
          .page_stride = stride_bytes(cache.page_stride, cache.pages, bytes),
          .token_stride = stride_bytes(row_stride(cache), cache.page_size, bytes),
          .head_stride = stride_bytes(cache.head_stride, c.kv_heads, bytes),
          .scales_offset = scale_places(cache).offset,
          .scales_stride = scale_places(cache).stride,
          .pages = cache.pages,
          .rows = std::int64_t{c.tokens} * c.kv_heads,
          .page_size = cache.page_size,
          .kv_heads = c.kv_heads,
          .chunks = c.width / state::kChunkValues,
          .kv_chunks = (c.width - c.rope) / state::kChunkValues,
          .encoding = info_of(cache.layout).encoding,
          .wide_slots = c.wide_slots,
          .fp16 = c.dtype == DataType::fp16};
}

}  // namespace ops::mla

void mla_append(const MlaAppend& call, Stream stream) {
  runtime::Runtime<ops::mla::AppendOp>::enqueue({call}, {}, stream);
}

}  // namespace ridgeline
