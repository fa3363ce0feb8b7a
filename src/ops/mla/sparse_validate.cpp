#include "ops/mla/sparse_validate.hpp"

#include <fmt/format.h>

#include "ops/mla/cache_layouts.hpp"

namespace ridgeline::ops::mla {
namespace {

constexpr std::int64_t kQueryLimit = 1U << 30U;
constexpr std::int32_t kHeadLimit = 1 << 16;
constexpr std::int32_t kMaxPackedPageSize = 1 << 20;  // so that a page's bytes fit in 32 bits

/// What the refusals call the parts of a selection.
struct Names {
  std::string_view topk, cache, pages, page_size, indices, lengths;
};
constexpr Names kSelection{"selection.topk",        "selection.cache",
                           "selection.cache.pages", "selection.cache.page_size",
                           "selection.indices",     "selection.lengths"};
constexpr Names kExtra{"extra.topk",    "extra.cache",  "extra.cache.pages", "extra.cache.page_size",
                       "extra.indices", "extra.lengths"};

void validate_layout(const MlaSparse& call, const PagedCache& cache, const Names& names) {
  if (cache.layout == CacheLayout::plain) return;
  const ScaledLayout* const scaled = find_scaled(cache.layout);
  if (scaled == nullptr) {
    kSparseChecks.refuse("{}.layout is {}; it must be plain or one of DeepSeek's. Keep the cache in one of those.",
                         names.cache, cache.layout == CacheLayout::fp8 ? "fp8" : "no CacheLayout");
  }
  if (scaled->width != kSparseLatent + call.rope) {
    kSparseChecks.refuse("rope is {}; a {} cache is {} wide. Use {}.", call.rope, scaled->enumerator, scaled->width,
                         scaled->width - kSparseLatent);
  }
  if (call.dtype != DataType::bf16)
    kSparseChecks.refuse("dtype is fp16; a {} cache takes bf16. Convert q.", scaled->enumerator);
  if (scaled->page_scales && cache.page_size > kMaxPackedPageSize) {
    kSparseChecks.refuse("{} is {}; {} allows 2^20. Use smaller pages.", names.page_size, cache.page_size,
                         scaled->enumerator);
  }
}

void validate_shape(const MlaSparse& call, const Selection& selection, const Names& names) {
  kSparseChecks.at_least(names.topk, selection.topk, 0);
  if (selection.topk > kMaxTopk) {
    kSparseChecks.refuse("{} is {}; the limit is 2^24. Split the list, and join the results with merge_states.",
                         names.topk, selection.topk);
  }
  kSparseChecks.at_least(names.pages, selection.cache.pages, 0);
  kSparseChecks.at_least(names.page_size, selection.cache.page_size, 1);
  validate_layout(call, selection.cache, names);
}

void validate_pointers(const Selection& selection, const Names& names) {
  if (selection.topk == 0) return;
  if (selection.cache.pages > 0) kSparseChecks.pool(names.cache, selection.cache, 1);
  if (selection.cache.scale != nullptr) {
    kSparseChecks.refuse("{}.scale is set; only an fp8 cache has one scale. Leave it null.", names.cache);
  }
  kSparseChecks.present(names.indices, selection.indices.data, sizeof(std::int32_t));
  kSparseChecks.aligned(names.lengths, selection.lengths.data, sizeof(std::int32_t));
}

}  // namespace

void validate_shape(const MlaSparse& call) {
  kSparseChecks.at_least("batch", call.batch, 0);
  kSparseChecks.at_least("q_len", call.q_len, 0);
  kSparseChecks.at_least("heads", call.heads, 1);
  if (call.heads > kHeadLimit)
    kSparseChecks.refuse("heads is {}; the limit is {}. Split the call.", call.heads, kHeadLimit);
  if (std::int64_t{call.batch} * call.q_len >= kQueryLimit) {
    kSparseChecks.refuse("batch is {} at q_len {}; their product must be below 2^30. Split the call.", call.batch,
                         call.q_len);
  }
  if (call.rope != 0 && call.rope != 64) {
    kSparseChecks.refuse("rope is {}; it must be 64 or 0. Pad q and the cache with zeros to 576 or 512.", call.rope);
  }
  if (call.dtype != DataType::bf16 && call.dtype != DataType::fp16) {
    kSparseChecks.refuse("dtype must be bf16 or fp16. Convert q.");
  }
  kSparseChecks.softmax_scale(call.softmax_scale);
  validate_shape(call, call.selection, kSelection);
  if (call.extra.topk == 0) return;
  validate_shape(call, call.extra, kExtra);
  if (family_of(call.extra.cache.layout) != family_of(call.selection.cache.layout)) {
    kSparseChecks.refuse(
        "the extra cache's layout is {} and the first one's {}; only V4.1's can be mixed. Make two calls, and join "
        "them with merge_states.",
        name_of(call.extra.cache.layout), name_of(call.selection.cache.layout));
  }
}

void validate(const MlaSparse& call) {
  validate_shape(call);
  if (!has_queries(call)) return;
  const RowExtents extents = row_extents(call);
  kSparseChecks.query("q", call.q, extents, call.dtype);
  if (call.q_rope.data != nullptr && call.rope > 0) kSparseChecks.query("q_rope", call.q_rope, extents, call.dtype);
  validate_pointers(call.selection, kSelection);
  validate_pointers(call.extra, kExtra);
  kSparseChecks.aligned("sink", call.sink, sizeof(float));
  kSparseChecks.output(call.out, extents, kSparseLatent);
  kSparseChecks.statistic("lse", call.lse, extents);
}

}  // namespace ridgeline::ops::mla
