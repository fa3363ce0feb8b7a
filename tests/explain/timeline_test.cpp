// Timelines, from recordings that the tests write.
#include "explain/timeline.hpp"

#include <gmock/gmock.h>

#include <memory>
#include <nlohmann/json.hpp>
#include <random>

#include "report/timeline.hpp"

namespace ridgeline::explain {
namespace {

using ::testing::DoubleEq;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

const std::vector<std::string> kNames = {"", "loader", "waits", "<outer> \"\xff"};

/// Two launches that overlap by 1 us, recorded while the clock wraps. The second is listed first.
std::vector<LaunchTimeline> two_launches() {
  const auto at = [](unsigned us) { return (us - 3) * 1000; };
  const auto first = std::make_unique<Recording>();
  const auto second = std::make_unique<Recording>();
  const auto unmarked = std::make_unique<Recording>();
  first->lives[0][0] = {1, at(0), at(8), 0, 1};
  first->lives[0][1] = {1, at(0), at(7), 0, 1};
  first->lives[1][0] = {1, at(1), at(10), 1, 1};
  first->counts[0] = 2;
  first->spans[0][0] = {2, at(2), at(4)};
  first->spans[0][1] = {3, at(2), at(5)};
  second->lives[0][0] = {0, at(9), at(20), 0, 6};
  const std::vector<RecordedLaunch> launches = {
      {"b", second.get()}, {"c", unmarked.get()}, {"n::a<m::T>", first.get()}};
  return read_timeline(launches, [](std::uint64_t index) { return kNames.at(index); });
}

TEST(Timeline, CountsFromTheFirstWarpAcrossAWrapOfTheClock) {
  const std::vector<LaunchTimeline> timeline = two_launches();
  ASSERT_EQ(timeline.size(), 2U);
  EXPECT_EQ(timeline[0].time, (Interval{0, 10}));
  EXPECT_EQ(timeline[1].time, (Interval{9, 20}));
  EXPECT_EQ(timeline[1].blocks.at(0).sm, 5U);
  EXPECT_EQ(typical_warps(timeline[0]).size(), 1U);
  EXPECT_THAT(shares_of(timeline[0].warps.at(0)),
              ElementsAre(Pair(kNames[3], DoubleEq(0.125)), Pair("waits", DoubleEq(0.25))));
}

TEST(Timeline, IsDrawnWithItsGapsAndNamesStayText) {
  const std::vector<report::Section> sections = report::timeline_sections(two_launches());
  EXPECT_THAT(sections.at(0).facts.at(2).text, HasSubstr("starts 1.00 us before"));
  EXPECT_THAT(report::lanes_text(sections[0].lanes),
              HasSubstr("1. a  |" + std::string(40, '=') + std::string(40, ' ') + "|"));
  EXPECT_THAT(report::cells_of(sections.at(1).lanes.lanes.at(0), 10), ElementsAre(0, 0, 1, 1, 2, 0, 0, 0, -1, -1));
  EXPECT_THAT(report::to_html({.title = "", .sections = sections}), ::testing::Not(HasSubstr("<outer>")));
}

TEST(Timeline, GivesPerfettoATrackForEachBlockThatSharesAnSm) {
  const nlohmann::json trace = nlohmann::json::parse(report::to_perfetto(two_launches()));
  std::map<std::string, nlohmann::json> first_named;
  for (const nlohmann::json& event : trace.at("traceEvents")) first_named.try_emplace(event.at("name"), event);
  EXPECT_NE(first_named.at("block 0").at("tid"), first_named.at("block 1").at("tid"));
  EXPECT_EQ(first_named.at("waits").at("tid"), first_named.at("loader").at("tid"));
  EXPECT_EQ(first_named.at("waits").at("ts"), 2);
  EXPECT_EQ(first_named.at("waits").at("dur"), 2);
}

/// Spans that nest at random, each painted over the one that holds it.
void add_spans(std::mt19937& random, int begin, int end, WarpTimeline& warp, std::vector<std::string>& painted) {
  for (int at = begin; (at += static_cast<int>(random() % 8)) < end;) {
    const int to = std::min(at + 1 + static_cast<int>(random() % 30), end);
    warp.spans.push_back({std::to_string(warp.spans.size()), {1.0 * at, 1.0 * to}});
    std::fill(painted.begin() + at, painted.begin() + to, warp.spans.back().name);
    if (random() % 2 == 0) add_spans(random, at, to, warp, painted);
    at = to;
  }
}

TEST(Timeline, EachMomentGoesToTheInnermostSpan) {
  constexpr int kLength = 100;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    WarpTimeline warp{0, "", {0, kLength}};
    std::vector<std::string> expected(kLength);
    add_spans(random, 0, kLength, warp, expected);
    std::vector<std::string> found(kLength);
    for (const auto& [name, time] : innermost(warp)) {
      for (auto at = static_cast<std::size_t>(time.begin); static_cast<double>(at) < time.end; ++at) found[at] += name;
    }
    ASSERT_EQ(found, expected) << seed;
  }
}

}  // namespace
}  // namespace ridgeline::explain
