// Checks and times tilings on an op and the others of its class.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "measure/worker.hpp"
#include "plan/op.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::measure {

/// A call throws an Error that gives the reason if a tiling fails, and later calls still work.
class Trials {
 public:
  virtual ~Trials() = default;

  /// Makes inputs and references from `seed`, and describes each problem: the op's own, then every other of its class
  /// that fits in the device's memory. It comes before any other call.
  virtual std::vector<std::string> open(std::uint64_t seed) = 0;
  virtual void check(const plan::Tiling& tiling) = 0;
  /// The microseconds of each tiling on each problem. The tilings take turns.
  virtual std::vector<std::vector<double>> time(std::span<const plan::Tiling> tilings, int rounds) = 0;
};

/// Trials in a worker process, since a fault spoils a CUDA context for good. The worker is started by `command`, which
/// calls `serve_trials`, and again after any failure. `limit` applies to each check and to each tiling's timing.
/// Trials with the same `lock` file take turns on the GPU, and the wait does not count against the limit.
std::unique_ptr<Trials> isolated_trials(std::vector<std::string> command, std::chrono::seconds limit,
                                        std::filesystem::path lock = {});

/// Trials in this process, with no time limit. After a fault, every later call fails too.
std::unique_ptr<Trials> local_trials(const plan::Op& op);

/// The worker's side: measures `op` on the current device until the parent is gone.
void serve_trials(const plan::Op& op);

}  // namespace ridgeline::measure
