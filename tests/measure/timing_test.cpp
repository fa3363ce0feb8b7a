#include "measure/timing.hpp"

#include <gtest/gtest.h>

namespace ridgeline::measure {
namespace {

constexpr std::size_t kL2 = std::size_t{50} << 20U;
constexpr std::size_t kAmpleRoom = 1'000'000;

TEST(Timing, IsTheMedianOfTheRounds) {
  const Timing timing = summarise({12, 10, 90, 11, 9});
  EXPECT_EQ(timing.median_us, 11);
  EXPECT_EQ(timing.min_us, 9);
  EXPECT_EQ(timing.max_us, 90);
  EXPECT_EQ(summarise({4, 1, 2, 9}).median_us, 3);
}

TEST(Copies, TouchEnoughToEmptyL2) {
  EXPECT_EQ(count_copies(152e6, kL2, kAmpleRoom).count, 3U);
  EXPECT_EQ(count_copies(4.7e6, kL2, kAmpleRoom).count, 86U);
  EXPECT_EQ(count_copies(100e6, 200'000'000, kAmpleRoom).count, 8U);
  EXPECT_TRUE(count_copies(4.7e6, kL2, kAmpleRoom).cold);
}

TEST(Copies, AreAtLeastTwo) {
  const Copies copies = count_copies(30e9, kL2, 1);
  EXPECT_EQ(copies.count, 2U);
  EXPECT_TRUE(copies.cold);
}

TEST(Copies, AdmitWhenTheyAreTooFew) {
  for (const double bytes : {0.0, 1e3, 700e3}) {
    EXPECT_EQ(count_copies(bytes, kL2, kAmpleRoom).count, 512U);
    EXPECT_FALSE(count_copies(bytes, kL2, kAmpleRoom).cold);
  }
  EXPECT_EQ(count_copies(10e6, kL2, 5).count, 5U);
  EXPECT_FALSE(count_copies(10e6, kL2, 5).cold);
}

TEST(Timing, ATimeFarUnderTheFloorIsNotBelieved) {
  const arch::Card& card = arch::find_card("h100");
  EXPECT_TRUE(floor_refusal(0.1, {}, card)) << "an empty graph";
  EXPECT_FALSE(floor_refusal(0.8, {}, card)) << "an empty kernel";
  EXPECT_TRUE(floor_refusal(20, {.bytes = 1e9}, card));
  EXPECT_FALSE(floor_refusal(100, {.bytes = 1e9}, card)) << "from L2";
  EXPECT_TRUE(floor_refusal(20, {.flops = 1e12}, card));
  EXPECT_FALSE(floor_refusal(700, {.flops = 1e12, .unit = arch::Unit::fp32}, card)) << "on tensor cores";
}

}  // namespace
}  // namespace ridgeline::measure
