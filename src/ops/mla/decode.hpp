// The op of dense MLA decode.
#pragma once

#include <algorithm>
#include <span>

#include "ops/mla/attention.hpp"

namespace ridgeline::ops::mla {

/// The public call, with what only Python's callers set.
struct DecodeCall : MlaDecode {
  std::optional<std::int32_t> max_q_len = q_len;
  bool checks_indices = false;
  float empty_lse = kEmptyLse;
  Chain chain{};

  template <class Element>
  RowAxes axes(QueryTensor<Element>& tensor, const runtime::Extent& width) {
    using runtime::Axis;
    const bool packed = q_starts != nullptr;
    return {packed ? Axis{"batch", 1, &tensor.request_stride, runtime::Form::never}
                   : Axis{"batch", batch, &tensor.request_stride},
            packed ? Axis{"tokens", q_tokens, &tensor.token_stride} : Axis{"q_len", q_len, &tensor.token_stride},
            Axis{"heads", heads, &tensor.head_stride}, Axis{"width", width}};
  }
};

struct DecodeOp : AttentionKernels {
  using Call = DecodeCall;
  static constexpr std::string_view kName = "mla_decode";
  static constexpr std::string_view kStoredAs = "mla-decode";

  static void operands(Call& c, runtime::Operands& v);
  static void check(const Call& c, const runtime::Refuser& refuse);
  static void check_tensors(const Call& c, const runtime::Refuser& refuse);
  static bool is_empty(const MlaDecode& c) {
    return c.batch == 0 || c.q_len == 0 || (c.q_starts != nullptr && c.q_tokens == 0);
  }
  static void launch(const Call& c, const ReadyAttention& ready, const runtime::Allocator& allocate, Stream stream);
};

/// What longer requests are cut to.
constexpr std::int32_t max_length(const MlaDecode& call) {
  constexpr std::int64_t kLimit = 1U << 30U;
  return static_cast<std::int32_t>(std::min(std::int64_t{call.table.width} * call.cache.page_size, kLimit));
}

/// Host copies of the arrays that index a call's tensors. Those that the call lacks are empty.
struct Indices {
  std::span<const std::int32_t> lengths;
  std::span<const std::int32_t> total_lengths;
  std::span<const std::int32_t> q_starts;
  std::span<const std::int32_t> table;  ///< packed, [batch, width]
};

/// Refuses the first request whose length, query range or page is out of range.
void check_indices(const MlaDecode& call, const Indices& indices);
/// The same for a valid call's own arrays, once `stream` has written them.
void check_indices(const MlaDecode& call, Stream stream);

}  // namespace ridgeline::ops::mla
