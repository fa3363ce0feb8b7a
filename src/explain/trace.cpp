#include "explain/trace.hpp"

#include <algorithm>
#include <array>
#include <map>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::explain {
namespace {

using nlohmann::json;

/// An activity starts or stops being the one that its stream runs.
struct Edge {
  double time_us;
  std::size_t activity;
  bool starts;
};

/// `activities` are in the order of their starts. So are the edges.
std::vector<Edge> edges_of(const std::vector<Activity>& activities) {
  std::map<std::string_view, double> free_from;
  std::vector<Edge> edges;
  for (std::size_t index = 0; index < activities.size(); ++index) {
    const Activity& activity = activities[index];
    double& free_us = free_from.try_emplace(activity.stream, activity.start_us).first->second;
    const double start_us = std::max(activity.start_us, free_us);
    if (activity.end_us <= start_us) continue;
    edges.insert(edges.end(), {{start_us, index, true}, {activity.end_us, index, false}});
    free_us = activity.end_us;
  }
  std::ranges::stable_sort(edges, {}, &Edge::time_us);
  return edges;
}

std::vector<double> charges_of(const std::vector<Activity>& activities) {
  std::vector<double> charges(activities.size());
  double due_us = 0;  // the charge of an activity that had been running all along
  double now_us = 0;
  int running = 0;
  for (const auto& [time_us, activity, starts] : edges_of(activities)) {
    if (running > 0) due_us += (time_us - now_us) / running;
    now_us = time_us;
    running += starts ? 1 : -1;
    charges[activity] += starts ? -due_us : due_us;
  }
  return charges;
}

std::string field_text(const json& event, const char* key) {
  const auto found = event.find(key);
  if (found == event.end()) return {};
  return found->is_string() ? found->get<std::string>() : found->dump();
}

struct Events {
  std::map<std::string, std::vector<Activity>> by_gpu;
  std::map<std::string, std::pair<double, double>> steps;  ///< their starts and ends on the CPU
  std::vector<double> launch_calls_us;

  /// The profiler often marks one more step, which ends at once.
  [[nodiscard]] std::int64_t steps_with_launches() {
    std::ranges::sort(launch_calls_us);
    const std::int64_t count = std::ranges::count_if(steps, [this](const auto& step) {
      const auto call = std::ranges::lower_bound(launch_calls_us, step.second.first);
      return call != launch_calls_us.end() && *call <= step.second.second;
    });
    return count > 0 ? count : std::ssize(steps);
  }

  void add(const json& event) {
    // Older releases of PyTorch have the last two, and capitals.
    constexpr auto kCategories =
        std::to_array<std::string_view>({"kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"});
    constexpr double kLatestUs = 1e18;
    if (field_text(event, "ph") != "X") return;
    std::string name = field_text(event, "name");
    const std::string category = base::lowercase(field_text(event, "cat"));
    const bool is_on_gpu = std::ranges::count(kCategories, category) > 0;
    const bool is_step = name.starts_with("ProfilerStep#") && !category.starts_with("gpu_");
    const bool is_call = category.ends_with("runtime") || category.ends_with("driver");
    if (!is_on_gpu && !is_step && !(is_call && base::contains(name, "Launch"))) return;
    const auto time_us = [&](const char* key, double least) {
      const json value = event.value(key, json());
      if (value.is_number() && value >= least && value <= kLatestUs) return value.get<double>();
      throw InputError(fmt::format("the {} of {} is {}, which is no time", key, base::in_quotes(name),
                                   base::in_quotes(value.dump())));
    };
    const double start_us = time_us("ts", -kLatestUs);
    const double end_us = start_us + time_us("dur", 0);
    if (is_on_gpu) {
      by_gpu[field_text(event, "pid")].push_back({std::move(name), field_text(event, "tid"), start_us, end_us});
    } else if (is_step) {
      steps[name] = {start_us, end_us};
    } else {
      launch_calls_us.push_back(start_us);
    }
  }
};

/// Each event is dropped once it is read, since a trace has millions that the CPU made.
Events read_events(std::string_view text) {
  constexpr int kEventDepth = 2;
  constexpr int kMaxDepth = 64;
  Events events;
  bool in_events = false;
  [[maybe_unused]] const json rest = json::parse(text, [&](int depth, json::parse_event_t step, const json& parsed) {
    if (depth > kMaxDepth) throw InputError(fmt::format("it nests deeper than the limit of {}", kMaxDepth));
    if (depth == 1 && step == json::parse_event_t::key) in_events = parsed == "traceEvents";
    if (depth != kEventDepth || step == json::parse_event_t::object_start) return true;
    if (in_events && step == json::parse_event_t::object_end) events.add(parsed);
    return false;
  });
  return events;
}

}  // namespace

GpuTime charge(std::vector<Activity> activities) {
  GpuTime time;
  if (activities.empty()) return time;
  std::ranges::stable_sort(activities, {}, &Activity::start_us);
  time.span_us = std::ranges::max_element(activities, {}, &Activity::end_us)->end_us - activities.front().start_us;
  const std::vector<double> charges = charges_of(activities);
  std::map<std::string_view, TracedKernel> by_name;
  for (std::size_t index = 0; index < activities.size(); ++index) {
    const double own_us = activities[index].end_us - activities[index].start_us;
    TracedKernel& kernel = by_name[activities[index].name];
    ++kernel.launches;
    kernel.own_us += own_us;
    kernel.charged_us += charges[index];
    time.busy_us += charges[index];
    time.short_launches += own_us <= kShortLaunchUs ? 1 : 0;
    time.short_us += own_us <= kShortLaunchUs ? charges[index] : 0;
  }
  for (const auto& [name, kernel] : by_name) time.kernels.emplace_back(kernel).name = name;
  std::ranges::stable_sort(time.kernels, std::greater(), &TracedKernel::charged_us);
  return time;
}

bool is_trace(std::string_view text) {
  return base::trim(text).starts_with('{') && base::contains(text, "\"traceEvents\"");
}

Trace read_trace(std::string_view text, std::string_view origin) {
  Events events;
  try {
    events = read_events(text);
  } catch (const json::exception& error) {
    constexpr std::size_t kLongest = 200;
    throw InputError(fmt::format("{} is cut short or damaged: {}", origin,
                                 base::in_quotes(std::string_view(error.what()).substr(0, kLongest))));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{} cannot be read: {}.", origin, error.what()));
  }
  if (events.by_gpu.empty())
    throw InputError(fmt::format("{} has no work on a GPU; profile with ProfilerActivity.CUDA.", origin));
  Trace trace{events.steps_with_launches(), {}};
  for (auto& [gpu, activities] : events.by_gpu) trace.gpus.emplace_back(charge(std::move(activities))).gpu = gpu;
  return trace;
}

}  // namespace ridgeline::explain
