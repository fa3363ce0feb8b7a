#include "workbench/candidates.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "plan/literal.hpp"

namespace ridgeline::workbench {
namespace {

using Code = std::optional<std::int64_t>;

/// The values that one name takes.
struct Census {
  std::string name;
  std::size_t tilings = 0;                 ///< how many tilings have the name
  std::map<Code, std::uint32_t> levels{};  ///< at first, the order in which they came
};

void count(const plan::Tiling& tiling, std::vector<Census>& all) {
  auto found = all.begin();
  for (const auto& [name, value] : tiling.entries()) {
    // Tilings nearly always keep one order, which spares a search.
    if (found == all.end() || found->name != name) found = std::ranges::find(all, name, &Census::name);
    if (found == all.end()) found = all.insert(found, {name});
    Census& census = *found++;
    ++census.tilings;
    census.levels.try_emplace(value, census.levels.size());
  }
}

/// A word has no size, so it stands where it came, and between the powers of two, which the model singles out.
double coordinate(Code code, std::uint32_t arrival) {
  constexpr double kOffset = 0.75;
  const auto place = [&]<class Value>(const Value& value) {
    if constexpr (std::is_arithmetic_v<Value>) {
      return static_cast<double>(value);
    } else {
      return arrival + kOffset;
    }
  };
  return std::visit(place, plan::literal_of(code.value_or(0)));
}

/// The values in the order of their coordinates, which becomes that of their levels.
std::vector<std::pair<double, Code>> rank(Census& census) {
  std::vector<std::pair<double, Code>> ranked;
  ranked.reserve(census.levels.size());
  for (const auto& [code, arrival] : census.levels) ranked.emplace_back(coordinate(code, arrival), code);
  std::ranges::sort(ranked);
  for (std::uint32_t level = 0; level < ranked.size(); ++level) census.levels[ranked[level].second] = level;
  return ranked;
}

}  // namespace

// One walk finds the values, and another writes each tiling's levels.
Candidates::Candidates(const plan::Op& op, const arch::Card& card) {
  const plan::Tiling usual = op.default_tiling(card);
  std::vector<Census> all;
  std::vector<bool> is_taken;
  std::size_t size = 1;
  count(usual, all);
  op.visit_tilings([&](const plan::Tiling& tiling) {
    is_taken.push_back(tiling != usual && op.accepts(tiling, *card.architecture));
    if (is_taken.back()) count(tiling, all);
    size += is_taken.back() ? 1 : 0;
    return true;
  });

  std::vector<std::vector<double>> axes;
  for (Census& census : all) {
    if (census.tilings < size) census.levels[std::nullopt] = 0;
    Parameter& parameter = parameters_.emplace_back(Parameter{census.name, {}});
    std::vector<double> coordinates;
    for (const auto& [place, code] : rank(census)) {
      coordinates.push_back(place);
      parameter.values.push_back(code);
    }
    if (coordinates.size() > 1) axes.push_back(std::move(coordinates));
  }

  std::vector<std::uint32_t> levels;
  levels.reserve(size * axes.size());
  const auto add = [&](const plan::Tiling& tiling) {
    const auto entries = tiling.entries();
    for (std::size_t index = 0; index < all.size(); ++index) {
      const Census& census = all[index];
      if (census.levels.size() == 1) continue;
      const bool is_in_place = index < entries.size() && entries[index].name == census.name;
      levels.push_back(census.levels.at(is_in_place ? entries[index].value : tiling.find(census.name)));
    }
  };
  add(usual);
  op.visit_tilings([&, index = std::size_t{0}](const plan::Tiling& tiling) mutable {
    if (is_taken.at(index++)) add(tiling);
    return true;
  });
  space_ = {size, std::move(axes), std::move(levels)};
}

plan::Tiling Candidates::operator[](std::size_t point) const {
  plan::Tiling tiling;
  auto level = space_.levels(point).begin();
  for (const auto& [name, values] : parameters_) {
    if (const Code value = values[values.size() == 1 ? 0 : *level++]) tiling.set(name, *value);
  }
  return tiling;
}

}  // namespace ridgeline::workbench
