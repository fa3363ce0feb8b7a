// Appending to the cache, and merging partial results.
#include "ridgeline/mla_state.hpp"

#include <fmt/format.h>

#include "call.hpp"

namespace ridgeline::binding {
namespace {

NewTokens tokens_of(const Tensor& values) {
  if (!values) return {};
  values.expect_aligned_rows();
  return {values.data<const void>(), values.stride(0), values.rank() == 3 ? values.stride(1) : 0};
}

void mla_append(Call& call) {
  const Tensor cache = call.tensor("cache");
  const Tensor slots = call.tensor("slots");
  const Tensor kv = call.tensor("kv");
  const Tensor kv_rope = call.optional_tensor("kv_rope");
  const Tensor cache_scale = call.optional_tensor("cache_scale");

  kv.expect_type({Type::bf16, Type::fp16});
  kv.expect_rank({2, 3}, "[tokens, kv_heads, width] or [tokens, width]");
  if (kv_rope) {
    kv_rope.expect_type({kv.type()});
    kv_rope.expect_shape(kv.shape().first(kv.shape().size() - 1), kAny, "like kv, and rope wide");
  }
  slots.expect_type({Type::int32, Type::int64});
  slots.expect_shape({kv.extent(0)}, "[tokens]");
  slots.expect_contiguous_rows();

  MlaAppend append;
  append.tokens = kv.extent(0);
  append.kv_heads = kv.rank() == 3 ? kv.extent(1) : 1;
  append.width = kv.extent(-1) + (kv_rope ? kv_rope.extent(-1) : 0);
  append.rope = kv_rope ? kv_rope.extent(-1) : 0;
  append.dtype = data_type(kv);
  append.kv = tokens_of(kv);
  append.kv_rope = tokens_of(kv_rope);
  append.slots = slots.data<const void>();
  append.wide_slots = slots.type() == Type::int64;
  append.cache = cache_of(cache, cache_scale, kv, append.width, call.layout("layout"));
  expect_scale(append.cache, cache_scale);
  cache.expect_writable();
  if (kv_heads_of(cache) != append.kv_heads) {
    kv.refuse(fmt::format("has {} heads; it must have the {} of cache", append.kv_heads, kv_heads_of(cache)));
  }
  ridgeline::mla_append(append, call.enter_device());
}

void merge_states(Call& call) {
  const Tensor outs = call.tensor("outs");
  const Tensor lses = call.tensor("lses");
  const Tensor out = call.tensor("out");
  const Tensor lse = call.tensor("lse");

  outs.expect_type({Type::bf16, Type::fp16});
  outs.expect_rank({4, 5}, "[parts, batch, q_len, heads, latent] or [parts, tokens, heads, latent]");
  outs.expect_aligned_rows();
  const auto parts_shape = outs.shape().first(outs.shape().size() - 1);
  lses.expect_type({Type::fp32});
  lses.expect_shape(parts_shape, "like outs, without its width");
  out.expect_type({outs.type()});
  out.expect_shape(outs.shape().subspan(1), "like one part of outs");
  out.expect_aligned_rows();
  out.expect_writable();
  lse.expect_type({Type::fp32});
  lse.expect_shape(parts_shape.subspan(1), "like one part of lses");

  const MergeStates merge{.parts = outs.extent(0),
                          .batch = out.rank() == 4 ? out.extent(0) : 1,
                          .q_len = out.extent(-3),
                          .heads = out.extent(-2),
                          .latent = out.extent(-1),
                          .dtype = data_type(outs),
                          .outs = {rows_of<const void>(outs), outs.stride(0)},
                          .lses = {rows_of<const float>(lses, 0), lses.stride(0)},
                          .out = rows_of<void>(out),
                          .lse = rows_of<float>(lse, 0)};
  ridgeline::merge_states(merge, call.enter_device());
}

}  // namespace
}  // namespace ridgeline::binding

RIDGELINE_EXPORT(mla_append)
RIDGELINE_EXPORT(merge_states)
