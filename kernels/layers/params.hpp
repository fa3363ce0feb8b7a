// The parameters of the kernels between a layer's products. All values are bf16, and strides count elements.
#pragma once

#include "gemm/params.hpp"
#include "indexer/params.hpp"
#include "mla/state_params.hpp"

namespace ridgeline::layers {

using namespace attention;  // NOLINT(google-build-using-namespace): the kernels are built from these parts

inline constexpr int kLatent = 512;
inline constexpr int kRope = 64;
using matmul::kScaleBlock;

/// A tensor indexed by [token, head].
struct Heads {
  u16* data;
  i64 token_stride;
  i64 head_stride;

  [[nodiscard]] RIDGELINE_PORTABLE u16* at(i64 token, i64 head) const {
    return data + token * token_stride + head * head_stride;
  }
};

/// For each position, 32 cosines and then 32 sines, in fp32 or bf16.
struct RopeTable {
  const void* data;
  bool is_fp32;
  i32 rows;
  Integers positions;
};

/// The latent's up-projection: for each head its rows for k, and then those for v. It is bf16, or e4m3 with scales.
struct UpProjection {
  const void* weights;
  const float* scales;
  i32 nope;
  i32 v_width;
};

/// Each head's rows of `in` times its own part of the up-projection.
struct HeadProduct {
  static constexpr int kTileTokens = 64;

  UpProjection up;
  Heads in;
  Heads out;
  i32 tokens;
  i32 heads;
  Divisor column_tiles{};  ///< Of one head.
  Divisor tiles{};         ///< Of all heads. A block takes one, for every `token_step`-th tile of tokens.
  i32 token_step = 0;

  [[nodiscard]] RIDGELINE_PORTABLE i32 blocks() const { return tiles.value * token_step; }
  RIDGELINE_PORTABLE static constexpr int shared_bytes(int n, int k) { return 2 * k * (n + kTileTokens); }
};

/// See merge_values.cuh.
struct MergedValues {
  static constexpr int kSlices = 8;
  static constexpr int kThreads = 256;
  static constexpr int kTurnColumns = kThreads / 2;
  static constexpr int kMaxWidth = 2 * kTurnColumns;
  static constexpr int kMaxTokens = 2;

  UpProjection up;
  Heads whole;  ///< Attention's output, which has the rows that it did not split.
  Heads out;
  i32 request_tokens;  ///< From one request's first token to the next one's, or 0 if `q_start` says.
  Divisor owned_columns;
};

/// See merge_tokens.cuh.
struct MergedTokens {
  static constexpr int kColumns = kScaleBlock;
  static constexpr int kMaxTokens = 16;
  /// The gap puts the next row in the other half of the banks.
  static constexpr int kRowBytes = 2 * kLatent + kSwizzleBytes / 2;

  MergedValues values;
  i32 tokens;
  bool discards;               ///< Each partial result is whole lines, and one block reads it.
  matmul::Prologue quantised;  ///< Only its outputs count, and they may be null.

  /// A block of so many tokens merges this many rows, and has a warp for each.
  RIDGELINE_PORTABLE static constexpr int rows(int block_tokens) { return max(block_tokens, kAtomRows); }
  RIDGELINE_PORTABLE static constexpr int shared_bytes(int block_tokens, int weight_bytes) {
    return kColumns * kLatent * weight_bytes + rows(block_tokens) * kRowBytes;
  }
};

inline constexpr int kIndexBlockRows = kGroupThreads / indexer::kRowLanes;

struct IndexParams {
  Heads q;
  const u16* key_and_weights;  ///< [tokens, 128 + heads]
  i64 key_stride;
  const float* norm_weight;
  const float* norm_bias;
  float epsilon;
  float weight_factor;
  bool interleaved;
  Divisor rows;  ///< A token has its heads of q, and then its key.
  indexer::Cache cache;
  char* q_out;  ///< These three are packed.
  float* weights_out;
  i32* lengths;
};

struct PrepareParams {
  HeadProduct absorb;  ///< Its `in` is q, whether or not it has any blocks.
  RopeTable rope;
  u16* kv;
  i64 kv_stride;
  const u16* kv_norm;
  float epsilon;
  mla::state::AppendParams append;
  IndexParams index;

  [[nodiscard]] RIDGELINE_PORTABLE Integers slots() const { return {append.slots, append.wide_slots}; }
};

}  // namespace ridgeline::layers
