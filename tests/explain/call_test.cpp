// From CUPTI to the verdict on an op. CUPTI's host side is the real one; only its device side is played here.
#include "explain/call.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "base/csv.hpp"
#include "base/text.hpp"
#include "compile/compiler.hpp"
#include "explain/fixtures.hpp"
#include "explain/quantity.hpp"
#include "explain/recording.hpp"
#include "measure/counters.hpp"
#include "measure/cupti.hpp"
#include "measure/sampling.hpp"
#include "support/cards.hpp"
#include "support/sandbox.hpp"
#include "workbench/roofs.hpp"

namespace ridgeline::explain {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using enum Counter;

using testing::h100;

std::string_view first_remedy(const Kernel& kernel) {
  return kernel.diagnosis.advice.empty() ? "none" : to_string(kernel.diagnosis.advice.front().remedy);
}

const measure::Schedule& hopper_schedule() {
  static const measure::Schedule schedule = measure::schedule_metrics("GH100", wanted_metrics());
  return schedule;
}

TEST(Cupti, HasEveryCounterThatThePlanDoesNotGive) {
  std::vector<Counter> absent;
  for (const Metric& metric : metrics()) absent.push_back(metric.counter);
  absent.erase(std::unique(absent.begin(), absent.end()), absent.end());
  for (const std::string& name : hopper_schedule().metrics) std::erase(absent, find_metric(name)->counter);
  EXPECT_THAT(absent, ::testing::UnorderedElementsAre(
                          sm_count, block_threads, waves, registers, shared_bytes, blocks_by_registers,
                          blocks_by_shared, blocks_by_slots, blocks_by_warps, possible_occupancy, global_sectors,
                          ideal_global_sectors, spill_requests, ideal_shared_wavefronts, call_us, needed_bytes,
                          resident_bytes, has_loaders, has_narrow_inputs));
  EXPECT_LE(hopper_schedule().passes, 30U);
}

TEST(Cupti, HasTheRoofsOfOtherChips) {
  for (const char* chip : {"GA100", "AD102", "GB100", "GB202"}) {
    std::vector<Counter> present;
    for (const std::string& name : measure::schedule_metrics(chip, wanted_metrics()).metrics)
      present.push_back(find_metric(name)->counter);
    EXPECT_THAT(present, ::testing::IsSupersetOf({duration_us, dram_busy, dram_read_bytes, l2_busy, l1_busy, sm_busy}))
        << chip;
  }
}

TEST(Cupti, CountsEachKindOfTensorProductOnceOnEveryChip) {
  for (const std::string chip : {"GA100", "AD102", "GH100", "GB100", "GB202"}) {
    std::vector<std::string> counted = measure::schedule_metrics(chip, wanted_metrics()).metrics;
    std::erase_if(counted, [](const std::string& name) { return find_metric(name)->counter != tensor_flops; });
    for (const char* type : {"src_fp16", "src_bf16", "src_tf32", "src_int8", chip == "GA100" ? "src" : "fp8"}) {
      EXPECT_THAT(counted, ::testing::Contains(HasSubstr(type))) << chip;
    }
    for (const std::string& name : counted) {
      EXPECT_THAT(counted, ::testing::Each(::testing::Not(::testing::StartsWith(name.substr(0, name.find('.')) + "_"))))
          << chip;
    }
  }
}

TEST(Cupti, FindsTheLineOfAnInstructionWhereverTheFileNowLies) {
  testing::TemporaryFolder folder;
  const testing::ScopedEnvironment setting("RIDGELINE_CACHE", folder.path());
  compile::Cubin cubin;
  for (const char* name : {"old/k.cu", "new/k.cu"}) {
    const std::string source = folder.write(name, "\n\n__global__ void k(int* x) { *x = 1; }\n");
    cubin = compile::compile(measure::with_line_numbers({.header = source, .kernel = "k"}), *h100().architecture);
  }
  const auto place = measure::find_source(cubin, 16);
  ASSERT_TRUE(place);
  EXPECT_EQ(place->file, folder.path() / "new/k.cu");
  EXPECT_EQ(place->line, 3);
}

/// Notes the calls that need a GPU. A session takes two passes, and sees two kernels.
class PlayedDevice : public ::testing::Test {
 protected:
  struct State {
    std::string calls{};
    int passes = 0;
    CUpti_ProfilerReplayMode mode{};
    CUptiResult enabling = CUPTI_SUCCESS;
    bool counts_in_user_replay = true;
    bool can_patch = true;
  };
  static State& state() {
    static State only;
    return only;
  }
  static CUptiResult note(const char* call) {
    state().calls += std::string(call) + ' ';
    return CUPTI_SUCCESS;
  }

  void SetUp() override {
    state() = {};
    api_.initialize = [](auto*) { return note("initialize"); };
    api_.get_chip_name = [](auto* naming) {
      naming->pChipName = "GH100";
      return CUPTI_SUCCESS;
    };
    api_.get_availability = [](auto*) { return CUPTI_SUCCESS; };
    api_.enable = [](auto*) { return state().enabling == CUPTI_SUCCESS ? note("enable") : state().enabling; };
    api_.get_data_size = [](auto* sizing) {
      sizing->counterDataSize = 64;
      return note("size");
    };
    api_.initialize_data = [](auto*) { return note("clear"); };
    api_.set_config = [](auto* setting) {
      EXPECT_GT(setting->configSize, 0U);
      EXPECT_EQ(setting->counterDataImageSize, 64U);
      state().mode = setting->replayMode;
      state().passes = setting->replayMode == CUPTI_UserReplay ? 2 : 1;
      return note("configure");
    };
    api_.start = [](auto*) { return note("start"); };
    api_.stop = [](auto* stopping) {
      stopping->isAllPassSubmitted = --state().passes == 0;
      return note("stop");
    };
    api_.decode = [](auto*) { return note("decode"); };
    api_.get_data_info = [](auto* counting) {
      counting->numTotalRanges = 2;
      return CUPTI_SUCCESS;
    };
    api_.evaluate = [](auto* evaluating) {
      const bool is_patched = base::contains(evaluating->ppMetricNames[0], "sass");
      const bool counts =
          (state().counts_in_user_replay || state().mode == CUPTI_KernelReplay) && (state().can_patch || !is_patched);
      std::fill_n(evaluating->pMetricValues, evaluating->numMetrics,
                  counts ? static_cast<double>(evaluating->rangeIndex + 1) : NAN);
      return CUPTI_SUCCESS;
    };
    api_.disable = [](auto*) { return note("disable"); };
  }

  std::vector<measure::MetricValues> collect() {
    const std::vector<std::string> wanted = {"no__such.sum", kPlain, kPatched};
    return measure::collect_counters(api_, nullptr, 0, wanted, {[] { note("RESET"); }, [] { note("LAUNCH"); }});
  }

  static constexpr const char* kPlain = "dram__bytes_read.sum";
  static constexpr const char* kPatched = "smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.ratio";

 private:
  measure::Cupti api_ = measure::cupti();
};

TEST_F(PlayedDevice, IsCalledInTheDocumentedOrderWithEachResetOutsideThePasses) {
  const std::vector<measure::MetricValues> kernels = collect();
  const std::string session =
      "enable size clear configure RESET start LAUNCH stop RESET start LAUNCH stop decode disable ";
  EXPECT_EQ(state().calls, "initialize " + session + session);
  ASSERT_EQ(kernels.size(), 2U);
  EXPECT_EQ(kernels[1].at(kPlain), 2);
  EXPECT_EQ(kernels[1].at(kPatched), 2);
  EXPECT_FALSE(kernels[1].contains("no__such.sum"));
}

TEST_F(PlayedDevice, WhatFailsCostsOnlyItsOwnMetrics) {
  state().counts_in_user_replay = false;
  state().can_patch = false;
  const std::vector<measure::MetricValues> kernels = collect();
  EXPECT_EQ(kernels.at(0).at(kPlain), 1);
  EXPECT_FALSE(kernels.at(0).contains(kPatched));
}

TEST_F(PlayedDevice, ADenialSaysHowToLiftIt) {
  state().enabling = CUPTI_ERROR_INSUFFICIENT_PRIVILEGES;
  EXPECT_THAT(testing::thrown_message<measure::NoCountersError>([&] { return collect(); }),
              ::testing::StartsWith("the driver denies this user the GPU's counters; run as root"));
}

/// One launch of the H100 profile: only the metrics that CUPTI has, in its units.
Counted as_counted(int id) {
  const std::string text = testing::profile_text("raw.csv");
  std::string_view rest = text;
  std::vector<base::Row> rows(id + 3);
  for (base::Row& row : rows) row.split(base::take_line(rest), ',');
  Counted counted;
  for (const std::string& name : hopper_schedule().metrics) {
    const std::size_t column = rows[0].column_of(name);
    const auto number = parse_number(rows.back()[column]);
    if (!number) continue;
    const std::string_view unit = rows[1][column];
    counted[name] = number->with_point * unit_scale(unit) *
                    (microseconds_in(unit)  ? 1e3
                     : unit.ends_with("/s") ? 1e6
                                            : 1);
  }
  return counted;
}

Counters recorded(int id) { return read_profile(testing::profile_text("raw.csv"), "").at(id).counters; }

/// A plan with the shape of that launch, for an algorithm that needs all its traffic.
Call call_like(int id) {
  const Counters counters = recorded(id);
  const arch::BlockResources block{static_cast<int>(counters[block_threads]), static_cast<int>(counters[registers]),
                                   static_cast<std::size_t>(std::lround(counters[shared_bytes]))};
  return {h100(),
          {.flops = 1e9, .bytes = counters[dram_bytes_per_us] * counters[duration_us]},
          {},
          {{"k" + std::to_string(id), static_cast<std::uint64_t>(counters[blocks]), block}},
          counters[duration_us]};
}

Kernel diagnosed(const Call& call, int id) { return diagnose_call(call, std::vector{as_counted(id)}).at(0); }

TEST(Call, GetsNsightComputesVerdictsFromCuptisMetricsAndThePlan) {
  for (int id = 0; id < 9; ++id) {
    SCOPED_TRACE(id);
    const Counters full = recorded(id);
    const Kernel expected{.typical = {}, .ids = {}, .diagnosis = diagnose(full)};
    const Kernel kernel = diagnosed(call_like(id), id);
    const Counters& counters = kernel.typical.counters;
    EXPECT_EQ(kernel.diagnosis.bottleneck, expected.diagnosis.bottleneck);
    EXPECT_EQ(kernel.diagnosis.at_roof, expected.diagnosis.at_roof);
    ASSERT_EQ(first_remedy(kernel), first_remedy(expected));
    if (!kernel.diagnosis.advice.empty()) {
      EXPECT_NEAR(kernel.diagnosis.advice[0].speedup / expected.diagnosis.advice[0].speedup, 1, 0.1);
    }
    EXPECT_TRUE(kernel.diagnosis.intensity.requested) << "even where TMA moves every byte";
    EXPECT_NEAR(counters[possible_occupancy], full[possible_occupancy], 1e-3);
    EXPECT_NEAR(counters[waves], full[waves], 0.01);
    if (counters.has(ideal_global_sectors)) {
      EXPECT_NEAR(counters[ideal_global_sectors] / full[ideal_global_sectors], 1, 0.08);
    }
    EXPECT_THAT(kernel.diagnosis.missing, IsEmpty());
  }
}

TEST(Call, ARecordingGivesTheSameCountersBack) {
  const Launch launch = diagnosed(call_like(4), 4).typical;
  const Counters again = read_profile(to_recording({&launch, 1}), "").at(0).counters;
  EXPECT_EQ(again[sm_version], 90);
  for (const Metric& metric : metrics()) {
    EXPECT_EQ(again.has(metric.counter), launch.counters.has(metric.counter)) << metric.name;
    EXPECT_NEAR(again[metric.counter], launch.counters[metric.counter], 1e-8 * again[metric.counter]) << metric.name;
  }
}

TEST(Call, ARecordingHasEveryLaunchInOrder) {
  std::vector<Kernel> kernels(2, diagnosed(call_like(4), 4));
  kernels[0].ids = {1};
  kernels[0].typical.name = "product<64, 2>";
  kernels[1].ids = {0, 2};
  kernels[1].typical.name = "scale<\"rows\">";
  std::vector<std::string> names;
  for (const Launch& launch : read_profile(to_recording(kernels), "")) names.push_back(launch.name);
  EXPECT_THAT(names, ElementsAre("scale<\"rows\">", "product<64, 2>", "scale<\"rows\">"));
}

TEST(Call, TrafficBeyondTheAlgorithmsIsNotUseful) {
  Call call = call_like(2);
  call.work.bytes /= 2;
  const Kernel rereading = diagnosed(call, 2);
  EXPECT_FALSE(rereading.diagnosis.at_roof);
  EXPECT_EQ(first_remedy(rereading), "tiling");
  EXPECT_DOUBLE_EQ(*rereading.diagnosis.intensity.algorithmic, call.work.flops / call.work.bytes);

  call.buffers = {{.name = "table", .shape = {5'000'000}, .tolerance = {}}};
  EXPECT_THAT(diagnosed(call, 2).diagnosis.advice, Contains(::testing::Field(&Advice::remedy, Remedy::l2_persistence)));
  call.work.bytes *= 2;
  EXPECT_TRUE(diagnosed(call, 2).diagnosis.at_roof);
}

/// A kernel of large tiles, with a quarter of its traffic.
Counted starved_tiles() {
  Counted starved = as_counted(5);
  for (auto& [name, value] : starved) {
    if (name.starts_with("gpu__dram_throughput") || name.starts_with("dram__") || name.starts_with("lts__throughput"))
      value /= 4;
  }
  return starved;
}

TEST(Call, AKernelWithLoadersIsNotToldToGetSome) {
  const Counted starved = starved_tiles();
  Call call = call_like(5);
  const auto diagnosis = [&] { return diagnose_call(call, std::vector{starved}).at(0).diagnosis; };
  const auto specialise = Contains(::testing::Field(&Advice::remedy, Remedy::warp_specialization));
  EXPECT_THAT(diagnosis().advice, specialise);
  call.launches.front().has_loaders = true;
  EXPECT_THAT(diagnosis().advice, ::testing::Not(specialise));
  EXPECT_THAT(diagnosis().findings, Contains(HasSubstr("has loader warps")));
}

TEST(Call, ALoneBlockOfATileLanguageGetsItsHintsOrIsToldToScheduleItself) {
  const Counted starved = starved_tiles();
  Call call = call_like(5);
  const auto findings = [&] { return diagnose_call(call, std::vector{starved}).at(0).diagnosis.findings; };
  const auto says_nothing = ::testing::Not(Contains(HasSubstr("one block")));
  EXPECT_THAT(findings(), says_nothing);
  auto& hints = call.launches.front().tile_hints.emplace();
  EXPECT_THAT(findings(), Contains(HasSubstr("only explicit scheduling can help")));
  EXPECT_THAT(diagnosed(call, 5).diagnosis.findings, says_nothing) << "it is at its roof";
  hints = {"num_stages=3", "num_warps=8"};
  EXPECT_THAT(findings(), Contains(::testing::EndsWith("left to try: num_stages=3; num_warps=8")));
  call.launches.front().block = {.threads = call.launches.front().block->threads, .registers = 32};
  EXPECT_THAT(findings(), says_nothing);
}

TEST(Call, PassesThatWaitForMemoryAreToBeFusedThoughDramIsIdle) {
  Counted waiting = as_counted(2);
  for (auto& [name, value] : waiting) {
    const Counter counter = find_metric(name)->counter;
    if (counter == duration_us || counter == cycles || counter == active_cycles) value *= 5;
    if (counter == dram_busy || counter == l2_busy || counter == sm_busy || counter == dram_bytes_per_us) value /= 5;
  }
  Call call = call_like(2);
  call.work.bytes *= 1.5;
  const auto advice = [&] { return diagnose_call(call, std::vector(3, waiting)).at(0).diagnosis.advice; };
  const auto fusion = ::testing::Field(&Advice::remedy, Remedy::fusion);
  EXPECT_THAT(advice(), Contains(AllOf(fusion, ::testing::Field(&Advice::speedup, ::testing::DoubleNear(2, 0.1)))));

  // Kernels that use each byte many times would keep their work.
  for (auto& [name, value] : waiting) value *= find_metric(name)->counter == l2_sectors ? 20 : 1;
  EXPECT_THAT(advice(), ::testing::Not(Contains(fusion)));
}

TEST(Call, TwoPassesOverDramAreToBeFused) {
  Call call = call_like(2);
  call.launches.push_back(call.launches.front());
  call.launches.back().name = "second";
  const std::vector<Kernel> kernels = diagnose_call(call, std::vector{as_counted(2), as_counted(2)});
  ASSERT_EQ(kernels.size(), 2U);
  EXPECT_EQ(kernels[1].typical.name, "second");
  EXPECT_EQ(first_remedy(kernels[0]), "fusion");
  EXPECT_NEAR(kernels[0].diagnosis.advice.at(0).speedup, 2, 0.05);
}

TEST(Call, KnowsAKernelByItsBlocksWhenALaunchIsSkipped) {
  Call call = call_like(2);
  call.launches.push_back(call_like(6).launches.front());
  Counted counted = as_counted(6);
  counted.insert({{"sm__ctas_launched.sum", 256}, {"sm__warps_launched.sum", 2048}});
  EXPECT_EQ(diagnose_call(call, std::vector{counted}).at(0).typical.name, "k6");
  call.launches.front().block.reset();
  EXPECT_EQ(diagnose_call(call, std::vector{counted}).at(0).typical.name, "kernel 1 of the call");
}

TEST(Call, DoesNotTakeAnotherKernelForAForeignOneWithSuchBlocks) {
  Call call = call_like(6);
  call.launches.front().is_foreign = true;
  Counted counted = as_counted(6);
  counted.insert({{"sm__ctas_launched.sum", 256}, {"sm__warps_launched.sum", 2048}});
  call.launches.front().blocks = 256;
  EXPECT_EQ(diagnose_call(call, std::vector{counted}).at(0).typical.name, "k6");
  call.launches.front().blocks = 255;
  EXPECT_EQ(diagnose_call(call, std::vector{counted}).at(0).typical.name, "kernel 1 of the call");
}

TEST(Call, WithoutCountersJudgesByTheTimeAndThePlan) {
  const auto uncounted = [](const Call& call) { return diagnose_call(call, {}).at(0); };
  EXPECT_TRUE(uncounted(call_like(2)).diagnosis.at_roof);
  EXPECT_EQ(uncounted(call_like(2)).diagnosis.bottleneck, Bottleneck::dram);
  EXPECT_EQ(first_remedy(uncounted(call_like(3))), "grid-size");

  Call call = call_like(4);
  call.launches.front().report = {.spill_store_bytes = 24, .serialised_wgmma = true};
  const Diagnosis diagnosis = uncounted(call).diagnosis;
  EXPECT_EQ(diagnosis.bottleneck, Bottleneck::unknown);
  EXPECT_THAT(diagnosis.advice, IsEmpty());
  EXPECT_THAT(diagnosis.findings, ElementsAre(HasSubstr("24 bytes of spills"), HasSubstr("serialised wgmma")));
}

TEST(Stalls, AreReadFromTheSourcePage) {
  const auto stall = top_stall(read_source_page(R"csv("File Path","/a/k.cu"
"Function Name","k(float *)"
"Line No","Source","Address","Source","stall_long_sb","stall_selected","stall_wait","stall_long_sb (Not Issued)"
"7","x = f(a[i], ""text"");","-","-","1,500","3,000","100","1,400"
"","","0x7f00","LDG.E R2, [R2.64]","1,500","3,000","100","1,400"
"9","y = 1;","-","-","20","0","900","20"
"File Path","/a/f.cuh"
"Line No","Source","Address","Source","stall_long_sb","stall_selected","stall_wait","stall_long_sb (Not Issued)"
"7","<Unable to open source file>","-","-","480","-","0","400"
)csv"));
  ASSERT_TRUE(stall);
  EXPECT_EQ(stall->reason, "global or local memory");
  EXPECT_DOUBLE_EQ(stall->share, 2000.0 / 6000);
  EXPECT_THAT(stall->lines, ElementsAre(::testing::FieldsAre("/a/k.cu", 7, "x = f(a[i], \"text\");", 0.75),
                                        ::testing::FieldsAre("/a/f.cuh", 7, "", 0.24)));
  EXPECT_EQ(read_source_page("Line No,Source,stall_wait\n\"3\",\"x = 1;\r\",\"5\"\n").at(0).text, "x = 1;");
  EXPECT_FALSE(top_stall(read_source_page("==WARNING== No lineinfo available\n")));
}

TEST(Roofs, AreStoredAndSayWhichWereMeasured) {
  using arch::PeakSource;
  testing::TemporaryFolder cache;
  const testing::ScopedEnvironment setting("RIDGELINE_CACHE", cache.path());
  EXPECT_EQ(workbench::source_of(workbench::with_stored_roofs(h100()), arch::Unit::fp32), PeakSource::datasheet);

  workbench::store_roofs(h100(), {3.1e12, 5.5e12, 3e13, 6.1e13, 0, 1.25});
  const arch::Card card = workbench::with_stored_roofs(h100());
  EXPECT_DOUBLE_EQ(arch::roofline({.bytes = 3.1e9}, card).floor_us, 1001.25);
  EXPECT_EQ(card.attainable.tensor_16, h100().attainable.tensor_16);
  EXPECT_EQ(workbench::source_of(card, arch::Unit::fp32), PeakSource::measured);
  EXPECT_EQ(workbench::source_of(card, arch::Unit::fp64), PeakSource::datasheet);
  EXPECT_FALSE(workbench::stored_roofs(arch::find_card("h200")));

  for (const auto& [text, warning] :
       {std::pair("format = 2\n", "has format 2"), {"format = 1\nl2_bytes = 1", "damaged"}}) {
    cache.write("roofs/h100.txt", text);
    ::testing::internal::CaptureStderr();
    EXPECT_FALSE(workbench::stored_roofs(h100()));
    EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr(warning));
  }
}

}  // namespace
}  // namespace ridgeline::explain
