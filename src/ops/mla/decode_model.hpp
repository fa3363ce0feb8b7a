// The cost model that picks a tiling of MLA decode without measuring.
#pragma once

#include <vector>

#include "arch/card.hpp"
#include "ops/mla/costs.hpp"
#include "ops/mla/decode_class.hpp"
#include "ops/mla/decode_tiling.hpp"

namespace ridgeline::ops::mla {

/// A wide kernel with as much of its queries in registers as the loader can spare.
device::Tiling with_most_q_atoms(device::Tiling kernel);
/// The default kernel of 64 rows.
device::Tiling wide_kernel(device::Tiling kernel, int cluster);

/// The kernels that the model chooses from for this kind of cache. All of them are shipped.
std::vector<device::Tiling> default_kernels(const DecodeClass& problem);

/// What the schedule should charge for an item's start and end, in tokens.
int default_overhead(const device::Tiling& kernel);

/// The sizes of team that need fewer passes over the tokens than any smaller one.
std::vector<int> useful_teams(const DecodeClass& problem, const device::Tiling& kernel);

/// With a cold L2, at the card's own rates, for requests of `context` tokens. It is for comparing tilings.
double estimate_us(const DecodeClass& problem, const DecodeTiling& tiling, const arch::Card& card, double context,
                   const Costs& costs = {});

/// The tilings that `choose_tiling` considers.
std::vector<DecodeTiling> default_contenders(const DecodeClass& problem, const arch::Card& card);

DecodeTiling choose_tiling(const DecodeClass& problem, const arch::Card& card);

}  // namespace ridgeline::ops::mla
