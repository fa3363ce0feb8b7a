#include "ops/mla/decode.hpp"

#include <array>
#include <limits>
#include <utility>

#include "ops/mla/cache_layouts.hpp"
#include "ops/mla/cache_operand.hpp"

namespace ridgeline::ops::mla {
namespace {

using runtime::kOptional, runtime::Name, runtime::Operands, runtime::Refuser;

constexpr std::array<std::pair<int, int>, 4> kWidths = {{{512, 64}, {256, 64}, {256, 32}, {512, 0}}};
constexpr std::pair kV32Widths = kWidths.front();
constexpr std::int64_t kMaxPages = std::numeric_limits<std::int32_t>::max();
constexpr std::int64_t kRowLimit = 1U << 30U;

void check_counts(const MlaDecode& call, const Refuser& refuse) {
  refuse.unless_at_least("batch", call.batch, 0);
  refuse.unless_at_least("q_len", call.q_len, 0);
  refuse.unless_at_least("q_tokens", call.q_tokens, 0);
  refuse.unless_at_least("heads", call.heads, 1);
  refuse.unless_at_least("kv_heads", call.kv_heads, 1);
  refuse.unless_at_least("cache.pages", call.cache.pages, 0);
  refuse.unless_at_least("cache.page_size", call.cache.page_size, 1);
  refuse.unless_at_least("table.width", call.table.width, 0);
  if (call.heads % call.kv_heads != 0) {
    refuse("heads is {}; it must be a multiple of kv_heads, which is {}. Give each KV head as many query heads.",
           call.heads, call.kv_heads);
  }
  if (std::int64_t{call.q_len} * call.heads >= kRowLimit) {
    refuse("q_len is {} at {} heads; their product must be below 2^30. Split the query tokens over several calls.",
           call.q_len, call.heads);
  }
  if (call.cache.pages > kMaxPages) {
    refuse("cache.pages is {}; it must be below 2^31. Use larger pages.", call.cache.pages);
  }
}

void check_types(const MlaDecode& call, const Refuser& refuse) {
  const std::pair widths{call.latent, call.rope};
  if (std::ranges::find(kWidths, widths) == kWidths.end()) {
    refuse("latent/rope is {}/{}; it must be 512/64, 256/64, 256/32 or 512/0. Pad with zeros to one of those.",
           call.latent, call.rope);
  }
  if (call.cache.layout > CacheLayout::deepseek_v32) {
    if (const LayoutInfo* const scaled = find_scaled(call.cache.layout)) {
      refuse("cache.layout is {}, which only sparse attention reads. Call mla_sparse.", scaled->enumerator);
    }
    refuse("cache.layout is {}, which is no CacheLayout. Use plain, fp8 or deepseek_v32.",
           static_cast<int>(call.cache.layout));
  }
  if (call.cache.layout == CacheLayout::plain && call.dtype == DataType::e4m3) {
    refuse("dtype is e4m3; a plain cache takes bf16 or fp16. Set cache.layout to fp8.");
  }
  if (call.cache.layout != CacheLayout::deepseek_v32) {
    return;
  }
  if (widths != kV32Widths) {
    refuse("latent/rope is {}/{}; a deepseek_v32 cache holds 512/64. Use a plain or fp8 cache.", call.latent,
           call.rope);
  }
  if (call.kv_heads != 1) {
    refuse("kv_heads is {}; a deepseek_v32 cache has 1. Use a plain or fp8 cache.", call.kv_heads);
  }
  if (call.dtype != DataType::bf16) {
    refuse("dtype is {}; a deepseek_v32 cache takes bf16. Convert q, or use an fp8 cache.",
           call.dtype == DataType::fp16 ? "fp16" : "e4m3");
  }
}

struct DecodeNames {
  Name cache, table, lengths, q_scale, cache_scale;
};
constexpr DecodeNames kOwnNames{"cache", {"page_table", "table"}, "lengths", "q_scale", kCacheScale};
constexpr DecodeNames kFlashMlaNames{"k_cache", "block_table", "cache_seqlens", "descale_q", "descale_k"};

CacheValues values_of(const MlaDecode& c) { return {"q", c.dtype, c.latent + c.rope}; }

/// The operands that both conventions start with.
CacheOperand list_decode(DecodeCall& c, Operands& v, const DecodeNames& names, unsigned table_traits = 0) {
  using enum DataType;
  list_rows(v, c, "q", c.q, {c.dtype, {bf16, fp16, e4m3}},
            c.q_rope.data == nullptr ? runtime::Extent(c.rope, c.latent) : runtime::Extent(c.latent));
  const CacheOperand cache(v, names.cache, runtime::Access::read, c.cache, c.kv_heads, values_of(c));
  v.in(names.table, c.table.data, int32, {{"batch", c.batch, &c.table.stride}, {"pages", c.table.width}}, table_traits);
  v.in(names.lengths, c.lengths, int32, {{"batch", c.batch}});
  list_rows(v, c, "out", c.out, c.dtype == fp16 ? fp16 : bf16, c.latent);
  list_scale(v, names.q_scale, c.q_scale);
  list_scale(v, names.cache_scale, c.cache.scale);
  return cache;
}

void check_scales(const MlaDecode& c, const DecodeNames& names, bool are_required, const Refuser& refuse) {
  check_cache_scale(c.cache, names.cache_scale, are_required, refuse);
  if (c.dtype != DataType::e4m3 && c.q_scale != nullptr) {
    refuse("{} is given, but q is not e4m3. Leave it out, and multiply softmax_scale by it.",
           refuse.name(names.q_scale));
  }
  if (c.dtype == DataType::e4m3 && c.q_scale == nullptr && are_required) {
    refuse("q_scale is missing, and an e4m3 q needs it. Pass the model's in fp32, even if it is 1.");
  }
}

/// The call of `flash_mla_with_kvcache`, which has FlashMLA's defaults.
struct FlashMlaDecodeOp : DecodeOp {
  static constexpr std::string_view kName = "flash_mla_decode";

  static void operands(Call& c, Operands& v) {
    // FlashMLA never looks at the table's width, and SGLang relies on that: it captures a graph with one column of a
    // wide buffer, and replays it with long requests.
    const CacheOperand cache = list_decode(c, v, kFlashMlaNames, runtime::kWholeRows);
    list_transposed_lse(v, c);
    if (v.scalar("head_dim_v", c.latent)) v.refuse.unless_at_least("head_dim_v", c.latent, 1);
    v.scalar("softmax_scale", c.softmax_scale);
    v.scalar("causal", c.causal);
    v.defaults_follow();
    v.scalar("enable_batch_invariant", c.batch_invariant);
    cache.bind_layout(values_of(c));
  }

  static void check_tensors(const Call& c, const Refuser& refuse) {
    check_scales(c, kFlashMlaNames, /*are_required=*/false, refuse);
  }
};

const runtime::Runtime<DecodeOp> kDecode;
const runtime::Runtime<FlashMlaDecodeOp> kFlashMlaDecode;

}  // namespace

void DecodeOp::operands(Call& c, Operands& v) {
  using enum DataType;
  const CacheOperand cache = list_decode(c, v, kOwnNames);
  list_rows(v, c, "q_rope", c.q_rope, c.dtype, c.rope, kOptional);
  v.in("q_starts", c.q_starts, int32, {{"batch + 1", std::int64_t{c.batch} + 1}}, kOptional);
  list_statistic(v, c, "lse", c.lse, kOptional);
  v.in({"total_lengths", "shard.total_lengths"}, c.shard.total_lengths, int32, {{"batch", c.batch}}, kOptional);
  v.scalar("rank", c.shard.rank);
  v.scalar("world_size", c.shard.world_size);
  if (v.scalar("latent", c.latent)) v.refuse.unless_at_least("latent", c.latent, 1);
  if (v.scalar("max_q_len", c.max_q_len) && c.q_starts != nullptr) {
    if (!c.max_q_len) v.refuse("q_starts needs max_q_len, a bound on the query tokens of one request.");
    c.q_len = *c.max_q_len;
  }
  v.scalar("softmax_scale", c.softmax_scale);
  v.scalar("causal", c.causal);
  v.scalar("batch_invariant", c.batch_invariant);
  v.scalar("check", c.checks_indices);
  cache.bind_layout(values_of(c));
}

void DecodeOp::check(const Call& c, const Refuser& refuse) {
  check_counts(c, refuse);
  check_types(c, refuse);
  check_softmax_scale(c.softmax_scale, refuse);
  if (c.shard.world_size < 1) {
    refuse("shard.world_size is {}; it must be at least 1. Use 1 for a whole cache.", c.shard.world_size);
  }
  if (c.shard.rank < 0 || c.shard.rank >= c.shard.world_size) {
    refuse("shard.rank is {}; it must be from 0 to {}. Pass the rank within shard.world_size.", c.shard.rank,
           c.shard.world_size - 1);
  }
}

void DecodeOp::check_tensors(const Call& c, const Refuser& refuse) {
  require_softmax_scale(c.softmax_scale, refuse);
  if (c.q_len > 1 && !c.causal.has_value()) {
    refuse(
        "causal is missing, and a request may have {} query tokens. Set it to true, as decoding does, or to false if "
        "they may see later tokens.",
        c.q_len);
  }
  check_scales(c, kOwnNames, /*are_required=*/true, refuse);
  if (c.causal == true && c.shard.world_size > 1 && c.shard.total_lengths == nullptr) {
    refuse("shard.total_lengths is null; the causal mask over {} ranks needs it. Pass each request's whole length.",
           c.shard.world_size);
  }
}

}  // namespace ridgeline::ops::mla

namespace ridgeline {

using DecodeRuntime = runtime::Runtime<ops::mla::DecodeOp>;

std::size_t mla_decode_workspace_bytes(const MlaDecode& call) {
  ops::mla::DecodeCall whole{call};
  DecodeRuntime::check(whole, runtime::Scope::shapes);
  return DecodeRuntime::ready_for(whole).layout_for(whole).bytes;
}

void mla_decode(const MlaDecode& call, Workspace workspace, Stream stream) {
  DecodeRuntime::enqueue({call}, workspace, stream);
}

void mla_decode_check(const MlaDecode& call, Stream stream) {
  ops::mla::DecodeCall whole{call};
  DecodeRuntime::check(whole);
  ops::mla::check_indices(call, stream);
}

}  // namespace ridgeline
