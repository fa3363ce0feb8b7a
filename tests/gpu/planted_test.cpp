// Counts the kernels of tests/explain/planted. Each set leaves its recording in the build folder.
#include "support/planted.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <iostream>

#include "base/files.hpp"
#include "explain/call.hpp"
#include "explain/recording.hpp"
#include "measure/profiled_call.hpp"
#include "spec/spec_op.hpp"
#include "support/gpu.hpp"
#include "support/program.hpp"
#include "workbench/builds.hpp"

namespace ridgeline {
namespace {

class GpuPlanted : public testing::GpuTest, public ::testing::WithParamInterface<const char*> {
 protected:
  /// Counts all the spec's launches in the same passes, each with a cold L2.
  std::vector<explain::Launch> count(const spec::Spec& spec) {
    std::vector<std::unique_ptr<plan::Op>> singles;
    std::vector<plan::Plan> plans;
    for (const spec::Step& step : spec.launches) {
      spec::Spec single = spec;
      single.launches = {step};
      plans.push_back(singles.emplace_back(spec::make_op(std::move(single)))->plan({}, card()));
    }
    workbench::Builds builds(*card().architecture);
    builds.compile(plans, [](const std::string&) {});
    std::vector<plan::Prepared> prepared(plans.size());
    std::ranges::transform(plans, prepared.begin(), plan::prepare);

    const measure::ProfiledCall profiled(*singles.front(), prepared.front());
    const auto launch_all = [&] {
      for (std::size_t index = 0; index < singles.size(); ++index) {
        profiled.reset();  // This is a kernel too.
        singles[index]->launch(prepared[index], profiled.addresses(), {}, stream());
        gpu::synchronize(stream());
      }
    };
    const auto counted = measure::collect_counters(explain::wanted_metrics(), {[] {}, launch_all});

    std::vector<explain::Launch> launches;
    for (const plan::Plan& plan : plans) {
      const plan::Launch& launch = plan.launches.front();
      const explain::PlannedLaunch planned{launch.variant.kernel, launch.shape.grid.count(),
                                           builds.resources(launch).value().block};
      const explain::Call call{card(), {}, {}, {planned}, {}};
      launches.push_back(explain::diagnose_call(call, {&counted.at(2 * launches.size() + 1), 1}).front().typical);
      // As in a profile, the algorithm's own work is not known.
      std::erase_if(launches.back().samples,
                    [](const explain::Sample& sample) { return sample.metric->name.starts_with("ridgeline__"); });
    }
    return launches;
  }
};
INSTANTIATE_TEST_SUITE_P(Sets, GpuPlanted, ::testing::ValuesIn(testing::kPlantedSets));

TEST_P(GpuPlanted, EightOfNineFaultsAreNamedFirstAndRoofsGetNoAdvice) {
  std::string recording;
  try {
    recording = explain::to_recording(count(spec::read_spec(fmt::format("tests/explain/planted/{}.toml", GetParam()))));
  } catch (const measure::NoCountersError& error) {
    if (error.what() != measure::kCountersDenied) throw;
    GTEST_SKIP() << error.what();
  }
  base::write_file_atomically(testing::program_path(fmt::format("../{}.csv", GetParam())), recording);
  if (card().name != "h100") GTEST_SKIP() << "the labels hold for an H100";
  const testing::Score score = testing::score_planted(recording);
  std::cout << score.table;
  EXPECT_LE(9 * std::ssize(score.missed), score.faults) << ::testing::PrintToString(score.missed);
  EXPECT_THAT(score.nagged, ::testing::IsEmpty());
}

}  // namespace
}  // namespace ridgeline
