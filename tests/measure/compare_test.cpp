#include "measure/compare.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>

#include "ridgeline/error.hpp"

namespace ridgeline::measure {
namespace {

using plan::ElementType;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <class T>
Verdict compare_as(ElementType type, const std::vector<T>& actual, const std::vector<double>& expected) {
  return compare({"x", type, {std::ssize(actual)}, plan::Role::out, {}}, std::as_bytes(std::span(actual)), expected);
}

Verdict compare_two_rows(plan::Tolerance tolerance, const std::vector<float>& actual,
                         const std::vector<double>& expected) {
  return compare({"out", ElementType::f32, {2, std::ssize(actual) / 2}, plan::Role::out, tolerance},
                 std::as_bytes(std::span(actual)), expected);
}

TEST(Compare, DecodesEveryKindOfSmallFloat) {
  using Halves = std::vector<std::uint16_t>;
  using Bytes = std::vector<std::uint8_t>;
  EXPECT_EQ(
      compare_as(ElementType::f16, Halves{0x3C00, 0xC100, 1, 0x7BFF, 0xFC00}, {1, -2.5, 0x1p-24, 65504, -kInfinity})
          .failure,
      "");
  EXPECT_EQ(
      compare_as(ElementType::bf16, Halves{0x3F80, 0xC049, 1, 0x7F80}, {1, -3.140625, 0x1p-133, kInfinity}).failure,
      "");
  EXPECT_EQ(compare_as(ElementType::e4m3, Bytes{0x38, 0x78, 0xFE, 1}, {1, 256, -448, 0x1p-9}).failure, "");
  EXPECT_EQ(compare_as(ElementType::e5m2, Bytes{0x3C, 0x7B, 0x7C, 1}, {1, 57344, kInfinity, 0x1p-16}).failure, "");
  EXPECT_THAT(compare_as(ElementType::e4m3, Bytes{0x7F}, {480}).failure, StartsWith("x[0] is nan"));
}

TEST(Compare, WithoutBoundsOnlyEqualityPasses) {
  EXPECT_TRUE(compare_as<std::int16_t>(ElementType::i16, {-1, 7}, {-1, 7}).passed());
  EXPECT_THAT(compare_as<std::uint32_t>(ElementType::u32, {5, 4000000001}, {5, 4000000000}).failure,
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

TEST(Compare, InfinitiesMatchExactlyAndNanNever) {
  const plan::Tolerance loose{.relative_l2 = 1e9};
  EXPECT_TRUE(compare_two_rows(loose, {-kInfinity, 1}, {-kInfinity, 1}).passed());
  for (const auto& [actual, expected] : std::vector<std::pair<float, double>>{
           {kInfinity, -kInfinity}, {-1e38F, -kInfinity}, {kInfinity, 1}, {NAN, 1}, {1, NAN}, {NAN, NAN}}) {
    const Verdict verdict = compare_two_rows(loose, {1, actual}, {1, expected});
    EXPECT_THAT(verdict.failure, StartsWith("out[1, 0] is")) << actual << " for " << expected;
    EXPECT_EQ(verdict.error, kInfinity);
  }
}

TEST(Compare, HugeValuesAreJudgedLikeAnyOthers) {
  const std::vector<double> actual = {2e200};
  for (const plan::Tolerance tolerance :
       {plan::Tolerance{.relative_l2 = 0.1}, plan::Tolerance{.row_relative_l2 = 0.1}}) {
    EXPECT_FALSE(compare({"x", ElementType::f64, {1}, plan::Role::out, tolerance}, std::as_bytes(std::span(actual)),
                         std::vector{1e200})
                     .passed());
  }
}

TEST(Compare, CallsUnwrittenElementsSo) {
  const auto poison = std::bit_cast<float>(0x01010101U * poison_byte(ElementType::f32));
  EXPECT_EQ(compare_two_rows({.absolute = 1}, {1, NAN, poison, poison}, {1, 2, 3, 4}).failure,
            "out[1, 0] was never written, expected 3 (unwritten: 2 of 4 elements)");
  const std::uint8_t byte = poison_byte(ElementType::u8);
  EXPECT_THAT(compare_as<std::uint8_t>(ElementType::u8, {byte}, {0}).failure, HasSubstr("never written"));
  EXPECT_TRUE(compare_as<std::uint8_t>(ElementType::u8, {byte}, {1.0 * byte}).passed());
}

TEST(Compare, RefusesSizesThatDiffer) {
  EXPECT_THROW(compare_as<float>(ElementType::f32, {1, 2}, {1}), Error);
  EXPECT_TRUE(compare_as<float>(ElementType::f32, {}, {}).passed());
}

}  // namespace
}  // namespace ridgeline::measure
