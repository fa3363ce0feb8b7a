// Times graphs of calls. The commands, the tuner and the benchmarks all use this.
//
// Graphs take turns for several rounds, so that a drift of the clocks touches all alike. A small ordinary kernel comes
// before each call, as in a model, and its time is taken off: in a loop of itself, a kernel that is launched as a
// programmatic dependent would overlap its own predecessor.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "ridgeline/types.hpp"

namespace ridgeline::measure {

inline constexpr int kRounds = 7;

struct Rounds {
  int count = kRounds;
  double each_us = 8000;  ///< for each loop
};

/// The time of one call, summarised over the rounds.
struct Timing {
  double median_us = 0;
  double min_us = 0;
  double max_us = 0;
};

Timing summarise(std::vector<double> rounds_us);

/// Enqueues the kernel that comes before each call of a `Loop`. It may be captured.
void enqueue_ordinary_kernel(Stream stream);

struct Loop {
  std::function<void()> replay;  ///< enqueues `calls` calls, each after `enqueue_ordinary_kernel`
  std::size_t calls = 0;
  std::function<void()> restore{};  ///< if set, it is enqueued before each replay, off the clock
};

/// The loops enqueue on `stream`, which is not the null stream.
std::vector<Timing> time_loops(std::span<const Loop> loops, Stream stream, Rounds rounds = {});

}  // namespace ridgeline::measure
