// tune: finds the fastest correct tiling for a class of problems, and stores it.
#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "measure/trials.hpp"
#include "tune/search.hpp"
#include "workbench/builds.hpp"
#include "workbench/journal.hpp"
#include "workbench/subject.hpp"

namespace ridgeline::workbench {

struct TuneOptions {
  tune::SearchOptions search{};
  std::filesystem::path journals{};   ///< the folder in which measurements are kept; none are if it is empty
  std::chrono::seconds time_limit{};  ///< for each check, and for each tiling's timing
  /// A last test of the winner, which gives the reason if it fails. The next finalist then takes its place.
  std::function<std::optional<std::string>(const plan::Tiling&)> sanitize{};
};

struct TuneResult {
  Subject subject;
  Status status = Status::ok;
  std::string reason{};
  std::string checked_against{};  ///< see measure/check.hpp; empty if the search was skipped
  std::string problem_class{};
  std::vector<std::string> problems{};  ///< the op's own, then the others of its class
  std::size_t valid_tilings = 0;
  std::vector<Trial> trials{};                   ///< in the order of measurement
  std::size_t resumed = 0;                       ///< how many of the trials an earlier search measured
  std::vector<Trial> finalists{};                ///< checked and timed again; the winner first, failures last
  std::map<std::string, Resources> resources{};  ///< of each finalist's first kernel, by its tiling's text
  plan::Tiling default_tiling{};
  plan::Plan best_plan{};
  std::string stored_in{};  ///< empty if the winner could not be stored
};

/// Tunes on the chosen device, or says why that is skipped. A tiling that fails in any way is recorded, and the search
/// goes on, unless it is the default and stands in for a reference.
TuneResult tune_op(const plan::Op& op, const DeviceChoice& where, const TuneOptions& options, measure::Trials& trials,
                   plan::Store& store, const Log& log);

}  // namespace ridgeline::workbench
