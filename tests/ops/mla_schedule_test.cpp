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
  Piece piece;
  int worker;
};

// A batch as the workers do it. The device finds a cut's request by a prefix sum, and this by walking.
struct Simulation {
  Schedule schedule;
  std::vector<Request> requests;
  int share = 0;
  std::vector<Cut> cuts{};
  std::map<std::pair<int, int>, std::vector<Done>> items{};

  Simulation(const Schedule& with, std::vector<Request> batch) : schedule(with), requests(std::move(batch)) {
    int total = 0;
    for (const Request& request : requests) total += schedule.cost(request);
    share = schedule.share(total);
    for (int worker = 0; worker <= schedule.workers.value; ++worker) cuts.push_back(cut_at(worker * share));
    for (int worker = 0; worker < schedule.workers.value; ++worker) {
      schedule.for_each_piece(
          worker, cuts[worker], cuts[worker + 1], [&](int index) { return requests.at(index); },
          [&](const Piece& piece) {
            items[{piece.request, piece.item}].push_back({piece, worker});
          });
    }
  }

  [[nodiscard]] Cut cut_at(int offset) const {
    for (int index = 0; index < std::ssize(requests); ++index) {
      if (offset < schedule.cost(requests[index])) return schedule.cut(share, index, requests[index], offset);
      offset -= schedule.cost(requests[index]);
    }
    return {static_cast<int>(requests.size()), 0, 0};
  }
};

Simulation random_batch(int seed, bool fixed) {
  std::mt19937 random(seed);
  const auto between = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  const int workers = seed % 3 == 0 ? 132 : between(1, kMaxParts);
  const Schedule schedule{.workers = Divisor::of(workers),
                          .granule_shift = seed % 5 == 0 ? between(3, 12) : 3,
                          .overhead = between(1, 32),
                          .min_share = between(1, 24),
                          .fixed_parts = fixed ? between(1, 66) : 0,
                          .max_items = seed % 2 == 0 ? 1 : between(1, 9)};
  std::vector<Request> requests(between(1, 1 << between(0, 9)));
  const int longest = 1 << between(0, 18);
  const bool alike = seed % 7 == 0;
  for (Request& request : requests) {
    request = alike ? Request{longest, schedule.max_items}
                    : Request{between(0, longest) >> between(0, 6), between(seed % 4 == 1 ? 0 : 1, schedule.max_items)};
  }
  return {schedule, requests};
}

void expect_every_token_once(const Simulation& run) {
  std::size_t items = 0;
  for (const Request& request : run.requests) items += request.items;
  ASSERT_EQ(run.items.size(), items);
  std::set<int> slots;
  for (const auto& [key, parts] : run.items) {
    const Request request = run.requests.at(key.first);
    ASSERT_LT(key.second, request.items);
    int next = 0;
    for (const auto& [piece, worker] : parts) {
      ASSERT_EQ(piece.begin, next);
      ASSERT_EQ(piece.begin % kBandRows, 0);
      ASSERT_TRUE(piece.end > piece.begin || request.length == 0);
      next = piece.end;
      ASSERT_EQ(piece.slot == Piece::kWhole, parts.size() == 1);
      if (piece.slot == Piece::kWhole) continue;
      ASSERT_GE(piece.slot, 0);
      ASSERT_LT(piece.slot, run.schedule.slots(static_cast<int>(run.requests.size())));
      ASSERT_TRUE(slots.insert(piece.slot).second) << "slot " << piece.slot << " is written twice";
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
    std::vector<int> loads(schedule.workers.value);
    int total = 0;
    for (const auto& [key, parts] : run.items) {
      total += schedule.cost({run.requests[key.first].length, 1});
      for (const auto& [piece, worker] : parts) loads[worker] += schedule.cost({piece.end - piece.begin, 1});
    }
    // Beyond its share a worker starts one piece, and each of its two cuts may have moved by half an overhead.
    const int even = std::max(schedule.min_share, ceil_div(total, schedule.workers.value));
    ASSERT_LE(std::ranges::max(loads), even + 2 * schedule.overhead) << "seed " << seed;
  }
}

TEST(MlaSchedule, EachCutInsideAnItemKnowsAllItsParts) {
  int inside = 0;
  for (int seed = 0; seed < kBatches; ++seed) {
    SCOPED_TRACE(seed);
    const Simulation run = random_batch(seed, false);
    for (int worker = 0; worker < run.schedule.workers.value; ++worker) {
      const Cut cut = run.cuts[worker];
      if (cut.token == 0) continue;
      ++inside;
      const std::vector<Done>& parts = run.items.at({cut.request, cut.item});
      const Split split = run.schedule.split(worker, run.share, run.requests[cut.request].length, cut.token);
      ASSERT_EQ(split.parts, std::ssize(parts));
      for (int part = 0; part < split.parts; ++part) {
        ASSERT_EQ(parts[part].worker, split.first_worker + part);
        ASSERT_EQ(parts[part].piece.slot, run.schedule.slot(split.first_worker + part, part == 0));
      }
    }
  }
  EXPECT_GT(inside, kBatches);
}

TEST(MlaSchedule, FixedPartsAreThoseOfTheRequestAlone) {
  for (int seed = 0; seed < kBatches / 4; ++seed) {
    SCOPED_TRACE(seed);
    const Simulation run = random_batch(seed, true);
    for (const auto& [key, parts] : run.items) {
      const Request request = run.requests[key.first];
      const int tokens = run.schedule.fixed_part_tokens(request);
      ASSERT_EQ(std::ssize(parts), std::max(1, ceil_div(request.length, tokens)));
      for (int part = 0; part < std::ssize(parts) && parts.size() > 1; ++part) {
        ASSERT_EQ(parts[part].piece.begin, part * tokens);
        ASSERT_EQ(parts[part].piece.slot, run.schedule.fixed_slot(key.first, request, key.second) + part);
      }
    }
  }
}

TEST(MlaSchedule, HoldsAtTheLongestLength) {
  for (const int fixed_parts : {0, 1, 66}) {
    const Schedule schedule{Divisor::of(132), 3, 8, 8, fixed_parts, 1};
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
