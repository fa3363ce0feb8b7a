#include "runtime/ranges.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace ridgeline::runtime {

std::optional<std::string> range_refusal(std::span<const Range> ranges, const plan::Tiling& named) {
  for (const plan::Tiling::Entry& entry : named.entries()) {
    if (std::ranges::find(ranges, entry.name, &Range::name) == ranges.end()) {
      return fmt::format("there is no tiling value named {}", entry.name);
    }
  }
  for (const auto& [name, low, high, step] : ranges) {
    const std::optional<std::int64_t> value = named.find(name);
    if (!value) return fmt::format("the tiling gives no value for {}", name);
    if (*value < low || *value > high || *value % step != 0) {
      return fmt::format("{}={} is out of range. Use {} to {}{}.", name, *value, low, high,
                         step == 1 ? "" : fmt::format(" in steps of {}", step));
    }
  }
  return std::nullopt;
}

std::vector<plan::Tiling> all_within(std::span<const Range> ranges) {
  std::vector<plan::Tiling> all(1);
  for (const auto& [name, low, high, step] : ranges) {
    std::vector<plan::Tiling> longer;
    for (plan::Tiling& tiling : all) {
      for (std::int64_t value = low; value <= high; value += step) {
        tiling.set(name, value);
        longer.push_back(tiling);
      }
    }
    all = std::move(longer);
  }
  return all;
}

}  // namespace ridgeline::runtime
