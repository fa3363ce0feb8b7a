// A model of a tiling's time.
#pragma once

#include "arch/card.hpp"
#include "ops/gemm/tiling.hpp"

namespace ridgeline::ops::gemm {

/// Fitted to timings of an H100 with a cold L2, and scaled to other cards by their rates. It is for comparing tilings.
double estimate_us(const GemmClass& problem, const GemmTiling& tiling, const arch::Card& card);

}  // namespace ridgeline::ops::gemm
