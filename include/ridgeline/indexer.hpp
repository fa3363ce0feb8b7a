// The indexer of DeepSeek's sparse attention, which picks the tokens that each query token attends to.
//
// Pointers, strides, alignment, devices and graphs are as in mla.hpp.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ridgeline/error.hpp"
#include "ridgeline/types.hpp"

namespace ridgeline {

/// The indexer's keys, in 132 bytes per token. A page holds all its keys, each 128 e4m3 values, and then an fp32 scale
/// for each. It is aligned to 4 bytes, and read fastest if it is aligned to 16 and has a multiple of 64 tokens.
struct IndexCache {
  const void* data = nullptr;
  std::int32_t pages = 0;
  std::int32_t page_size = 64;
  std::int64_t page_stride = 0;  ///< in bytes
};

/// Picks each query token's `topk` best keys, by scale[key] * sum over heads of weights[head] * relu(q[head] . key).
/// They are listed as `SelectTopK` lists them.
struct IndexTopK {
  std::int32_t batch = 0;
  std::int32_t tokens = 0;   ///< query tokens, in all requests
  std::int32_t heads = 64;   ///< 32 or 64
  std::int32_t topk = 2048;  ///< at most 4,096

  const void* q = nullptr;  ///< e4m3 [tokens, heads, 128]
  std::int64_t q_token_stride = 0;
  std::int64_t q_head_stride = 0;
  const float* weights = nullptr;  ///< [tokens, heads], which carry q's scales too
  std::int64_t weights_stride = 0;

  IndexCache cache{};
  const std::int32_t* block_table = nullptr;  ///< [batch, table_pages]
  std::int64_t table_stride = 0;
  std::int32_t table_pages = 0;           ///< They hold at most 2^24 tokens
  const std::int32_t* lengths = nullptr;  ///< [tokens]: how many leading keys each sees, cut to what the table holds
  /// Optional, [batch + 1]: where each request's query tokens start, and the last end. Without it, all requests have
  /// equally many. A token of no request sees no key.
  const std::int32_t* cu_seqlens_q = nullptr;

  std::int32_t* out = nullptr;  ///< [tokens, topk]
  std::int64_t out_stride = 0;
  bool positions = false;  ///< Lists positions in the request. Otherwise it lists slots, page * page_size + offset
};

/// The workspace that `call` needs on the current device, which is under 256 MB. It reads shapes and options only.
std::size_t index_topk_workspace_bytes(const IndexTopK& call);

void index_topk(const IndexTopK& call, Workspace workspace, Stream stream);

/// Lists the positions of each row's `topk` largest scores in rising order, and then -1 if the row is shorter. The set
/// is exact. Of equal scores the earlier wins; the two zeros are equal, and NaN is the largest.
struct SelectTopK {
  std::int32_t rows = 0;
  std::int32_t width = 0;    ///< at most 2^24
  std::int32_t topk = 2048;  ///< at most 4,096

  const float* scores = nullptr;  ///< [rows, width]. Rows that are aligned to 16 bytes are read faster
  std::int64_t scores_stride = 0;
  const std::int32_t* lengths = nullptr;  ///< optional, [rows]: only so many leading scores count
  std::int32_t* out = nullptr;            ///< [rows, topk]
  std::int64_t out_stride = 0;
};

void select_topk(const SelectTopK& call, Stream stream);

/// Writes each key to its slot as e4m3. Its scale is its largest magnitude, or 1e-4 if that is more, over 448.
struct IndexAppend {
  std::int32_t tokens = 0;
  DataType dtype = DataType::bf16;  ///< bf16 or fp16
  const void* keys = nullptr;       ///< [tokens, 128]
  std::int64_t keys_stride = 0;

  const void* slots = nullptr;             ///< [tokens], distinct. A slot outside the pool, such as -1, is skipped
  DataType slots_dtype = DataType::int32;  ///< int32 or int64
  IndexCache cache{};                      ///< written, although its pointer is const
  bool power_of_two_scales = true;         ///< Rounds each scale up to a power of two, as DeepSeek's models do
};

void index_append(const IndexAppend& call, Stream stream);

}  // namespace ridgeline
