// The shapes and parameters of the indexer's kernels. Strides count elements, and the cache's count bytes.
#pragma once

#include "attention/integers.hpp"
#include "attention/ragged.hpp"

namespace ridgeline::indexer {

using namespace attention;  // NOLINT(google-build-using-namespace): the kernels are built from these parts

/// A key is this many e4m3 values. A page holds all its keys, and then an fp32 scale for each.
inline constexpr int kKeyBytes = 128;
inline constexpr int kTokenBytes = kKeyBytes + sizeof(float);

inline constexpr int kMaxTopK = 4096;

struct Cache {
  char* data;
  i64 page_stride;
  i32 pages;
  Divisor page_size;

  [[nodiscard]] RIDGELINE_PORTABLE char* key(i64 page, i32 offset) const {
    return data + page * page_stride + offset * kKeyBytes;
  }
  [[nodiscard]] RIDGELINE_PORTABLE float* scale(i64 page, i32 offset) const {
    return reinterpret_cast<float*>(key(page, page_size.value)) + offset;
  }
};

/// The query tokens of one launch, each of which has a row of scores.
struct Rows {
  Ragged queries{};
  i32 first_token{};
  i32 count{};
  const i32* lengths{};  ///< For each token. Without them, all rows have the full width.
  i32 width{};
  i32 topk{};
  float* scores{};
  i64 scores_stride{};
  const i32* table{};  ///< [request, page]
  i64 table_stride{};

  [[nodiscard]] RIDGELINE_PORTABLE i32 length(i32 row) const {
    return lengths == nullptr ? width : clamp(lengths[first_token + row], 0, width);
  }
};

// Scoring.

inline constexpr int kConsumers = 2;
inline constexpr int kStageKeys = 128;
inline constexpr int kMaxRows = 2048;
inline constexpr int kControlBytes = 512;

struct ScoreTiling {
  int heads;
  int queries;       ///< A consumer takes so many query tokens at once.
  bool shares_keys;  ///< The consumers take the same keys and other queries. Otherwise it is the other way round.
  int stages;

  [[nodiscard]] RIDGELINE_PORTABLE constexpr int block_queries() const {
    return queries * (shares_keys ? kConsumers : 1);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool trades_registers() const { return queries * heads > 128; }
  /// A consumer's queries are divided among so many accumulators.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int parts() const { return trades_registers() ? 2 : 1; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int threads() const {
    return kConsumers * kGroupThreads + (trades_registers() ? kGroupThreads : kWarp);
  }

  [[nodiscard]] RIDGELINE_PORTABLE constexpr int q_bytes() const { return block_queries() * heads * kKeyBytes; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int keys_offset() const { return 2 * q_bytes(); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int scales_offset() const {
    return keys_offset() + stages * kStageKeys * kKeyBytes;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int steps_offset() const {
    return keys_offset() + stages * kStageKeys * kTokenBytes;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int control_offset() const { return steps_offset() + kMaxRows * 4; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int shared_bytes() const { return control_offset() + kControlBytes; }
};

struct ScoreParams {
  Rows rows;
  Cache cache;
  i32 box_shift;  ///< TMA moves 2^box_shift keys of a page at once. It is -1 if TMA cannot address the cache.
  const float* weights;
  i64 weights_stride;
  Divisor blocks;
};

/// The axes of `q` are the column, the head and the token. Those of `keys` are the column, the key and the page.
template <class Map>
struct ScoreMaps {
  Map q;
  Map keys;
};

// Selection.

/// The most blocks that share a row, and the longest row that one block takes alone.
inline constexpr int kMaxSelectBlocks = 8;
inline constexpr int kSoloScores = 4096;
inline constexpr int kMaxSelectThreads = 1024;

/// A block's shared memory, without the scores that it keeps.
RIDGELINE_PORTABLE constexpr int select_bytes(int threads) { return 24 * 1024 + 12 * threads; }

struct SelectParams {
  Rows rows{};
  Divisor blocks{};      ///< For each row. They are a cluster.
  i32 kept_vectors{};    ///< After `select_bytes`, shared memory keeps so many times four scores.
  bool follows_score{};  ///< The kernel before has waited for the caller's, so only the scores need a wait.
  Divisor page_size{};   ///< With a table, the results are slots.
  i32* out{};
  i64 out_stride{};
};

// Writing keys.

inline constexpr int kQuantiseThreads = 256;
inline constexpr int kRowLanes = 16;

struct AppendParams {
  const u16* keys;
  i64 keys_stride;
  i32 tokens;
  bool bf16;
  bool power_of_two_scales;
  Integers slots;
  Cache cache;
};

}  // namespace ridgeline::indexer
