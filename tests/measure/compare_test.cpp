#include "measure/compare.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "ridgeline/error.hpp"

namespace ridgeline::measure {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <class T>
Verdict compare_as(DataType type, const std::vector<T>& actual, const std::vector<double>& expected) {
  return compare({"x", type, {std::ssize(actual)}, plan::Role::out, {}}, std::as_bytes(std::span(actual)), expected);
}

Verdict compare_two_rows(plan::Tolerance tolerance, const std::vector<float>& actual,
                         const std::vector<double>& expected) {
  return compare({"out", DataType::fp32, {2, std::ssize(actual) / 2}, plan::Role::out, tolerance},
                 std::as_bytes(std::span(actual)), expected);
}

TEST(Compare, DecodesEveryKindOfSmallFloat) {
  using Halves = std::vector<std::uint16_t>;
  using Bytes = std::vector<std::uint8_t>;
  EXPECT_EQ(compare_as(DataType::fp16, Halves{0x3C00, 0xC100, 1, 0x7BFF, 0xFC00}, {1, -2.5, 0x1p-24, 65504, -kInfinity})
                .failure,
            "");
  EXPECT_EQ(compare_as(DataType::bf16, Halves{0x3F80, 0xC049, 1, 0x7F80}, {1, -3.140625, 0x1p-133, kInfinity}).failure,
            "");
  EXPECT_EQ(compare_as(DataType::e4m3, Bytes{0x38, 0x78, 0xFE, 1}, {1, 256, -448, 0x1p-9}).failure, "");
  EXPECT_EQ(compare_as(DataType::e5m2, Bytes{0x3C, 0x7B, 0x7C, 1}, {1, 57344, kInfinity, 0x1p-16}).failure, "");
  EXPECT_THAT(compare_as(DataType::e4m3, Bytes{0x7F}, {480}).failure, StartsWith("x[0] is nan"));
}

TEST(Compare, WithoutBoundsOnlyEqualityPasses) {
  EXPECT_TRUE(compare_as<std::int16_t>(DataType::int16, {-1, 7}, {-1, 7}).passed());
  EXPECT_THAT(compare_as<std::uint32_t>(DataType::uint32, {5, 4000000001}, {5, 4000000000}).failure,
              StartsWith("x[1] is 4000000001, expected 4000000000"));
}

TEST(Compare, GivesTheRelativeError) {
  const Verdict verdict = compare_two_rows({.relative_l2 = 0.11}, {3, 0, 0, 4.5}, {3, 0, 0, 4});
  EXPECT_TRUE(verdict.passed());
  EXPECT_DOUBLE_EQ(verdict.error, 0.1);
  EXPECT_THAT(compare_two_rows({.relative_l2 = 0.09}, {3, 0, 0, 4.5}, {3, 0, 0, 4}).failure,
              AllOf(StartsWith("out[1, 1] is 4.5, expected 4 "), HasSubstr("1.00e-01; the limit is 9.00e-02")));
}

TEST(Compare, FindsAWrongRowThatTheWholeHides) {
  const std::vector<float> actual = {1001, 1000, 0.5, 1};
  const std::vector<double> expected = {1000, 1000, 1, 1};
  EXPECT_TRUE(compare_two_rows({.relative_l2 = 0.01}, actual, expected).passed());
  EXPECT_THAT(compare_two_rows({.relative_l2 = 0.01, .row_relative_l2 = 0.1}, actual, expected).failure,
              StartsWith("out[1, 0] is 0.5, expected 1 (its row"));
}

TEST(Compare, BoundsEachElement) {
  const plan::Tolerance tolerance{.absolute = 0.25, .relative = 0.125};
  EXPECT_TRUE(compare_two_rows(tolerance, {9.25, 0.25, -6.75, 1}, {8, 0, -8, 1}).passed());
  EXPECT_THAT(compare_two_rows(tolerance, {9.25, 0.5, -8, 1}, {8, 0, -8, 1}).failure,
              AllOf(StartsWith("out[0, 1] is 0.5, expected 0 "), HasSubstr("1 of 4 elements")));
}

TEST(Compare, BoundsTheSumOfTheDifferences) {
  EXPECT_TRUE(compare_two_rows({.summed = 1}, {1.25, 0.75, 1.5, 1}, {1, 1, 1, 1}).passed());
  EXPECT_THAT(compare_two_rows({.summed = 1}, {1.25, 0.75, 1.5, 1.25}, {1, 1, 1, 1}).failure,
              AllOf(StartsWith("out[1, 0] is 1.5"), HasSubstr("add up to 1.25; the limit is 1)")));
}

TEST(Compare, AZeroRowMustBeZero) {
  EXPECT_TRUE(compare_two_rows({.row_relative_l2 = 0.1}, {1, 1, -0.0F, 0}, {1, 1, 0, 0}).passed());
  EXPECT_THAT(compare_two_rows({.absolute = 1}, {1, 1, 0, 1e-30F}, {1, 1, 0, 0}).failure,
              AllOf(StartsWith("out[1, 1]"), HasSubstr("must be zero")));
}

TEST(Compare, InfinitiesAndNanMustMatch) {
  const plan::Tolerance loose{.relative_l2 = 1e9};
  EXPECT_TRUE(compare_two_rows(loose, {-kInfinity, 1}, {-kInfinity, 1}).passed());
  EXPECT_EQ(compare_two_rows(loose, {NAN, 1}, {-NAN, 1}).error, 0);
  EXPECT_THAT(compare_two_rows(loose, {NAN, NAN}, {NAN, NAN}).failure, HasSubstr("nothing can be checked"));
  for (const auto& [actual, expected] : std::vector<std::pair<float, double>>{
           {kInfinity, -kInfinity}, {-1e38F, -kInfinity}, {kInfinity, 1}, {NAN, 1}, {1, NAN}, {kInfinity, NAN}}) {
    const Verdict verdict = compare_two_rows(loose, {1, actual}, {1, expected});
    EXPECT_THAT(verdict.failure, StartsWith("out[1, 0] is")) << actual << " for " << expected;
    EXPECT_EQ(verdict.error, kInfinity);
  }
}

TEST(Compare, HugeValuesAreJudgedLikeAnyOthers) {
  const std::vector<double> actual = {2e200};
  for (const plan::Tolerance tolerance :
       {plan::Tolerance{.relative_l2 = 0.1}, plan::Tolerance{.row_relative_l2 = 0.1}}) {
    EXPECT_FALSE(compare({"x", DataType::fp64, {1}, plan::Role::out, tolerance}, std::as_bytes(std::span(actual)),
                         std::vector{1e200})
                     .passed());
  }
}

TEST(Compare, CallsUnwrittenElementsSo) {
  const auto poison = std::bit_cast<float>(0x01010101U * poison_byte(DataType::fp32));
  EXPECT_EQ(compare_two_rows({.absolute = 1}, {1, NAN, poison, poison}, {1, 2, 3, 4}).failure,
            "out[1, 0] was never written (unwritten: 2 of 4 elements)");
  const std::uint8_t byte = poison_byte(DataType::uint8);
  EXPECT_THAT(compare_as<std::uint8_t>(DataType::uint8, {byte}, {0}).failure, HasSubstr("never written"));
  EXPECT_TRUE(compare_as<std::uint8_t>(DataType::uint8, {byte}, {1.0 * byte}).passed());
}

TEST(Compare, TheSecondPoisonTellsUnwrittenFromNan) {
  const plan::Buffer buffer{"x", DataType::fp16, {2}, plan::Role::out, {.absolute = 1}};
  const auto failure = [&](std::uint16_t bits, double expected, Poison poison) {
    return compare(buffer, std::as_bytes(std::span<const std::uint16_t>(std::vector<std::uint16_t>{bits, 0})),
                   std::vector{expected, 0.0}, poison)
        .failure;
  };
  EXPECT_EQ(failure(0xFFFF, NAN, Poison::first), "");
  EXPECT_THAT(failure(0x5A5A, NAN, Poison::second), HasSubstr("never written"));
  EXPECT_EQ(failure(0x5A5A, 203, Poison::second), "") << "the poison is 203.25, which is close enough";
}

/// A matrix of sums with the tolerance of bf16, the loosest of the usual types, or that of f32.
struct SumMatrix {
  static constexpr std::int64_t kSide = 128;
  static constexpr double kBf16 = 1.6e-2;
  static constexpr double kF32 = 1e-4;

  /// `deviation` gives each element's, and the right result errs by a millionth of it.
  template <class Deviation>
  SumMatrix(unsigned seed, Deviation deviation) {
    std::mt19937 random(seed);
    std::normal_distribution normal;
    for (std::int64_t index = 0; index < kSide * kSide; ++index) {
      const double scale = deviation(index / kSide, index % kSide);
      expected.push_back(scale * normal(random));
      actual.push_back(expected.back() + 1e-6 * scale * normal(random));
    }
  }

  [[nodiscard]] Verdict judge(double share, std::vector<std::int64_t> shape = {kSide, kSide}) const {
    const plan::Tolerance tolerance{.relative_l2 = share / 2, .relative = share, .of_rms = share};
    return compare({"x", DataType::fp64, std::move(shape), plan::Role::out, tolerance},
                   std::as_bytes(std::span(actual)), expected);
  }

  std::vector<double> expected;
  std::vector<double> actual;
};

TEST(Compare, MasksHideNoErrorHoweverManyAndHowLarge) {
  unsigned seed = 0;
  for (const double mask : {-1e3, -1e4, -65504.0, 1e9, -1e30, -3.4e38, -1.7e308, -HUGE_VAL, std::nan("")}) {
    for (const int unmasked : {1, 100, 8000, 16383}) {
      for (const double deviation : {0.0, 1e-3, 1.0, 8.0}) {
        SumMatrix sums(++seed, [&](auto, auto) { return deviation; });
        for (auto* values : {&sums.expected, &sums.actual}) std::fill(values->begin() + unmasked, values->end(), mask);
        SCOPED_TRACE(::testing::Message() << mask << " beside " << unmasked << " of " << deviation);
        EXPECT_EQ(sums.judge(SumMatrix::kF32).failure, "");
        sums.actual[0] += deviation / 2 + 1e-9;
        EXPECT_THAT(sums.judge(SumMatrix::kBf16).failure, StartsWith("x[0, 0] is"));
        EXPECT_THAT(sums.judge(SumMatrix::kBf16, {4096, 4}).failure, StartsWith("x[0, 0] is"));
      }
    }
  }
}

TEST(Compare, MasksHideNoSmallErrorOfAllTheOthers) {
  SumMatrix sums(1, [](auto, auto) { return 1; });
  for (double& value : sums.actual) value *= 1.01;
  sums.actual[7] = sums.expected[7] = -1e30;
  const Verdict verdict = sums.judge(SumMatrix::kBf16);
  EXPECT_THAT(verdict.failure, HasSubstr("relative error of 1.00e-02"));
  EXPECT_NEAR(verdict.error, 0.01, 1e-5);
}

TEST(Compare, ALadderOfMagnitudesHidesNoError) {
  SumMatrix sums(1, [](auto row, auto column) { return std::pow(10, (row * 37 + column * 11) % 300 / 10.0); });
  sums.actual = sums.expected;
  sums.actual[0] += 10;
  EXPECT_THAT(sums.judge(SumMatrix::kBf16).failure, StartsWith("x[0, 0] is"));
}

TEST(Compare, ReorderedSumsPassAtAnyScaleAndInRowsOrColumnsOfTwo) {
  unsigned seed = 0;
  for (double large = 1e-6; large < 1e20; large *= 3) {
    SCOPED_TRACE(large);
    EXPECT_EQ(SumMatrix(++seed, [&](auto, auto) { return large; }).judge(SumMatrix::kF32, {16384}).failure, "");
    SumMatrix rectified(++seed, [&](auto, auto) { return large; });
    for (auto* values : {&rectified.expected, &rectified.actual}) {
      for (double& value : *values) value = std::max(value, 0.0);
    }
    EXPECT_EQ(rectified.judge(SumMatrix::kF32).failure, "");

    SumMatrix rows(++seed, [&](auto row, auto) { return row % 4 == 1 ? large : 1; });
    SumMatrix columns(++seed, [&](auto, auto column) { return column % 4 == 1 ? large : 1; });
    for (SumMatrix* sums : {&rows, &columns}) {
      EXPECT_EQ(sums->judge(SumMatrix::kF32).failure, "");
      sums->actual[0] += 0.5;
      EXPECT_THAT(sums->judge(SumMatrix::kF32).failure, StartsWith("x[0, 0] is"));
    }
  }
}

TEST(Compare, TinyValuesAreHeldToTheScaleOfOrdinaryOnes) {
  SumMatrix sums(1, [](auto row, auto column) { return row == column ? 1 : 1e-12; });
  sums.actual[1] = 1e-7;
  EXPECT_EQ(sums.judge(SumMatrix::kF32).failure, "");
}

TEST(Compare, RefusesSizesThatDiffer) {
  EXPECT_THROW(compare_as<float>(DataType::fp32, {1, 2}, {1}), Error);
  EXPECT_TRUE(compare_as<float>(DataType::fp32, {}, {}).passed());
}

}  // namespace
}  // namespace ridgeline::measure
