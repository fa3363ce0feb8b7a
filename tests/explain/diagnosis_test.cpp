#include "explain/diagnosis.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "explain/fixtures.hpp"

namespace ridgeline::explain {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using enum Counter;
using Values = std::initializer_list<std::pair<Counter, double>>;

std::vector<Launch> recorded(const std::string& form = "raw.csv") {
  return read_profile(testing::profile_text(form), "");
}

std::vector<std::string_view> remedies(const Diagnosis& diagnosis) {
  std::vector<std::string_view> names(diagnosis.advice.size());
  std::ranges::transform(diagnosis.advice, names.begin(),
                         [](const Advice& advice) { return to_string(advice.remedy); });
  return names;
}

std::string_view first_remedy(const Diagnosis& diagnosis) {
  return diagnosis.advice.empty() ? "none" : remedies(diagnosis).front();
}

class Readings : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Diagnosis, Readings, ::testing::Values("raw.csv", "details.csv", "details.txt"));

TEST_P(Readings, Hold) {
  const std::vector<std::pair<std::string_view, std::string_view>> expected = {
      {"tensor", "none"},        // cuBLAS at 4096^3, one block an SM by design
      {"l1", "coalescing"},      // cuBLAS at 4095^3, with narrow loads
      {"dram", "none"},          // an addition
      {"latency", "grid-size"},  // a softmax in 8 blocks
      {"l2", "coalescing"},      // a walk down columns
      {"dram", "none"},          // FlashMLA on 128 requests
      {"launch", "none"},        // its merge
      {"latency", "grid-size"},  // FlashMLA on one request
      {"latency", "grid-size"},  // its merge, in 2 blocks
  };
  const std::vector<Launch> launches = recorded(GetParam());
  ASSERT_EQ(launches.size(), expected.size());
  for (const Launch& launch : launches) {
    const Diagnosis diagnosis = diagnose(launch.counters);
    EXPECT_EQ(std::pair(to_string(diagnosis.bottleneck), first_remedy(diagnosis)), expected[launch.id]) << launch.id;
    EXPECT_EQ(diagnosis.at_roof, launch.id == 0 || launch.id == 2 || launch.id == 5) << launch.id;
    EXPECT_EQ(diagnosis.missing.size(), GetParam() == std::string_view("raw.csv") ? 0 : 1) << launch.id;
  }
}

TEST(Diagnosis, NamesNarrowLoadsAndOlderTensorInstructions) {
  const Diagnosis diagnosis = diagnose(recorded()[1].counters);
  EXPECT_THAT(diagnosis.advice.at(0).evidence, HasSubstr("2 B a thread"));
  EXPECT_THAT(diagnosis.findings, Contains(HasSubstr("mma.sync")));
  EXPECT_THAT(remedies(diagnosis), Contains("tensor-cores"));
}

TEST(Diagnosis, CountsFlopsAndIntensities) {
  EXPECT_NEAR(*diagnose(recorded()[0].counters).flops / std::pow(4096, 3), 2, 1e-3);
  // a + alpha * b is two FLOPs for 12 bytes.
  const Intensity add = diagnose(recorded()[2].counters).intensity;
  for (const auto intensity : {add.requested, add.l2, add.dram}) EXPECT_NEAR(*intensity, 1.0 / 6, 0.006);
}

/// Made-up counters of an H100 kernel that reads and writes 1 GB, coalesced, and keeps nothing busy.
Diagnosis diagnose_with(Values changes, Values more = {}) {
  const Values plain = {{duration_us, 1000},       {cycles, 2e6},
                        {active_cycles, 2e6},      {instructions, 1e8},
                        {active_lanes, 32},        {sm_version, 90},
                        {sm_count, 132},           {blocks, 10'560},
                        {block_threads, 256},      {waves, 10},
                        {registers, 32},           {shared_bytes, 0},
                        {blocks_by_registers, 8},  {blocks_by_shared, 32},
                        {blocks_by_slots, 32},     {blocks_by_warps, 8},
                        {possible_occupancy, 1},   {dram_busy, 0.3},
                        {l2_busy, 0.25},           {l1_busy, 0.1},
                        {shared_busy, 0},          {sm_busy, 0.1},
                        {tensor_busy, 0},          {issue_busy_while_active, 0.1},
                        {warp_cycles, 100},        {memory_wait, 90},
                        {arithmetic_wait, 10},     {dram_bytes_per_us, 1e6},
                        {dram_read_bytes, 5e8},    {l2_sectors, 3.125e7},
                        {global_sectors, 3.125e7}, {ideal_global_sectors, 3.125e7},
                        {load_sectors, 1.5625e7},  {local_sectors, 0}};
  Counters counters;
  for (const Values values : {plain, changes, more}) {
    for (const auto& [counter, value] : values) counters.set(counter, value);
  }
  return diagnose(counters);
}

TEST(Diagnosis, ABusyUnitIsNotAlwaysAUsefulOne) {
  EXPECT_TRUE(diagnose_with({{issue_busy_while_active, 0.9}, {sm_busy, 0.9}}).at_roof);
  const Diagnosis divergent = diagnose_with(
      {{issue_busy_while_active, 0.9}, {sm_busy, 0.9}, {active_lanes, 4}, {memory_wait, 10}, {arithmetic_wait, 90}});
  EXPECT_EQ(first_remedy(divergent), "divergence");
  EXPECT_FALSE(divergent.at_roof);
  EXPECT_EQ(divergent.advice.at(0).capped_by, Unit::dram);
  EXPECT_NEAR(divergent.advice.at(0).speedup, 0.92 / 0.3, 0.05);

  EXPECT_EQ(first_remedy(diagnose_with({{dram_busy, 0.9}, {ideal_global_sectors, 4e6}})), "coalescing");
}

TEST(Diagnosis, AFlawOffTheCriticalPathIsNoAdvice) {
  const Diagnosis diagnosis = diagnose_with({{dram_busy, 0.9},
                                             {active_lanes, 8},
                                             {possible_occupancy, 0.25},
                                             {global_sectors, 9e7},
                                             {local_sectors, 1e6},
                                             {shared_bytes, 4096},
                                             {shared_busy, 0.08},
                                             {shared_wavefronts, 8e6},
                                             {ideal_shared_wavefronts, 1e6}});
  EXPECT_THAT(diagnosis.advice, IsEmpty());
  EXPECT_THAT(diagnosis.findings, Contains(HasSubstr("local memory")));
}

TEST(Diagnosis, TellsTheLoadsOnSharedMemoryApart) {
  const auto with = [](double ideal, double atomic) {
    return diagnose_with({{shared_bytes, 8192},
                          {l1_busy, 0.9},
                          {shared_busy, 0.85},
                          {shared_wavefronts, 2e8},
                          {ideal_shared_wavefronts, ideal},
                          {shared_atomic_wavefronts, atomic},
                          {memory_wait, 10},
                          {queue_wait, 80}});
  };
  EXPECT_EQ(with(2e8, 0).bottleneck, Bottleneck::shared_memory);
  EXPECT_EQ(first_remedy(with(2e8, 0)), "coarsening");
  EXPECT_EQ(first_remedy(with(1e8, 0)), "bank-conflicts");
  EXPECT_EQ(first_remedy(with(1e7, 1.9e8)), "privatization");
}

TEST(Diagnosis, OffersTensorCoresToATiledProductBelowItsRoof) {
  const auto with = [](double issue) {
    return diagnose_with({{shared_bytes, 8192},
                          {l1_busy, 0.7},
                          {shared_busy, 0.65},
                          {memory_wait, 10},
                          {queue_wait, 40},
                          {arithmetic_wait, 50},
                          {issue_busy_while_active, issue},
                          {sm_busy, issue},
                          {instructions, issue * 1.056e9},
                          {fp32_fmas_per_cycle, issue * 0.8 * 132 * 128}});
  };
  EXPECT_THAT(remedies(with(0.5)), Contains("tensor-cores"));
  EXPECT_TRUE(with(0.9).at_roof);
}

TEST(Diagnosis, TellsTheKindsOfExtraTrafficApart) {
  EXPECT_EQ(first_remedy(diagnose_with(
                {{l1_busy, 0.9}, {global_sectors, 2e9}, {ideal_global_sectors, 2e9}, {load_sectors, 1.98e9}})),
            "tiling");
  EXPECT_EQ(first_remedy(diagnose_with({{l2_busy, 0.8}, {l2_sectors, 2e8}, {local_sectors, 2e8}})), "local-memory");
  const Diagnosis histogram = diagnose_with({{atomics_busy, 0.9},
                                             {l2_sectors, 2e8},
                                             {l2_atomic_sectors, 1.8e8},
                                             {atomic_sectors, 1.8e8},
                                             {global_sectors, 2e8}});
  EXPECT_EQ(histogram.bottleneck, Bottleneck::atomics);
  EXPECT_THAT(remedies(histogram), ::testing::ElementsAre("privatization"));
}

TEST(Diagnosis, FindsAtomicsOnFewAddressesThoughTheMeanSliceIsIdle) {
  const Values idle = {{dram_busy, 0.01},
                       {l2_busy, 0.02},
                       {l1_busy, 0.01},
                       {sm_busy, 0.005},
                       {warp_cycles, 4000},
                       {memory_wait, 2400},
                       {issue_busy_while_active, 0.002}};
  const Diagnosis uncounted = diagnose_with(idle);
  EXPECT_EQ(uncounted.bottleneck, Bottleneck::atomics);
  EXPECT_THAT(remedies(uncounted), ::testing::ElementsAre("privatization"));
  EXPECT_NE(diagnose_with(idle, {{l2_atomic_sectors, 0}}).bottleneck, Bottleneck::atomics);
  EXPECT_EQ(first_remedy(diagnose_with(idle, {{dram_busy, 0.45}, {ideal_global_sectors, 4e6}})), "coalescing");
  EXPECT_EQ(diagnose_with({{l2_atomic_sectors, 2e7}, {l2_slice_busy, 0.9}}).bottleneck, Bottleneck::atomics);
}

TEST(Diagnosis, ConstantsThatPassThroughTheTensorPipeAreNoProduct) {
  const Diagnosis diagnosis = diagnose_with(
      {{issue_busy_while_active, 0.9}, {sm_busy, 0.9}, {active_lanes, 4}, {tensor_busy, 0.05}, {wgmma_share, 0}});
  EXPECT_EQ(first_remedy(diagnosis), "divergence");
  EXPECT_THAT(diagnosis.findings, IsEmpty());
}

TEST(Diagnosis, TilingPaysForMuchReuseAndNotForLittle) {
  const auto loading = [](double times, Values more) {
    const double sectors = (times + 1) * 1.5625e7;
    return diagnose_with({{global_sectors, sectors}, {ideal_global_sectors, sectors}, {load_sectors, times * 1.5625e7}},
                         more);
  };
  EXPECT_THAT(remedies(loading(3, {})), ::testing::Not(Contains("tiling")));
  // A naive product also fills the issue slots, with the addresses of its loads.
  EXPECT_EQ(first_remedy(loading(500, {{l1_busy, 0.92}, {issue_busy_while_active, 0.82}, {load_requests, 1.4e7}})),
            "tiling");
}

TEST(Diagnosis, ANaiveProductRequestsAQuarterOfAFlopAByte) {
  // For each multiply-add a warp loads one word for all its lanes, and one for each lane.
  const Diagnosis diagnosis = diagnose_with({{fp32_fmas_per_cycle, 32e6 / 2e6},
                                             {load_requests, 2e6},
                                             {load_sectors, 5e6},
                                             {ideal_global_sectors, 5e6},
                                             {load_bytes_per_sector, 132.0 / 5}});
  EXPECT_DOUBLE_EQ(*diagnosis.intensity.requested, 0.25);
}

TEST(Diagnosis, SharedMemoryThatHoldsRealTilesCallsForOverlap) {
  const auto with = [](double wavefronts, double per_sm) {
    return diagnose_with({{possible_occupancy, 0.125 * per_sm},
                          {blocks, 1320},
                          {blocks_by_shared, per_sm},
                          {shared_bytes, 2e5 / per_sm},
                          {shared_wavefronts, wavefronts}});
  };
  EXPECT_THAT(remedies(with(1e7, 1)), ::testing::ElementsAre("occupancy"));
  EXPECT_THAT(remedies(with(2e7, 1)), ::testing::ElementsAre("async-copy"));
  EXPECT_EQ(first_remedy(with(2e7, 2)), "occupancy");
}

TEST(Diagnosis, TellsTheCausesOfLatencyApart) {
  const Diagnosis few_warps =
      diagnose_with({{possible_occupancy, 0.125}, {blocks_by_shared, 1}, {shared_bytes, 204'800}});
  EXPECT_EQ(first_remedy(few_warps), "occupancy");
  EXPECT_THAT(few_warps.advice.at(0).evidence, HasSubstr("200 KiB"));
  EXPECT_THAT(
      diagnose_with({{possible_occupancy, 0.5}, {block_threads, 32}, {blocks_by_warps, 64}, {blocks_by_registers, 64}})
          .advice.at(0)
          .evidence,
      HasSubstr("blocks of 32 threads"));
  EXPECT_THAT(
      diagnose_with({{possible_occupancy, 0.125}, {registers, 255}, {blocks_by_registers, 1}}).advice.at(0).evidence,
      HasSubstr("255 registers"));
  EXPECT_EQ(first_remedy(diagnose_with({{instructions, 1.2e6}})), "coarsening");
  EXPECT_EQ(first_remedy(diagnose_with({{blocks, 132}, {waves, 0.125}})), "grid-size");
  EXPECT_THAT(diagnose_with({{blocks, 128}, {waves, 128.0 / 264}}).advice.at(0).evidence,
              HasSubstr("128 blocks for 132 SMs, which is 48% of those that the card can hold"));
  EXPECT_EQ(first_remedy(diagnose_with({{active_cycles, 8e5}})), "grid-size");
}

TEST(Diagnosis, RoomForMoreWarpsIsNoUseToOneWaveThatLeavesTheSmsIdle) {
  const Values few_warps = {
      {possible_occupancy, 0.125}, {blocks_by_shared, 1}, {shared_bytes, 2e5}, {blocks, 132}, {waves, 1}};
  EXPECT_THAT(remedies(diagnose_with(few_warps)), Contains("occupancy"));
  EXPECT_THAT(remedies(diagnose_with(few_warps, {{active_cycles, 5e5}})), ::testing::ElementsAre("grid-size"));
}

TEST(Diagnosis, OneBlockOfTilesAnSmNeedsOverlapAndNotOccupancy) {
  const auto with = [](double tensor, double copies) {
    return diagnose_with({{possible_occupancy, 0.125},
                          {blocks_by_shared, 1},
                          {shared_bytes, 2e5},
                          {tensor_busy, tensor},
                          {sm_busy, tensor},
                          {copy_requests, copies}});
  };
  EXPECT_THAT(remedies(with(0.2, 0)), ::testing::ElementsAre("async-copy"));
  EXPECT_THAT(with(0.2, 0).advice.at(0).cost, HasSubstr("already limits occupancy"));
  EXPECT_THAT(remedies(with(0.2, 1e5)), ::testing::ElementsAre("warp-specialization"));
  EXPECT_TRUE(with(0.85, 0).at_roof);
}

TEST(Diagnosis, CopiesThatWarpsWaitForNeedAnotherStageIfOneFits) {
  const Values one_stage = {{possible_occupancy, 0.125}, {blocks_by_registers, 1}, {blocks_by_shared, 1},
                            {shared_bytes, 65'536},      {tensor_busy, 0.3},       {sm_busy, 0.3}};
  EXPECT_EQ(first_remedy(diagnose_with(one_stage, {{copy_requests, 1e5}})), "async-copy");
  EXPECT_EQ(first_remedy(diagnose_with(one_stage, {{bulk_copies, 1e5}})), "warp-specialization");
}

TEST(Diagnosis, AProductOfHalvesBelongsOnTheTensorCoresEvenAtItsRoof) {
  const auto with = [](Values more) {
    return diagnose_with({{issue_busy_while_active, 0.9},
                          {sm_busy, 0.9},
                          {memory_wait, 10},
                          {arithmetic_wait, 90},
                          {shared_bytes, 8192},
                          {shared_wavefronts, 1e8},
                          {fp32_fmas_per_cycle, 12'000}},
                         more);
  };
  EXPECT_EQ(first_remedy(with({{has_narrow_inputs, 1}})), "tensor-cores");
  EXPECT_EQ(first_remedy(with({{fp32_fmas_per_cycle, 0}, {half_fmas_per_cycle, 12'000}})), "tensor-cores");
  EXPECT_EQ(first_remedy(with({})), "none");
  // Without shared operands it is a long formula of each element.
  EXPECT_EQ(first_remedy(with({{has_narrow_inputs, 1}, {shared_bytes, 0}, {shared_wavefronts, 0}})), "none");
}

TEST(Diagnosis, NarrowLoadsAreNamedThoughARowIsReadThrice) {
  const double sectors = 3 * 1.5625e7;
  EXPECT_EQ(first_remedy(diagnose_with({{load_sectors, sectors},
                                        {global_sectors, sectors},
                                        {ideal_global_sectors, sectors},
                                        {load_requests, sectors / 2},
                                        {load_bytes_per_sector, 32}})),
            "vectorization");
}

TEST(Diagnosis, BlocksOfOneWarpShouldGrowBeforeTheGridDoes) {
  const Values one_warp = {{block_threads, 32},   {possible_occupancy, 0.5}, {achieved_occupancy, 0.24},
                           {blocks_by_warps, 64}, {blocks_by_registers, 64}, {waves, 0.48}};
  EXPECT_EQ(first_remedy(diagnose_with(one_warp, {{blocks, 2048}})), "occupancy");
  EXPECT_EQ(first_remedy(diagnose_with(one_warp, {{blocks, 64}, {waves, 0.015}})), "grid-size");
}

TEST(Diagnosis, RegisterTilesNeedSpareRegistersAndNotSpareBlocks) {
  const Values shared_bound = {{shared_bytes, 8192}, {l1_busy, 0.9},   {shared_busy, 0.85}, {shared_wavefronts, 2e8},
                               {memory_wait, 10},    {queue_wait, 80}, {blocks, 1056},      {waves, 1}};
  EXPECT_EQ(first_remedy(diagnose_with(shared_bound)), "coarsening");
  EXPECT_EQ(first_remedy(diagnose_with(shared_bound, {{registers, 128}})), "none");
}

TEST(Diagnosis, FindsLocalMemoryOnTheDetailsPage) {
  Counters counters = recorded("details.csv")[2].counters;
  for (const auto& [counter, value] : Values{{dram_busy, 0.05},
                                             {dram_bytes_per_us, 1.7e5},
                                             {l2_busy, 0.2},
                                             {l1_busy_while_active, 0.9},
                                             {l1_hit_rate, 0.95}})
    counters.set(counter, value);
  EXPECT_EQ(first_remedy(diagnose(counters)), "tiling");
  counters.set(local_bytes_per_sector, 4);
  EXPECT_EQ(first_remedy(diagnose(counters)), "local-memory");
}

TEST(Diagnosis, MissingCountersNarrowTheVerdict) {
  Counters counters;
  counters.set(duration_us, 100);
  counters.set(possible_occupancy, 0.125);
  counters.set(waves, 4);
  counters.set(dram_busy, 0.1);
  EXPECT_EQ(diagnose(counters).bottleneck, Bottleneck::unknown);
  EXPECT_THAT(diagnose(counters).advice, IsEmpty());
  EXPECT_THAT(diagnose(counters).missing, Contains(HasSubstr("--section SpeedOfLight")));
  counters.set(dram_busy, 0.9);
  EXPECT_EQ(diagnose(counters).bottleneck, Bottleneck::dram);
  counters.set(dram_busy, 0.1);
  counters.set(l2_busy, 0.9);
  EXPECT_FALSE(diagnose(counters).at_roof);
  EXPECT_THAT(diagnose(counters).verdict, HasSubstr("do not show whether that work is useful"));
}

TEST(Diagnosis, EstimatesStayInOrderAndBoundedWhateverIsMissingOrOff) {
  const std::vector<Launch> launches = recorded();
  std::mt19937 random(1);
  std::lognormal_distribution<double> factor(0, 1);
  for (int round = 0; round < 5000; ++round) {
    const Counters& whole = launches[random() % launches.size()].counters;
    Counters counters;
    for (const Metric& metric : metrics()) {
      if (random() % 8 != 0)
        counters.set(metric.counter, random() % 8 == 0 ? 0 : whole[metric.counter] * factor(random));
    }
    const Diagnosis diagnosis = diagnose(counters);
    EXPECT_LE(diagnosis.advice.size(), 3);
    EXPECT_TRUE(std::ranges::is_sorted(diagnosis.advice, std::greater(), &Advice::speedup));
    for (const Advice& advice : diagnosis.advice) {
      EXPECT_TRUE(advice.speedup > 1.2 && advice.speedup <= 100) << advice.speedup;
      EXPECT_THAT(advice.evidence, ::testing::Not(::testing::ContainsRegex("nan|inf")));
    }
  }
}

TEST(Ranking, GroupsRepeatsButNotOtherWorkUnderTheSameName) {
  std::vector<Launch> launches = recorded();
  for (int id = 9; id < 2009; ++id) launches.push_back({id, launches[6].name, "", launches[6].counters});
  const std::vector<Kernel> kernels = diagnose_profile(launches);
  std::vector<std::int64_t> firsts(kernels.size());
  std::ranges::transform(kernels, firsts.begin(), [](const Kernel& kernel) { return kernel.ids.front(); });
  EXPECT_THAT(firsts, ::testing::ElementsAre(3, 6, 4, 1, 5, 2, 0, 8, 7));
  EXPECT_EQ(kernels[1].ids.size(), 2001);
  EXPECT_NEAR(kernels[1].total_us, 2001 * 3.36, 1e-3);
  EXPECT_EQ(first_remedy(kernels[1].diagnosis), "fusion");
}

TEST(Remedies, EachHasItsOwnPage) {
  for (const std::string_view name : remedy_names()) {
    const std::string text(page(parse_remedy(name)));
    EXPECT_THAT(text, ::testing::StartsWith("## " + std::string(name) + "\n"));
    EXPECT_EQ(text.rfind("## "), 0);
    for (const char* part : {"Helps when", "Costs", "Backfires when", "Example"})
      EXPECT_THAT(text, HasSubstr(part)) << name;
  }
}

TEST(Diagnosis, AdviceOnOneKernelCountsForItsPartOfTheCall) {
  std::vector<Advice> advice = {{.remedy = Remedy::coarsening, .speedup = 2},
                                {.remedy = Remedy::fusion, .speedup = 1.5, .is_for_call = true}};
  rank(advice, 0.5);
  EXPECT_EQ(advice.at(0).remedy, Remedy::fusion);
  rank(advice, 0.9);
  EXPECT_EQ(advice.at(0).remedy, Remedy::coarsening);
}

TEST(Diagnosis, AdviceThatKeepsTheResultComesFirst) {
  std::vector<Advice> advice = {{.remedy = Remedy::tensor_cores, .speedup = 4, .changes_result = true},
                                {.remedy = Remedy::tiling, .speedup = 1.5},
                                {.remedy = Remedy::coarsening, .speedup = 2}};
  rank(advice);
  EXPECT_EQ(advice.at(0).remedy, Remedy::coarsening);
  EXPECT_EQ(advice.at(2).remedy, Remedy::tensor_cores);
}

}  // namespace
}  // namespace ridgeline::explain
