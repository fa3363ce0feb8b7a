// The card that host tests plan for.
#pragma once

#include "arch/card.hpp"

namespace ridgeline::testing {

inline const arch::Card& h100() { return arch::find_card("h100"); }

}  // namespace ridgeline::testing
