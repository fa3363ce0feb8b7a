// Dropping dead data from L2.
#pragma once

#include "sm90/copy.cuh"

namespace ridgeline::sm90 {

/// The line's values become undefined, and L2 does not write them back to memory. All reads of it must have ended.
RIDGELINE_DEVICE void discard_line(const void* line) {
  asm volatile("discard.global.L2 [%0], %1;" ::"l"(line), "n"(kLineBytes) : "memory");
}

}  // namespace ridgeline::sm90
