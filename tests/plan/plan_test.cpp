#include "plan/plan.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "plan/buffer.hpp"
#include "plan/literal.hpp"
#include "plan/tiling.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::plan {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::thrown_message;

TEST(Tiling, KeepsTheOrderAndIgnoresSpaces) {
  EXPECT_EQ(Tiling::parse(" stages = 4,\tTILE_M=-64 ").to_string(), "stages=4,TILE_M=-64");
  EXPECT_TRUE(Tiling::parse(" ").empty());
}

TEST(Tiling, HoldsWordsRealsAndTruthValues) {
  const std::string text = "a=float4,b='pair<int, int>',c='',d='4',e=4,f=4.0,g=1e-07,h=true,i='true',j=inf";
  const Tiling tiling = Tiling::parse(text);
  EXPECT_EQ(tiling.to_string(), text);
  EXPECT_EQ(tiling.at("a"), Tiling::parse("a='float4'").at("a"));
  EXPECT_EQ(literal_of(tiling.at("d")), Literal("4"));
  EXPECT_EQ(literal_of(tiling.at("f")), Literal(4.0));
  EXPECT_EQ(literal_of(tiling.at("h")), Literal(true));
  EXPECT_EQ(source_text(tiling.at("b")), "pair<int, int>");
  EXPECT_THAT(thrown_message([] { return Tiling::parse("a=-9223372036854775808"); }), HasSubstr("too far below"));
}

TEST(Tiling, NamesTheBadPart) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"a=1,b", "has 'b'"},      {"a=1,,b=2", "has ''"},      {"=3", "has '=3'"},
      {"2x=3", "has '2x=3'"},    {"a=", "sets a to ''"},      {"a=1.5.", "sets a to '1.5.'"},
      {"a=1 b=2", "to '1 b=2'"}, {"a=1,a=1", "sets a twice"}, {"a=9223372036854775808", "at most 64 bits"}};
  for (const auto& bad : cases) {
    EXPECT_THAT(thrown_message([&] { return Tiling::parse(bad.first); }), HasSubstr(bad.second)) << bad.first;
  }
}

TEST(Tiling, EqualityIgnoresOrder) {
  const Tiling tiling{{"a", 1}, {"b", 2}};
  EXPECT_TRUE(tiling == Tiling::parse("b=2,a=1"));
  EXPECT_FALSE(tiling == Tiling::parse("a=1"));
  EXPECT_FALSE(tiling == Tiling::parse("a=1,b=3"));
  EXPECT_FALSE(tiling == Tiling::parse("a=1,c=2"));
}

TEST(Tiling, OverridesOnlyTheNamesThatItHas) {
  const Tiling tiling{{"rows", 16}, {"stages", 4}};
  EXPECT_EQ(tiling.overridden_by(Tiling::parse("stages=2")).to_string(), "rows=16,stages=2");
  EXPECT_EQ(thrown_message([&] { return tiling.overridden_by(Tiling::parse("stage=2")); }),
            "the tiling has no value named stage; it has rows, stages");
}

TEST(Tiling, RandomTextIsRefusedOrSurvivesARoundTrip) {
  constexpr std::string_view kLetters = "ae_12==,- .'\xff";
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string text(1 + random() % 8, ' ');
    for (char& letter : text) letter = kLetters[random() % kLetters.size()];
    Tiling tiling;
    if (thrown_message([&] { tiling = Tiling::parse(text); }) != "nothing was thrown") continue;
    EXPECT_TRUE(Tiling::parse(tiling.to_string()) == tiling) << text;
    accepted += tiling.empty() ? 0 : 1;
  }
  EXPECT_GT(accepted, 50);
}

Buffer shaped(std::vector<std::int64_t> shape) { return {"q", DataType::bf16, std::move(shape), Role::in, {}}; }

TEST(Buffer, CountsBeyond32Bits) {
  EXPECT_EQ(element_count(shaped({1 << 20, 1 << 20})), 1ULL << 40);
  EXPECT_EQ(byte_count(shaped({1 << 20, 1 << 20})), 1ULL << 41);
  EXPECT_EQ(byte_count(shaped({3, 0})), 0U);
}

TEST(Buffer, RefusesNegativeAndOverflowingShapes) {
  EXPECT_THAT(thrown_message([] { return byte_count(shaped({4, -1})); }), HasSubstr("q has the shape [4, -1]"));
  EXPECT_THROW(byte_count(shaped({1LL << 32, 1LL << 31})), InputError);
}

TEST(DebugSetting, AddsTheMacroAndLineNumbers) {
  const compile::Variant variant{"a.cuh", "kernel"};
  {
    const testing::ScopedEnvironment off("RIDGELINE_DEBUG", "0");
    EXPECT_EQ(with_debug_setting(variant), variant);
  }
  const testing::ScopedEnvironment on("RIDGELINE_DEBUG", "1");
  EXPECT_THAT(with_debug_setting(variant).defines, ElementsAre("RIDGELINE_DEBUG"));
  EXPECT_THAT(with_debug_setting(variant).flags, ElementsAre("-lineinfo"));
}

}  // namespace
}  // namespace ridgeline::plan
