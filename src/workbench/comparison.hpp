// compare: what changed between two saved results, and whether by more than the noise.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ridgeline::workbench {

enum class Trend : std::uint8_t {
  faster,
  slower,
  within_noise,
  noise_unknown,  ///< the times differ, but one of them was taken only once
  untimed         ///< one of the two has no time
};

struct Difference {
  std::string name;  ///< the op's name, or the kernel's
  std::optional<double> before_us{};
  std::optional<double> after_us{};
  Trend trend = Trend::untimed;
  std::vector<std::string> changes{};    ///< "device: h100 -> h200"
  std::optional<std::int64_t> blocks{};  ///< of a profile's kernel; the later figure, if there are two
  std::optional<std::int64_t> threads{};
};

struct Comparison {
  std::vector<Difference> differences;
};

/// Whether the later time is missing, though the kernel is not gone, or is longer by more than `share` of the earlier
/// one and not within the noise.
bool is_regression(const Difference& difference, double share);

/// The files hold what `run`, `tune` or `explain` printed with --json. Throws an InputError if they do not, or if only
/// one of them is of a profile.
Comparison compare_files(const std::string& before, const std::string& after);

}  // namespace ridgeline::workbench
