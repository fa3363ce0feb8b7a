// run: plans, compiles, checks and times one tiling.
#pragma once

#include <optional>
#include <string>

#include "measure/timing.hpp"
#include "workbench/plan.hpp"

namespace ridgeline::workbench {

struct RunOptions {
  plan::Tiling changes{};  ///< to the default tiling
  bool check = true;
  bool times_reference = false;  ///< if the op is foreign
};

struct RunResult {
  PlanResult plan;  ///< for a card that stands in, if the run was skipped
  Status status = Status::ok;
  std::string reason{};
  std::string checked_against{};  ///< see measure/check.hpp; empty if nothing vouches for the values
  std::optional<double> error{};  ///< relative to that
  std::optional<measure::Timing> timing{};
  measure::Copies copies{};
  std::optional<double> reference_us{};
};

/// A wrong kernel is not timed. Throws an InputError if the tiling is refused or the problem does not fit the card.
RunResult run_op(const plan::Op& op, const RunOptions& options, const Log& log);

}  // namespace ridgeline::workbench
