// The diagnosis on counters that GpuPatterns and GpuPlanted recorded on an H100.
#include <gmock/gmock.h>

#include <algorithm>

#include "explain/diagnosis.hpp"
#include "explain/fixtures.hpp"
#include "support/patterns.hpp"
#include "support/planted.hpp"

namespace ridgeline::explain {
namespace {

using ::testing::IsEmpty;

Counters counters_of(const std::string& recording, std::string_view kernel) {
  const std::vector<Launch> launches = read_profile(testing::profile_text(recording), recording);
  return launches.at(std::ranges::find(launches, kernel, &Launch::name) - launches.begin()).counters;
}

Diagnosis diagnosis_of(const std::string& recording, std::string_view kernel) {
  return diagnose(counters_of(recording, kernel));
}

TEST(Recordings, ThePatternsHold) { testing::expect_patterns_hold(testing::profile_text("patterns.csv")); }

TEST(Recordings, ATileRaisesTheRequestedIntensityOfAProduct) {
  EXPECT_NEAR(diagnosis_of("patterns.csv", "matmul_slow").intensity.requested.value(), 0.25, 0.002);
  EXPECT_NEAR(diagnosis_of("patterns.csv", "matmul_fast").intensity.requested.value(), 8, 0.06);
}

TEST(Recordings, ConstantsAreNoFlops) { EXPECT_EQ(diagnosis_of("patterns.csv", "histogram_slow").flops, 0); }

TEST(Recordings, NarrowLoadsAreNamedWithTheirWidth) {
  EXPECT_THAT(diagnosis_of("first.csv", "invert<vectorization>").advice.at(0).evidence,
              ::testing::HasSubstr("each thread 1 B"));
  EXPECT_THAT(diagnosis_of("first.csv", "invert<fixed>").advice, IsEmpty());
}

TEST(Recordings, AKernelFarFromEveryRoofGetsALeadThoughNoRemedyGainsMuch) {
  const Diagnosis diagnosis = diagnosis_of("patterns.csv", "projection_fast");
  EXPECT_THAT(diagnosis.advice, IsEmpty());
  EXPECT_THAT(diagnosis.findings, ::testing::Contains(::testing::HasSubstr("no one large cause")));
}

// Its notes add the excess sectors and the longest wait.
TEST(Recordings, WhatTheDetailsPageHoldsIsEnough) {
  using enum Counter;
  for (const auto& [kernel, remedy] : {std::pair("add_images<coalescing>", Remedy::coalescing),
                                       {"tree<coarsening>", Remedy::coarsening},
                                       {"staged<async_copy>", Remedy::async_copy}}) {
    const Counters all = counters_of("second.csv", kernel);
    Counters details;
    for (const Metric& metric : metrics()) {
      if (!metric.label.empty()) details.set(metric.counter, all[metric.counter]);
    }
    for (const Counter noted : {sm_version, global_sectors, ideal_global_sectors, memory_wait})
      details.set(noted, all[noted]);
    const std::vector<Advice> advice = diagnose(details).advice;
    EXPECT_TRUE(!advice.empty() && advice.front().remedy == remedy) << kernel;
  }
}

class Planted : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Recordings, Planted, ::testing::ValuesIn(testing::kPlantedSets));

TEST_P(Planted, FaultsAreNamedFirstAndRoofsGetNoAdvice) {
  const testing::Score score = testing::score_planted(testing::profile_text(std::string(GetParam()) + ".csv"));
  EXPECT_GT(score.roofs, 0);
  EXPECT_THAT(score.missed, IsEmpty()) << score.table;
  EXPECT_THAT(score.nagged, IsEmpty()) << score.table;
  EXPECT_GT(4 * score.near, 3 * score.faults) << "most estimates should be within 2x of the gain\n" << score.table;
}

}  // namespace
}  // namespace ridgeline::explain
