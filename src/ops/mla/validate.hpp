// Which MLA decode calls are valid. A refusal is an InputError; a valid call allocates nothing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "ops/mla/cache_layouts.hpp"
#include "ops/mla/call_checks.hpp"
#include "ridgeline/mla.hpp"

namespace ridgeline::ops::mla {

inline constexpr CallChecks kDecodeChecks("mla_decode");

constexpr RowExtents row_extents(const MlaDecode& call) {
  return call.q_starts == nullptr ? RowExtents{call.batch, call.q_len, call.heads}
                                  : RowExtents{1, call.q_tokens, call.heads};
}

/// What longer requests are cut to.
constexpr std::int32_t max_length(const MlaDecode& call) {
  constexpr std::int64_t kLimit = 1U << 30U;
  return static_cast<std::int32_t>(std::min(std::int64_t{call.table.width} * call.cache.page_size, kLimit));
}

/// A call without queries has nothing to read or write.
constexpr bool has_queries(const MlaDecode& call) {
  return call.batch > 0 && call.q_len > 0 && (call.q_starts == nullptr || call.q_tokens > 0);
}

/// Shapes and options only.
void validate_shape(const MlaDecode& call);

/// Shapes and options, then pointers, alignment and strides. An empty tensor may have any pointer and strides, and so
/// may every tensor of a call without queries. The stride of a dimension with one entry may be anything.
void validate(const MlaDecode& call);

/// What changes the result and cannot be told from the tensors must be given. FlashMLA's calls have defaults instead.
void validate_required(const MlaDecode& call);

/// Host copies of the arrays that index a call's tensors. Those that the call lacks are empty.
struct Indices {
  std::span<const std::int32_t> lengths;
  std::span<const std::int32_t> total_lengths;
  std::span<const std::int32_t> q_starts;
  std::span<const std::int32_t> table;  ///< packed, [batch, width]
};

/// Refuses the first request whose length, query range or page is out of range.
void validate_indices(const MlaDecode& call, const Indices& indices);

}  // namespace ridgeline::ops::mla
