// MLA prefill: attention over keys and values that have been expanded for each head.
//
// Pointers, strides, alignment, devices and graphs are as in mla.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ridgeline/error.hpp"
#include "ridgeline/types.hpp"

namespace ridgeline {

/// A tensor indexed by [token, head].
template <class Element>
struct TokenTensor {
  Element* data = nullptr;
  std::int64_t token_stride = 0;
  std::int64_t head_stride = 0;
};

/// out = softmax(softmax_scale * q . k) . v within each request. The requests' tokens lie one after another.
struct MlaPrefill {
  std::int32_t batch = 1;
  std::int32_t tokens = 0;    ///< of q, in all requests
  std::int32_t k_tokens = 0;  ///< of k and v, in all requests
  std::int32_t heads = 0;
  std::int32_t kv_heads = 0;        ///< `heads` in MLA. A divisor of that shares each among neighbouring heads
  std::int32_t qk_width = 192;      ///< with `v_width`: 192 and 128, 256 and 256, or 128 and 128
  std::int32_t v_width = 128;       ///< of v and the output
  DataType dtype = DataType::bf16;  ///< bf16 or fp16

  TokenTensor<const void> q{};
  TokenTensor<const void> k{};  ///< qk_width wide, or 64 less when `k_rope` is given
  TokenTensor<const void> v{};
  const void* k_rope = nullptr;  ///< optional, [k_tokens, 64]: the last columns of k, for all heads
  std::int64_t k_rope_stride = 0;

  /// [batch + 1]: where each request starts, and the last ends. Without these two, all requests are equally long.
  const std::int32_t* cu_seqlens_q = nullptr;
  const std::int32_t* cu_seqlens_k = nullptr;

  /// Optional, [tokens, topk]: a token attends only to these positions of its request. They may come in any order. One
  /// that is repeated counts once, and one that the token cannot see, such as -1, is skipped.
  const std::int32_t* indices = nullptr;
  std::int64_t indices_stride = 0;
  std::int32_t topk = 0;

  /// Optional: a result over other keys, which this call continues. They may be `out` and `lse`. Where the lse is
  /// infinite, of either sign, the row is empty and is not read.
  TokenTensor<const void> earlier_out{};
  TokenTensor<const float> earlier_lse{};

  TokenTensor<void> out{};   ///< 0 for a row that sees no key. Tokens of no request are not written
  TokenTensor<float> lse{};  ///< optional, any strides. Natural log; -inf for a row that sees no key

  std::optional<float> softmax_scale{};  ///< required and positive: the model's own, which no shape tells
  bool causal = true;                    ///< a request's last token sees all its keys, and each earlier token one fewer
};

/// The workspace that `call` needs on the current device. It reads shapes and options only.
std::size_t mla_prefill_workspace_bytes(const MlaPrefill& call);

void mla_prefill(const MlaPrefill& call, Workspace workspace, Stream stream);

/// One request of a sparse model, whose last `q_len` of `context` tokens each select `topk`.
struct SparseRequest {
  std::int32_t q_len = 0;
  std::int32_t context = 0;
  std::int32_t topk = 2048;
  std::int32_t heads = 0;
  std::int32_t qk_width = 192;
  std::int32_t v_width = 128;
};

/// Whether expanding the request's keys and calling `mla_prefill` with `indices` is faster than `mla_sparse`. Both give
/// the same attention. It needs no GPU.
bool prefers_prefill(const SparseRequest& request);

}  // namespace ridgeline
