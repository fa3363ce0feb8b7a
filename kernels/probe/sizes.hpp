// What the probes' kernels and their host agree on.
#pragma once

#include "sm90/portable.hpp"

namespace ridgeline::probe {

using sm90::u32;
using sm90::u64;

inline constexpr int kThreads = 256;
inline constexpr int kChunkBytes = 16;
inline constexpr int kLoadsInFlight = 4;
/// A kernel that does not read a whole buffer touches at most this many chunks.
inline constexpr int kOperandChunks = 2 * kThreads;

// The steps of one thread in a round.
inline constexpr int kSharedSteps = 32;
inline constexpr int kFp32Steps = 512;
inline constexpr int kTensorSteps = 8192;

}  // namespace ridgeline::probe
