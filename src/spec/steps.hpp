// The launches that a tiling of a spec turns into, or why it has none. Needs no GPU.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "arch/card.hpp"
#include "plan/plan.hpp"
#include "spec/spec.hpp"

namespace ridgeline::spec {

std::optional<std::string> refusal(const Spec& spec, const plan::Tiling& tiling,
                                   const arch::Architecture& architecture);
/// Whether there is no refusal. It is quicker, since it builds no message.
bool accepts(const Spec& spec, const plan::Tiling& tiling, const arch::Architecture& architecture);

/// The values of `Spec::scope`'s variables.
std::vector<std::int64_t> variables_of(const Spec& spec, const plan::Tiling& tiling, int sm_count);

/// Throws an InputError if the card's number of SMs gives a launch that cannot be.
plan::Plan plan_steps(const Spec& spec, std::span<const Step> steps, const plan::Tiling& tiling,
                      const arch::Card& card);

/// What every variant of a step shares.
compile::Variant bare_variant(const Spec& spec, const Step& step);

}  // namespace ridgeline::spec
