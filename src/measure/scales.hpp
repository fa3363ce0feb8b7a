// The typical size of a reference's elements, from which a check takes its allowance for cancellation.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace ridgeline::measure {

/// One root mean square would let a few huge elements, such as masked scores, excuse any error in the others. So the
/// finite elements are put in groups by magnitude, and each group has its own. A group ends only where it is too full
/// to be larger sums that happened to cancel, and never below 256: tiny values beside ordinary ones, as in a softmax or
/// the tail of a GELU, are rightly held to the ordinary ones' scale.
class Scales {
 public:
  /// Looks at every `stride`-th value.
  explicit Scales(std::span<const double> values, std::size_t stride = 1);

  [[nodiscard]] bool is_split() const { return groups_.size() > 1; }
  [[nodiscard]] bool is_in_lowest_group(double magnitude) const { return magnitude <= groups_.front().largest; }
  /// The root mean square of the group that holds `magnitude`.
  [[nodiscard]] double of(double magnitude) const;
  /// The root mean square of all the values, with those that are not finite counted as 0.
  [[nodiscard]] double overall() const { return overall_; }

 private:
  struct Group {
    double largest = 0;
    double rms = 0;
  };

  std::vector<Group> groups_;  ///< from the lowest; never empty
  double overall_ = 0;
};

}  // namespace ridgeline::measure
