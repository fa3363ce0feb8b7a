#include "measure/timeline.hpp"

#include <algorithm>
#include <bit>

#include <fmt/format.h>

#include "measure/profiled_call.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::measure {
namespace {

/// The macro's value gives each launch a module, and so a recording, of its own.
void turn_markers_on(plan::Plan& plan) {
  int number = 0;
  for (plan::Launch& launch : plan.launches) {
    compile::Variant& variant = launch.variant;
    if (launch.foreign || variant.is_host_function)
      throw Error("it is for a built-in op, or a spec that launches kernels");
    variant.defines.push_back(fmt::format("RIDGELINE_TIMELINE={}", ++number));
    variant.symbols.emplace_back("ridgeline_recording");
    if (variant.is_from_spec) variant.flags.emplace_back("--pre-include=sm90/timeline.cuh");
  }
}

}  // namespace

std::vector<explain::LaunchTimeline> record_timeline(const plan::Op& op, plan::Plan plan) {
  turn_markers_on(plan);
  const plan::Prepared prepared = plan::prepare(std::move(plan));
  const ProfiledCall profiled(op, prepared);
  const gpu::Graph graph = profiled.capture();
  Stream stream = profiled.stream();
  // The first replay also uploads the graph and the code.
  for (int replay = 0; replay < 2; ++replay) {
    for (const plan::UserSymbols& own : prepared.user_symbols)
      gpu::memset(own.symbols.back().address, 0, sizeof(Recording), stream);
    profiled.reset();
    graph.replay(stream);
  }

  std::vector<std::vector<Recording>> recordings;
  std::vector<explain::RecordedLaunch> launches;
  for (const plan::UserSymbols& own : prepared.user_symbols) {
    recordings.push_back(gpu::download<Recording>(own.symbols.back().address, 1, stream));
    launches.push_back({prepared.plan.launches[launches.size()].variant.kernel, recordings.back().data()});
  }
  auto timeline = explain::read_timeline(launches, [&](std::uint64_t address) {
    const auto text = gpu::download<char>(std::bit_cast<void*>(address), Recording::kNameBytes, stream);
    return std::string(text.begin(), std::ranges::find(text, '\0'));
  });
  if (timeline.empty()) throw Error("no kernel starts with RIDGELINE_MARK_KERNEL(), from sm90/timeline.cuh");
  return timeline;
}

}  // namespace ridgeline::measure
