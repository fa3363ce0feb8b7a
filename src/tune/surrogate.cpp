#include "tune/surrogate.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace ridgeline::tune {
namespace {

// Prior weights, shared among the axes so that the whole space is about equally wide however many it has.
constexpr double kOrderWeight = 2;
constexpr double kIdentityWeight = 0.7;
constexpr double kPowerOfTwoWeight = 0.7;
constexpr double kSwitchWeight = 1.5;
constexpr double kNoise = 0.01;
constexpr double kPriorDeviation = 1.2;  // of each weight's logarithm

constexpr int kWalkSteps = 20;
constexpr double kWalkReach = 1.5;
constexpr double kLeastNoise = 1e-4;  // keeps the covariance positive definite
constexpr double kLeastVariance = 1e-12;

double difference(double left, double right) { return std::min(std::abs(left - right), 1.0); }

double dot(std::span<const double> left, std::span<const double> right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

/// Replaces a symmetric matrix by the U for which it is U^T U.
void factorise(std::span<double> matrix, std::size_t size) {
  for (std::size_t row = 0; row < size; ++row) {
    for (std::size_t above = 0; above < row; ++above) {
      const double factor = matrix[above * size + row];
      for (std::size_t column = row; column < size; ++column) {
        matrix[row * size + column] -= factor * matrix[above * size + column];
      }
    }
    const double pivot = std::sqrt(matrix[row * size + row]);
    for (std::size_t column = row; column < size; ++column) matrix[row * size + column] /= pivot;
  }
}

/// The x for which U^T x = values.
std::vector<double> solve(std::span<const double> cholesky, std::vector<double> values) {
  const std::size_t size = values.size();
  for (std::size_t row = 0; row < size; ++row) {
    const double solved = values[row] /= cholesky[row * size + row];
    for (std::size_t column = row + 1; column < size; ++column)
      values[column] -= solved * cholesky[row * size + column];
  }
  return values;
}

}  // namespace

Surrogate::Surrogate(const Space& space) : space_(&space) {
  for (std::size_t axis = 0; axis < space.axes(); ++axis) {
    const std::span<const double> values = space.values(axis);
    const auto add = [&](double weight, const auto& of_level) {
      std::vector<double> table(values.size());
      for (std::size_t level = 0; level < values.size(); ++level) table[level] = static_cast<double>(of_level(level));
      features_.push_back({axis, std::move(table), std::log(weight / static_cast<double>(space.axes()))});
      posterior_.log_weights.push_back(features_.back().prior_log_weight);
    };
    add(values.size() == 2 ? kSwitchWeight : kIdentityWeight, [](std::size_t level) { return level; });
    if (values.size() > 2) {
      const auto last = static_cast<double>(values.size() - 1);
      add(kOrderWeight, [last](std::size_t level) { return static_cast<double>(level) / last; });
    }
    if (std::ranges::any_of(values, [](double value) { return value != 0 && !is_power_of_two(value); }) &&
        std::ranges::count_if(values, is_power_of_two) > 2) {
      add(kPowerOfTwoWeight, [values](std::size_t level) { return is_power_of_two(values[level]); });
    }
  }
  posterior_.log_weights.push_back(std::log(kNoise));
}

void Surrogate::fit(std::span<const std::size_t> points, std::span<const double> scores, Random& random) {
  best_score_ = std::ranges::max(scores);
  posterior_.distances.assign(points.size() * points.size(), 0);
  for (std::size_t index = 0; index < features_.size(); ++index) {
    Feature& feature = features_[index];
    feature.of_fitted.clear();
    for (const std::size_t point : points)
      feature.of_fitted.push_back(feature.of_level[space_->levels(point)[feature.axis]]);
    add_distances(posterior_, index, std::exp(posterior_.log_weights[index]));
  }
  condition(posterior_, scores);

  for (int step = 0; step < kWalkSteps; ++step) {
    Posterior proposal{.log_weights = posterior_.log_weights, .distances = posterior_.distances};
    const std::size_t moved = random.below(proposal.log_weights.size());
    proposal.log_weights[moved] += kWalkReach * (2 * random.uniform() - 1);
    if (moved < features_.size()) {
      add_distances(proposal, moved, std::exp(proposal.log_weights[moved]) - std::exp(posterior_.log_weights[moved]));
    }
    condition(proposal, scores);
    if (std::log(random.uniform()) < proposal.log_probability - posterior_.log_probability) {
      posterior_ = std::move(proposal);
    }
  }
}

double Surrogate::expected_improvement(std::size_t point) const {
  std::vector<double> likeness(posterior_.whitened.size());
  for (std::size_t index = 0; index < features_.size(); ++index) {
    const Feature& feature = features_[index];
    const double weight = std::exp(posterior_.log_weights[index]);
    const double own = feature.of_level[space_->levels(point)[feature.axis]];
    for (std::size_t fitted = 0; fitted < likeness.size(); ++fitted) {
      likeness[fitted] -= weight * difference(own, feature.of_fitted[fitted]);
    }
  }
  for (double& entry : likeness) entry = std::exp(entry);
  const std::vector<double> explained = solve(posterior_.cholesky, std::move(likeness));
  const double deviation = std::sqrt(posterior_.variance * std::max(1 - dot(explained, explained), kLeastVariance));
  const double lead = (posterior_.mean + dot(explained, posterior_.whitened) - best_score_) / deviation;
  const double chance = std::erfc(-lead / std::numbers::sqrt2) / 2;
  const double density = std::exp(-lead * lead / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return deviation * (lead * chance + density);
}

void Surrogate::add_distances(Posterior& posterior, std::size_t feature, double weight) const {
  const std::vector<double>& values = features_[feature].of_fitted;
  for (std::size_t row = 0; row < values.size(); ++row) {
    for (std::size_t column = row; column < values.size(); ++column) {
      posterior.distances[row * values.size() + column] += weight * difference(values[row], values[column]);
    }
  }
}

/// The mean and the variance take their likeliest values, so the scores may have any offset and scale.
void Surrogate::condition(Posterior& posterior, std::span<const double> scores) const {
  const std::size_t size = scores.size();
  posterior.cholesky.resize(size * size);
  for (std::size_t row = 0; row < size; ++row) {
    for (std::size_t entry = row * size + row; entry < (row + 1) * size; ++entry) {
      posterior.cholesky[entry] = std::exp(-posterior.distances[entry]);
    }
    posterior.cholesky[row * size + row] += std::exp(posterior.log_weights.back()) + kLeastNoise;
  }
  factorise(posterior.cholesky, size);

  const std::vector<double> ones = solve(posterior.cholesky, std::vector<double>(size, 1));
  posterior.whitened = solve(posterior.cholesky, {scores.begin(), scores.end()});
  posterior.mean = dot(ones, posterior.whitened) / dot(ones, ones);
  for (std::size_t row = 0; row < size; ++row) posterior.whitened[row] -= posterior.mean * ones[row];
  posterior.variance = dot(posterior.whitened, posterior.whitened) / static_cast<double>(size) + kLeastVariance;

  double cost = static_cast<double>(size) * std::log(posterior.variance) / 2;
  for (std::size_t row = 0; row < size; ++row) cost += std::log(posterior.cholesky[row * size + row]);
  for (std::size_t index = 0; index < posterior.log_weights.size(); ++index) {
    const double prior = index < features_.size() ? features_[index].prior_log_weight : std::log(kNoise);
    cost += std::pow((posterior.log_weights[index] - prior) / kPriorDeviation, 2) / 2;
  }
  posterior.log_probability = -cost;
}

}  // namespace ridgeline::tune
