// The indexer's cache as an operand, and the rules that its ops share.
#pragma once

#include <array>
#include <bit>
#include <limits>

#include "indexer/params.hpp"
#include "ridgeline/indexer.hpp"
#include "runtime/operands.hpp"

namespace ridgeline::ops::indexer {

namespace kernels = ridgeline::indexer;

inline void list_cache(runtime::Operands& v, IndexCache& cache, runtime::Access access, runtime::Name name = "cache",
                       unsigned traits = 0) {
  using enum DataType;
  DataType type = uint8;
  const auto axes = std::to_array<runtime::Axis>({{"pages", cache.pages, &cache.page_stride},
                                                  {"page_size", cache.page_size},
                                                  {"heads", std::int64_t{1}, nullptr, runtime::Form::droppable},
                                                  {"bytes", std::int64_t{kernels::kTokenBytes}}});
  v.tensor({name, access, cache.data, {type, {uint8, int8, e4m3}}, axes, traits | runtime::kForward});
}

inline void check_heads(std::int32_t heads, const runtime::Refuser& refuse) {
  if (heads != 32 && heads != 64) refuse("q has {} heads; it must have 32 or 64.", heads);
}

inline void check_cache(const IndexCache& cache, const runtime::Refuser& refuse) {
  constexpr std::int32_t kMaxPageSize = 1 << 20;
  if (cache.page_size < 1 || cache.page_size > kMaxPageSize)
    refuse("cache has pages of {} tokens; that must be from 1 to 2^20.", cache.page_size);
  if (std::int64_t{cache.pages} * cache.page_size > std::numeric_limits<std::int32_t>::max())
    refuse("cache has {} pages of {} tokens; it must have fewer than 2^31 slots.", cache.pages, cache.page_size);
}

inline kernels::Cache cache_of(const IndexCache& cache) {
  return {runtime::writable_bytes(cache.data), runtime::stride_bytes(cache.page_stride, cache.pages, 1), cache.pages,
          sm90::Divisor::of(cache.page_size)};
}

/// The largest power of two that divides the address of every page.
inline std::uintptr_t alignment_of(const IndexCache& cache) {
  const auto bits =
      std::bit_cast<std::uintptr_t>(cache.data) | static_cast<std::uintptr_t>(cache_of(cache).page_stride);
  return bits & -bits;
}

inline void check_alignment(const IndexCache& cache, const runtime::Refuser& refuse) {
  if (cache.pages > 0 && alignment_of(cache) < sizeof(float))
    refuse("cache has pages that do not start at multiples of 4 bytes; its scales must be aligned. Pass a copy.");
}

}  // namespace ridgeline::ops::indexer
