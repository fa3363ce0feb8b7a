#include "spec/expression.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "support/sandbox.hpp"

namespace ridgeline::spec {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

Value value_of(const std::string& text) {
  const Scope scope{.constants = {{"rows", Value(std::int64_t{100})}}, .variables = {"TILE"}};
  return Expression(text, "a.toml:7", scope).value(std::array<std::int64_t, 1>{16});
}

std::string complaint(const std::string& text) {
  return testing::thrown_message([&] { return value_of(text); });
}

TEST(Expression, FollowsPython) {
  const std::vector<std::pair<std::string, double>> cases{{"1 + 2 * 3", 7},
                                                          {"7 / 2", 3.5},
                                                          {"-7 // 2", -4},
                                                          {"-7 % 3", 2},
                                                          {"7 % -3", -2},
                                                          {"7.5 // 2", 3},
                                                          {"-2 ** 2", -4},
                                                          {"2 ** 3 ** 2", 512},
                                                          {"2 ** -1", 0.5},
                                                          {"(-1) ** 1001", -1},
                                                          {"1 << 2 + 1", 8},
                                                          {"6 & 3 == 2", 1},
                                                          {"1 | 6 ^ 3", 5},
                                                          {"8 <= TILE <= 32", 1},
                                                          {"3 > 2 > 2", 0},
                                                          {"not TILE == 8", 1},
                                                          {"0 or 5", 5},
                                                          {"0 and 1 // 0", 0},
                                                          {"1 if TILE > 32 else 2 if True else 3", 2},
                                                          {"TILE in (8, 16)", 1},
                                                          {"TILE not in [16]", 0},
                                                          {"[4, 5][-1]", 5},
                                                          {"ceil_div(rows, TILE)", 7},
                                                          {"round_up(rows, TILE)", 112},
                                                          {"max(1, TILE, 3) + min([4, 2]) + max(1)", 19},
                                                          {"int(-2.5) + abs(-3) + len(range(4))", 5},
                                                          {"1_000 + 0x10 + 1e-1 + .5", 1016.6},
                                                          {"64 % (32 / 4) == 0", 1},
                                                          {"1 // 0.1", 9},
                                                          {"-1 % 0.75", 0.5},
                                                          {"(-2**62 - 1) % (2**62 + 2**61)", 0x1p61 - 1},
                                                          {"float(3) // 2 + True", 2},
                                                          {"'half' == \"half\" != 'float'", 1},
                                                          {"'1' == 1", 0},
                                                          {"'a, b' in ['c', 'a, b']", 1},
                                                          {"not '' and not not 'a'", 1}};
  for (const auto& [text, expected] : cases) EXPECT_DOUBLE_EQ(value_of(text).real(), expected) << text;
}

TEST(Expression, MakesLists) {
  const auto list = [](const std::string& text) { return Expression(text, "", {}).integers(); };
  EXPECT_THAT(list("[1, 2] + list(range(32, 96+1, 32))"), ElementsAre(1, 2, 32, 64, 96));
  EXPECT_THAT(list("[2**i for i in range(5, 0, -1) if i % 2]"), ElementsAre(32, 8, 2));
  EXPECT_THAT(list("[max([i * j for j in range(i + 1)]) for i in [i + 1 for i in (1, 2)]]"), ElementsAre(4, 9));
  EXPECT_THAT(list("(5,)"), ElementsAre(5));
}

TEST(Expression, AComplaintHasThePlaceAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"TIEL + 1", "did you mean 'TILE'?"},
      {"ceildiv(1, 2)", "did you mean 'ceil_div'?"},
      {"1 +", "found the end"},
      {"'a' < 1", "the word 'a' stands where a number"},
      {"'a", "not closed"},
      {"'a\\n'", "no apostrophe or backslash"},
      {"1 2", "expected an operator"},
      {"1 && 2", "as in Python"},
      {"TILE % 0", "divides by zero"},
      {"2 ** 63", "64 bits"},
      {"99999999999999999999", "64 bits"},
      {"1e999", "64 bits"},
      {"1 << 64", "0 to 63"},
      {"[1][1]", "no item 1"},
      {"abs(1, 2)", "does not take 2"},
      {"[1] * 2", "where a number"},
      {"__import__('os')", "unknown function"},
      {"rows.real", "expected an operator"},
      {"range(10 ** 12)", "65,536"},
      {"[len(range(60000)) for i in range(60000)]", "1,000,000 steps"},
      {std::string(100, '(') + "1", "nests deeper"},
      {std::string(100, '-') + "1", "nests deeper"},
      {std::string(5000, '1'), "4,096 characters"}};
  for (const auto& [text, cause] : cases)
    EXPECT_THAT(complaint(text), AllOf(StartsWith("a.toml:7: "), HasSubstr(cause)));
}

TEST(Expression, AFaultInAnyOperandIsTheWholeOnesAndIsNotThrown) {
  const std::vector<std::pair<std::string, std::string>> faults{{"1 / 0", "it divides by zero"},
                                                                {"2.5 // 0", "it divides by zero"},
                                                                {"round_up(1, 0)", "it divides by zero"},
                                                                {"3 ** 99", "a result does not fit in 64 bits"},
                                                                {"1 << 63", "a result does not fit in 64 bits"},
                                                                {"1 >> -2", "it shifts by -2; use 0 to 63"},
                                                                {"[7, 8][-3]", "a list of 2 has no item -3"}};
  for (const auto& [fault, cause] : faults) {
    for (std::string text : {"@", "@ * 0", "1 == @", "not @", "@ or 1", "1 and @", "1 if @ else 1", "@ if 1 else 1",
                             "[1, @][0]", "[1][@]", "min(1, @)", "len([1 for i in range(@)])",
                             "len([@ for i in [1, 2]])", "len([i for i in [1] if @])", "@ + 1 % 0"}) {
      text.replace(text.find('@'), 1, "(" + fault + ")");
      const Expression expression(text, "a.toml:7", {});
      EXPECT_FALSE(expression.holds({}) || expression.try_integer({}) || expression.try_real({})) << text;
      EXPECT_THAT(expression.failure({}), EndsWith(cause)) << text;
      EXPECT_EQ(complaint(text), expression.failure({}));
    }
  }
}

TEST(Expression, DivisionAndRemainderAgree) {
  std::mt19937 random(1);
  std::uniform_int_distribution<int> numbers(-1000, 1000);
  for (int round = 0; round < 2000; ++round) {
    const int top = numbers(random);
    const int bottom = numbers(random) | 1;
    const std::string pair = std::to_string(top) + ", " + std::to_string(bottom);
    EXPECT_EQ(value_of("ceil_div(" + pair + ")").integer(), std::ceil(static_cast<double>(top) / bottom)) << pair;
    const std::int64_t rest = value_of("(" + std::to_string(top) + ") % " + std::to_string(bottom)).integer();
    EXPECT_EQ(rest, top - std::floor(static_cast<double>(top) / bottom) * bottom) << pair;
  }
}

TEST(Expression, AnyTextGivesAValueOrAComplaint) {
  const std::vector<std::string> pieces{"1",    "0",      "-",     "TILE",   "rows", "i",   " for i in ",
                                        " if ", " else ", " not ", " in ",   " or ", "(",   ")",
                                        "[",    "]",      ",",     "+",      "*",    "**",  "//",
                                        "%",    "<<",     "<",     "range(", "max(", "2.5", "9223372036854775807",
                                        ".",    "e",      "\xff",  {'\0'},   "'",    "'a'", "=="};
  std::mt19937 random(2);
  int values = 0;
  for (int round = 0; round < 50'000; ++round) {
    std::string text;
    for (unsigned left = 1 + random() % 9; left > 0; --left) text += pieces[random() % pieces.size()];
    const std::string message = complaint(text);
    values += message == "nothing was thrown" ? 1 : 0;
    ASSERT_TRUE(message == "nothing was thrown" || message.starts_with("a.toml:7: ")) << text;
  }
  EXPECT_GT(values, 1000);
}

}  // namespace
}  // namespace ridgeline::spec
