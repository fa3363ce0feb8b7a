#include "spec/tilings.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "ridgeline/error.hpp"
#include "spec/steps.hpp"

namespace ridgeline::spec {
namespace {

constexpr std::size_t kSmallSpace = 1000;

bool fails(const Expression& condition, Variables variables) {
  try {
    return !condition.holds(variables);
  } catch (const InputError&) {
    return true;
  }
}

/// Tries each condition as soon as its names have values, which spares all the combinations below.
class Walk {
 public:
  Walk(std::span<const Parameter> parameters, std::span<const Expression> conditions, const plan::TilingVisitor& visit)
      : parameters_(parameters), visit_(visit), due_(parameters.size() + 1), values_(parameters.size()) {
    std::size_t combinations = 1;
    for (const Parameter& parameter : parameters) {
      combinations *= parameter.values.size();
      tiling_.set(parameter.name, parameter.values.front());
    }
    for (const Expression& condition : conditions) {
      if (combinations > kSmallSpace) due_[condition.reach()].push_back(&condition);
    }
  }

  void run() {
    const plan::Tiling first = tiling_;
    if (descend(0) && !found_) visit_(first);
  }

 private:
  bool descend(std::size_t depth) {
    if (std::ranges::any_of(due_[depth], [&](const Expression* condition) { return fails(*condition, values_); }))
      return true;
    if (depth == values_.size()) {
      found_ = true;
      return visit_(tiling_);
    }
    return std::ranges::all_of(parameters_[depth].values, [&](std::int64_t value) {
      tiling_.set_entry(depth, values_[depth] = value);
      return descend(depth + 1);
    });
  }

  std::span<const Parameter> parameters_;
  const plan::TilingVisitor& visit_;
  std::vector<std::vector<const Expression*>> due_;
  std::vector<std::int64_t> values_;
  plan::Tiling tiling_;
  bool found_ = false;
};

}  // namespace

void visit_tilings(const Spec& spec, const plan::TilingVisitor& visit) {
  Walk(spec.parameters, spec.conditions, visit).run();
}

plan::Tiling default_tiling(const Spec& spec, const arch::Architecture& architecture) {
  std::vector<Parameter> narrowed = spec.parameters;
  std::vector<std::optional<std::int64_t>> wishes;
  for (Parameter& parameter : narrowed) {
    const auto wish = std::ranges::find(parameter.values, spec.preferred.find(parameter.name));
    wishes.push_back(wish == parameter.values.end() ? std::nullopt : std::optional(*wish));
    if (wishes.back()) parameter.values = {*wishes.back()};
  }
  std::ptrdiff_t attainable = std::ranges::count_if(wishes, &std::optional<std::int64_t>::has_value);

  std::optional<plan::Tiling> best;
  std::ptrdiff_t most = -1;
  const plan::TilingVisitor consider = [&](const plan::Tiling& tiling) {
    const std::ptrdiff_t shared =
        std::inner_product(wishes.begin(), wishes.end(), tiling.entries().begin(), std::ptrdiff_t{0}, std::plus(),
                           [](const auto& wish, const plan::Tiling::Entry& entry) { return wish == entry.value; });
    if (!best) best = tiling;
    if (shared > most && accepts(spec, tiling, architecture)) {
      best = tiling;
      most = shared;
    }
    return most < attainable;
  };
  // The tilings that have all the preferred values are few, and usually one of them is valid.
  Walk(narrowed, spec.conditions, consider).run();
  if (most < 0 && attainable-- > 0) visit_tilings(spec, consider);
  return best.value();
}

}  // namespace ridgeline::spec
