// The reference of a selection.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace ridgeline::targets::indexer {

/// The positions of the `topk` largest scores in rising order, and then -1. Of equal scores the earlier wins.
inline std::vector<std::int32_t> best_positions(std::span<const double> scores, std::int32_t topk) {
  std::vector<std::int32_t> positions(scores.size());
  std::iota(positions.begin(), positions.end(), 0);
  if (std::ssize(positions) > topk) {
    const auto is_better = [&](std::int32_t a, std::int32_t b) {
      return scores[a] != scores[b] ? scores[a] > scores[b] : a < b;
    };
    std::ranges::nth_element(positions, positions.begin() + topk, is_better);
    std::ranges::sort(std::span(positions).first(topk));
  }
  positions.resize(topk, -1);
  return positions;
}

}  // namespace ridgeline::targets::indexer
