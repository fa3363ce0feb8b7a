#include "measure/stopwatch.hpp"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "gpu/handles.hpp"
#include "gpu/kernel.hpp"

namespace ridgeline::measure {
namespace {

// The driver compiles this, so timing needs no compiler on any card.
constexpr std::string_view kOrdinaryPtx = R"(.version 7.0
.target sm_75
.address_size 64
.visible .entry ordinary() { ret; }
)";

/// A loop, and its times so far.
class Runner {
 public:
  Runner(const Loop& loop, Stream stream, double round_us) : loop_(&loop), stream_(stream) {
    microseconds_per_replay();  // The first replay also uploads the graph.
    replays_ = std::max(1, static_cast<int>(std::lround(round_us / std::max(microseconds_per_replay(), 1.0))));
  }

  void run_round() {
    // Keeps the device busy while the host enqueues the round, so that the round holds no idle time.
    if (replays_ > 1 && !loop_->restore) loop_->replay();
    rounds_us_.push_back(microseconds_per_replay() / static_cast<double>(loop_->calls));
  }

  [[nodiscard]] Timing timing() const { return summarise(rounds_us_); }

 private:
  double microseconds_per_replay() {
    const int in_a_row = loop_->restore ? 1 : replays_;
    double total_us = 0;
    for (int done = 0; done < replays_; done += in_a_row) {
      if (loop_->restore) loop_->restore();
      start_.record(stream_);
      for (int replay = 0; replay < in_a_row; ++replay) loop_->replay();
      end_.record(stream_);
      total_us += end_.microseconds_since(start_);
    }
    return total_us / replays_;
  }

  const Loop* loop_;
  Stream stream_;
  gpu::Event start_;
  gpu::Event end_;
  int replays_ = 1;  ///< per round
  std::vector<double> rounds_us_;
};

}  // namespace

Timing summarise(std::vector<double> rounds_us) {
  std::ranges::sort(rounds_us);
  const std::size_t count = rounds_us.size();
  return {.median_us = (rounds_us.at((count - 1) / 2) + rounds_us.at(count / 2)) / 2,
          .min_us = rounds_us.front(),
          .max_us = rounds_us.back()};
}

void enqueue_ordinary_kernel(Stream stream) {
  // It is never destroyed, since the driver may shut down first when the process exits.
  static const auto& module = *new gpu::Module(std::as_bytes(std::span(kOrdinaryPtx)));
  gpu::launch(module.kernel("ordinary"), {}, stream);
}

std::vector<Timing> time_loops(std::span<const Loop> loops, Stream stream, Rounds rounds) {
  constexpr std::size_t kLaunchesAlone = 128;
  constexpr double kRoundAloneUs = 500;
  constexpr double kLeastUs = 0.001;  // Noise must not make the time of a call that does nothing negative.
  const gpu::Graph graph = gpu::Graph::capture(stream, [&] {
    for (std::size_t launch = 0; launch < kLaunchesAlone; ++launch) enqueue_ordinary_kernel(stream);
  });
  const Loop alone{[&] { graph.replay(stream); }, kLaunchesAlone};

  std::vector<Runner> runners;
  for (const Loop& loop : loops) runners.emplace_back(loop, stream, rounds.each_us);
  runners.emplace_back(alone, stream, kRoundAloneUs);
  for (int round = 0; round < rounds.count; ++round) {
    for (Runner& runner : runners) runner.run_round();
  }

  const double ordinary_us = runners.back().timing().median_us;
  const auto net = [&](double time_us) { return std::max(time_us - ordinary_us, kLeastUs); };
  std::vector<Timing> timings;
  for (const Runner& runner : std::span(runners).first(loops.size())) {
    const Timing gross = runner.timing();
    timings.push_back({net(gross.median_us), net(gross.min_us), net(gross.max_us)});
  }
  return timings;
}

}  // namespace ridgeline::measure
