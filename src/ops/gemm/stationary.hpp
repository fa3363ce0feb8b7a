// The tilings and the launch of kernels/gemm/stationary.cuh.
#pragma once

#include <vector>

#include "ops/gemm/staging.hpp"
#include "ops/gemm/tiling.hpp"

namespace ridgeline::ops::gemm::stationary {

/// Whether the kernel can make the product, given a tiling that fits.
bool can_serve(const Call& call);
std::optional<std::string> refusal(const GemmTiling& tiling, const GemmClass& problem);
compile::Variant variant(const GemmTiling& tiling, std::int32_t k);
std::vector<compile::Variant> shipped();

/// Those that ship, and whose blocks are all resident at once, with the most promising first.
std::vector<GemmTiling> tilings(const GemmClass& problem, const arch::Card& card);
/// None if the kernels with a ring are quicker.
std::optional<GemmTiling> default_tiling(const GemmClass& problem, const arch::Card& card);

gpu::LaunchShape shape(const Call& call, const GemmTiling& tiling);
void launch(const Call& call, const Staging& staging, const GemmTiling& tiling, gpu::Kernel kernel,
            std::uint64_t b_policy, Stream stream);

}  // namespace ridgeline::ops::gemm::stationary
