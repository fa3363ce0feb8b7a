#include "workbench/pairing.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace ridgeline::workbench {
namespace {

using Groups = std::vector<LaunchGroup>;
using Paired = std::vector<std::pair<std::size_t, std::size_t>>;

TEST(Pairing, FollowsTheShapeWhenOtherLaunchesComeOrGo) {
  const Groups before = {{1024, 256, {0}}, {64, 256, {1, 2}}};
  EXPECT_EQ(pair_groups(before, Groups{{64, 256, {0, 1, 2, 3}}, {1024, 256, {9}}}), (Paired{{0, 1}, {1, 0}}));
  EXPECT_EQ(pair_groups(before, Groups{{64, 256, {0, 1}}}), (Paired{{1, 0}}));
  EXPECT_EQ(pair_groups(before, Groups{{64, 256, {0}}, {7, 256, {1, 2}}}), (Paired{{1, 0}}));
}

TEST(Pairing, FollowsALaunchWhoseShapeChanged) {
  const Groups before = {{2048, 256, {0}}, {1024, 256, {1}}};
  EXPECT_EQ(pair_groups(before, Groups{{1024, 256, {1}}, {132, 384, {0}}}), (Paired{{0, 1}, {1, 0}}));
  EXPECT_EQ(pair_groups(before, Groups{{1024, 256, {0}}, {512, 256, {1}}}), (Paired{{0, 0}, {1, 1}}));
}

TEST(Pairing, FollowsTheOrderOfLaunchesOfOneShape) {
  const Groups before = {{132, 384, {0, 2}}, {132, 384, {1, 3}}};
  EXPECT_EQ(pair_groups(before, Groups{{132, 384, {6, 8}}, {132, 384, {5, 7}}}), (Paired{{0, 1}, {1, 0}}));
  EXPECT_EQ(pair_groups(before, Groups{{132, 384, {1, 3, 5}}, {132, 384, {0, 2, 4}}}), (Paired{{0, 1}, {1, 0}}));
  EXPECT_EQ(pair_groups(before, Groups{{132, 384, {0, 1, 2, 3}}}), (Paired{{0, 0}, {1, 0}}));
  EXPECT_EQ(pair_groups(before, Groups{{132, 384, {0, 1}}}), Paired{});
}

TEST(Pairing, NeverDependsOnHowTheGroupsAreRanked) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    Groups before(1 + random() % 6);
    for (LaunchGroup& group : before) group = {64LL << (random() % 3), 128LL << (random() % 2)};
    for (std::size_t id = 0; id < 20; ++id)
      before[id < before.size() ? id : random() % before.size()].ids.push_back(static_cast<std::int64_t>(id));
    std::vector<std::size_t> places(before.size());
    std::iota(places.begin(), places.end(), 0);
    std::ranges::shuffle(places, random);
    Groups after(before.size());
    Paired expected;
    for (std::size_t index = 0; index < before.size(); ++index) {
      after[places[index]] = before[index];
      expected.emplace_back(index, places[index]);
    }
    ASSERT_EQ(pair_groups(before, after), expected) << round;
  }
}

}  // namespace
}  // namespace ridgeline::workbench
