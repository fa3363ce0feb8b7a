#include "support/planted.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "explain/diagnosis.hpp"

namespace ridgeline::testing {

Score score_planted(std::string_view profile) {
  using explain::Counter;
  const std::vector<explain::Launch> launches = explain::read_profile(profile, "the recording");
  Score score{.table = "| kernel | first remedy | estimate | gain |\n"};
  for (const explain::Launch& launch : launches) {
    const std::size_t start = launch.name.find('<') + 1;
    std::string label = launch.name.substr(start, launch.name.find_first_of(",>") - start);
    if (label == "fixed") continue;
    const auto fixed = std::ranges::find(launches, std::string(launch.name).replace(start, label.size(), "fixed"),
                                         &explain::Launch::name);
    const double gain =
        fixed == launches.end() ? 0 : launch.counters[Counter::duration_us] / fixed->counters[Counter::duration_us];
    const std::vector<explain::Advice> advice = explain::diagnose(launch.counters).advice;
    const std::string_view first = advice.empty() ? "none" : to_string(advice.front().remedy);
    const double estimate = advice.empty() ? 1 : advice.front().speedup;
    score.table += fmt::format("| {} | {} | {:.2f} | {:.2f} |\n", launch.name, first, estimate, gain);

    if (label == "roof") {
      ++score.roofs;
      if (!advice.empty()) score.nagged.push_back(launch.name);
      continue;
    }
    ++score.faults;
    EXPECT_TRUE(gain == 0 || gain > explain::kWorthwhile) << launch.name << " gains " << gain;
    std::ranges::replace(label, '_', '-');
    if (first != label) {
      score.missed.push_back(launch.name);
    } else if (gain > 0) {
      ++score.gains;
      score.near += estimate <= 2 * gain && gain <= 2 * estimate ? 1 : 0;
    }
  }
  return score;
}

}  // namespace ridgeline::testing
