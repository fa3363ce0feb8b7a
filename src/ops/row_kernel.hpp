// An op whose one kernel gives each row to a warp, with the parts of kernels/mla/state_chunk.cuh.
#pragma once

#include <algorithm>

#include "mla/state_params.hpp"
#include "runtime/runtime.hpp"

namespace ridgeline::ops {

namespace state = ridgeline::mla::state;
using runtime::writable_bytes;

struct RowKernel : runtime::OneKernel<arch::Feature::fp8> {
  static gpu::LaunchShape shape_for(std::int64_t rows) {
    constexpr std::int64_t kMaxBlocks = 1 << 16;  // Far more than fill a GPU; the kernels loop over the rest.
    const std::int64_t blocks = std::clamp<std::int64_t>((rows - 1) / state::kBlockWarps + 1, 1, kMaxBlocks);
    return {.grid = {.x = static_cast<std::uint32_t>(blocks)}, .block = {.x = state::kBlockThreads}};
  }
};

}  // namespace ridgeline::ops
