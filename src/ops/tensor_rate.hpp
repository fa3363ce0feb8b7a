// The cost models were fitted on an H100. This carries their tensor-core times over to other cards.
#pragma once

#include "arch/card.hpp"

namespace ridgeline::ops {

/// How many times as long as one of an H100's SMs one of `card`'s takes for a wgmma. On an H20 it is about 4.
inline double tensor_slowdown(const arch::Card& card) {
  const auto per_sm = [](const arch::Card& each) { return each.datasheet.tensor_16 / each.sm_count; };
  static const double fitted = per_sm(arch::find_card("h100"));
  return per_sm(card) > 0 ? fitted / per_sm(card) : 1;
}

}  // namespace ridgeline::ops
