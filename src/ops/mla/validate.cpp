#include "ops/mla/validate.hpp"

#include <fmt/format.h>

#include <array>
#include <limits>
#include <string_view>
#include <utility>

namespace ridgeline::ops::mla {
namespace {

constexpr std::array<std::pair<int, int>, 4> kWidths = {{{512, 64}, {256, 64}, {256, 32}, {512, 0}}};
constexpr std::pair kV32Widths = kWidths.front();
constexpr std::int64_t kMaxPages = std::numeric_limits<std::int32_t>::max();
constexpr std::int64_t kRowLimit = 1U << 30U;
void validate_counts(const MlaDecode& call) {
  kDecodeChecks.at_least("batch", call.batch, 0);
  kDecodeChecks.at_least("q_len", call.q_len, 0);
  kDecodeChecks.at_least("q_tokens", call.q_tokens, 0);
  kDecodeChecks.at_least("heads", call.heads, 1);
  kDecodeChecks.at_least("kv_heads", call.kv_heads, 1);
  kDecodeChecks.at_least("cache.pages", call.cache.pages, 0);
  kDecodeChecks.at_least("cache.page_size", call.cache.page_size, 1);
  kDecodeChecks.at_least("table.width", call.table.width, 0);
  if (call.heads % call.kv_heads != 0) {
    kDecodeChecks.refuse(
        "heads is {}; it must be a multiple of kv_heads, which is {}. Give each KV head as many query heads.",
        call.heads, call.kv_heads);
  }
  if (std::int64_t{call.q_len} * call.heads >= kRowLimit) {
    kDecodeChecks.refuse(
        "q_len is {} at {} heads; their product must be below 2^30. Split the query tokens over several calls.",
        call.q_len, call.heads);
  }
  if (call.cache.pages > kMaxPages) {
    kDecodeChecks.refuse("cache.pages is {}; it must be below 2^31. Use larger pages.", call.cache.pages);
  }
}

void validate_types(const MlaDecode& call) {
  const std::pair widths{call.latent, call.rope};
  if (std::ranges::find(kWidths, widths) == kWidths.end()) {
    kDecodeChecks.refuse(
        "latent/rope is {}/{}; it must be 512/64, 256/64, 256/32 or 512/0. Pad with zeros to one of those.",
        call.latent, call.rope);
  }
  if (call.dtype > DataType::e4m3) {
    kDecodeChecks.refuse("dtype is {}, which decode does not take. Use bf16, fp16 or e4m3.",
                         static_cast<int>(call.dtype));
  }
  if (call.cache.layout > CacheLayout::deepseek_v32) {
    if (const ScaledLayout* const scaled = find_scaled(call.cache.layout)) {
      kDecodeChecks.refuse("cache.layout is {}, which only sparse attention reads. Call mla_sparse.",
                           scaled->enumerator);
    }
    kDecodeChecks.refuse("cache.layout is {}, which is no CacheLayout. Use plain, fp8 or deepseek_v32.",
                         static_cast<int>(call.cache.layout));
  }
  if (call.cache.layout == CacheLayout::plain && call.dtype == DataType::e4m3) {
    kDecodeChecks.refuse("dtype is e4m3; a plain cache takes bf16 or fp16. Set cache.layout to fp8.");
  }
  if (call.cache.layout != CacheLayout::deepseek_v32) {
    return;
  }
  if (widths != kV32Widths) {
    kDecodeChecks.refuse("latent/rope is {}/{}; a deepseek_v32 cache holds 512/64. Use a plain or fp8 cache.",
                         call.latent, call.rope);
  }
  if (call.kv_heads != 1) {
    kDecodeChecks.refuse("kv_heads is {}; a deepseek_v32 cache has 1. Use a plain or fp8 cache.", call.kv_heads);
  }
  if (call.dtype != DataType::bf16) {
    kDecodeChecks.refuse("dtype is {}; a deepseek_v32 cache takes bf16. Convert q, or use an fp8 cache.",
                         call.dtype == DataType::fp16 ? "fp16" : "e4m3");
  }
}

void validate_options(const MlaDecode& call) {
  kDecodeChecks.softmax_scale(call.softmax_scale);
  if (call.shard.world_size < 1) {
    kDecodeChecks.refuse("shard.world_size is {}; it must be at least 1. Use 1 for a whole cache.",
                         call.shard.world_size);
  }
  if (call.shard.rank < 0 || call.shard.rank >= call.shard.world_size) {
    kDecodeChecks.refuse("shard.rank is {}; it must be from 0 to {}. Pass the rank within shard.world_size.",
                         call.shard.rank, call.shard.world_size - 1);
  }
}

void validate_scales(const MlaDecode& call) {
  if (call.q_scale != nullptr && call.dtype != DataType::e4m3) {
    kDecodeChecks.refuse(
        "q_scale is set; only an e4m3 q has a scale. Leave it null, and multiply softmax_scale by it.");
  }
  if (call.cache.scale != nullptr && call.cache.layout != CacheLayout::fp8) {
    kDecodeChecks.refuse(
        "cache.scale is set; only an fp8 cache has one scale. Leave it null, or set cache.layout to fp8.");
  }
  kDecodeChecks.aligned("q_scale", call.q_scale, sizeof(float));
  kDecodeChecks.aligned("cache.scale", call.cache.scale, sizeof(float));
}

void validate_index_arrays(const MlaDecode& call) {
  kDecodeChecks.present("lengths", call.lengths, sizeof(std::int32_t));
  if (call.table.width > 0) {
    kDecodeChecks.present("table", call.table.data, sizeof(std::int32_t));
  }
  if (call.causal == true && call.shard.world_size > 1 && call.shard.total_lengths == nullptr) {
    kDecodeChecks.refuse(
        "shard.total_lengths is null; the causal mask over {} ranks needs it. Pass each request's whole length.",
        call.shard.world_size);
  }
  kDecodeChecks.aligned("shard.total_lengths", call.shard.total_lengths, sizeof(std::int32_t));
  kDecodeChecks.aligned("q_starts", call.q_starts, sizeof(std::int32_t));
}

void validate_length(const MlaDecode& call, const Indices& indices, std::size_t request) {
  const std::int32_t length = indices.lengths[request];
  if (length < 0 || length > max_length(call)) {
    kDecodeChecks.refuse(
        "request {} has length {}; a table of {} pages of {} allows 0 to {}. Fix lengths, or widen the table.", request,
        length, call.table.width, call.cache.page_size, max_length(call));
  }
  if (indices.total_lengths.empty()) {
    return;
  }
  const std::int64_t total = indices.total_lengths[request];
  const std::int64_t share = (total + call.shard.world_size - 1 - call.shard.rank) / call.shard.world_size;
  if (total < 0 || length != share) {
    kDecodeChecks.refuse(
        "request {} has length {} and total length {}, of which rank {} of {} holds {}. Make the two agree.", request,
        length, total, call.shard.rank, call.shard.world_size, std::max<std::int64_t>(share, 0));
  }
}

void validate_query_range(const MlaDecode& call, const Indices& indices, std::size_t request) {
  const std::int32_t first = indices.q_starts[request];
  const std::int32_t end = indices.q_starts[request + 1];
  if (first < 0 || end < first || end > call.q_tokens) {
    kDecodeChecks.refuse(
        "request {} has query tokens {} to {}; they must rise from 0 to at most q_tokens, {}. Fix q_starts.", request,
        first, end, call.q_tokens);
  }
  if (end - first > call.q_len) {
    kDecodeChecks.refuse("request {} has {} query tokens; q_len allows {}. Raise q_len.", request, end - first,
                         call.q_len);
  }
}

void validate_pages(const MlaDecode& call, const Indices& indices, std::size_t request) {
  const auto row = indices.table.subspan(request * call.table.width, call.table.width);
  for (std::int64_t column = 0; column * call.cache.page_size < indices.lengths[request]; ++column) {
    if (row[column] < 0 || row[column] >= call.cache.pages) {
      kDecodeChecks.refuse(
          "request {} has page {} in column {} of the table; the pool has {} pages. Fix the table or the length.",
          request, row[column], column, call.cache.pages);
    }
  }
}

}  // namespace

void validate_shape(const MlaDecode& call) {
  validate_counts(call);
  validate_types(call);
  validate_options(call);
}

void validate(const MlaDecode& call) {
  validate_shape(call);
  if (!has_queries(call)) {
    return;
  }
  const RowExtents extents = row_extents(call);
  kDecodeChecks.query("q", call.q, extents, call.dtype);
  if (call.q_rope.data != nullptr && call.rope > 0) {
    kDecodeChecks.query("q_rope", call.q_rope, extents, call.dtype);
  }
  if (call.cache.pages > 0) {
    kDecodeChecks.pool("cache", call.cache, call.kv_heads);
  }
  validate_scales(call);
  validate_index_arrays(call);
  kDecodeChecks.output(call.out, extents, call.latent);
  kDecodeChecks.statistic("lse", call.lse, extents);
}

void validate_required(const MlaDecode& call) {
  kDecodeChecks.has_softmax_scale(call.softmax_scale);
  if (call.q_len > 1 && !call.causal.has_value()) {
    kDecodeChecks.refuse(
        "causal is missing, and a request may have {} query tokens. Set it to true, as decoding does, or to false if "
        "they may see later tokens.",
        call.q_len);
  }
  if (!has_queries(call)) return;
  if (call.cache.layout == CacheLayout::fp8 && call.cache.scale == nullptr) {
    kDecodeChecks.refuse("cache.scale is null, and an fp8 cache needs it. Pass the model's, even if it is 1.");
  }
  if (call.dtype == DataType::e4m3 && call.q_scale == nullptr) {
    kDecodeChecks.refuse("q_scale is missing, and an e4m3 q needs it. Pass the model's, even if it is 1.");
  }
}

void validate_indices(const MlaDecode& call, const Indices& indices) {
  for (std::size_t request = 0; request < indices.lengths.size(); ++request) {
    validate_length(call, indices, request);
    if (!indices.q_starts.empty()) {
      validate_query_range(call, indices, request);
    }
    validate_pages(call, indices, request);
  }
}

}  // namespace ridgeline::ops::mla
