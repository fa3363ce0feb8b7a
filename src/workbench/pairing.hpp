// Decides which kernel of one profile is which of another, among kernels of one name. Times never decide, since they
// are what is compared.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace ridgeline::workbench {

/// Launches of one kernel with one shape and about one time.
struct LaunchGroup {
  std::int64_t blocks = 0;  ///< 0 if it is not known
  std::int64_t threads = 0;
  std::vector<std::int64_t> ids{};
};

/// Pairs of an index into `before` and one into `after`, ascending. A group that was split, or joined with another, is
/// in several pairs, and one whose partner is in doubt is in none.
std::vector<std::pair<std::size_t, std::size_t>> pair_groups(std::span<const LaunchGroup> before,
                                                             std::span<const LaunchGroup> after);

}  // namespace ridgeline::workbench
