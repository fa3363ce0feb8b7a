// Sparse MLA: each query token attends to a list of slots of the cache. One call serves decode and prefill.
//
// Pointers, strides, alignment, devices and graphs are as in mla.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ridgeline/mla.hpp"

namespace ridgeline {

/// int32 indexed by [request, query token]. Its strides may be anything; 0 gives all entries along it the same data.
struct QueryIntegers {
  const std::int32_t* data = nullptr;
  std::int64_t request_stride = 0;
  std::int64_t token_stride = 0;
};

/// A cache of one KV head, and the slots in it that each query token attends to. A slot is page * page_size + offset.
/// They may come in any order, one that is repeated counts each time, and one outside the pool, such as -1, is skipped.
struct Selection {
  PagedCache cache;       ///< in any layout but `fp8`
  QueryIntegers indices;  ///< `topk` slots for each query token
  std::int32_t topk = 0;
  QueryIntegers lengths;  ///< optional: only so many leading slots count, and the rest take no time
};

/// out = softmax(softmax_scale * q . tokens) . tokens[:512], over the tokens of both selections.
struct MlaSparse {
  std::int32_t batch = 0;
  std::int32_t q_len = 1;
  std::int32_t heads = 0;
  std::int32_t rope = 64;           ///< the columns after the first 512: 64, or 0 as in DeepSeek V4
  DataType dtype = DataType::bf16;  ///< of q and the output; fp16 needs a `plain` cache

  QueryTensor<const void> q;       ///< 512 + rope wide, or 512 wide when `q_rope` is given
  QueryTensor<const void> q_rope;  ///< optional, rope wide

  Selection selection;
  Selection extra;  ///< optional. Its layout is that of `selection`, except that those of V4.1 may be mixed
  /// Optional, [heads]: a score without a value. It scales out by e^lse / (e^lse + e^sink), and leaves lse alone.
  const float* sink = nullptr;

  QueryTensor<void> out;   ///< 512 wide. 0 for a row that sees no token
  QueryTensor<float> lse;  ///< optional, any strides. Natural log; -inf for a row that sees no token

  std::optional<float> softmax_scale;  ///< required: the model's own, which no shape tells
  bool batch_invariant = false;        ///< a query token's bits do not depend on the others, nor on `topk`
};

/// The workspace that `call` needs on the current device. It reads shapes and options only.
std::size_t mla_sparse_workspace_bytes(const MlaSparse& call);

/// Enqueues `call`. Only selected tokens are read, and a length is cut to `topk`.
void mla_sparse(const MlaSparse& call, Workspace workspace, Stream stream);

}  // namespace ridgeline
