// Where the GPU's time goes in a trace from PyTorch's profiler.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::explain {

/// A kernel, a copy or a memset.
struct Activity {
  std::string name;
  std::string stream;
  double start_us = 0;
  double end_us = 0;
};

/// The activities of one name.
struct TracedKernel {
  std::string name;
  std::int64_t launches = 0;
  double own_us = 0;      ///< the sum of their durations
  double charged_us = 0;  ///< their part of the time that the GPU was busy
};

struct GpuTime {
  std::string gpu{};
  double span_us = 0;  ///< from the first start to the last end
  double busy_us = 0;  ///< the sum of the kernels' charges
  std::int64_t short_launches = 0;
  double short_us = 0;                  ///< their charges
  std::vector<TracedKernel> kernels{};  ///< the largest charge first
};

/// A launch up to this long is mostly its fixed cost.
inline constexpr double kShortLaunchUs = 5;

/// Each instant is charged once. On one stream it goes to the activity that started first, since a dependent launch
/// waits for that one. Streams that are busy together share it equally.
GpuTime charge(std::vector<Activity> activities);

struct Trace {
  std::int64_t steps = 0;  ///< how many of the marked ones launched kernels
  std::vector<GpuTime> gpus;
};

bool is_trace(std::string_view text);

/// Throws an InputError that starts with `origin` if the JSON is damaged, or no GPU did anything.
Trace read_trace(std::string_view text, std::string_view origin);

}  // namespace ridgeline::explain
