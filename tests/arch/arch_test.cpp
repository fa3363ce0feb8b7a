#include <cuda_occupancy.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <random>

#include "arch/architecture.hpp"
#include "arch/card.hpp"
#include "arch/occupancy.hpp"
#include "arch/roofline.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::arch {
namespace {

using ::testing::HasSubstr;
using testing::thrown_message;

constexpr std::size_t kKiB = 1024;

cudaOccResult nvidia_occupancy(const Architecture& architecture, const BlockResources& block) {
  cudaOccDeviceProp device;
  device.computeMajor = architecture.sm / 10;
  device.computeMinor = architecture.sm % 10;
  device.maxThreadsPerBlock = architecture.threads_per_block;
  device.maxThreadsPerMultiprocessor = architecture.warps_per_sm * kWarpThreads;
  device.regsPerBlock = architecture.registers_per_sm;
  device.regsPerMultiprocessor = architecture.registers_per_sm;
  device.warpSize = kWarpThreads;
  device.sharedMemPerBlock = 48 * kKiB;
  device.sharedMemPerMultiprocessor = architecture.shared_bytes_per_sm;
  device.numSms = 1;
  device.sharedMemPerBlockOptin = architecture.shared_bytes_per_block;
  device.reservedSharedMemPerBlock = architecture.reserved_shared_bytes;

  cudaOccFuncAttributes function;
  function.maxThreadsPerBlock = architecture.threads_per_block;
  function.numRegs = block.registers;
  function.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  function.maxDynamicSharedSizeBytes = architecture.shared_bytes_per_block;
  function.numBlockBarriers = block.barriers;

  const cudaOccDeviceState state;
  cudaOccResult result{};
  EXPECT_EQ(
      cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &function, &state, block.threads, block.shared_bytes),
      CUDA_OCC_SUCCESS);
  return result;
}

// Small values are as likely as large ones, so that every limit gets its turn.
int up_to(std::mt19937& random, unsigned most) {
  const unsigned bound = std::max(1U, most >> (random() % 8));
  return static_cast<int>(random() % (bound + 1));
}

TEST(Occupancy, AgreesWithNvidiasCalculatorOnEveryArchitecture) {
  constexpr std::array kNvidiaFlags{OCC_LIMIT_WARPS, OCC_LIMIT_REGISTERS, OCC_LIMIT_SHARED_MEMORY, OCC_LIMIT_BLOCKS,
                                    OCC_LIMIT_BARRIERS};
  std::array<int, kNvidiaFlags.size()> times_limiting{};
  std::mt19937 random(1);
  for (const Architecture& architecture : architectures()) {
    for (int round = 0; round < 50'000; ++round) {
      const BlockResources block{1 + up_to(random, 1100), up_to(random, 255),
                                 static_cast<std::size_t>(up_to(random, 240 * kKiB)), up_to(random, 16)};
      const Occupancy ours = occupancy(architecture, block);
      const cudaOccResult theirs = nvidia_occupancy(architecture, block);
      const auto limiter = static_cast<std::size_t>(ours.limiter);
      ASSERT_TRUE(ours.blocks_per_sm == theirs.activeBlocksPerMultiprocessor &&
                  (theirs.limitingFactors & kNvidiaFlags.at(limiter)) != 0 &&
                  block_fits(architecture, block) == (ours.blocks_per_sm > 0) &&
                  block_refusal(architecture, block).has_value() == (ours.blocks_per_sm == 0))
          << architecture.name() << ", " << block.threads << " threads, " << block.registers << " registers, "
          << block.shared_bytes << " bytes, " << block.barriers << " barriers: " << ours.blocks_per_sm << " blocks by "
          << to_string(ours.limiter) << ", not " << theirs.activeBlocksPerMultiprocessor;
      ++times_limiting.at(limiter);
    }
  }
  EXPECT_THAT(times_limiting, ::testing::Each(::testing::Gt(1000)));
}

TEST(Occupancy, CountsWarps) {
  const Occupancy found = occupancy(find_architecture(90), {384, 168, 227 * kKiB});
  EXPECT_EQ(found.warps_per_sm, 12);
  EXPECT_DOUBLE_EQ(found.fraction, 12.0 / 64);
}

TEST(Occupancy, ARefusalNamesTheValueAndTheLimit) {
  const Architecture& hopper = find_architecture(90);
  EXPECT_EQ(block_refusal(hopper, {128, 0, 227 * kKiB + 1}),
            "a block needs 228 KiB of shared memory; sm_90 allows 227 KiB");
  EXPECT_EQ(block_refusal(hopper, {288, 169, 0}),
            "a block needs 169 registers for each of 288 threads; sm_90 allows 168");
  EXPECT_EQ(block_refusal(hopper, {0, 0, 0}), "a block has 0 threads; sm_90 allows 1 to 1024");
}

TEST(Architecture, FeaturesDoNotFollowVersionOrder) {
  EXPECT_EQ(feature_refusal(find_architecture(90), {Feature::tma, Feature::wgmma}), std::nullopt);
  EXPECT_EQ(feature_refusal(find_architecture(100), {Feature::tma, Feature::wgmma}),
            "needs wgmma, which sm_100 lacks; it runs on sm_90");
  EXPECT_EQ(feature_refusal(find_architecture(120), {Feature::multicast, Feature::tcgen05}),
            "needs multicast and tcgen05, which sm_120 lacks; it runs on sm_100, sm_103");
}

TEST(Architecture, NamesAreReadBackOrRefusedWithTheChoices) {
  for (const Feature feature : all_features()) EXPECT_EQ(parse_feature(to_string(feature)), feature);
  EXPECT_EQ(parse_feature("wgmma"), Feature::wgmma);
  EXPECT_EQ(parse_unit("tensor_fp8"), Unit::tensor_fp8);
  EXPECT_THAT(thrown_message([] { return parse_feature("wmma"); }), HasSubstr("did you mean 'wgmma'?"));
  EXPECT_THAT(thrown_message([] { return parse_feature("raytracing"); }), HasSubstr("use one of cp_async, "));
  EXPECT_THAT(thrown_message([] { return find_architecture(70); }), HasSubstr("sm_70; use one of sm_80, "));
  EXPECT_THAT(thrown_message([] { return find_card("h1000"); }), HasSubstr("'h1000'; use one of a100, h100, "));
  EXPECT_EQ(&find_card("H100"), &find_card("h100"));
}

TEST(Card, IsIdentifiedByNameAndSize) {
  CardAttributes gpu{
      "NVIDIA H100 80GB HBM3", &find_architecture(90), 132, 50 * kKiB * kKiB, 1'980'000, 2'619'000, 5120};
  EXPECT_EQ(identify_card(gpu).name, "h100");
  EXPECT_EQ(identify_card(gpu).source, PeakSource::measured);

  gpu.sm_count = 66;
  const Card half = identify_card(gpu);
  EXPECT_EQ(half.name, "h100-80gb-hbm3-66sm");
  EXPECT_EQ(half.source, PeakSource::driver);
  EXPECT_NEAR(half.attainable.memory_bytes, 3.35e12, 0.01e12);
  EXPECT_NEAR(half.attainable.tensor_16, 989e12 / 2, 5e12);
}

TEST(Card, KeepsTheNameOfItsStoredTilingsAndHasItsOwnRates) {
  const Card h20 = identify_card({"NVIDIA H20-3e", &find_architecture(90), 78, 0, 1'980'000, 3'201'000, 6016});
  EXPECT_EQ(h20.name, "h20-3e-78sm");
  EXPECT_EQ(h20.attainable.tensor_16, 148e12);
  const Card l40s = identify_card({"NVIDIA L40S", &find_architecture(89), 142, 0, 2'520'000, 9'001'000, 384});
  EXPECT_EQ(l40s.name, "l40s-142sm");
  EXPECT_EQ(l40s.attainable.tensor_16, 362e12);
  EXPECT_EQ(find_card("L40S").name, l40s.name);
}

TEST(Roofline, TheH100FloorFollowsMeasuredReads) {
  const std::vector<std::pair<double, double>> bytes_and_us{
      {4.75e6, 3.1}, {19.4e6, 7.8}, {37.8e6, 13.5}, {152.1e6, 49.5}, {1212e6, 378.1}};
  for (const auto& [bytes, us] : bytes_and_us) {
    const Roofline line = roofline({30 * bytes, bytes}, find_card("h100"));
    EXPECT_NEAR(line.floor_us, us, 0.02 * us);
    EXPECT_EQ(line.bound, Bound::memory);
    EXPECT_DOUBLE_EQ(line.intensity, 30);
  }
}

TEST(Roofline, TheBoundDependsOnTheUnit) {
  const Card& card = find_card("h100");
  EXPECT_DOUBLE_EQ(roofline({8e11, 1e8}, card).floor_us, 1000);
  EXPECT_EQ(roofline({1e10, 1e8, Unit::tensor_16}, card).bound, Bound::memory);
  EXPECT_EQ(roofline({1e10, 1e8, Unit::fp32}, card).bound, Bound::compute);
  EXPECT_EQ(roofline({}, card).intensity, 0);
}

}  // namespace
}  // namespace ridgeline::arch
