// Which tiling serves a mixture of experts.
#pragma once

#include "ops/experts/tiling.hpp"

namespace ridgeline::ops::experts {

ExpertsTiling choose_tiling(const ExpertsClass& problem);

/// The tiling of a shared expert that has launches of its own, beside routed ones in tiles of `tokens`.
ExpertsTiling shared_tiling(const ExpertsClass& problem, int tokens);

/// What is worth measuring.
std::vector<ExpertsTiling> candidate_tilings(const ExpertsClass& problem);

/// The kernels of a tiling: those of the products in their order, and then, if tokens are sorted, `sort` and `combine`.
/// The passes that quantise h are not among them.
std::vector<compile::Variant> variants_of(const ExpertsClass& problem, const ExpertsTiling& tiling);

std::vector<compile::Variant> shipped_variants();

}  // namespace ridgeline::ops::experts
