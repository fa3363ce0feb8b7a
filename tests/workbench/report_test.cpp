#include "report/report.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "report/format.hpp"

namespace ridgeline::report {
namespace {

using ::testing::HasSubstr;

workbench::RunResult timed(arch::Bound bound, double time_us) {
  const workbench::Subject subject{"op",
                                   "a problem",
                                   arch::find_card("h100"),
                                   {.flops = 4e10, .bytes = 152.1e6},
                                   {.floor_us = 49.8, .bound = bound}};
  return {.plan = {subject},
          .checked_against = "reference",
          .error = 1.8e-3,
          .timing = {{time_us, time_us - 1, time_us + 1}},
          .copies = {3, true}};
}

TEST(Report, ARunLeadsWithTheAnswer) {
  EXPECT_EQ(to_text(timed(arch::Bound::memory, 55.1)),
            "op  a problem        H100 80GB HBM3\n"
            "  checked   relative error 1.8e-3 against the reference\n"
            "  55.1 us   2.76 TB/s, 90% of the floor (49.8 us): memory-bound, little left to gain\n"
            "  rounds    54.1 us to 56.1 us, on 3 copies of the buffers: L2 is cold\n");
  EXPECT_THAT(to_text(timed(arch::Bound::compute, 99.6)),
              HasSubstr("402 TFLOP/s, 50% of the floor (49.8 us): compute-bound, at most 2.00x to gain"));
}

TEST(Report, ARunAdmitsAWarmL2) {
  workbench::RunResult result = timed(arch::Bound::memory, 55.1);
  result.copies = {512, false};
  EXPECT_THAT(to_text(result), HasSubstr("too little to be sure that L2 is cold"));
  EXPECT_THAT(to_json(result), HasSubstr("\"cold_l2\": false"));
}

TEST(Report, FiguresKeepThreeDigitsAcrossUnits) {
  EXPECT_EQ(duration(3.1), "3.10 us");
  EXPECT_EQ(duration(99.96), "100 us");
  EXPECT_EQ(duration(999.7), "1.00 ms");
  EXPECT_EQ(scaled(0, "FLOP"), "0 FLOP");
  EXPECT_EQ(scaled(999.9e6, "B"), "1.00 GB");
  EXPECT_EQ(binary_size(1023), "1023 B");
  EXPECT_EQ(binary_size(232448), "227 KiB");
  EXPECT_EQ(scientific(2e-12), "2.0e-12");
}

}  // namespace
}  // namespace ridgeline::report
