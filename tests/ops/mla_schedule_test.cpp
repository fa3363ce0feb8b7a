// The schedule's arithmetic, which the device runs from the same header, on seeded random batches.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "mla/schedule.hpp"

namespace ridgeline::mla {
namespace {

constexpr int kBatches = 400;

struct Done {
  KvSplit split;
  int team_index;
};

// A batch as the workers do it. The device finds a cut's request by a prefix sum, and this by walking.
struct Simulation {
  Schedule schedule;
  std::vector<Request> requests;
  int range_cost = 0;
  std::vector<Boundary> boundaries{};
  std::map<std::pair<int, int>, std::vector<Done>> work_tiles{};

  Simulation(const Schedule& with, std::vector<Request> batch) : schedule(with), requests(std::move(batch)) {
    int total = 0;
    for (const Request& request : requests) total += schedule.cost(request);
    range_cost = schedule.range_cost(total);
    for (int team_index = 0; team_index <= schedule.team_count.value; ++team_index)
      boundaries.push_back(boundary_at(team_index * range_cost));
    for (int team_index = 0; team_index < schedule.team_count.value; ++team_index) {
      const Boundary& from = boundaries[team_index];
      const Request first = from.request < std::ssize(requests) ? requests[from.request] : Request{};
      bool has_ended = false;
      schedule.for_each_split(
          team_index, schedule.open(team_index, from, first), boundaries[team_index + 1],
          [&](int index) { return requests.at(index); },
          [&](const KvSplit& split, bool is_last) {
            EXPECT_FALSE(std::exchange(has_ended, is_last));
            work_tiles[{split.request, split.work_tile}].push_back({split, team_index});
          });
    }
  }

  [[nodiscard]] Boundary boundary_at(int offset) const {
    for (int index = 0; index < std::ssize(requests); ++index) {
      if (offset < schedule.cost(requests[index])) return schedule.boundary(range_cost, index, requests[index], offset);
      offset -= schedule.cost(requests[index]);
    }
    return {static_cast<int>(requests.size()), 0, 0};
  }
};

Simulation random_batch(int seed, bool fixed) {
  std::mt19937 random(seed);
  const auto between = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  const int team_count = seed % 3 == 0 ? 132 : between(1, kMaxSplits);
  const Schedule schedule{.team_count = Divisor::of(team_count),
                          .granule_shift = seed % 5 == 0 ? between(3, 12) : 3,
                          .overhead = between(1, 32),
                          .min_range_cost = between(1, 24),
                          .fixed_splits = fixed ? between(1, 66) : 0,
                          .max_work_tiles = seed % 2 == 0 ? 1 : between(1, 9)};
  std::vector<Request> requests(between(1, 1 << between(0, 9)));
  const int longest = 1 << between(0, 18);
  const bool alike = seed % 7 == 0;
  for (Request& request : requests) {
    request =
        alike ? Request{longest, schedule.max_work_tiles}
              : Request{between(0, longest) >> between(0, 6), between(seed % 4 == 1 ? 0 : 1, schedule.max_work_tiles)};
  }
  return {schedule, requests};
}

void expect_every_token_once(const Simulation& run) {
  std::size_t work_tiles = 0;
  for (const Request& request : run.requests) work_tiles += request.work_tiles;
  ASSERT_EQ(run.work_tiles.size(), work_tiles);
  std::set<int> slots;
  for (const auto& [key, splits] : run.work_tiles) {
    const Request request = run.requests.at(key.first);
    ASSERT_LT(key.second, request.work_tiles);
    int next = 0;
    for (const auto& [split, team_index] : splits) {
      ASSERT_EQ(split.begin, next);
      ASSERT_EQ(split.begin % kAtomRows, 0);
      ASSERT_TRUE(split.end > split.begin || request.length == 0);
      next = split.end;
      ASSERT_EQ(split.slot == KvSplit::kWhole, splits.size() == 1);
      if (split.slot == KvSplit::kWhole) continue;
      ASSERT_GE(split.slot, 0);
      ASSERT_LT(split.slot, run.schedule.slots(static_cast<int>(run.requests.size())));
      ASSERT_TRUE(slots.insert(split.slot).second) << "slot " << split.slot << " is written twice";
    }
    ASSERT_EQ(next, request.length);
  }
}

TEST(MlaSchedule, GivesEveryTokenToOneWorkerAndEveryPartItsOwnSlot) {
  for (int seed = 0; seed < kBatches; ++seed) {
    SCOPED_TRACE(seed);
    ASSERT_NO_FATAL_FAILURE(expect_every_token_once(random_batch(seed, false)));
    ASSERT_NO_FATAL_FAILURE(expect_every_token_once(random_batch(seed, true)));
  }
}

TEST(MlaSchedule, NoWorkerGetsMuchMoreThanTheMean) {
  for (int seed = 0; seed < kBatches; ++seed) {
    const Simulation run = random_batch(seed, false);
    const Schedule& schedule = run.schedule;
    std::vector<int> loads(schedule.team_count.value);
    int total = 0;
    for (const auto& [key, splits] : run.work_tiles) {
      total += schedule.cost({run.requests[key.first].length, 1});
      for (const auto& [split, team_index] : splits) loads[team_index] += schedule.cost({split.end - split.begin, 1});
    }
    // Beyond its share a worker starts one piece, and each of its two cuts may have moved by half an overhead.
    const int even = std::max(schedule.min_range_cost, ceil_div(total, schedule.team_count.value));
    ASSERT_LE(std::ranges::max(loads), even + 2 * schedule.overhead) << "seed " << seed;
  }
}

TEST(MlaSchedule, EachCutInsideAnItemKnowsAllItsParts) {
  int inside = 0;
  for (int seed = 0; seed < kBatches; ++seed) {
    SCOPED_TRACE(seed);
    const Simulation run = random_batch(seed, false);
    for (int team_index = 0; team_index < run.schedule.team_count.value; ++team_index) {
      const Boundary boundary = run.boundaries[team_index];
      if (boundary.token == 0) continue;
      ++inside;
      const std::vector<Done>& splits = run.work_tiles.at({boundary.request, boundary.work_tile});
      const SplitTeams teams =
          run.schedule.teams_of(team_index, run.range_cost, run.requests[boundary.request].length, boundary.token);
      ASSERT_EQ(teams.splits, std::ssize(splits));
      for (int split_index = 0; split_index < teams.splits; ++split_index) {
        ASSERT_EQ(splits[split_index].team_index, teams.first_team + split_index);
        ASSERT_EQ(splits[split_index].split.slot, run.schedule.slot(teams.first_team + split_index, split_index == 0));
      }
    }
  }
  EXPECT_GT(inside, kBatches);
}

TEST(MlaSchedule, FixedPartsAreThoseOfTheRequestAlone) {
  for (int seed = 0; seed < kBatches / 4; ++seed) {
    SCOPED_TRACE(seed);
    const Simulation run = random_batch(seed, true);
    for (const auto& [key, splits] : run.work_tiles) {
      const Request request = run.requests[key.first];
      const int tokens = run.schedule.fixed_split_tokens(request);
      ASSERT_EQ(std::ssize(splits), std::max(1, ceil_div(request.length, tokens)));
      for (int split_index = 0; split_index < std::ssize(splits) && splits.size() > 1; ++split_index) {
        ASSERT_EQ(splits[split_index].split.begin, split_index * tokens);
        ASSERT_EQ(splits[split_index].split.slot,
                  run.schedule.fixed_slot(key.first, request, key.second) + split_index);
      }
    }
  }
}

TEST(MlaSchedule, HoldsAtTheLongestLength) {
  for (const int fixed_splits : {0, 1, 66}) {
    const Schedule schedule{Divisor::of(132), 3, 8, 8, fixed_splits, 1};
    expect_every_token_once({schedule, {{kMaxLength, 1}, {0, 1}, {kMaxLength - 1, 1}}});
  }
}

TEST(Divisor, AgreesWithDivision) {
  constexpr int kLargest = std::numeric_limits<std::int32_t>::max();
  std::mt19937 random(1);
  const auto any = [&] { return std::uniform_int_distribution(0, kLargest)(random) >> (random() % 31); };
  for (int trial = 0; trial < 20000; ++trial) {
    const int value = trial < 300 ? trial + 1 : std::max(any(), 1);
    const Divisor divisor = Divisor::of(value);
    for (const int n : {0, value - 1, value, any(), kLargest, kLargest / value * value - 1}) {
      ASSERT_EQ(divisor.quotient(n), n / value) << n << " / " << value;
      ASSERT_EQ(divisor.remainder(n), n % value) << n << " % " << value;
    }
  }
}

}  // namespace
}  // namespace ridgeline::mla
