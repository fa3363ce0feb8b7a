#include "ops/mla/decode_class.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

#include "base/data_type.hpp"
#include "mla/tiling.hpp"
#include "ops/mla/cache_layouts.hpp"
#include "ops/mla/decode.hpp"
#include "ops/mla/sparse.hpp"

namespace ridgeline::ops::mla {
namespace {

// Batches beyond this are all alike to the cost model.
constexpr std::int32_t kLargestBatch = 4096;
constexpr std::int32_t kLongestCommonQLen = 16;

// Where requests differ, `q_len` is only a bound, and may be far above what most of them have. Plan for the top of an
// even spread from 1 that has the batch's mean.
std::int32_t planned_q_len(const MlaDecode& call) {
  const std::int64_t bound = std::max(call.q_len, 1);
  if (call.q_starts == nullptr || call.batch == 0) return static_cast<std::int32_t>(bound);
  const std::int64_t top = sm90::ceil_div<std::int64_t>(2 * std::int64_t{call.q_tokens}, call.batch) - 1;
  return static_cast<std::int32_t>(std::clamp<std::int64_t>(top, 1, bound));
}

bool fits_tma(const MlaDecode& call) {
  return call.cache.layout == CacheLayout::plain && call.cache.page_size % ridgeline::mla::kAtomRows == 0 &&
         call.rope % ridgeline::mla::kAtomColumns == 0;
}

std::int32_t batch_class(std::int32_t requests, bool batch_invariant) {
  return batch_invariant ? 0
                         : static_cast<std::int32_t>(std::bit_ceil<std::uint32_t>(std::min(requests, kLargestBatch)));
}

}  // namespace

DecodeClass DecodeClass::of(const MlaDecode& call) {
  return {.dtype = call.dtype,
          .layout = call.cache.layout,
          .latent = call.latent,
          .rope = call.rope,
          .heads_per_kv = call.heads / call.kv_heads,
          .kv_heads = call.kv_heads,
          .q_len = call.batch_invariant ? 1 : planned_q_len(call),
          .batch = batch_class(call.batch, call.batch_invariant),
          .fits_tma = mla::fits_tma(call),
          .common_q_len =
              call.batch_invariant && call.q_starts == nullptr ? std::clamp(call.q_len, 1, kLongestCommonQLen) : 1};
}

DecodeClass DecodeClass::of(const MlaSparse& call) {
  constexpr std::uint32_t kUsualTopk = 2048;
  const std::uint32_t topk = std::bit_ceil<std::uint32_t>(call.selection.topk + call.extra.topk);
  return {.dtype = call.dtype,
          .layout = family_of(call.selection.cache.layout),
          .latent = kSparseLatent,
          .rope = call.rope,
          .heads_per_kv = call.heads,
          .kv_heads = 1,
          .q_len = 1,
          .batch = batch_class(call.batch * call.q_len, call.batch_invariant),
          .topk = static_cast<std::int32_t>(call.batch_invariant ? kUsualTopk : topk),
          .rereads = call.q_len > 1 && !call.batch_invariant};
}

DecodeShape::DecodeShape(const MlaDecode& call)
    : kind(DecodeClass::of(call)),
      requests(call.batch),
      most_rows(call.q_len * kind.heads_per_kv),
      max_length(mla::max_length(call)),
      q_len(call.q_len) {}

DecodeShape::DecodeShape(const MlaSparse& call)
    : kind(DecodeClass::of(call)),
      requests(call.batch * call.q_len),
      most_rows(call.heads),
      max_length(sm90::round_up(call.selection.topk, ridgeline::mla::kAtomRows) + call.extra.topk),
      q_len(call.q_len) {}

std::string DecodeClass::to_string() const {
  if (sparse()) {
    return fmt::format("{} q, {} cache, {}+{} wide, {} heads, {}", base::name_of(dtype), name_of(layout), latent, rope,
                       heads_per_kv,
                       batch_invariant() ? "batch-invariant"
                                         : fmt::format("topk up to {}, up to {} query tokens, {} a request", topk,
                                                       batch, rereads ? "several" : "one"));
  }
  return fmt::format("{} q, {} cache, {}+{} wide, {}x{} heads, {}, {}", base::name_of(dtype), name_of(layout), latent,
                     rope, kv_heads, heads_per_kv, fits_tma ? "boxes" : "rows",
                     batch_invariant() ? "batch-invariant" : fmt::format("q_len {}, batch up to {}", q_len, batch));
}

}  // namespace ridgeline::ops::mla
