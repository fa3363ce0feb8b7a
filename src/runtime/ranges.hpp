// The values that each part of a built-in op's tiling may take.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plan/tiling.hpp"

namespace ridgeline::runtime {

struct Range {
  std::string_view name;
  std::int64_t low;
  std::int64_t high;
  std::int64_t step;
};

/// Why `named` does not have exactly these names, each within its range; nothing if it does.
std::optional<std::string> range_refusal(std::span<const Range> ranges, const plan::Tiling& named);

/// Every tiling whose values lie within the ranges.
std::vector<plan::Tiling> all_within(std::span<const Range> ranges);

}  // namespace ridgeline::runtime
