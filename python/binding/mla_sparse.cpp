// Sparse MLA under Ridgeline's own conventions, and under those of FlashMLA's two calls.
#include "api/mla_sparse.hpp"

#include <fmt/format.h>

#include "call.hpp"
#include "ops/mla/sparse_validate.hpp"

namespace ridgeline::binding {
namespace {

constexpr std::int32_t kLatent = 512;

struct SelectionTensors {
  Tensor cache, indices, lengths;
};

/// Those that a caller cannot give stay false.
struct SparseTensors {
  Tensor q, out;
  SelectionTensors selection;
  SelectionTensors extra{};
  Tensor sink, q_rope{};
};

/// The extents of `q` without its last `dropped`.
std::span<const std::int64_t> leading(const Tensor& q, std::size_t dropped) {
  return q.shape().first(q.shape().size() - dropped);
}

void bind_query(const SparseTensors& tensors, MlaSparse& sparse) {
  const Tensor& q = tensors.q;
  q.expect_type({Type::bf16, Type::fp16});
  q.expect_rank({3, 4}, "[batch, q_len, heads, width] or [tokens, heads, width]");
  q.expect_aligned_rows();
  sparse.batch = q.rank() == 4 ? q.extent(0) : 1;
  sparse.q_len = q.extent(-3);
  sparse.heads = q.extent(-2);
  sparse.rope = q.extent(-1) - kLatent;
  if (const Tensor& rope = tensors.q_rope) {
    q.expect_shape(leading(q, 1), kLatent, "512 wide beside q_rope");
    rope.expect_type({q.type()});
    rope.expect_shape(leading(q, 1), 64, "like q, and 64 wide");
    rope.expect_aligned_rows();
    sparse.rope = rope.extent(-1);
  } else if (sparse.rope != 0 && sparse.rope != 64) {
    q.refuse(fmt::format("is {} wide; it must be 576 or 512 wide", q.extent(-1)));
  }
  sparse.dtype = data_type(q);
  sparse.q = rows_of<const void>(q);
  sparse.q_rope = rows_of<const void>(tensors.q_rope);
}

QueryIntegers lengths_of(const Tensor& lengths, const Tensor& q) {
  if (!lengths) return {};
  lengths.expect_type({Type::int32});
  const auto* const data = lengths.data<const std::int32_t>();
  if (q.rank() == 4 && lengths.rank() != 2) {
    lengths.expect_shape(leading(q, 3), "[batch], unless it is [batch, q_len]");
    return {data, lengths.stride(0), 0};
  }
  lengths.expect_shape(leading(q, 2), "like q, without its heads and width");
  return {data, lengths.stride(-2), lengths.stride(-1)};
}

Selection selection_of(const SelectionTensors& tensors, const Tensor& q, std::int32_t width, const LayoutName& layout) {
  const auto& [cache, indices, lengths] = tensors;
  if (!cache && !indices && !lengths) return {};
  if (!cache || !indices) {
    (cache ? cache : indices ? indices : lengths).refuse(fmt::format("needs {}", (cache ? indices : cache).name()));
  }
  const PagedCache pool = cache_of(cache, {}, q, width, layout);
  if (pool.layout == CacheLayout::fp8) {
    cache.refuse(
        "is an 8-bit cache under one scale, which sparse attention does not read. Use bf16 or a DeepSeek layout");
  }
  if (kv_heads_of(cache) != 1) cache.refuse(fmt::format("has {} heads; it must have one", kv_heads_of(cache)));
  indices.expect_type({Type::int32});
  // FlashMLA's prefill gives the one KV head a dimension.
  const bool has_head = q.rank() == 3 && indices.rank() == 3;
  if (has_head) {
    indices.expect_shape({q.extent(0), 1, kAny}, "[tokens, 1, topk] or [tokens, topk]");
  } else {
    indices.expect_shape(leading(q, 2), kAny, q.rank() == 4 ? "[batch, q_len, topk]" : "[tokens, topk]");
  }
  indices.expect_contiguous_rows();
  return {.cache = pool,
          .indices = {indices.data<const std::int32_t>(), indices.stride(0), indices.stride(q.rank() - 3)},
          .topk = indices.extent(-1),
          .lengths = lengths_of(lengths, q)};
}

MlaSparse bind_tensors(const SparseTensors& tensors, const LayoutName& layout) {
  MlaSparse sparse;
  bind_query(tensors, sparse);
  sparse.selection = selection_of(tensors.selection, tensors.q, kLatent + sparse.rope, layout);
  sparse.extra =
      selection_of(tensors.extra, tensors.q, kLatent + sparse.rope, {.beside = sparse.selection.cache.layout});
  if (const Tensor& sink = tensors.sink) {
    sink.expect_type({Type::fp32});
    sink.expect_shape({sparse.heads}, "[heads]");
    sink.expect_contiguous_rows();
    sparse.sink = sink.data<const float>();
  }
  tensors.out.expect_type({tensors.q.type()});
  tensors.out.expect_shape(leading(tensors.q, 1), kLatent, "like q, and 512 wide");
  tensors.out.expect_aligned_rows();
  tensors.out.expect_writable();
  sparse.out = rows_of<void>(tensors.out);
  return sparse;
}

QueryTensor<float> statistic_of(const Tensor& statistic, const Tensor& q) {
  if (!statistic) return {};
  statistic.expect_type({Type::fp32});
  statistic.expect_shape(leading(q, 1), "like q, without its width");
  return rows_of<float>(statistic, 0);
}

void launch(Call& call, const Tensor& q, const MlaSparse& sparse, const api::SparseExtras& extras) {
  Stream stream = call.enter_device();
  if (q.count() == 0) return;
  api::mla_sparse(
      sparse, [&](std::size_t bytes) { return call.workspace(bytes); }, stream, extras);
}

void mla_sparse(Call& call) {
  const SparseTensors tensors{
      .q = call.tensor("q"),
      .out = call.tensor("out"),
      .selection = {call.tensor("cache"), call.tensor("indices"), call.optional_tensor("lengths")},
      .extra = {call.optional_tensor("extra_cache"), call.optional_tensor("extra_indices"),
                call.optional_tensor("extra_lengths")},
      .sink = call.optional_tensor("sink"),
      .q_rope = call.optional_tensor("q_rope")};
  const Tensor lse = call.optional_tensor("lse");
  const std::optional<float> softmax_scale = call.optional_number("softmax_scale");
  const bool batch_invariant = call.flag("batch_invariant");
  MlaSparse sparse = bind_tensors(tensors, call.layout("layout"));
  sparse.lse = statistic_of(lse, tensors.q);
  sparse.softmax_scale = softmax_scale;
  sparse.batch_invariant = batch_invariant;
  ops::mla::kSparseChecks.has_softmax_scale(softmax_scale);
  launch(call, tensors.q, sparse, {});
}

void flash_mla_sparse_decode(Call& call) {
  const SparseTensors tensors{
      .q = call.tensor("q"),
      .out = call.tensor("out"),
      .selection = {call.tensor("k_cache"), call.tensor("indices"), call.optional_tensor("topk_length")},
      .extra = {call.optional_tensor("extra_k_cache"), call.optional_tensor("extra_indices_in_kvcache"),
                call.optional_tensor("extra_topk_length")},
      .sink = call.optional_tensor("attn_sink")};
  const Tensor lse = call.tensor("lse");
  const std::optional<float> softmax_scale = call.optional_number("softmax_scale");
  const bool batch_invariant = call.flag("enable_batch_invariant");
  MlaSparse sparse = bind_tensors(tensors, call.layout("kv_format"));
  lse.expect_type({Type::fp32});
  lse.expect_shape({sparse.batch, sparse.heads, sparse.q_len}, "[batch, heads, q_len]");
  sparse.lse = {lse.data<float>(), lse.stride(0), lse.stride(2), lse.stride(1)};
  sparse.softmax_scale = softmax_scale;
  sparse.batch_invariant = batch_invariant;
  launch(call, tensors.q, sparse, {.empty_lse = kInfinity, .max_logits = {}});
}

/// Its `kv`, [slots, 1, width], is a cache of one-token pages.
void flash_mla_sparse_prefill(Call& call) {
  const SparseTensors tensors{
      .q = call.tensor("q"),
      .out = call.tensor("out"),
      .selection = {call.tensor("kv"), call.tensor("indices"), call.optional_tensor("topk_length")},
      .sink = call.optional_tensor("attn_sink")};
  const Tensor max_logits = call.tensor("max_logits");
  const Tensor lse = call.tensor("lse");
  tensors.selection.cache.expect_shape({kAny, 1, kAny}, "[slots, 1, width]");
  MlaSparse sparse = bind_tensors(tensors, {});
  sparse.lse = statistic_of(lse, tensors.q);
  sparse.softmax_scale = call.optional_number("sm_scale");
  launch(call, tensors.q, sparse,
         {.empty_lse = kInfinity, .max_logits = statistic_of(max_logits, tensors.q), .base_2 = call.flag("base_2")});
}

}  // namespace
}  // namespace ridgeline::binding

RIDGELINE_EXPORT(mla_sparse)
RIDGELINE_EXPORT(flash_mla_sparse_decode)
RIDGELINE_EXPORT(flash_mla_sparse_prefill)
