#include "ops/mla/cache_operand.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <vector>

#include "base/text.hpp"
#include "ops/mla/cache_layouts.hpp"

namespace ridgeline::ops::mla {

using runtime::Axis;

namespace {

/// Whether the caller means `info`, which fits the cache's type and width.
bool is_meant(const LayoutInfo& info, const LayoutHint& hint, const auto& fits_alone) {
  if (hint.beside) {
    const LayoutInfo& first = info_of(*hint.beside);
    return info.family == first.family && info.page_scales == first.page_scales;
  }
  return hint.given ? info.name == *hint.given : fits_alone();
}

}  // namespace

CacheOperand::CacheOperand(runtime::Operands& visitor, runtime::Name name, runtime::Access access, PagedCache& cache,
                           runtime::Extent kv_heads, const CacheValues& values, unsigned traits)
    : refuse_(&visitor.refuse), name_(name.python), cache_(&cache) {
  const auto list = [&](runtime::Types types, runtime::Operands::Axes axes) {
    return visitor.tensor({name, access, cache.data, types, axes, traits | runtime::kVectors | runtime::kForward});
  };
  const Axis pages{"pages", cache.pages, &cache.page_stride};
  const Axis tokens{"page_size", cache.page_size, &cache.token_stride};
  const Axis heads{"kv_heads", kv_heads, &cache.head_stride, runtime::Form::droppable};
  if (visitor.is_binding()) {
    is_bound_ = list(runtime::Types::any(dtype_), {pages, tokens, heads, {"width", runtime::Extent::any(width_)}});
  } else if (const LayoutInfo* const scaled = find_scaled(cache.layout); scaled != nullptr && scaled->page_scales) {
    list(DataType::uint8, {pages, {"bytes", std::int64_t{cache.page_size} * scaled->token_bytes}});
  } else {
    list(cache.layout == CacheLayout::plain ? values.dtype : DataType::uint8,
         {pages, tokens, heads, {"width", scaled != nullptr ? scaled->token_bytes : values.width}});
  }
}

void CacheOperand::bind_layout(const CacheValues& values, const LayoutHint& hint) const {
  if (!is_bound_) return;
  cache_->layout = find_layout(values, hint);
  // The tensor's rows are then not the tokens': it only gives each page its size.
  if (info_of(cache_->layout).page_scales && cache_->pages > 0 && cache_->page_size > 1 &&
      cache_->token_stride != width_) {
    (*refuse_)("{} has its scales at the end of each page, so each page must be contiguous.", name_);
  }
}

CacheLayout CacheOperand::find_layout(const CacheValues& values, const LayoutHint& hint) const {
  using enum DataType;
  const runtime::Refuser& refuse = *refuse_;
  DataType type = dtype_;
  if (const runtime::Types types(type, {values.dtype, e4m3, int8, uint8}); !types.allows(type)) {
    types.refuse(refuse, name_, type);
  }
  const bool is_plain = type == bf16 || type == fp16;
  const auto fits = [&](const LayoutInfo& info) {
    if (is_plain != (info.family == CacheLayout::plain)) return false;
    return info.scaled() ? info.width == values.width && info.token_bytes == width_ : values.width == width_;
  };
  for (const LayoutInfo& info : kLayouts) {
    if (fits(info) && is_meant(info, hint, [&] { return std::ranges::count_if(kLayouts, fits) == 1; }))
      return layout_of(info);
  }

  std::vector<std::string> fitting;
  std::set<int> sizes;
  for (const LayoutInfo& info : kLayouts) {
    if (fits(info)) fitting.push_back(fmt::format("'{}' ({})", info.name, info.contents));
    if (info.width == values.width) sizes.insert(info.token_bytes);
  }
  if (fitting.empty()) {
    refuse("{} is {} wide; it must be {} wide, like {}{}.", name_, width_, values.width, values.name,
           sizes.empty() ? "" : fmt::format(", or hold DeepSeek's tokens of {} bytes", fmt::join(sizes, " or ")));
  }
  const std::string choices = fmt::format("{}", fmt::join(fitting, " or "));
  if (hint.beside) {
    refuse("{} can only be {}, and the first cache is '{}'. Make two calls, and merge their results.", name_, choices,
           name_of(*hint.beside));
  }
  if (hint.given) refuse("{} is {}; {} can only be {}.", hint.argument, base::in_quotes(*hint.given), name_, choices);
  refuse("{} has tokens of {} bytes, as several layouts do. Set {} to {}.", name_, width_,
         hint.argument.empty() ? "the layout of a sparse call" : hint.argument, choices);
}

void list_scale(runtime::Operands& visitor, runtime::Name name, const float*& scale) {
  visitor.in(name, scale, DataType::fp32, {{"elements", 1, nullptr, runtime::Form::flattened}}, runtime::kOptional);
}

void check_cache_scale(const PagedCache& cache, runtime::Name name, bool is_required, const runtime::Refuser& refuse) {
  if (cache.layout != CacheLayout::fp8 && cache.scale != nullptr) {
    refuse("{} is given, but only an fp8 cache has one scale. Leave it out.", refuse.name(name));
  }
  if (cache.layout == CacheLayout::fp8 && cache.scale == nullptr && is_required) {
    refuse("{} is missing, and an fp8 cache needs it. Pass the model's in fp32, even if it is 1.", refuse.name(name));
  }
}

}  // namespace ridgeline::ops::mla
