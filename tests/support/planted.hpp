// Scores the diagnosis on the kernels of tests/explain/planted, whose names hold their labels.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::testing {

/// Each is a spec in that folder.
inline constexpr std::array kPlantedSets = {"first", "second", "third"};

struct Score {
  int faults = 0;
  int roofs = 0;
  int gains = 0;                      ///< faults that are named first, and whose fixed kernel was profiled too
  int near = 0;                       ///< those of them whose estimate is within 2x of the gain
  std::vector<std::string> missed{};  ///< faults whose remedy is not the first
  std::vector<std::string> nagged{};  ///< kernels at a roof that get advice
  std::string table{};
};

/// Fails the test if a fixed kernel is no faster than its faulty one, whose label is then wrong.
Score score_planted(std::string_view profile);

}  // namespace ridgeline::testing
