// The indexer's part of `mla_prepare`, which caches its new keys and makes the other inputs of `index_topk`.
#pragma once

#include <cmath>

#include "ops/indexer/cache.hpp"
#include "ops/layers/operands.hpp"

namespace ridgeline::ops::layers {

/// All are given, or none.
struct IndexOperands {
  kernels::IndexParams tensors{};
  IndexCache cache;
  std::int32_t heads = 0;

  [[nodiscard]] bool exist() const { return tensors.q.data != nullptr; }

  void list(runtime::Operands& v, std::int32_t& tokens) {
    using enum DataType;
    using runtime::kOptional, runtime::kVectors;
    kernels::IndexParams& p = tensors;
    const runtime::Axis width{"width", std::int64_t{ridgeline::indexer::kKeyBytes}};
    indexer::list_cache(v, cache, runtime::Access::update, "index_cache", kOptional);
    list_heads(v, "index_q", runtime::Access::read, p.q, tokens, heads, width.extent, kOptional);
    v.in("index_key", p.key_and_weights, bf16,
         {{"tokens", tokens, &p.key_stride}, {"128 + heads", {heads, ridgeline::indexer::kKeyBytes}}},
         kVectors | kOptional);
    v.in("index_norm_weight", p.norm_weight, fp32, {width}, kOptional);
    v.in("index_norm_bias", p.norm_bias, fp32, {width}, kOptional);
    v.out("index_q_out", p.q_out, uint8, {{"tokens", tokens}, {"heads", heads}, width}, kVectors | kOptional);
    v.out("index_weights", p.weights_out, fp32, {{"tokens", tokens}, {"heads", heads}}, kOptional);
    v.out("index_lengths", p.lengths, int32, {{"tokens", tokens}}, kOptional);
    v.scalar("index_epsilon", p.epsilon);
    v.scalar("interleaved", p.interleaved);
  }

  void check(const runtime::Refuser& refuse) const {
    const kernels::IndexParams& p = tensors;
    for (const void* each : std::initializer_list<const void*>{cache.data, p.key_and_weights, p.norm_weight,
                                                               p.norm_bias, p.q_out, p.weights_out, p.lengths}) {
      if ((each != nullptr) != exist()) refuse("the indexer's tensors go together; give all or none.");
    }
    if (!exist()) return;
    indexer::check_heads(heads, refuse);
    indexer::check_cache(cache, refuse);
  }

  [[nodiscard]] std::int32_t blocks(std::int32_t tokens) const {
    return exist() ? sm90::ceil_div(tokens * (heads + 1), kernels::kIndexBlockRows) : 0;
  }

  [[nodiscard]] kernels::IndexParams params() const {
    kernels::IndexParams params = tensors;
    if (!exist()) return params;
    params.weight_factor = static_cast<float>(1 / std::sqrt(ridgeline::indexer::kKeyBytes * heads));
    params.rows = sm90::Divisor::of(heads + 1);
    params.cache = indexer::cache_of(cache);
    return params;
  }
};

}  // namespace ridgeline::ops::layers
