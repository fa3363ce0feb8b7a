// What the host knows of each cache layout.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "attention/formats.hpp"
#include "ridgeline/mla.hpp"

namespace ridgeline::ops::mla {

using ridgeline::mla::formats::Encoding;

struct LayoutInfo {
  std::string_view name;  ///< in Python and in the commands
  std::string_view enumerator;
  std::string_view contents;
  Encoding encoding;
  CacheLayout family;  ///< Layouts of one family are read by one kernel.
  // The rest is for layouts whose tokens carry their own scales, and so have one size.
  int width = 0;  ///< in values
  int token_bytes = 0;
  int scales_offset = 0;
  bool page_scales = false;  ///< A page holds all its rows, and then all their scales.

  [[nodiscard]] constexpr bool scaled() const { return width > 0; }
};

template <class Format>
constexpr LayoutInfo scaled_layout(LayoutInfo info, bool page_scales = false) {
  info.width = Format::kWidth;
  info.token_bytes = Format::kBytes;
  info.scales_offset = Format::kScales;
  info.page_scales = page_scales;
  return info;
}

/// In the order of `CacheLayout`.
inline constexpr auto kLayouts = [] {
  namespace formats = ridgeline::mla::formats;
  using enum CacheLayout;
  return std::array{
      LayoutInfo{"plain", "plain", "the values of q's type", Encoding::plain, plain},
      LayoutInfo{"fp8", "fp8", "e4m3 under one scale", Encoding::fp8, fp8},
      scaled_layout<formats::V32>(
          {"v3.2", "deepseek_v32", "512 e4m3, 4 fp32 scales, 64 bf16", Encoding::v32, deepseek_v32}),
      scaled_layout<formats::V4>(
          {"v4", "deepseek_v4", "448 e4m3, 64 bf16; ue8m0 scales at the page's end", Encoding::v4, deepseek_v4}, true),
      scaled_layout<formats::V41>(
          {"v4.1", "deepseek_v41", "512 e4m3, then 16 ue8m0 scales", Encoding::v41, deepseek_v41}),
      scaled_layout<formats::V41Fp4>(
          {"v4.1-fp4", "deepseek_v41_fp4", "512 e2m1, then 32 e4m3 scales", Encoding::v41_fp4, deepseek_v41}),
      scaled_layout<formats::V32NoRope>({"v3.2-no-rope", "deepseek_v32_no_rope", "512 e4m3, then 4 fp32 scales",
                                         Encoding::v32_no_rope, deepseek_v32_no_rope}),
      scaled_layout<formats::V41>({"v4.1-page-scales", "deepseek_v41_page_scales",
                                   "512 e4m3; ue8m0 scales at the page's end", Encoding::v41, deepseek_v41},
                                  true),
      scaled_layout<formats::V41Fp4>({"v4.1-fp4-page-scales", "deepseek_v41_fp4_page_scales",
                                      "512 e2m1; e4m3 scales at the page's end", Encoding::v41_fp4, deepseek_v41},
                                     true)};
}();

constexpr bool is_layout(CacheLayout layout) { return static_cast<std::size_t>(layout) < kLayouts.size(); }
constexpr const LayoutInfo& info_of(CacheLayout layout) { return kLayouts.at(static_cast<std::size_t>(layout)); }
constexpr CacheLayout layout_of(const LayoutInfo& info) { return static_cast<CacheLayout>(&info - kLayouts.data()); }
constexpr std::string_view name_of(CacheLayout layout) { return info_of(layout).name; }
constexpr CacheLayout family_of(CacheLayout layout) { return info_of(layout).family; }

/// Null for any other layout.
constexpr const LayoutInfo* find_scaled(CacheLayout layout) {
  return is_layout(layout) && info_of(layout).scaled() ? &info_of(layout) : nullptr;
}

constexpr int q_element_bytes(DataType dtype) { return dtype == DataType::e4m3 ? 1 : 2; }
constexpr int cache_element_bytes(CacheLayout layout) { return layout == CacheLayout::plain ? 2 : 1; }

/// Of one KV head of one token of `width` values.
constexpr int token_bytes(CacheLayout layout, int width) {
  const auto* const scaled = find_scaled(layout);
  return scaled != nullptr ? scaled->token_bytes : width * cache_element_bytes(layout);
}

/// From one token's values to the next one's, in elements. A page that ends in its scales is always packed.
constexpr std::int64_t row_stride(const PagedCache& cache) {
  const LayoutInfo& info = info_of(cache.layout);
  return info.page_scales ? info.scales_offset : cache.token_stride;
}

/// The scales of a page's token `t` lie `offset + t * stride` bytes into the page.
struct ScalePlaces {
  std::int64_t offset;
  std::int64_t stride;
};

constexpr ScalePlaces scale_places(const PagedCache& cache) {
  const LayoutInfo& info = info_of(cache.layout);
  if (!info.page_scales) return {info.scales_offset, cache.token_stride};
  return {std::int64_t{cache.page_size} * info.scales_offset, info.token_bytes - info.scales_offset};
}

}  // namespace ridgeline::ops::mla
