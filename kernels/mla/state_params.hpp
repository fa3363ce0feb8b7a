// How kernels that give each row to a warp are launched, and what the host passes to append. Strides count bytes.
#pragma once

#include "attention/formats.hpp"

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

}  // namespace ridgeline::mla::state
