// What the choice of a tiling may depend on: the part of a call that the host can see, coarsened.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include "ridgeline/mla.hpp"
#include "ridgeline/mla_sparse.hpp"

namespace ridgeline::ops::mla {

/// Calls of one class share a tiling and a plan. In a sparse call, each query token counts as a request.
struct DecodeClass {
  DataType dtype = DataType::bf16;
  CacheLayout layout = CacheLayout::plain;
  std::int32_t latent = 0;
  std::int32_t rope = 0;
  std::int32_t heads_per_kv = 0;  ///< query heads for each KV head
  std::int32_t kv_heads = 0;
  std::int32_t q_len = 0;  ///< what to plan for; 1 for batch-invariant calls, whose tiling must not follow it
  std::int32_t batch = 0;  ///< rounded up to a power of two; 0 for batch-invariant calls
  bool fits_tma = false;   ///< the cache can be read in boxes of 8 tokens
  std::int32_t topk = 0;   ///< the entries of both lists, rounded up to a power of two; 0 for dense calls
  bool rereads = false;    ///< sparse: a request has several query tokens, which select many of the same
  /// For a dense, batch-invariant call whose requests all have as many query tokens: that count, up to a limit. It
  /// changes the plan, but neither the tiling nor the class's name.
  std::int32_t common_q_len = 1;

  static DecodeClass of(const MlaDecode& call);
  static DecodeClass of(const MlaSparse& call);

  [[nodiscard]] bool sparse() const { return topk > 0; }
  [[nodiscard]] bool batch_invariant() const { return batch == 0; }
  /// Query rows that read the same tokens.
  [[nodiscard]] std::int32_t rows() const { return q_len * heads_per_kv; }
  [[nodiscard]] std::string to_string() const;

  auto operator<=>(const DecodeClass&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
};

/// All that planning sees of a valid call of either kind.
struct DecodeShape {
  // NOLINTBEGIN(google-explicit-constructor): planning takes either call
  DecodeShape(const MlaDecode& call);
  DecodeShape(const MlaSparse& call);
  // NOLINTEND(google-explicit-constructor)

  DecodeClass kind;
  std::int32_t requests;
  std::int32_t most_rows;   ///< of a request, for each KV head
  std::int32_t max_length;  ///< of a request
  std::int32_t q_len;
};

}  // namespace ridgeline::ops::mla
