// What the ops' cost models share.
#pragma once

#include <cmath>
#include <initializer_list>

#include "arch/card.hpp"

namespace ridgeline::ops {

/// How many times as long as one of an H100's or H200's SMs one of `card`'s takes for a wgmma. On an H20 it is about 4.
inline double tensor_slowdown(const arch::Card& card) {
  const auto per_sm = [](const arch::Card& each) { return each.datasheet.tensor_16 / each.sm_count; };
  static const double fitted = per_sm(arch::find_card("h100"));
  return per_sm(card) > 0 ? fitted / per_sm(card) : 1;
}

/// The time of things that go on at once. The lower `overlap` is, the more the shorter ones add to the longest.
inline double overlapped(double overlap, std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, overlap);
  return std::pow(sum, 1 / overlap);
}

}  // namespace ridgeline::ops
