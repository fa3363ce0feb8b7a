// The op of sparse MLA.
#pragma once

#include "ops/mla/attention.hpp"
#include "ridgeline/mla_sparse.hpp"

namespace ridgeline::ops::mla {

inline constexpr int kSparseLatent = 512;
inline constexpr std::int32_t kMaxTopk = 1 << 24;

/// The public call, with what only Python's callers set.
struct SparseCall : MlaSparse {
  std::optional<std::string_view> layout{};
  runtime::Form batch_form = runtime::Form::optional;
  float empty_lse = kEmptyLse;
  Chain chain{};
  QueryTensor<float> max_logits{};               ///< optional: each row's largest scaled score, or -inf
  bool base_2 = false;                           ///< of the lse and `max_logits`, in place of e
  std::optional<std::size_t> workspace_bytes{};  ///< unless it grows as needed

  template <class Element>
  RowAxes axes(QueryTensor<Element>& tensor, const runtime::Extent& width) {
    return {{{"batch", batch, &tensor.request_stride, batch_form},
             {"q_len", q_len, &tensor.token_stride},
             {"heads", heads, &tensor.head_stride},
             {"width", width}}};
  }
};

struct SparseOp : AttentionKernels {
  using Call = SparseCall;
  static constexpr std::string_view kName = "mla_sparse";
  static constexpr std::string_view kStoredAs = "mla-sparse";

  static void operands(Call& c, runtime::Operands& v);
  static void check(const Call& call, const runtime::Refuser& refuse);
  static void check_tensors(const Call& c, const runtime::Refuser& refuse);
  static bool is_empty(const Call& c) { return c.batch == 0 || c.q_len == 0; }
  static void launch(const Call& call, const ReadyAttention& ready, const runtime::Allocator& allocate, Stream stream);
};

}  // namespace ridgeline::ops::mla
