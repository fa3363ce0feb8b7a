#include "measure/sampling.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>
#include <thread>

#include "base/files.hpp"
#include "compile/compiler.hpp"
#include "gpu/device.hpp"
#include "gpu/driver.hpp"
#include "measure/cupti.hpp"
#include "measure/profiled_call.hpp"

#define RIDGELINE_SAMPLING_PARAMETERS(name) sized<CUpti_##name##Params>(CUpti_##name##ParamsSize)

namespace ridgeline::measure {
namespace {

using namespace std::chrono_literals;

/// Room for the records that CUPTI hands over at one time.
class Records {
 public:
  explicit Records(std::size_t reasons) : stalls_(kCapacity * reasons), records_(kCapacity) {
    for (std::size_t index = 0; index < kCapacity; ++index) {
      records_[index].size = sizeof(CUpti_PCSamplingPCData);
      records_[index].stallReason = &stalls_[index * reasons];
    }
    data.size = sizeof(data);
    data.collectNumPcs = kCapacity;
    data.pPcData = records_.data();
  }
  Records(const Records&) = delete;
  Records& operator=(const Records&) = delete;

  CUpti_PCSamplingData data{};

 private:
  static constexpr std::size_t kCapacity = 8192;

  std::vector<CUpti_PCSamplingStallReason> stalls_;
  std::vector<CUpti_PCSamplingPCData> records_;
};

class Sampler {
 public:
  /// Receives the samples at one instruction of a function, for one reason.
  using Visitor =
      std::function<void(const char* function, std::uint64_t offset, const std::string& reason, std::uint32_t count)>;

  Sampler() {
    gpu::check(gpu::driver_in_context().ctx_get_current(&context_), "find the current context");
    auto initialising = sized<CUpti_Profiler_Initialize_Params>(CUpti_Profiler_Initialize_Params_STRUCT_SIZE);
    api_.check(api_.initialize(&initialising), "start");
    auto enabling = RIDGELINE_SAMPLING_PARAMETERS(PCSamplingEnable);
    enabling.ctx = context_;
    api_.check(api_.sampling_enable(&enabling), "enable the sampler");
    list_reasons();
    configure();
  }
  ~Sampler() {
    auto disabling = RIDGELINE_SAMPLING_PARAMETERS(PCSamplingDisable);
    disabling.ctx = context_;
    api_.sampling_disable(&disabling);
  }
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;

  void sample(const ProfiledCall& profiled) const {
    auto starting = RIDGELINE_SAMPLING_PARAMETERS(PCSamplingStart);
    starting.ctx = context_;
    api_.check(api_.sampling_start(&starting), "start sampling");
    profiled.launch();
    auto stopping = RIDGELINE_SAMPLING_PARAMETERS(PCSamplingStop);
    stopping.ctx = context_;
    api_.check(api_.sampling_stop(&stopping), "stop sampling");
  }

  /// Takes what CUPTI has decoded so far.
  void drain(const Visitor& visit) {
    constexpr int kMostRounds = 1000;
    Records taken(indices_.size());
    for (int round = 0; round < kMostRounds; ++round) {
      auto getting = RIDGELINE_SAMPLING_PARAMETERS(PCSamplingGetData);
      getting.ctx = context_;
      getting.pcSamplingData = &taken.data;
      taken.data.totalNumPcs = 0;
      api_.check(api_.sampling_get_data(&getting), "read the samples");
      for (const CUpti_PCSamplingPCData& record : std::span(taken.data.pPcData, taken.data.totalNumPcs)) {
        for (const CUpti_PCSamplingStallReason& stall : std::span(record.stallReason, record.stallReasonCount)) {
          const auto reason = reasons_.find(stall.pcSamplingStallReasonIndex);
          if (reason != reasons_.end() && record.functionName != nullptr)
            visit(record.functionName, record.pcOffset, reason->second, stall.samples);
        }
      }
      if (taken.data.totalNumPcs == 0) return;
    }
  }

 private:
  void list_reasons() {
    std::size_t count = 0;
    auto counting = RIDGELINE_SAMPLING_PARAMETERS(PCSamplingGetNumStallReasons);
    counting.ctx = context_;
    counting.numStallReasons = &count;
    api_.check(api_.sampling_count_reasons(&counting), "count the kinds of stall");

    indices_.resize(count);
    std::vector<std::array<char, CUPTI_STALL_REASON_STRING_SIZE>> names(count);
    std::vector<char*> pointers(count);
    std::ranges::transform(names, pointers.begin(), [](auto& name) { return name.data(); });
    auto listing = RIDGELINE_SAMPLING_PARAMETERS(PCSamplingGetStallReasons);
    listing.ctx = context_;
    listing.numStallReasons = count;
    listing.stallReasonIndex = indices_.data();
    listing.stallReasons = pointers.data();
    api_.check(api_.sampling_get_reasons(&listing), "list the kinds of stall");

    // The others count the same samples again.
    constexpr std::string_view kStall = "smsp__pcsamp_warps_issue_stalled_";
    for (std::size_t index = 0; index < count; ++index) {
      const std::string_view name = pointers[index];
      if (name.starts_with(kStall) && !name.ends_with("_not_issued"))
        reasons_.emplace(indices_[index], name.substr(kStall.size()));
    }
  }

  void configure() {
    constexpr std::uint32_t kLog2OfPeriod = 10;
    std::vector<CUpti_PCSamplingConfigurationInfo> settings;
    const auto add = [&](CUpti_PCSamplingConfigurationAttributeType type) -> auto& {
      settings.emplace_back().attributeType = type;
      return settings.back().attributeData;
    };
    add(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_STALL_REASON).stallReasonData = {indices_.size(), indices_.data()};
    add(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD).samplingPeriodData = {kLog2OfPeriod};
    add(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE).collectionModeData = {
        CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS};
    add(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER).samplingDataBufferData = {
        &configured_.emplace(indices_.size()).data};
    add(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_ENABLE_START_STOP_CONTROL).enableStartStopControlData = {1};

    auto configuring = RIDGELINE_SAMPLING_PARAMETERS(PCSamplingConfigurationInfo);
    configuring.ctx = context_;
    configuring.numAttributes = settings.size();
    configuring.pPCSamplingConfigurationInfo = settings.data();
    api_.check(api_.sampling_configure(&configuring), "configure the sampler");
  }

  const Cupti& api_ = cupti();
  CUcontext context_ = nullptr;
  std::vector<std::uint32_t> indices_;
  std::map<std::uint32_t, std::string> reasons_;
  std::optional<Records> configured_;
};

}  // namespace

compile::Variant with_line_numbers(compile::Variant variant) {
  variant.flags.emplace_back("-lineinfo");
  // The cubin now holds paths, which the cache's key leaves out.
  const std::filesystem::path resources = std::filesystem::weakly_canonical(base::resource_folder());
  variant.defines.push_back("RIDGELINE_AT_" + base::digest(variant.header + resources.string()));
  return variant;
}

std::optional<SourcePlace> find_source(const compile::Cubin& cubin, std::uint64_t offset) {
  auto finding = RIDGELINE_SAMPLING_PARAMETERS(GetSassToSourceCorrelation);
  finding.cubin = cubin.image.data();
  finding.cubinSize = cubin.image.size();
  finding.functionName = cubin.mangled_name.c_str();
  finding.pcOffset = offset;
  if (cupti().find_source_line(&finding) != CUPTI_SUCCESS) return std::nullopt;
  const std::unique_ptr<char, void (*)(void*)> file(finding.fileName, std::free);
  const std::unique_ptr<char, void (*)(void*)> folder(finding.dirName, std::free);
  if (!file || finding.lineNumber == 0) return std::nullopt;
  return SourcePlace{std::filesystem::path(folder ? folder.get() : "") / file.get(),
                     static_cast<int>(finding.lineNumber)};
}

std::vector<SampledStall> sample_stalls(const plan::Op& op, plan::Plan plan) {
  constexpr int kMostCalls = 20;
  constexpr auto kLongEnough = 500ms;
  constexpr auto kDecodingTime = 250ms;  // CUPTI's threads wake every 100 ms.

  std::map<std::string, std::pair<std::string, compile::Cubin>, std::less<>> kernels;
  for (plan::Launch& launch : plan.launches) {
    if (launch.foreign) kernels.try_emplace(launch.foreign->mangled_name, launch.variant.kernel, *launch.foreign);
    if (launch.foreign || launch.variant.is_host_function) continue;
    launch.variant = with_line_numbers(std::move(launch.variant));
    const compile::Cubin cubin =
        compile::obtain(plan::with_debug_setting(launch.variant), *gpu::current_device().card.architecture);
    kernels.try_emplace(cubin.mangled_name, launch.variant.kernel, cubin);
  }
  if (kernels.empty()) return {};

  // The sampler comes first, so that it sees the kernels load.
  Sampler sampler;
  const plan::Prepared prepared = plan::prepare(std::move(plan));
  const ProfiledCall profiled(op, prepared);
  std::map<std::pair<std::string, std::uint64_t>, std::map<std::string, std::uint64_t>> counts;
  const auto add = [&](const char* function, std::uint64_t offset, const std::string& reason, std::uint32_t count) {
    if (count > 0 && kernels.contains(function)) counts[{function, offset}][reason] += count;
  };
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < kMostCalls && std::chrono::steady_clock::now() - start < kLongEnough; ++call) {
    profiled.reset();
    sampler.sample(profiled);
    sampler.drain(add);
  }
  std::this_thread::sleep_for(kDecodingTime);
  sampler.drain(add);

  std::vector<SampledStall> stalls;
  for (const auto& [instruction, by_reason] : counts) {
    const auto& [name, cubin] = kernels.at(instruction.first);
    const SourcePlace place = find_source(cubin, instruction.second).value_or(SourcePlace{});
    for (const auto& [reason, count] : by_reason) stalls.push_back({name, reason, place, count});
  }
  return stalls;
}

}  // namespace ridgeline::measure
