// What the host passes to the append and merge_states kernels. Strides count bytes.
#pragma once

#include "mla/formats.hpp"

namespace ridgeline::mla::state {

inline constexpr int kWarpLanes = 32;
inline constexpr int kBlockWarps = 4;  // one for each row
inline constexpr int kBlockThreads = kBlockWarps * kWarpLanes;
inline constexpr int kChunkValues = 8;  // what a lane moves at once: 16 bytes of 16-bit values

struct TokenRows {
  const char* data;
  long long token_stride;
  long long head_stride;
};

struct AppendParams {
  TokenRows kv;
  TokenRows kv_rope;
  const void* slots;
  const float* scale;
  char* cache;
  long long page_stride;
  long long token_stride;
  long long head_stride;
  long long scales_offset;  // from the start of a page
  long long scales_stride;
  long long pages;
  long long rows;
  int page_size;
  int kv_heads;
  int chunks;
  int kv_chunks;  // the first of `chunks`, which come from `kv`
  formats::Encoding encoding;
  bool wide_slots;
  bool fp16;
};

struct QueryRows {
  char* data;
  long long part_stride;
  long long request_stride;
  long long token_stride;
  long long head_stride;
};

struct MergeParams {
  QueryRows outs;
  QueryRows lses;
  QueryRows out;
  QueryRows lse;
  long long rows;
  int parts;
  int q_len;
  int heads;
  int chunks;
  bool fp16;
};

}  // namespace ridgeline::mla::state
