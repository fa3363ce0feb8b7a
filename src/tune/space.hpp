// The points that a search chooses among.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace ridgeline::tune {

inline bool is_power_of_two(double value) { return value > 0 && value == std::ldexp(1.0, std::ilogb(value)); }

/// A point has a level on each axis, which is the rank of its value there. Parameters that never vary have no axis.
class Space {
 public:
  /// Each column holds one parameter's value at each of the `size` points.
  Space(std::size_t size, std::span<const std::vector<double>> columns);
  /// `levels` holds those of the first point, then those of the second, and so on.
  Space(std::size_t size, std::vector<std::vector<double>> values, std::vector<std::uint32_t> levels);

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t axes() const { return values_.size(); }
  /// The distinct values of an axis, ascending.
  [[nodiscard]] std::span<const double> values(std::size_t axis) const { return values_[axis]; }
  [[nodiscard]] std::span<const std::uint32_t> levels(std::size_t point) const {
    return std::span(levels_).subspan(point * axes(), axes());
  }

 private:
  std::size_t size_;
  std::vector<std::vector<double>> values_;
  std::vector<std::uint32_t> levels_;
};

}  // namespace ridgeline::tune
