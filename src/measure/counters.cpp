#include "measure/counters.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "base/text.hpp"
#include "gpu/device.hpp"
#include "gpu/driver.hpp"
#include "measure/cupti.hpp"

#define RIDGELINE_PARAMETERS(name) sized<CUpti_##name##_Params>(CUpti_##name##_Params_STRUCT_SIZE)

namespace ridgeline::measure {
namespace {

using Bytes = std::vector<std::uint8_t>;

// These metrics are above zero for every kernel, so a session that reports zero has counted nothing.
constexpr const char* kDuration = "gpu__time_duration.sum";
constexpr const char* kPatchedInstructions = "smsp__sass_inst_executed.sum";

struct Chip {
  std::string name;
  Bytes availability{};  ///< which counters this device may use; empty for all
};

Chip chip_of(const Cupti& api, CUcontext context, int device) {
  auto naming = RIDGELINE_PARAMETERS(Device_GetChipName);
  naming.deviceIndex = static_cast<std::size_t>(device);
  api.check(api.get_chip_name(&naming), "name the chip");
  Chip chip{naming.pChipName};

  auto asking = RIDGELINE_PARAMETERS(Profiler_GetCounterAvailability);
  asking.ctx = context;
  api.check(api.get_availability(&asking), "list the counters");
  chip.availability.resize(asking.counterAvailabilityImageSize);
  asking.pCounterAvailabilityImage = chip.availability.data();
  api.check(api.get_availability(&asking), "list the counters");
  return chip;
}

/// The host's side of a session: which metrics it has, their schedule, and their values from the raw counts.
class Config {
 public:
  Config(const Cupti& api, const Chip& chip, std::span<const std::string> wanted)
      : api_(&api), host_(open_host(api, chip)) {
    // One bad name makes CUPTI's host object unusable, so the names are looked up first.
    for (const std::string& name : wanted) {
      auto lookup = RIDGELINE_PARAMETERS(Profiler_Host_GetMetricProperties);
      lookup.pHostObject = host_.get();
      lookup.pMetricName = name.c_str();
      if (api.get_metric_properties(&lookup) == CUPTI_SUCCESS) names.push_back(name.c_str());
    }
    if (add(host_, names) != CUPTI_SUCCESS) {
      // A MIG slice knows the names of counters that it may not use.
      std::erase_if(names, [&](const char* name) { return add(open_host(api, chip), {&name, 1}) != CUPTI_SUCCESS; });
      host_ = open_host(api, chip);
      api.check(add(host_, names), "schedule the metrics");
    }

    auto sizing = RIDGELINE_PARAMETERS(Profiler_Host_GetConfigImageSize);
    sizing.pHostObject = host_.get();
    api.check(api.get_config_size(&sizing), "schedule the metrics");
    image.resize(sizing.configImageSize);
    auto getting = RIDGELINE_PARAMETERS(Profiler_Host_GetConfigImage);
    getting.pHostObject = host_.get();
    getting.configImageSize = image.size();
    getting.pConfigImage = image.data();
    api.check(api.get_config(&getting), "schedule the metrics");

    auto counting = RIDGELINE_PARAMETERS(Profiler_Host_GetNumOfPasses);
    counting.configImageSize = image.size();
    counting.pConfigImage = image.data();
    api.check(api.get_passes(&counting), "count the passes");
    passes = counting.numOfPasses;
  }

  MetricValues evaluate(const Bytes& data, std::size_t range) {
    std::vector<double> values(names.size());
    auto evaluating = RIDGELINE_PARAMETERS(Profiler_Host_EvaluateToGpuValues);
    evaluating.pHostObject = host_.get();
    evaluating.pCounterDataImage = data.data();
    evaluating.counterDataImageSize = data.size();
    evaluating.rangeIndex = range;
    evaluating.ppMetricNames = names.data();
    evaluating.numMetrics = names.size();
    evaluating.pMetricValues = values.data();
    api_->check(api_->evaluate(&evaluating), "evaluate the metrics");
    MetricValues valid;
    for (std::size_t index = 0; index < names.size(); ++index) {
      if (std::isfinite(values[index]) && values[index] >= 0) valid.emplace(names[index], values[index]);
    }
    return valid;
  }

  std::vector<const char*> names;  ///< point into `wanted`
  Bytes image;
  std::size_t passes = 0;

 private:
  using Host = std::shared_ptr<CUpti_Profiler_Host_Object>;

  static Host open_host(const Cupti& api, const Chip& chip) {
    auto opening = RIDGELINE_PARAMETERS(Profiler_Host_Initialize);
    opening.profilerType = CUPTI_PROFILER_TYPE_RANGE_PROFILER;
    opening.pChipName = chip.name.c_str();
    opening.pCounterAvailabilityImage = chip.availability.empty() ? nullptr : chip.availability.data();
    api.check(api.host_initialize(&opening), "count on a " + chip.name);
    return {opening.pHostObject, [&api](CUpti_Profiler_Host_Object* host) {
              auto closing = RIDGELINE_PARAMETERS(Profiler_Host_Deinitialize);
              closing.pHostObject = host;
              api.host_deinitialize(&closing);
            }};
  }

  /// Metrics share passes only if they are added together.
  [[nodiscard]] CUptiResult add(const Host& host, std::span<const char*> some) const {
    auto adding = RIDGELINE_PARAMETERS(Profiler_Host_ConfigAddMetrics);
    adding.pHostObject = host.get();
    adding.ppMetricNames = some.data();
    adding.numMetrics = some.size();
    return api_->add_metrics(&adding);
  }

  const Cupti* api_;
  Host host_;
};

/// The device's side: the range profiler, enabled on a context.
class Session {
 public:
  Session(const Cupti& api, CUcontext context) : api_(&api) {
    auto enabling = RIDGELINE_PARAMETERS(RangeProfiler_Enable);
    enabling.ctx = context;
    api.check(api.enable(&enabling), "enable the profiler");
    profiler_ = enabling.pRangeProfilerObject;
  }
  ~Session() {
    auto disabling = RIDGELINE_PARAMETERS(RangeProfiler_Disable);
    disabling.pRangeProfilerObject = profiler_;
    api_->disable(&disabling);
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  std::vector<MetricValues> collect(Config& config, CUpti_ProfilerReplayMode mode, const Replay& replay) {
    configure(config, mode);
    constexpr std::size_t kSparePasses = 8;
    for (std::size_t passes = 0; !run_pass(replay); ++passes) {
      if (passes > config.passes + kSparePasses) throw NoCountersError("CUPTI asks for pass after pass");
    }

    auto decoding = RIDGELINE_PARAMETERS(RangeProfiler_DecodeData);
    decoding.pRangeProfilerObject = profiler_;
    api_->check(api_->decode(&decoding), "decode the counters");
    if (decoding.numOfRangeDropped > 0)
      throw NoCountersError(fmt::format("the call launches more than {} kernels; use a smaller problem", kMaxRanges));

    auto counting = RIDGELINE_PARAMETERS(RangeProfiler_GetCounterDataInfo);
    counting.pCounterDataImage = data_.data();
    counting.counterDataImageSize = data_.size();
    api_->check(api_->get_data_info(&counting), "count the kernels");
    std::vector<MetricValues> kernels;
    for (std::size_t range = 0; range < counting.numTotalRanges; ++range)
      kernels.push_back(config.evaluate(data_, range));
    return kernels;
  }

 private:
  void configure(Config& config, CUpti_ProfilerReplayMode mode) {
    auto sizing = RIDGELINE_PARAMETERS(RangeProfiler_GetCounterDataSize);
    sizing.pRangeProfilerObject = profiler_;
    sizing.pMetricNames = config.names.data();
    sizing.numMetrics = config.names.size();
    sizing.maxNumOfRanges = kMaxRanges;
    sizing.maxNumRangeTreeNodes = kMaxRanges;
    api_->check(api_->get_data_size(&sizing), "size the counters");
    data_.assign(sizing.counterDataSize, 0);

    auto clearing = RIDGELINE_PARAMETERS(RangeProfiler_CounterDataImage_Initialize);
    clearing.pRangeProfilerObject = profiler_;
    clearing.counterDataSize = data_.size();
    clearing.pCounterData = data_.data();
    api_->check(api_->initialize_data(&clearing), "clear the counters");

    auto setting = RIDGELINE_PARAMETERS(RangeProfiler_SetConfig);
    setting.pRangeProfilerObject = profiler_;
    setting.configSize = config.image.size();
    setting.pConfig = config.image.data();
    setting.counterDataImageSize = data_.size();
    setting.pCounterDataImage = data_.data();
    setting.range = CUPTI_AutoRange;
    setting.replayMode = mode;
    setting.maxRangesPerPass = kMaxRanges;
    setting.numNestingLevels = 1;
    setting.minNestingLevel = 1;
    setting.passIndex = 0;
    setting.targetNestingLevel = 1;
    api_->check(api_->set_config(&setting), "configure the profiler");
  }

  /// Returns whether this pass was the last.
  bool run_pass(const Replay& replay) {
    replay.reset();
    auto starting = RIDGELINE_PARAMETERS(RangeProfiler_Start);
    starting.pRangeProfilerObject = profiler_;
    api_->check(api_->start(&starting), "start a pass");
    auto stopping = RIDGELINE_PARAMETERS(RangeProfiler_Stop);
    stopping.pRangeProfilerObject = profiler_;
    try {
      replay.launch();
    } catch (const Error& error) {
      api_->stop(&stopping);
      throw NoCountersError(fmt::format("the kernel failed under the profiler, though not alone: {}", error.what()));
    }
    api_->check(api_->stop(&stopping), "end a pass");
    return stopping.isAllPassSubmitted != 0;
  }

  const Cupti* api_;
  CUpti_RangeProfiler_Object* profiler_ = nullptr;
  Bytes data_;  ///< CUPTI writes to it until it is disabled
};

/// Replaying the whole call keeps L2 cold in every pass. Failing that, CUPTI replays each kernel, and saves and
/// restores the memory itself.
std::vector<MetricValues> collect(const Cupti& api, CUcontext context, const Chip& chip,
                                  std::vector<std::string> wanted, const char* witness, const Replay& replay) {
  if (std::ranges::find(wanted, witness) == wanted.end()) wanted.emplace_back(witness);
  const auto attempt = [&](CUpti_ProfilerReplayMode mode) {
    Config config(api, chip, wanted);
    std::vector<MetricValues> kernels = Session(api, context).collect(config, mode, replay);
    const auto counted = [&](const MetricValues& values) { return values.contains(witness) && values.at(witness) > 0; };
    if (kernels.empty() || !std::ranges::all_of(kernels, counted))
      throw NoCountersError("CUPTI counted nothing; try `ridgeline explain -- COMMAND`, which uses ncu");
    return kernels;
  };
  try {
    return attempt(CUPTI_UserReplay);
  } catch (const NoCountersError&) {
    return attempt(CUPTI_KernelReplay);
  }
}

}  // namespace

Schedule schedule_metrics(const std::string& chip, std::span<const std::string> wanted) {
  const Config config(cupti(), {chip}, wanted);
  return {{config.names.begin(), config.names.end()}, config.passes};
}

std::vector<MetricValues> collect_counters(std::span<const std::string> wanted, const Replay& replay) {
  CUcontext context = nullptr;
  gpu::check(gpu::driver_in_context().ctx_get_current(&context), "find the current context");
  return collect_counters(cupti(), context, gpu::current_device().ordinal, wanted, replay);
}

std::vector<MetricValues> collect_counters(const Cupti& api, CUcontext context, int device,
                                           std::span<const std::string> wanted, const Replay& replay) {
  auto initialising = RIDGELINE_PARAMETERS(Profiler_Initialize);
  api.check(api.initialize(&initialising), "start");
  const Chip chip = chip_of(api, context, device);

  // The "sass" metrics come from a patched copy of the kernel. They have their own session, since patching can fail.
  std::vector<std::string> plain;
  std::vector<std::string> patched;
  for (const std::string& name : wanted) (base::contains(name, "__sass_") ? patched : plain).push_back(name);
  std::vector<MetricValues> kernels = collect(api, context, chip, plain, kDuration, replay);
  try {
    std::vector<MetricValues> more = collect(api, context, chip, patched, kPatchedInstructions, replay);
    for (std::size_t index = 0; more.size() == kernels.size() && index < more.size(); ++index)
      kernels[index].merge(more[index]);
  } catch (const Error&) {
    return kernels;
  }
  return kernels;
}

}  // namespace ridgeline::measure
