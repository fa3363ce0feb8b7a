// The verdict on a launch: a pure function of its counters, which never sees a name.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "explain/model.hpp"
#include "explain/profile.hpp"
#include "explain/remedy.hpp"
#include "explain/stalls.hpp"

namespace ridgeline::explain {

/// A smaller gain is within the model's error. A kernel with less headroom than this is at its roof.
inline constexpr double kWorthwhile = 1.2;

/// The units, in their order, and then the rest.
enum class Bottleneck : std::uint8_t {
  atomics,
  dram,
  tensor,
  l2,
  l1,
  issue,
  arithmetic,
  shared_memory,
  latency,
  launch,
  unknown
};

std::string_view to_string(Bottleneck bottleneck);
std::string_view to_string(Unit unit);

struct Advice {
  Remedy remedy;
  double speedup = 1;
  std::optional<Unit> capped_by{};
  std::string evidence{};
  std::string cost{};
  bool changes_result = false;
  bool is_for_call = false;  ///< The speedup is the whole call's, and not one kernel's.
};

inline constexpr std::string_view kFusionCost =
    "a fused kernel is less general, and needs the registers of its largest part";

/// Keeps the best three of those that are worthwhile, best first. Those that change the result come after the others.
/// Advice on the kernel saves only of its `part_of_call`, which matters beside advice on the call.
void rank(std::vector<Advice>& advice, double part_of_call = 1);

/// FLOPs for each byte at three levels, and by the algorithm.
struct Intensity {
  std::optional<double> requested{};  ///< per byte that the threads request
  std::optional<double> l2{};
  std::optional<double> dram{};
  std::optional<double> algorithmic{};  ///< per byte that the whole call needs; known only for an op
};

struct Diagnosis {
  Bottleneck bottleneck = Bottleneck::unknown;
  std::string verdict{};  ///< one sentence
  bool at_roof = false;   ///< A unit is near its peak, and the counters show no waste.
  PerUnit busy{0};
  Unit busiest = Unit::dram;
  std::optional<double> flops{};
  Intensity intensity{};
  std::vector<std::string> findings{};  ///< worth knowing, whether or not they cost time
  std::vector<Advice> advice{};         ///< best first
  std::vector<std::string> missing{};   ///< what could not be judged, and how to collect it
};

Diagnosis diagnose(const Counters& counters);

/// Launches with the same name and shape that take about as long.
struct Kernel {
  Launch typical;  ///< the one of median time, which the diagnosis is of
  std::vector<std::int64_t> ids;
  double min_us = 0;
  double max_us = 0;
  double total_us = 0;
  double share = 0;  ///< its fraction of the profile's time
  Diagnosis diagnosis{};
  std::optional<TopStall> stall{};
};

/// The kernel with the most total time comes first.
std::vector<Kernel> diagnose_profile(std::vector<Launch> launches);

}  // namespace ridgeline::explain
