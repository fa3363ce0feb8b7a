// Element formats, fills and .npy files.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

#include "measure/compare.hpp"
#include "spec/elements.hpp"
#include "spec/npy.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::spec {
namespace {

using ::testing::HasSubstr;
using enum DataType;
using namespace std::string_literals;

TEST(Elements, NarrowFloatsSurviveARoundTrip) {
  for (const DataType type : {fp16, bf16, e4m3, e5m2}) {
    const Format format = element(type).format;
    for (std::uint64_t bits = 0; bits >> format.bits == 0; ++bits) {
      const double value = decode(format, bits);
      ASSERT_EQ(encode(format, value), std::isnan(value) ? format.nan() : bits) << to_string(type);
    }
  }
  EXPECT_EQ(decode(element(e4m3).format, 0x7e), 448);
  EXPECT_EQ(decode(element(fp16).format, 0x7bff), 65504);
  EXPECT_EQ(encode(element(bf16).format, 1 + 0x1p-8), 0x3f80U) << "ties go to even";
  EXPECT_EQ(decode(element(int8).format, encode(element(int8).format, -2.5)), -3);
}

TEST(Elements, WideFloatsAreTheProcessors) {
  std::mt19937_64 random(3);
  for (int round = 0; round < 100'000; ++round) {
    const std::uint64_t bits = random();
    if (const auto any = std::bit_cast<double>(bits); !std::isnan(any)) {
      ASSERT_EQ(encode(element(fp64).format, any), bits);
      ASSERT_EQ(decode(element(fp64).format, bits), any);
    }
    const double near = std::ldexp(static_cast<double>(bits), static_cast<int>(random() % 290) - 220);
    ASSERT_EQ(encode(element(fp32).format, near), std::bit_cast<std::uint32_t>(static_cast<float>(near))) << near;
  }
}

TEST(Elements, ANormalFillHasItsMoments) {
  constexpr int kCount = 100'000;
  double sum = 0;
  double squares = 0;
  for (int index = 0; index < kCount; ++index) {
    const double value = ridgeline::spec::fill_value({Pattern::normal, 3, 2}, 1, index);
    sum += value;
    squares += (value - 3) * (value - 3);
  }
  EXPECT_NEAR(sum / kCount, 3, 0.03);
  EXPECT_NEAR(squares / kCount, 4, 0.08);
}

TEST(Elements, TheDefaultToleranceForgivesCancellingAndSeesOneWrongElement) {
  constexpr std::int64_t kCount = 1 << 20;
  const plan::Buffer buffer{"out", fp32, {kCount}, plan::Role::out, tolerance_of(element(fp32).tolerance)};
  std::vector<double> expected(kCount, 100);
  std::vector<float> actual(kCount, 100);
  expected[5] = 0;
  actual[5] = 1e-3F;
  EXPECT_EQ(measure::compare(buffer, std::as_bytes(std::span(actual)), expected).failure, "");
  actual[9] = 100.5F;
  EXPECT_THAT(measure::compare(buffer, std::as_bytes(std::span(actual)), expected).failure, HasSubstr("out[9]"));
}

std::string npy(const std::string& type, const std::string& order, const std::string& shape, const std::string& data) {
  const std::string header = "{'descr': '" + type + "', 'fortran_order': " + order + ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY\x01\x00"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string read(const std::string& file, DataType type, std::vector<std::int64_t> shape) {
  return parse_npy(file, {"x", type, std::move(shape), plan::Role::in, {}});
}

TEST(Npy, AnyOrderGivesTheSameBytes) {
  EXPECT_EQ(read(npy("|u1", "False", "(2, 3)", "abcdef"), uint8, {2, 3}), "abcdef");
  EXPECT_EQ(read(npy("|u1", "True", "(2, 3)", "adbecf"), uint8, {2, 3}), "abcdef");
  EXPECT_EQ(read(npy("|u1", "True", "(2, 3, 2)", "agciekbhdjfl"), uint8, {12}), "abcdefghijkl");
  EXPECT_EQ(read(npy(">i2", "True", "(2, 2)", "AaCcBbDd"), int16, {2, 2}), "aAbBcCdD");
  EXPECT_EQ(read(npy("|u1", "False", "()", "a"), uint8, {1}), "a");
}

TEST(Npy, ConvertsWhatCanBe) {
  EXPECT_EQ(read(npy(">f4", "False", "(1,)", "\xbf\xc0\0\0"s), bf16, {1}), "\xc0\xbf");
  EXPECT_EQ(read(npy("<V2", "False", "(1,)", "ab"), bf16, {1}), "ab");
  EXPECT_EQ(read(npy("|i1", "False", "(1,)", "\xfe"), int32, {1}), "\xfe\xff\xff\xff");
}

TEST(Npy, RefusesWhatItWouldMisread) {
  const auto complaint = [](const std::string& file, DataType type) {
    return testing::thrown_message([&] { return read(file, type, {1, 2}); });
  };
  EXPECT_THAT(complaint("PK", uint8), HasSubstr("not an .npy"));
  EXPECT_THAT(complaint(npy("|u1", "False", "(2, 1)", "ab"), uint8), HasSubstr("its shape is [2, 1]"));
  EXPECT_THAT(complaint(npy("|u1", "False", "(1, 2)", "a"), uint8), HasSubstr("cut short"));
  EXPECT_THAT(complaint(npy("|O", "False", "(1, 2)", ""), uint8), HasSubstr("dtype"));
  EXPECT_THAT(complaint(npy("<u2", "False", "(1, 2)", "abcd"), bf16), HasSubstr("values or bits"));
  EXPECT_THAT(complaint(npy("|i1", "False", "(1, 2)", "a\xff"), uint8), HasSubstr("it holds -1"));
}

TEST(Npy, DamageGivesBytesOrAComplaint) {
  std::mt19937 random(4);
  for (int round = 0; round < 20'000; ++round) {
    std::string file = npy(">i2", "True", "(2, 2)", "AaCcBbDd");
    for (int edit = 0; edit < 2; ++edit) file[random() % file.size()] = static_cast<char>(random());
    if (round % 4 == 0) file.resize(random() % file.size());
    EXPECT_NO_THROW(testing::thrown_message([&] { EXPECT_EQ(read(file, int16, {2, 2}).size(), 8U); }));
  }
}

}  // namespace
}  // namespace ridgeline::spec
