// The time model. A launch can end no sooner than its busiest unit has done its work, nor than its warps have finished
// their waits. A remedy scales some of that work and some of those waits; the longer of the two is then the new time.
// All times are shares of the launch's own.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "explain/counters.hpp"

namespace ridgeline::explain {

inline constexpr double kSectorBytes = 32;
/// The best kernels keep a unit about this busy.
inline constexpr double kAttainable = 0.92;

/// Among units that are about as busy, an earlier one is the cause of a later one's load.
enum class Unit : std::uint8_t { atomics, dram, tensor, l2, l1, issue, arithmetic };
inline constexpr std::array kUnits = {Unit::atomics, Unit::dram,  Unit::tensor,    Unit::l2,
                                      Unit::l1,      Unit::issue, Unit::arithmetic};

/// For a sentence: "the tensor cores".
std::string_view describe(Unit unit);

class PerUnit {
 public:
  explicit PerUnit(double each) { values_.fill(each); }
  double& operator[](Unit unit) { return values_.at(static_cast<std::size_t>(unit)); }
  double operator[](Unit unit) const { return values_.at(static_cast<std::size_t>(unit)); }

 private:
  std::array<double, kUnits.size()> values_{};
};

struct Waits {
  double memory = 0;  ///< global and local
  double shared = 0;
  double arithmetic = 0;
  double barrier = 0;
};

/// Where a launch's time and traffic go. What the counters do not show is 0.
struct Model {
  PerUnit busy{0};  ///< each unit's load, as a fraction of its peak rate
  Unit busiest = Unit::dram;
  bool all_roofs_known = false;
  Waits waits;          ///< shares of a warp's life; the rest is other waits
  double launch = 0;    ///< starting and ending the grid
  double sms_used = 1;  ///< the share of the launch in which the mean SM has work

  /// Warps queue far longer than any latency, though the mean slice of L2 is idle: they wait for a few addresses.
  bool hot_spot = false;
  bool uses_tensor = false;
  bool uses_shared = false;
  double shared_part = 0;  ///< shared memory's part of L1's work
  double conflicts = 0;    ///< the part of shared memory's work that is replays

  double dram_bytes = 0;
  double repeated_bytes = 0;  ///< DRAM traffic beyond what the algorithm needs
  double l2_bytes = 0;
  // Parts of the traffic that threads send through L1.
  double uncoalesced = 0;
  double local = 0;
  double atomic = 0;
};

Model build_model(const Counters& counters);

/// Factors on a model's work and waits.
struct Change {
  PerUnit work{1};
  Waits waits{1, 1, 1, 1};
  double parallelism = 1;  ///< how many times as many SMs work at once
  double overlap = 1;      ///< how many times as many waits an SM has under way
};

struct Estimate {
  double speedup = 1;
  bool capped = false;  ///< The roof of `next` limits the speedup.
  Unit next = Unit::dram;
};

Estimate estimate(const Model& model, const Change& change);

/// The most that the launch could gain without doing less work.
double headroom(const Model& model);

/// `part / whole` within [0, 1]; 0 if `whole` is.
double share(double part, double whole);

}  // namespace ridgeline::explain
