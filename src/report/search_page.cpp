#include "report/search_page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "plan/literal.hpp"

namespace ridgeline::report {
namespace {

using workbench::Trial;

/// The best score of the search with each value of a parameter.
struct Effect {
  std::string name;
  std::map<std::int64_t, double> best_us;

  [[nodiscard]] double least_us() const {
    return std::ranges::min_element(best_us, {}, [](const auto& entry) { return entry.second; })->second;
  }
  [[nodiscard]] double range() const {
    return std::ranges::max_element(best_us, {}, [](const auto& entry) { return entry.second; })->second / least_us();
  }
};

/// Of the parameters that had several values timed. The largest comes first.
std::vector<Effect> effects_of(const std::vector<Trial>& trials) {
  std::vector<Effect> effects;
  for (const Trial& trial : trials) {
    if (!trial.failure.empty()) continue;
    for (const auto& [name, value] : trial.tiling.entries()) {
      auto effect = std::ranges::find(effects, name, &Effect::name);
      if (effect == effects.end()) effect = effects.insert(effect, {name, {}});
      double& best_us = effect->best_us.try_emplace(value, trial.score_us()).first->second;
      best_us = std::min(best_us, trial.score_us());
    }
  }
  std::erase_if(effects, [](const Effect& effect) { return effect.best_us.size() < 2; });
  std::ranges::stable_sort(effects, std::greater(), &Effect::range);
  return effects;
}

Section effects_section(const std::vector<Effect>& effects) {
  Section section{"Each parameter's effect",
                  {{"bars", "the speed of the best tiling tried with each value, against the best of all"}}};
  for (const Effect& effect : effects) {
    for (const auto& [value, best_us] : effect.best_us) {
      section.bars.push_back({effect.name + " = " + plan::spelling(value), effect.least_us() / best_us});
    }
  }
  return section;
}

Row finalist_row(const workbench::TuneResult& result, const Trial& trial) {
  Row row{trial.tiling.to_string() + (trial.tiling == result.default_tiling ? " (default)" : ""),
          trial.failure.empty() ? duration(trial.score_us()) : "failed"};
  const auto found = result.resources.find(trial.tiling.to_string());
  if (found == result.resources.end()) return row;
  const auto& [block, occupancy, report] = found->second;
  row.insert(row.end(),
             {std::to_string(block.threads), std::to_string(block.registers), binary_size(block.shared_bytes),
              fmt::format("{} ({})", occupancy.blocks_per_sm, arch::to_string(occupancy.limiter)),
              fmt::format("{}", fmt::join(compile::flaws(report), ", "))});
  return row;
}

/// What the search shows for each value that the winner changes. It is no proof of a cause.
void add_reasons(const workbench::TuneResult& result, const std::vector<Effect>& effects, std::vector<Fact>& facts) {
  const Trial& winner = result.finalists.front();
  for (const Effect& effect : effects) {
    const std::optional<std::int64_t> usual = result.default_tiling.find(effect.name);
    const std::optional<std::int64_t> chosen = winner.tiling.find(effect.name);
    if (!usual || !chosen || usual == chosen || !effect.best_us.contains(*usual) || !effect.best_us.contains(*chosen))
      continue;
    facts.push_back(
        {"changed", fmt::format("{} from {} to {}. The best tiling that kept {} took {:.2f}x as long", effect.name,
                                plan::spelling(*usual), plan::spelling(*chosen), plan::spelling(*usual),
                                effect.best_us.at(*usual) / effect.best_us.at(*chosen))});
  }
}

Section winner_section(const workbench::TuneResult& result, const std::vector<Effect>& effects) {
  const Trial& winner = result.finalists.front();
  Section section{"Why the winner won", {}};
  const auto usual = std::ranges::find(result.finalists, result.default_tiling, &Trial::tiling);
  if (usual == result.finalists.begin()) {
    section.facts.push_back({"gain", "none: the default is the winner"});
  } else if (usual != result.finalists.end() && usual->failure.empty()) {
    section.facts.push_back(
        {"gain", fmt::format("{:.2f}x over the default, timed in turns", usual->score_us() / winner.score_us())});
  }
  add_reasons(result, effects, section.facts);
  section.table = {{"finalist", "time", "threads", "registers", "shared", "blocks per SM (limit)", "flaws"}};
  for (const Trial& trial : result.finalists) section.table.push_back(finalist_row(result, trial));
  return section;
}

Section trials_section(std::vector<Trial> trials) {
  std::ranges::stable_sort(trials, {}, [](const Trial& trial) {
    return std::pair(!trial.failure.empty(), trial.failure.empty() ? trial.score_us() : 0);
  });
  Section section{"Tilings tried", {}};
  section.table = {{"tiling", "time", "mean over its class", "failure"}};
  for (const Trial& trial : trials) {
    const bool passed = trial.failure.empty();
    section.table.push_back({trial.tiling.to_string(), passed ? duration(trial.times_us.front()) : "",
                             passed ? duration(trial.score_us()) : "", trial.failure});
  }
  return section;
}

}  // namespace

std::vector<Section> search_sections(const workbench::TuneResult& result) {
  const std::vector<Effect> effects = effects_of(result.trials);
  std::vector<Section> sections;
  if (result.status == workbench::Status::ok) sections.push_back(winner_section(result, effects));
  if (!effects.empty()) sections.push_back(effects_section(effects));
  sections.push_back(trials_section(result.trials));
  return sections;
}

}  // namespace ridgeline::report
