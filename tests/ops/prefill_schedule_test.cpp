// The tickets of prefill, which the device works out from the same header, on seeded random requests.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <vector>

#include "prefill/schedule.hpp"

namespace ridgeline::prefill {
namespace {

using RowTile = std::pair<int, int>;  // head, first row

struct Coverage {
  std::multiset<int> keys;
  std::set<int> splits;
  int announced_splits = 0;
};

std::map<RowTile, Coverage> cover(const Request& request, const Geometry& g, int splits) {
  std::map<RowTile, Coverage> all;
  std::set<int> slots;
  const int tickets = g.heads * request.q_tiles() * splits;
  for (int ticket = 0; ticket < tickets; ++ticket) {
    const WorkTile work = request.work_tile(g, splits, 0, ticket);
    if (work.tiles == 0) continue;
    Coverage& own = all[{work.head, work.row}];
    for (int tile = 0; tile < work.tiles; ++tile) own.keys.insert(work.key - tile * g.block_n);
    own.splits.insert(work.split);
    own.announced_splits = work.splits;
    EXPECT_EQ(work.key, request.k.length - (work.k_tile + 1) * g.block_n);
    EXPECT_TRUE(slots.insert(work.slot + work.split).second);
    EXPECT_LT(work.slot + work.split, tickets);
  }
  return all;
}

/// The tiles that hold a key which the last row sees, or else one tile.
std::multiset<int> needed_keys(const Request& request, const Geometry& g, int row) {
  const int last = g.causal ? row + kBlockRows - 1 + request.k.length - request.q.length : request.k.length;
  std::multiset<int> keys;
  for (int key = request.k.length - g.block_n;; key -= g.block_n) {
    if (key <= last || key <= 0) keys.insert(key);
    if (key <= 0) return keys;
  }
}

TEST(PrefillSchedule, EachVisibleTileIsTakenOnce) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto draw = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  for (int round = 0; round < 500; ++round) {
    const Geometry g{16 * draw(4, 8), draw(1, 9), draw(0, 1) == 1, 132, 528, draw(0, 100)};
    const Request request{{7, draw(1, 1200)}, {3, draw(0, 3) == 0 ? draw(0, 2) : draw(0, 4000)}};
    const auto all = cover(request, g, draw(1, std::min(request.k_tiles(g), 9)));
    ASSERT_EQ(std::ssize(all), g.heads * request.q_tiles()) << round;
    for (const auto& [tile, coverage] : all) {
      EXPECT_EQ((request.q.length - tile.second) % kBlockRows, 0);
      EXPECT_EQ(coverage.keys, needed_keys(request, g, tile.second)) << round;
      EXPECT_EQ(std::ssize(coverage.splits), coverage.announced_splits);
      EXPECT_EQ(*coverage.splits.rbegin(), coverage.announced_splits - 1);
    }
  }
}

int best_splits(int heads, int q_len, int k_len) {
  const Geometry g{128, heads, true, 132, 528, 256};
  const Request request{{0, q_len}, {0, k_len}};
  const Load load{request.k_tiles(g), request.work(g), request.work(g), static_cast<float>(request.q_tiles())};
  int best = 1;
  for (int splits = 2; splits <= kWarp; ++splits) best = load.time(g, splits) < load.time(g, best) ? splits : best;
  return best;
}

TEST(PrefillSchedule, OnlyRequestsThatLeaveTheCardIdleAreSplit) {
  EXPECT_EQ(best_splits(16, 8192, 8192), 1);
  EXPECT_EQ(best_splits(8, 256, 256), 1);
  EXPECT_EQ(best_splits(8, 2048, 2048), 2);
  EXPECT_EQ(best_splits(16, 256, 32768), 4);
}

TEST(Ragged, NoStartsLeadOutsideTheTokens) {
  std::mt19937 random(2);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int round = 0; round < 500; ++round) {
    std::vector<int> starts(1 + random() % 9);
    for (int& start : starts) start = static_cast<int>(random() % 30) - 5;
    const bool is_sorted = round % 2 == 0;
    if (is_sorted) std::ranges::sort(starts);
    const Ragged ragged = Ragged::of(starts.data(), static_cast<int>(starts.size()) - 1, 20);
    for (int token = 0; token < ragged.tokens; ++token) {
      const int request = ragged.request_of(token);
      if (is_sorted) {
        EXPECT_EQ(request >= 0, starts.front() <= token && token < starts.back());
      }
      if (request < 0) continue;
      const auto [start, length] = ragged.range(request);
      EXPECT_TRUE(0 <= start && start <= token && token < start + length && start + length <= ragged.tokens);
    }
  }
}

}  // namespace
}  // namespace ridgeline::prefill
