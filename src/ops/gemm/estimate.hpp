// A model of a tiling's time.
#pragma once

#include "arch/card.hpp"
#include "ops/gemm/costs.hpp"
#include "ops/gemm/fp8_costs.hpp"
#include "ops/gemm/tiling.hpp"

namespace ridgeline::ops::gemm {

/// With a cold L2, at the card's own rates. It is for comparing tilings.
double estimate_us(const GemmClass& problem, const GemmTiling& tiling, const arch::Card& card, const Costs& costs = {},
                   const Fp8Costs& fp8_costs = {});

}  // namespace ridgeline::ops::gemm
