// How a cache's tokens reach shared memory, and how they lie there.
//
// Tokens, queries and staged outputs all lie in boxes of 8 rows. A box is a run of swizzle atoms of 64 columns, and one
// TMA copy fills it, so every page size that is a multiple of 8 costs the same. Its last atom holds the rope values.
#pragma once

#include "sm90/portable.hpp"

namespace ridgeline::attention {

using namespace sm90;  // NOLINT(google-build-using-namespace): the kernels are built from these parts

inline constexpr int kAtomColumns = 64;

enum class Source : u8 {
  tma,     ///< 16-bit, in boxes of 8 tokens
  gather,  ///< 16-bit, token by token with cp.async
  fp8,     ///< e4m3 under one scale, kept as it is
  v32,     ///< DeepSeek V3.2's 656 bytes, or 528 without rope, kept alike
  v4,      ///< sparse only: V4's 584 bytes, converted to bf16 on the way
  v41      ///< sparse only: V4.1's 528 bytes, or its 288 in fp4, converted alike
};

}  // namespace ridgeline::attention
