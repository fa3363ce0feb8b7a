// MLA decode under Ridgeline's own conventions, and under FlashMLA's.
#include "mla_decode.hpp"

#include <fmt/format.h>

#include "api/mla_decode.hpp"
#include "ops/mla/validate.hpp"

namespace ridgeline::binding {
namespace {

/// Those that a caller cannot give stay false.
struct DecodeTensors {
  Tensor q, cache, table, lengths, out, q_scale, cache_scale, q_rope, q_starts;
};

std::span<const std::int64_t> rows_shape(const Tensor& q) { return q.shape().first(q.shape().size() - 1); }

void bind_requests(const DecodeTensors& tensors, std::optional<std::int32_t> max_q_len, MlaDecode& decode) {
  const Tensor& q = tensors.q;
  if (tensors.q_starts) {
    q.expect_rank({3}, "[tokens, heads, width] beside q_starts");
    tensors.lengths.expect_rank({1}, "[batch]");
    if (!max_q_len) tensors.q_starts.refuse("needs max_q_len, a bound on the query tokens of one request");
    decode.batch = tensors.lengths.extent(0);
    decode.q_len = *max_q_len;
    decode.q_tokens = q.extent(0);
    decode.q_starts = counts_of(tensors.q_starts, std::int64_t{decode.batch} + 1, "[batch + 1]");
  } else {
    q.expect_rank({4}, "[batch, q_len, heads, width]");
    decode.batch = q.extent(0);
    decode.q_len = q.extent(1);
  }
  decode.heads = q.extent(-2);
  decode.lengths = counts_of(tensors.lengths, decode.batch, "[batch]");

  tensors.table.expect_type({Type::int32});
  tensors.table.expect_shape({decode.batch, kAny}, "[batch, pages]");
  tensors.table.expect_contiguous_rows();
  decode.table = {tensors.table.data<const std::int32_t>(), tensors.table.extent(1), tensors.table.stride(0)};
}

void bind_query(const DecodeTensors& tensors, MlaDecode& decode) {
  const Tensor& q = tensors.q;
  q.expect_type({Type::bf16, Type::fp16, Type::e4m3});
  q.expect_aligned_rows();
  if (const Tensor& rope = tensors.q_rope) {
    q.expect_shape(rows_shape(q), decode.latent, "latent wide beside q_rope");
    rope.expect_type({q.type()});
    rope.expect_shape(rows_shape(q), kAny, "like q, and rope wide");
    rope.expect_aligned_rows();
    decode.rope = rope.extent(-1);
  } else {
    decode.rope = q.extent(-1) - decode.latent;
    if (decode.rope < 0) q.refuse(fmt::format("is {} wide, less than the latent's {}", q.extent(-1), decode.latent));
  }
  if (tensors.q_scale && q.type() != Type::e4m3) tensors.q_scale.refuse("is given, but q is not e4m3. Leave it out");
  decode.dtype = data_type(q);
  decode.q = rows_of<const void>(q);
  decode.q_rope = rows_of<const void>(tensors.q_rope);
  decode.q_scale = scale_of(tensors.q_scale);
}

void bind_cache(const DecodeTensors& tensors, MlaDecode& decode) {
  decode.cache = cache_of(tensors.cache, tensors.cache_scale, tensors.q, decode.latent + decode.rope);
  decode.kv_heads = kv_heads_of(tensors.cache);
  if (decode.kv_heads == 0 || decode.heads % decode.kv_heads != 0) {
    tensors.cache.refuse(fmt::format("has {} heads; they must divide the {} of q", decode.kv_heads, decode.heads));
  }
}

void bind_output(const DecodeTensors& tensors, MlaDecode& decode) {
  tensors.out.expect_type({decode.dtype == DataType::fp16 ? Type::fp16 : Type::bf16});
  tensors.out.expect_shape(rows_shape(tensors.q), decode.latent, "like q, and latent wide");
  tensors.out.expect_aligned_rows();
  tensors.out.expect_writable();
  decode.out = rows_of<void>(tensors.out);
}

void bind_tensors(const DecodeTensors& tensors, std::optional<std::int32_t> max_q_len, MlaDecode& decode) {
  bind_requests(tensors, max_q_len, decode);
  bind_query(tensors, decode);
  bind_cache(tensors, decode);
  bind_output(tensors, decode);
}

void launch(Call& call, const MlaDecode& decode, Stream stream, float empty_lse) {
  api::mla_decode(
      decode, [&](std::size_t bytes) { return call.workspace(bytes); }, stream, empty_lse);
}

}  // namespace

void mla_decode(Call& call) {
  const DecodeTensors tensors{.q = call.tensor("q"),
                              .cache = call.tensor("cache"),
                              .table = call.tensor("page_table"),
                              .lengths = call.tensor("lengths"),
                              .out = call.tensor("out"),
                              .q_scale = call.optional_tensor("q_scale"),
                              .cache_scale = call.optional_tensor("cache_scale"),
                              .q_rope = call.optional_tensor("q_rope"),
                              .q_starts = call.optional_tensor("q_starts")};
  const Tensor lse = call.optional_tensor("lse");
  const Tensor total_lengths = call.optional_tensor("shard.total_lengths");
  MlaDecode decode;
  decode.shard.rank = call.integer("shard.rank");
  decode.shard.world_size = call.integer("shard.world_size");
  decode.latent = call.integer("latent");
  const std::optional<std::int32_t> max_q_len = call.optional_integer("max_q_len");
  decode.softmax_scale = call.optional_number("softmax_scale");
  decode.causal = call.optional_flag("causal");
  decode.batch_invariant = call.flag("batch_invariant");
  const bool check = call.flag("check");

  bind_tensors(tensors, max_q_len, decode);
  decode.shard.total_lengths = counts_of(total_lengths, decode.batch, "[batch]");
  if (lse) {
    lse.expect_type({Type::fp32});
    lse.expect_shape(rows_shape(tensors.q), "like q, without its width");
    decode.lse = rows_of<float>(lse, 0);
  }
  expect_scale(decode.cache, tensors.cache_scale);
  ops::mla::validate_required(decode);

  Stream stream = call.enter_device();
  if (tensors.q.count() == 0) return;
  if (check) mla_decode_check(decode, stream);
  launch(call, decode, stream, -kInfinity);
}

void flash_mla_decode(Call& call) {
  const DecodeTensors tensors{.q = call.tensor("q"),
                              .cache = call.tensor("k_cache"),
                              .table = call.tensor("block_table"),
                              .lengths = call.tensor("cache_seqlens"),
                              .out = call.tensor("out"),
                              .q_scale = call.optional_tensor("descale_q"),
                              .cache_scale = call.optional_tensor("descale_k"),
                              .q_rope = {},
                              .q_starts = {}};
  const Tensor lse = call.tensor("lse");
  MlaDecode decode;
  decode.latent = call.integer("head_dim_v");
  decode.softmax_scale = call.optional_number("softmax_scale");
  decode.causal = call.flag("causal");
  decode.batch_invariant = call.flag("enable_batch_invariant");

  bind_tensors(tensors, std::nullopt, decode);
  lse.expect_type({Type::fp32});
  lse.expect_shape({decode.batch, decode.heads, decode.q_len}, "[batch, heads, q_len]");
  decode.lse = {lse.data<float>(), lse.stride(0), lse.stride(2), lse.stride(1)};

  Stream stream = call.enter_device();
  if (tensors.q.count() == 0) return;
  launch(call, decode, stream, kInfinity);
}

}  // namespace ridgeline::binding

RIDGELINE_EXPORT(mla_decode)
RIDGELINE_EXPORT(flash_mla_decode)
