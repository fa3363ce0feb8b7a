#include "support/patterns.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "explain/diagnosis.hpp"

namespace ridgeline::testing {

using explain::Counter;

std::string pattern_path(const Pattern& pattern, std::string_view side) {
  return fmt::format("examples/patterns/{}_{}.toml", pattern.name, side);
}

std::string expect_patterns_hold(std::string_view recording) {
  const std::vector<explain::Launch> launches = explain::read_profile(recording, "the recording");
  const auto counters_of = [&](const Pattern& pattern, std::string_view side) {
    const auto found = std::ranges::find(launches, fmt::format("{}_{}", pattern.name, side), &explain::Launch::name);
    EXPECT_NE(found, launches.end()) << pattern_path(pattern, side);
    return found == launches.end() ? explain::Counters{} : found->counters;
  };

  std::string table = "| pair | slow, us | fast, us | gain | first remedy | estimate |\n";
  std::size_t near = 0;
  for (const Pattern& pattern : kPatterns) {
    const explain::Counters slow = counters_of(pattern, "slow");
    const explain::Counters fast = counters_of(pattern, "fast");
    const double gain = slow[Counter::call_us] / fast[Counter::call_us];
    const std::vector<explain::Advice> advice = explain::diagnose(slow).advice;
    const std::string_view first = advice.empty() ? "none" : to_string(advice.front().remedy);
    const double estimate = advice.empty() ? 1 : advice.front().speedup;
    table += fmt::format("| {} | {:.1f} | {:.1f} | {:.2f} | {} | {:.2f} |\n", pattern.name, slow[Counter::call_us],
                         fast[Counter::call_us], gain, first, estimate);

    EXPECT_GT(gain, explain::kWorthwhile) << pattern.name;
    if (pattern.remedy.empty()) {
      for (const explain::Advice& one : explain::diagnose(fast).advice) EXPECT_NE(one.remedy, explain::Remedy::tiling);
    } else {
      EXPECT_EQ(first, pattern.remedy) << pattern.name;
      near += estimate <= 2 * gain && gain <= 2 * estimate ? 1 : 0;
    }
  }
  EXPECT_GT(near, kPatterns.size() / 2) << "most estimates should be within 2x of the gain";
  return table;
}

}  // namespace ridgeline::testing
