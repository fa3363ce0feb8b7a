// Which tiling serves a problem, by its estimated time.
#pragma once

#include <vector>

#include "arch/card.hpp"
#include "compile/variant.hpp"
#include "ops/gemm/tiling.hpp"

namespace ridgeline::ops::gemm {

/// The best of a few kernels, so that a server whose m varies compiles few.
GemmTiling choose_tiling(const GemmClass& problem, const arch::Card& card);

/// The few best of each kernel that `choose_tiling` considers, unless they are hopeless.
std::vector<GemmTiling> default_contenders(const GemmClass& problem, const arch::Card& card);

/// What is worth measuring: the defaults that could win, and the model's favourites among all kernels.
std::vector<GemmTiling> candidate_tilings(const GemmClass& problem);

std::vector<compile::Variant> shipped_variants();

}  // namespace ridgeline::ops::gemm
