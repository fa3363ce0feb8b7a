#include "explain/recording.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"

namespace ridgeline::explain {
namespace {

std::string_view unit_of(const Metric& metric) {
  if (base::contains(metric.name, "pct")) return "%";
  if (metric.counter == Counter::duration_us) return "us";
  return metric.counter == Counter::dram_bytes_per_us ? "byte/us" : "";
}

/// With an exponent, a number can be read in only one way.
std::string cell_of(const Launch& launch, const Metric& metric) {
  const auto last = std::find_if(launch.samples.rbegin(), launch.samples.rend(),
                                 [&](const Sample& sample) { return sample.metric == &metric; });
  if (last == launch.samples.rend()) return "n/a";
  return fmt::format("{:.9e}", last->value * (unit_of(metric) == "%" ? 100 : 1));
}

std::string as_cell(std::string_view text) {
  std::string cell = "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

}  // namespace

std::string to_recording(std::span<const Launch> launches) {
  std::string header = fmt::format("{}, format 1\nID,Kernel Name,CC,device__attribute_display_name", kRecordingStart);
  std::string units = "\n,,,";
  for (const Metric& metric : metrics()) {
    header += fmt::format(",{}", metric.name);
    units += fmt::format(",{}", unit_of(metric));
  }
  std::string text = header + units;
  int id = 0;
  for (const Launch& launch : launches) {
    text += fmt::format("\n{},{},{:.1f},{}", id++, as_cell(launch.name), launch.counters[Counter::sm_version] / 10,
                        as_cell(launch.device));
    for (const Metric& metric : metrics()) text += "," + cell_of(launch, metric);
  }
  return text + '\n';
}

std::string to_recording(std::span<const Kernel> kernels) {
  std::vector<Launch> launches;
  for (const Kernel& kernel : kernels) {
    for (const std::int64_t id : kernel.ids) launches.emplace_back(kernel.typical).id = id;
  }
  std::ranges::sort(launches, {}, &Launch::id);
  return to_recording(launches);
}

}  // namespace ridgeline::explain
