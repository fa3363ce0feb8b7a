// The measurements of earlier searches, so that one that was cut short loses nothing.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plan/tiling.hpp"

namespace ridgeline::workbench {

enum class TrialStatus : std::uint8_t { timed, not_built, wrong, faulted, too_slow };

struct Trial {
  plan::Tiling tiling;
  TrialStatus status = TrialStatus::timed;
  std::string failure{};
  std::vector<double> times_us{};  ///< on each problem, unless it failed
  bool is_repeatable = true;       ///< false if it failed for a cause that may pass, such as a lack of memory
  bool needs_check = false;        ///< it was timed by a search that did not check it as this one does

  /// The geometric mean of the times.
  [[nodiscard]] double score_us() const;
};

/// A line for each trial, added in one write, so that tuners can share the file and a kill spoils at most that line.
class Journal {
 public:
  /// Reads `file` if it exists. A tiling that was too slow is forgotten if `time_limit` is longer than it was then, and
  /// one that was wrong unless it was checked against the same thing.
  Journal(std::filesystem::path file, std::chrono::seconds time_limit, std::string checked_against);

  [[nodiscard]] bool empty() const { return known_.empty(); }
  /// `key` names all that the trial depends on.
  [[nodiscard]] std::optional<Trial> find(const std::string& key, const plan::Tiling& tiling) const;
  /// Keeps only what is repeatable. Warns once if it cannot write.
  void add(const std::string& key, const Trial& trial);

 private:
  std::filesystem::path file_;
  std::chrono::seconds time_limit_;
  std::string checked_against_;
  std::map<std::string, Trial> known_;
  bool warned_ = false;
};

}  // namespace ridgeline::workbench
