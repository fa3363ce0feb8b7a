#include "tune/search.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <utility>

#include "tune/random.hpp"
#include "tune/surrogate.hpp"

namespace ridgeline::tune {
namespace {

constexpr std::size_t kRandomTrials = 15;  // random points before the model takes over, but at most half the budget
constexpr std::size_t kMaxFitted = 128;

// The model scores only a sample of this size, and not the whole space.
constexpr std::size_t kLeaders = 3;
constexpr std::size_t kNeighboursSampled = 100;  // of each leader, among those that differ on one axis, and on two
constexpr std::size_t kRandomCandidates = 400;
constexpr std::size_t kCandidatesKept = 64;

double time_or_infinity(const Evaluation& evaluation) {
  return evaluation.time.value_or(std::numeric_limits<double>::infinity());
}

/// Ranks the unmeasured points by what the measured ones suggest.
class Guide {
 public:
  Guide(const Space& space, Random& random) : space_(space), random_(random), model_(space) {}

  /// The most promising unmeasured points, best first; `spare` is any unmeasured one. Some evaluation has a time.
  std::span<const std::size_t> advise(std::vector<Evaluation> evaluations, const std::vector<bool>& measured,
                                      std::size_t spare) {
    std::ranges::stable_sort(evaluations, {}, time_or_infinity);
    std::vector<std::size_t> candidates = gather(evaluations);
    candidates.push_back(spare);
    std::erase_if(candidates, [&](std::size_t point) { return measured[point]; });
    std::ranges::sort(candidates);
    candidates.erase(std::unique(candidates.begin(), candidates.end()), candidates.end());

    fit(std::move(evaluations));
    std::vector<std::pair<double, std::size_t>> ranked(candidates.size());
    std::ranges::transform(candidates, ranked.begin(),
                           [this](std::size_t point) { return std::pair(-model_.expected_improvement(point), point); });
    std::ranges::sort(ranked);
    kept_.resize(std::min(ranked.size(), kCandidatesKept));
    for (std::size_t rank = 0; rank < kept_.size(); ++rank) kept_[rank] = ranked[rank].second;
    return kept_;
  }

 private:
  /// The points that differ on one axis, and on two.
  using Neighbours = std::array<std::vector<std::size_t>, 2>;

  /// How slow a slow point is says little about the fastest, so the slower half and the failures all score alike.
  void fit(std::vector<Evaluation> fastest_first) {
    const std::size_t timed = ranking(fastest_first).size();
    const double slow = time_or_infinity(fastest_first[std::min(fastest_first.size() / 2, timed - 1)]);
    if (fastest_first.size() > kMaxFitted) {
      random_.shuffle(std::span(fastest_first).subspan(kMaxFitted / 2));
      fastest_first.resize(kMaxFitted);
    }
    std::vector<std::size_t> points;
    std::vector<double> scores;
    for (const Evaluation& evaluation : fastest_first) {
      points.push_back(evaluation.point);
      scores.push_back(std::log(slow) - std::log(std::min(time_or_infinity(evaluation), slow)));
    }
    model_.fit(points, scores, random_);
  }

  std::vector<std::size_t> gather(std::span<const Evaluation> fastest_first) {
    std::vector<std::size_t> candidates = kept_;
    for (const Evaluation& leader : fastest_first.first(std::min(kLeaders, fastest_first.size()))) {
      for (const std::vector<std::size_t>& ring : neighbours(leader.point)) {
        for (std::size_t pick = 0; pick < std::min(ring.size(), kNeighboursSampled); ++pick) {
          candidates.push_back(ring[ring.size() > kNeighboursSampled ? random_.below(ring.size()) : pick]);
        }
      }
    }
    for (std::size_t pick = 0; pick < kRandomCandidates; ++pick) candidates.push_back(random_.below(space_.size()));
    return candidates;
  }

  const Neighbours& neighbours(std::size_t centre) {
    const auto [entry, is_new] = neighbours_.try_emplace(centre);
    Neighbours& rings = entry->second;
    const std::span<const std::uint32_t> own = space_.levels(centre);
    for (std::size_t point = 0; is_new && point < space_.size(); ++point) {
      const std::size_t differences = std::inner_product(own.begin(), own.end(), space_.levels(point).begin(),
                                                         std::size_t{0}, std::plus(), std::not_equal_to());
      if (differences > 0 && differences <= rings.size()) rings.at(differences - 1).push_back(point);
    }
    return rings;
  }

  const Space& space_;
  Random& random_;
  Surrogate model_;
  std::vector<std::size_t> kept_;
  std::map<std::size_t, Neighbours> neighbours_;
};

}  // namespace

std::vector<Evaluation> search(const Space& space, const SearchOptions& options, const Measure& measure,
                               std::optional<std::size_t> first) {
  const bool whole = options.budget >= space.size();
  Random random(options.seed);
  std::vector<std::size_t> order(space.size());
  std::iota(order.begin(), order.end(), 0);
  if (!whole) random.shuffle(std::span(order));
  if (first) std::iter_swap(order.begin(), std::ranges::find(order, *first));

  const std::size_t opening = whole ? space.size() : std::min(kRandomTrials, (options.budget + 1) / 2);
  Guide guide(space, random);
  std::vector<bool> measured(space.size());
  std::vector<Evaluation> evaluations;
  std::span<const std::size_t> rest = order;
  bool any_time = false;
  while (evaluations.size() < std::min(options.budget, space.size())) {
    while (measured[rest.front()]) rest = rest.subspan(1);
    const bool guided = evaluations.size() >= opening && any_time;
    const std::span<const std::size_t> queue =
        guided ? guide.advise(evaluations, measured, rest.front())
               : rest.first(evaluations.size() < opening ? opening - evaluations.size() : rest.size());
    evaluations.push_back({queue.front(), measure(queue)});
    measured[queue.front()] = true;
    any_time = any_time || evaluations.back().time.has_value();
  }
  return evaluations;
}

std::vector<std::size_t> ranking(std::span<const Evaluation> evaluations) {
  std::vector<Evaluation> sorted(evaluations.begin(), evaluations.end());
  std::ranges::stable_sort(sorted, {}, time_or_infinity);
  std::vector<std::size_t> points;
  for (const Evaluation& evaluation : sorted) {
    if (evaluation.time) points.push_back(evaluation.point);
  }
  return points;
}

}  // namespace ridgeline::tune
