// The least time that a card needs for some work.
#pragma once

#include <cstdint>
#include <string_view>

#include "arch/card.hpp"

namespace ridgeline::arch {

inline constexpr double kMicrosecondsPerSecond = 1e6;

/// What the algorithm needs, however a kernel goes about it.
struct Work {
  double flops = 0;
  double bytes = 0;
  Unit unit = Unit::tensor_16;
  bool knows_flops = true;  ///< If false, `flops` is 0, and a floor counts only the bytes.
};

enum class Bound : std::uint8_t { memory, compute };

struct Roofline {
  double intensity = 0;   ///< FLOPs per byte; 0 without bytes
  double ridge = 0;       ///< the intensity at which the card's two peaks meet
  double memory_us = 0;   ///< the launch time plus the time to move the bytes
  double compute_us = 0;  ///< 0 if the card's rate for the unit is unknown
  double floor_us = 0;    ///< the larger of the two
  Bound bound = Bound::memory;
};

/// Uses the card's attainable peaks, not its datasheet's.
Roofline roofline(const Work& work, const Card& card);

std::string_view to_string(Bound bound);

}  // namespace ridgeline::arch
