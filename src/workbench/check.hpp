// check: runs one tiling on the emulator, in several orders, and compares it with the reference. Needs no GPU.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "workbench/plan.hpp"

namespace ridgeline::workbench {

struct CheckOptions {
  plan::Tiling changes{};  ///< to the default tiling
  int schedules = 3;
  std::chrono::seconds time_limit{120};
};

struct CheckResult {
  PlanResult plan;
  Status status = Status::ok;  ///< `skipped` if the emulator lacks something, or no schedule ended in time
  std::string reason{};        ///< may have several lines
  int schedules = 0;           ///< that passed
  std::string checked_against{};
  std::optional<double> error{};
};

/// Puts the emulator in the driver's place for the rest of this process, which must not have used the driver yet.
void load_emulator();

/// `load_emulator` has been called.
CheckResult check_op(const plan::Op& op, const CheckOptions& options, const Log& log);

}  // namespace ridgeline::workbench
