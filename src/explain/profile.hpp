// Reads what Nsight Compute prints: the raw or the details page or a summary of each kernel, as CSV or as text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "explain/counters.hpp"

namespace ridgeline::explain {

inline constexpr std::size_t kMaxLaunches = 1'000'000;

/// What `--print-summary per-kernel` keeps of a kernel's launches, beside the means of their counters.
struct Summary {
  std::int64_t launches = 1;
  double min_us = 0;
  double max_us = 0;
};

struct Launch {
  std::int64_t id = 0;  ///< the profiler's; in text and in a summary, the place in the file
  std::string name;
  std::string device{};  ///< empty unless the profile names it
  Counters counters{};
  std::vector<Sample> samples{};     ///< what the counters were made of; kept only for a launch of an op
  std::optional<Summary> summary{};  ///< if it stands for several launches, numbered from `id` on
};

/// Takes time in proportion to `text`, and skips lines that are not the profiler's. Throws an InputError that starts
/// with `origin` if there is no launch or too many, a row is cut short, or a value or its unit cannot be understood.
std::vector<Launch> read_profile(std::string_view text, std::string_view origin);

}  // namespace ridgeline::explain
