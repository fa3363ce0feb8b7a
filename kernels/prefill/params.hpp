// The parameters of the prefill kernels. Strides count elements.
#pragma once

#include "prefill/schedule.hpp"
#include "prefill/tiling.hpp"

namespace ridgeline::prefill {

/// A tensor indexed by [token, head].
template <class Element>
struct Rows {
  Element* data;
  i64 token_stride;
  i64 head_stride;

  [[nodiscard]] RIDGELINE_PORTABLE Element* at(i64 token, i64 head) const {
    return data + token * token_stride + head * head_stride;
  }
};

struct Batch {
  Ragged queries;
  Ragged keys;

  [[nodiscard]] RIDGELINE_PORTABLE Request request(i32 index) const {
    return index < queries.requests ? Request{queries.range(index), keys.range(index)} : Request{};
  }
};

/// The next ticket, and then for each slot and consumer warp how many splits have ended. They start at 0.
struct Counters {
  i32* data;
  i32 count;
};

/// A mask is [tile of keys, token, lane of a quad]. A word has a bit for each of that lane's scores in the row.
inline constexpr int kMaskWords = 4;

struct Params {
  Batch batch;
  Geometry geometry;
  float scale;  ///< The softmax scale times log2(e).
  Divisor heads_per_kv;
  bool shares_rope;  ///< All heads have the same rope part of k.
  const u32* mask;   ///< optional
  Rows<u16> out;
  Rows<float> lse;              ///< optional
  Rows<const u16> earlier_out;  ///< optional
  Rows<const float> earlier_lse;
  i32* counters;
  void* partials;
};

/// The axes of each are the column, the token within a request, the request's start and the head. A negative token is
/// thus out of bounds, and never reads another request's data.
template <class Map>
struct Maps {
  Map q;
  Map k;
  Map k_rope;
  Map v;
};

inline constexpr int kMaskWarps = 8;

struct MaskParams {
  Batch batch;
  Counters counters;
  bool causal;
  Divisor block_n;
  const i32* indices;
  i64 indices_stride;
  i32 topk;
  u32* mask;
};

}  // namespace ridgeline::prefill
