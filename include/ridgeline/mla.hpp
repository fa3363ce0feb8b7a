// Absorbed multi-head latent attention (MLA) over a paged cache.
//
// Pointers are device pointers. Strides count elements, the last dimension is contiguous, and a stride of 0 on a
// dimension that has one entry is fine. Bases and strides of q, the cache and the output are multiples of 16 bytes.
// Calls run on the current CUDA device, are thread-safe, and may be captured in a graph.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ridgeline/error.hpp"
#include "ridgeline/types.hpp"

namespace ridgeline {

/// How one token of the cache is stored.
enum class CacheLayout : std::uint8_t {
  plain,         ///< latent + rope values of the query's 16-bit type
  fp8,           ///< latent + rope values of e4m3, all under one scale
  deepseek_v32,  ///< 656 bytes: 512 e4m3, an fp32 scale for each 128 of them, 64 bf16
  // The rest are 512 values wide, and for sparse attention only.
  /// 584 bytes. A page is its rows of 448 e4m3 and 64 bf16, then 8 bytes a token: a ue8m0 scale for each 64 of the
  /// e4m3, and padding. `token_stride` is unused.
  deepseek_v4,
  deepseek_v41,          ///< 528 bytes: 512 e4m3, then a ue8m0 scale for each 32 of them
  deepseek_v41_fp4,      ///< 288 bytes: 512 e2m1, an even column in the low half of a byte, then an e4m3 scale per 16
  deepseek_v32_no_rope,  ///< 528 bytes: 512 e4m3, then an fp32 scale for each 128 of them
  /// V4.1's two with each page's scales after all of its rows, as in `deepseek_v4`. `token_stride` is unused.
  deepseek_v41_page_scales,
  deepseek_v41_fp4_page_scales
};

/// A tensor indexed by [request, query token, head]. With `MlaDecode::q_starts` it is indexed by [query token, head],
/// and `request_stride` is unused.
template <class Element>
struct QueryTensor {
  Element* data = nullptr;
  std::int64_t request_stride = 0;
  std::int64_t token_stride = 0;
  std::int64_t head_stride = 0;
};

/// The pool of pages, [pages, page_size, kv_heads, latent + rope]. Only `plain` has elements of two bytes.
struct PagedCache {
  const void* data = nullptr;
  CacheLayout layout = CacheLayout::plain;
  std::int64_t pages = 0;
  std::int32_t page_size = 0;
  std::int64_t page_stride = 0;
  std::int64_t token_stride = 0;
  std::int64_t head_stride = 0;
  const float* scale = nullptr;  ///< required with `fp8`, and only there: a value is what is stored times *scale
};

/// Each request's pages in order, [batch, width]. Entries past a request's length may hold anything.
struct PageTable {
  const std::int32_t* data = nullptr;
  std::int32_t width = 0;
  std::int64_t stride = 0;
};

/// The cache holds every `world_size`-th token of each request, from token `rank` on. Only the causal mask cares.
struct ContextShard {
  std::int32_t rank = 0;
  std::int32_t world_size = 1;
  const std::int32_t* total_lengths = nullptr;  ///< [batch]: the tokens of all ranks together
};

/// One decode step: out = softmax(softmax_scale * q . cache) . cache[:latent].
struct MlaDecode {
  std::int32_t batch = 0;
  std::int32_t q_len = 1;  ///< query tokens of each request; with `q_starts`, an upper bound on them
  std::int32_t heads = 0;  ///< query heads, a multiple of `kv_heads`
  std::int32_t kv_heads = 1;
  std::int32_t latent = 512;
  std::int32_t rope = 64;
  DataType dtype = DataType::bf16;  ///< of q and the output; e4m3 needs an `fp8` cache and gives bf16

  QueryTensor<const void> q;       ///< latent + rope wide, or latent wide when `q_rope` is given
  QueryTensor<const void> q_rope;  ///< optional, rope wide
  const float* q_scale = nullptr;  ///< required with e4m3, and only there: q is what is stored times *q_scale
  const std::int32_t* q_starts =
      nullptr;                ///< optional, [batch + 1]: request i has tokens q_starts[i] to q_starts[i + 1]
  std::int32_t q_tokens = 0;  ///< with `q_starts`: how many tokens q, out and lse have room for

  PagedCache cache;
  PageTable table;
  const std::int32_t* lengths = nullptr;  ///< [batch]: tokens in the cache, the query's own included
  ContextShard shard;

  QueryTensor<void> out;   ///< latent wide. 0 for a row that sees no token
  QueryTensor<float> lse;  ///< optional, any strides. Natural log; -inf for a row that sees no token

  std::optional<float> softmax_scale;  ///< required: the model's own, which no shape tells
  /// Required if `q_len` is above 1. If true, the last query token sees the whole cache, each earlier one a token less.
  std::optional<bool> causal;
  bool batch_invariant = false;  ///< a request's bits do not depend on the rest of the batch
};

/// The workspace that `call` needs on the current device. It reads shapes and options only, and no length.
std::size_t mla_decode_workspace_bytes(const MlaDecode& call);

/// Enqueues `call`. A length beyond the table is cut to the table, and a page outside the pool is never read.
void mla_decode(const MlaDecode& call, Workspace workspace, Stream stream);

/// A debugging aid that waits for `stream`, then throws an InputError that names the first request whose length,
/// query range or page is out of range. Not for use during graph capture.
void mla_decode_check(const MlaDecode& call, Stream stream);

}  // namespace ridgeline
