#include "ops/mla/sparse.hpp"

#include "ops/mla/cache_layouts.hpp"
#include "ops/mla/cache_operand.hpp"

namespace ridgeline::ops::mla {
namespace {

using runtime::Form, runtime::kOptional, runtime::Name, runtime::Operands, runtime::Refuser;

constexpr std::int64_t kQueryLimit = 1U << 30U;
constexpr std::int32_t kHeadLimit = 1 << 16;
constexpr std::int32_t kMaxPackedPageSize = 1 << 20;  // so that a page's bytes fit in 32 bits

struct SelectionNames {
  Name cache, indices, lengths;
};
constexpr SelectionNames kSelection{
    {"cache", "selection.cache"}, {"indices", "selection.indices"}, {"lengths", "selection.lengths"}};
constexpr SelectionNames kExtra{
    {"extra_cache", "extra.cache"}, {"extra_indices", "extra.indices"}, {"extra_lengths", "extra.lengths"}};

CacheValues values_of(const MlaSparse& c) { return {"q", c.dtype, kSparseLatent + c.rope}; }

void list_queries(SparseCall& c, Operands& v) {
  list_rows(v, c, "q", c.q, {c.dtype, {DataType::bf16, DataType::fp16}},
            c.q_rope.data == nullptr ? runtime::Extent(c.rope, kSparseLatent) : runtime::Extent(kSparseLatent));
  list_rows(v, c, "out", c.out, c.dtype, kSparseLatent);
}

CacheOperand list_selection(SparseCall& c, Operands& v, Selection& selection, const SelectionNames& names) {
  const unsigned traits = &selection == &c.extra && selection.topk == 0 ? kOptional : 0;
  auto& [pool, indices, topk, lengths] = selection;
  const auto batch = [&](QueryIntegers& of) {
    return runtime::Axis{"batch", c.batch, &of.request_stride, c.batch_form};
  };
  std::int64_t head_stride = 0;  // FlashMLA's prefill gives the one KV head a dimension.
  const CacheOperand cache(v, names.cache, runtime::Access::read, pool, 1, values_of(c), traits);
  v.in(names.indices, indices.data, DataType::int32,
       {batch(indices),
        {"q_len", c.q_len, &indices.token_stride},
        {"kv_heads", 1, &head_stride, Form::droppable},
        {"topk", topk}},
       traits);
  v.in(names.lengths, lengths.data, DataType::int32,
       {batch(lengths), {"q_len", c.q_len, &lengths.token_stride, Form::broadcast}}, kOptional);
  if (v.is_binding() && pool.data != nullptr && indices.data == nullptr) {
    v.refuse("{} needs {}.", names.cache.python, names.indices.python);
  }
  if (v.is_binding() && pool.data == nullptr && (indices.data != nullptr || lengths.data != nullptr)) {
    v.refuse("{} needs {}.", (indices.data != nullptr ? names.indices : names.lengths).python, names.cache.python);
  }
  return cache;
}

void check_rope(const MlaSparse& call, const Refuser& refuse) {
  if (call.rope != 0 && call.rope != 64) {
    refuse("rope is {}; it must be 64 or 0. Pad q and the cache with zeros to 576 or 512.", call.rope);
  }
}

void list_sink(SparseCall& c, Operands& v, Name name) {
  v.in(name, c.sink, DataType::fp32, {{"heads", c.heads}}, kOptional);
}

void check_selection(const MlaSparse& c, const Selection& selection, std::string_view name, const Refuser& refuse) {
  const PagedCache& cache = selection.cache;
  if (selection.topk < 0 || selection.topk > kMaxTopk) {
    refuse("{}.topk is {}; it must be from 0 to 2^24. Split the list, and merge the results.", name, selection.topk);
  }
  if (cache.page_size < 1) refuse("{}.cache.page_size is {}; it must be at least 1.", name, cache.page_size);
  if (cache.scale != nullptr) refuse("{}.cache.scale is set; only an fp8 cache has one scale. Leave it null.", name);
  if (cache.layout == CacheLayout::plain) return;
  const LayoutInfo* const scaled = find_scaled(cache.layout);
  if (scaled == nullptr) {
    refuse("{}.cache.layout is {}; it must be plain or one of DeepSeek's. Keep the cache in one of those.", name,
           cache.layout == CacheLayout::fp8 ? "fp8" : "no CacheLayout");
  }
  if (scaled->width != kSparseLatent + c.rope) {
    refuse("rope is {}; a {} cache is {} wide. Use {}.", c.rope, scaled->enumerator, scaled->width,
           scaled->width - kSparseLatent);
  }
  if (c.dtype == DataType::fp16) refuse("dtype is fp16; a {} cache takes bf16. Convert q.", scaled->enumerator);
  if (scaled->page_scales && cache.page_size > kMaxPackedPageSize) {
    refuse("{}.cache.page_size is {}; {} allows 2^20. Use smaller pages.", name, cache.page_size, scaled->enumerator);
  }
}

/// The call of `flash_mla_with_kvcache` with indices.
struct FlashMlaSparseDecodeOp : SparseOp {
  static constexpr std::string_view kName = "flash_mla_sparse_decode";

  static void operands(Call& c, Operands& v) {
    c.batch_form = Form::always;
    list_queries(c, v);
    const CacheOperand first = list_selection(c, v, c.selection, {"k_cache", "indices", "topk_length"});
    const CacheOperand extra =
        list_selection(c, v, c.extra, {"extra_k_cache", "extra_indices_in_kvcache", "extra_topk_length"});
    list_sink(c, v, "attn_sink");
    list_transposed_lse(v, c);
    v.scalar("softmax_scale", c.softmax_scale);
    v.defaults_follow();
    v.scalar("enable_batch_invariant", c.batch_invariant);
    v.scalar("kv_format", c.layout);
    first.bind_layout(values_of(c), {"kv_format", c.layout});
    extra.bind_layout(values_of(c), {.beside = c.selection.cache.layout});
  }

  /// The softmax scale has FlashMLA's default.
  static void check_tensors(const Call& /*c*/, const Refuser& /*refuse*/) {}
};

/// The call of `flash_mla_sparse_fwd`. Its `kv`, [slots, 1, width], is a cache of one-token pages.
struct FlashMlaSparsePrefillOp : SparseOp {
  static constexpr std::string_view kName = "flash_mla_sparse_prefill";

  static void operands(Call& c, Operands& v) {
    c.batch_form = Form::never;
    c.empty_lse = -kEmptyLse;
    list_queries(c, v);
    const CacheOperand cache = list_selection(c, v, c.selection, {"kv", "indices", "topk_length"});
    list_sink(c, v, "attn_sink");
    list_statistic(v, c, "max_logits", c.max_logits);
    list_statistic(v, c, "lse", c.lse);
    v.scalar("sm_scale", c.softmax_scale);
    v.defaults_follow();
    v.scalar("base_2", c.base_2);
    cache.bind_layout(values_of(c));
  }

  static void check(const Call& c, const Refuser& refuse) {
    if (c.selection.cache.page_size != 1) {
      refuse("kv has {} heads; it must be [slots, 1, width].", c.selection.cache.page_size);
    }
    SparseOp::check(c, refuse);
  }
};

const runtime::Runtime<SparseOp> kSparse;
const runtime::Runtime<FlashMlaSparseDecodeOp> kFlashMlaSparseDecode;
const runtime::Runtime<FlashMlaSparsePrefillOp> kFlashMlaSparsePrefill;

}  // namespace

void SparseOp::operands(Call& c, Operands& v) {
  list_queries(c, v);
  const CacheOperand first = list_selection(c, v, c.selection, kSelection);
  const CacheOperand extra = list_selection(c, v, c.extra, kExtra);
  list_sink(c, v, "sink");
  list_rows(v, c, "q_rope", c.q_rope, c.dtype, c.rope, kOptional);
  list_statistic(v, c, "lse", c.lse, kOptional);
  v.scalar("softmax_scale", c.softmax_scale);
  v.scalar("batch_invariant", c.batch_invariant);
  v.defaults_follow();
  v.scalar("layout", c.layout);
  if (v.is_binding()) check_rope(c, v.refuse);  // The width of q tells the layout.
  first.bind_layout(values_of(c), {"layout", c.layout});
  extra.bind_layout(values_of(c), {.beside = c.selection.cache.layout});
}

void SparseOp::check(const Call& call, const Refuser& refuse) {
  refuse.unless_at_least("batch", call.batch, 0);
  refuse.unless_at_least("q_len", call.q_len, 0);
  refuse.unless_at_least("heads", call.heads, 1);
  if (call.heads > kHeadLimit) refuse("heads is {}; the limit is {}. Split the call.", call.heads, kHeadLimit);
  if (std::int64_t{call.batch} * call.q_len >= kQueryLimit) {
    refuse("batch is {} at q_len {}; their product must be below 2^30. Split the call.", call.batch, call.q_len);
  }
  check_rope(call, refuse);
  check_softmax_scale(call.softmax_scale, refuse);
  check_selection(call, call.selection, "selection", refuse);
  if (call.extra.topk == 0) return;
  check_selection(call, call.extra, "extra", refuse);
  if (family_of(call.extra.cache.layout) != family_of(call.selection.cache.layout)) {
    refuse(
        "the extra cache's layout is {} and the first one's {}; only V4.1's can be mixed. Make two calls, and merge "
        "their results.",
        name_of(call.extra.cache.layout), name_of(call.selection.cache.layout));
  }
}

void SparseOp::check_tensors(const Call& c, const Refuser& refuse) { require_softmax_scale(c.softmax_scale, refuse); }

}  // namespace ridgeline::ops::mla

namespace ridgeline {

using SparseRuntime = runtime::Runtime<ops::mla::SparseOp>;

std::size_t mla_sparse_workspace_bytes(const MlaSparse& call) {
  ops::mla::SparseCall whole{call};
  SparseRuntime::check(whole, runtime::Scope::shapes);
  const ops::mla::ReadyAttention& ready = SparseRuntime::ready_for(whole);
  return ready.tiling.group > 1 ? ready.united_layout_for(whole).bytes : ready.layout_for(whole).bytes;
}

void mla_sparse(const MlaSparse& call, Workspace workspace, Stream stream) {
  ops::mla::SparseCall whole{call};
  whole.workspace_bytes = workspace.bytes;
  SparseRuntime::enqueue(whole, workspace, stream);
}

}  // namespace ridgeline
