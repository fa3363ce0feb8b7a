// A trace from PyTorch's profiler, as a record.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "report/record.hpp"

namespace ridgeline::report {
namespace {

constexpr std::size_t kMostTraced = 20;

/// Namespaces that every kernel of PyTorch's has would push the rest of a name off the line.
std::string brief_name(std::string name) {
  constexpr std::size_t kLongest = 100;
  for (const std::string_view noise : {"void ", "at::native::", "(anonymous namespace)::"}) {
    for (std::size_t at = name.find(noise); at < 2 * kLongest; at = name.find(noise, at)) {
      name.erase(at, noise.size());
    }
  }
  return one_line(name, kLongest);
}

std::string per_step(std::int64_t count, double steps) {
  return fmt::format("{:.10g}", std::round(static_cast<double>(count) / steps * 10) / 10);
}

double part(double time_us, double whole_us) { return whole_us > 0 ? time_us / whole_us : 0; }

Section gpu_section(const explain::GpuTime& time, std::int64_t marked_steps) {
  const auto steps = static_cast<double>(std::max<std::int64_t>(marked_steps, 1));
  double own_us = 0;
  for (const explain::TracedKernel& kernel : time.kernels) own_us += kernel.own_us;
  const double idle_us = std::max(time.span_us - time.busy_us, 0.0);
  Section section{"GPU " + time.gpu, {}};
  section.facts = {
      {"span",
       duration(time.span_us / steps) +
           (marked_steps == 0 ? ", with no steps marked" : " per step, over " + base::counted(marked_steps, "step"))},
      {"busy", fmt::format("{}; the kernels' own times add up to {}", duration(time.busy_us / steps),
                           duration(own_us / steps))},
      {"idle", fmt::format("{}, {} of the span", duration(idle_us / steps), percent(part(idle_us, time.span_us)))},
      {"short",
       fmt::format("{} launches of up to {:g} us take {} of the busy time", per_step(time.short_launches, steps),
                   explain::kShortLaunchUs, percent(part(time.short_us, time.busy_us)))}};
  section.table = {{"of busy", "time", "launches", "each", "kernel"}};
  double rest_us = time.busy_us;
  for (const explain::TracedKernel& kernel :
       std::span(time.kernels).first(std::min(kMostTraced, time.kernels.size()))) {
    section.table.push_back({percent(part(kernel.charged_us, time.busy_us)), duration(kernel.charged_us / steps),
                             per_step(kernel.launches, steps),
                             duration(kernel.own_us / static_cast<double>(kernel.launches)), brief_name(kernel.name)});
    rest_us = std::max(rest_us - kernel.charged_us, 0.0);
  }
  if (time.kernels.size() > kMostTraced) {
    section.table.push_back({percent(part(rest_us, time.busy_us)), duration(rest_us / steps), "", "",
                             fmt::format("{} more; --json has all", time.kernels.size() - kMostTraced)});
  }
  return section;
}

}  // namespace

Record to_record(const workbench::TraceResult& result) {
  Record record{.title = "explain  " + result.source};
  for (const explain::GpuTime& time : result.trace.gpus)
    record.sections.push_back(gpu_section(time, result.trace.steps));
  return record;
}

}  // namespace ridgeline::report
