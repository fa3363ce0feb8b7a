// A paged cache in a list of operands.
#pragma once

#include <optional>
#include <string_view>

#include "ridgeline/mla.hpp"
#include "runtime/operands.hpp"

namespace ridgeline::ops::mla {

/// What a Python caller says of a cache's layout.
struct LayoutHint {
  std::string_view argument{};
  std::optional<std::string_view> given{};
  std::optional<CacheLayout> beside{};  ///< for a second cache, the first one's layout
};

/// The tensor whose type and width the cache's tokens stand for.
struct CacheValues {
  std::string_view name;
  DataType dtype;
  std::int32_t width;
};

/// In Python a cache is [pages, page_size, kv_heads, width], with or without the heads. Its layout follows from its
/// type and width, and from operands that may come later in the list.
class CacheOperand {
 public:
  CacheOperand(runtime::Operands& visitor, runtime::Name name, runtime::Access access, PagedCache& cache,
               runtime::Extent kv_heads, const CacheValues& values, unsigned traits = 0);

  /// Sets the layout of a cache that has just been bound. One whose type and width fit several must be named.
  void bind_layout(const CacheValues& values, const LayoutHint& hint = {}) const;

 private:
  [[nodiscard]] CacheLayout find_layout(const CacheValues& values, const LayoutHint& hint) const;

  const runtime::Refuser* refuse_;
  std::string_view name_;
  PagedCache* cache_;
  DataType dtype_ = DataType::uint8;
  std::int32_t width_ = 0;
  bool is_bound_ = false;
};

inline constexpr runtime::Name kCacheScale{"cache_scale", "cache.scale"};

/// Lists an optional fp32 tensor of one element.
void list_scale(runtime::Operands& visitor, runtime::Name name, const float*& scale);

/// Refuses a scale on any layout but fp8, and with `is_required` an fp8 cache without one.
void check_cache_scale(const PagedCache& cache, runtime::Name name, bool is_required, const runtime::Refuser& refuse);

}  // namespace ridgeline::ops::mla
