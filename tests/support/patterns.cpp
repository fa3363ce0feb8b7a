#include "support/patterns.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "base/text.hpp"
#include "explain/diagnosis.hpp"

namespace ridgeline::testing {
namespace {

using explain::Counter;

std::string_view unit_of(const explain::Metric& metric) {
  if (base::contains(metric.name, "pct")) return "%";
  if (metric.counter == Counter::duration_us) return "us";
  return metric.counter == Counter::dram_bytes_per_us ? "byte/us" : "";
}

/// With an exponent, a number can be read in only one way.
std::string cell_of(const explain::Launch& launch, const explain::Metric& metric) {
  const auto last = std::find_if(launch.samples.rbegin(), launch.samples.rend(),
                                 [&](const explain::Sample& sample) { return sample.metric == &metric; });
  if (last == launch.samples.rend()) return "n/a";
  return fmt::format("{:.9e}", last->value * (unit_of(metric) == "%" ? 100 : 1));
}

}  // namespace

std::string pattern_path(const Pattern& pattern, std::string_view side) {
  return fmt::format("examples/patterns/{}_{}.toml", pattern.name, side);
}

std::string to_recording(std::span<const explain::Launch> launches) {
  std::string header = "Ridgeline's recording of counters, format 1\nID,Kernel Name,CC,device__attribute_display_name";
  std::string units = "\n,,,";
  for (const explain::Metric& metric : explain::metrics()) {
    header += fmt::format(",{}", metric.name);
    units += fmt::format(",{}", unit_of(metric));
  }
  std::string text = header + units;
  int id = 0;
  for (const explain::Launch& launch : launches) {
    text += fmt::format("\n{},\"{}\",{:.1f},\"{}\"", id++, launch.name, launch.counters[Counter::sm_version] / 10,
                        launch.device);
    for (const explain::Metric& metric : explain::metrics()) text += "," + cell_of(launch, metric);
  }
  return text + '\n';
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
