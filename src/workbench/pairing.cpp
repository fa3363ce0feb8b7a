#include "workbench/pairing.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace ridgeline::workbench {
namespace {

using Pairs = std::set<std::pair<std::size_t, std::size_t>>;

/// Some of the groups of one profile.
struct Side {
  std::span<const LaunchGroup> groups;
  std::vector<std::size_t> indices{};

  /// The group of each launch, in the order in which they ran.
  [[nodiscard]] std::vector<std::size_t> sequence() const {
    std::vector<std::pair<std::int64_t, std::size_t>> launches;
    for (const std::size_t index : indices) {
      for (const std::int64_t id : groups[index].ids) launches.emplace_back(id, index);
    }
    std::ranges::sort(launches);
    std::vector<std::size_t> order(launches.size());
    std::ranges::transform(launches, order.begin(), [](const auto& launch) { return launch.second; });
    return order;
  }

  /// The groups in the order in which each first ran.
  [[nodiscard]] std::vector<std::size_t> first_runs() const {
    std::vector<std::size_t> order = sequence();
    std::set<std::size_t> seen;
    std::erase_if(order, [&seen](std::size_t index) { return !seen.insert(index).second; });
    return order;
  }

  /// Each group by its number of launches. Empty if two have as many.
  [[nodiscard]] std::map<std::size_t, std::size_t> by_launches() const {
    std::map<std::size_t, std::size_t> found;
    for (const std::size_t index : indices) {
      if (!found.emplace(groups[index].ids.size(), index).second) return {};
    }
    return found;
  }
};

/// Nothing unless both are as long.
Pairs zip(const std::vector<std::size_t>& before, const std::vector<std::size_t>& after) {
  Pairs pairs;
  for (std::size_t at = 0; before.size() == after.size() && at < before.size(); ++at)
    pairs.emplace(before[at], after[at]);
  return pairs;
}

/// For groups that their shapes do not tell apart.
Pairs pair_by_launches(const Side& before, const Side& after) {
  const auto first = before.by_launches();
  const auto second = after.by_launches();
  constexpr auto kLaunches = &std::pair<const std::size_t, std::size_t>::first;
  if (first.empty() || !std::ranges::equal(first, second, {}, kLaunches, kLaunches))
    return zip(before.sequence(), after.sequence());
  Pairs pairs;
  for (const auto& [launches, index] : first) pairs.emplace(index, second.at(launches));
  return pairs;
}

/// A new tile size scales every grid alike, and one grid may then be as large as another was.
bool scales_every_grid(const Pairs& pairs, std::span<const LaunchGroup> before, std::span<const LaunchGroup> after) {
  constexpr double kRounding = 1.1;
  std::set<double> factors;
  for (const auto& [first, second] : pairs) {
    if (before[first].blocks <= 0 || after[second].blocks <= 0) return false;
    factors.insert(static_cast<double>(after[second].blocks) / static_cast<double>(before[first].blocks));
  }
  return !factors.empty() && *factors.rbegin() <= kRounding * *factors.begin() &&
         (*factors.begin() > kRounding || *factors.rbegin() < 1 / kRounding);
}

Pairs pair_by_shape(std::span<const LaunchGroup> before, std::span<const LaunchGroup> after) {
  const std::pair<Side, Side> none{{before}, {after}};
  std::map<std::pair<std::int64_t, std::int64_t>, std::pair<Side, Side>> by_shape;
  const auto sides_of = [&](const LaunchGroup& group) -> auto& {
    return by_shape.try_emplace({group.blocks, group.threads}, none).first->second;
  };
  for (std::size_t index = 0; index < before.size(); ++index) sides_of(before[index]).first.indices.push_back(index);
  for (std::size_t index = 0; index < after.size(); ++index) sides_of(after[index]).second.indices.push_back(index);

  Pairs pairs;
  auto [gone, added] = none;
  for (const auto& [shape, sides] : by_shape) {
    const auto& [first, second] = sides;
    if (first.indices.empty() || second.indices.empty()) {
      std::ranges::copy(first.indices, std::back_inserter(gone.indices));
      std::ranges::copy(second.indices, std::back_inserter(added.indices));
    } else if (Pairs found = pair_by_launches(first, second); !found.empty()) {
      pairs.merge(found);
    } else {
      // The program ran another number of steps.
      pairs.merge(zip(first.first_runs(), second.first_runs()));
    }
  }
  pairs.merge(pair_by_launches(gone, added));
  return pairs;
}

Side whole_side(std::span<const LaunchGroup> groups) {
  Side side{groups, std::vector<std::size_t>(groups.size())};
  std::iota(side.indices.begin(), side.indices.end(), 0);
  return side;
}

}  // namespace

std::vector<std::pair<std::size_t, std::size_t>> pair_groups(std::span<const LaunchGroup> before,
                                                             std::span<const LaunchGroup> after) {
  if (before.size() == 1 && after.size() == 1) return {{0, 0}};
  Pairs pairs = zip(whole_side(before).sequence(), whole_side(after).sequence());
  if (!scales_every_grid(pairs, before, after)) pairs = pair_by_shape(before, after);
  return {pairs.begin(), pairs.end()};
}

}  // namespace ridgeline::workbench
