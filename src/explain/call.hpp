// The verdict on one call of an op, of which more is known than a profile holds: the plan, the compiler's report, the
// algorithm's own work and the true time.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "arch/occupancy.hpp"
#include "arch/roofline.hpp"
#include "compile/report.hpp"
#include "explain/diagnosis.hpp"
#include "plan/buffer.hpp"

namespace ridgeline::explain {

struct PlannedLaunch {
  std::string name;
  std::uint64_t blocks = 0;
  std::optional<arch::BlockResources> block{};  ///< nothing for a host function, whose kernels are not known
  compile::Report report{};
  bool has_loaders = false;
  bool is_foreign = false;  ///< Kernels that are not listed may run beside it, so it is known by its grid too.
  /// Set for a kernel in a tile language: the hints that are left to try.
  std::optional<std::vector<std::string>> tile_hints{};
};

struct Call {
  arch::Card card;
  arch::Work work;
  std::vector<plan::Buffer> buffers;
  std::vector<PlannedLaunch> launches;
  std::optional<double> time_us;  ///< without a profiler
};

/// One kernel's metrics by name, in CUPTI's units.
using Counted = std::map<std::string, double, std::less<>>;

/// The names to ask CUPTI for. It does not have them all.
std::vector<std::string> wanted_metrics();

/// `counted` has an entry for each kernel that ran. Without any, the verdict rests on the time and the plan.
std::vector<Kernel> diagnose_call(const Call& call, std::span<const Counted> counted);

}  // namespace ridgeline::explain
