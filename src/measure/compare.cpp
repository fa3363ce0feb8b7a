#include "measure/compare.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "ridgeline/error.hpp"

namespace ridgeline::measure {
namespace {

using plan::ElementType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// The value of each bit pattern of a float of 8 or 16 bits. e4m3 has no infinity, and uses all but the last
/// mantissa of its top exponent for numbers.
template <unsigned kExponentBits, unsigned kMantissaBits, bool kHasInfinity = true>
const std::vector<double>& float_values() {
  static const std::vector<double> values = [] {
    constexpr int kMantissas = 1U << kMantissaBits;
    constexpr int kExponents = 1U << kExponentBits;
    constexpr int kShift = kExponents / 2 - 1 + kMantissaBits;
    std::vector<double> table(std::size_t{2} * kExponents * kMantissas);
    for (int bits = 0; bits < kExponents * kMantissas; ++bits) {
      const int exponent = bits / kMantissas;
      const int mantissa = bits % kMantissas;
      double value = std::ldexp(exponent == 0 ? mantissa : kMantissas + mantissa, std::max(exponent, 1) - kShift);
      if (exponent == kExponents - 1 && (kHasInfinity || mantissa == kMantissas - 1)) {
        value = mantissa == 0 ? kInfinity : kNan;
      }
      table[bits] = value;
      table[bits + table.size() / 2] = -value;
    }
    return table;
  }();
  return values;
}

/// The greatest of some scores, and where it is.
struct Worst {
  double score = 0;
  std::size_t index = 0;

  void offer(double other_score, std::size_t other_index) {
    if (other_score > score) {
      *this = {other_score, other_index};
    }
  }
};

struct Tally {
  std::size_t count = 0;
  std::size_t first = 0;

  void add(std::size_t index) {
    first = count == 0 ? index : first;
    ++count;
  }
};

struct Sums {
  double error = 0;      ///< of squares
  double reference = 0;  ///< of squares
  Worst element;         ///< by absolute difference

  /// Squares that overflow must fail a bound, which a NaN would not.
  [[nodiscard]] double relative_l2() const {
    if (error == 0 || std::isinf(error)) return error;
    return std::sqrt(error / reference);
  }
};

/// Of the finite values.
double root_mean_square(std::span<const double> values) {
  double sum = 0;
  for (const double value : values) sum += std::isfinite(value) ? value * value : 0;
  // Squares that overflow must not widen a bound.
  return std::isfinite(sum) ? std::sqrt(sum / static_cast<double>(values.size())) : 0;
}

/// Reads elements stored as `Stored`, whose values `Decode` gives.
template <class Stored, class Decode>
class Comparison {
 public:
  Comparison(const plan::Buffer& buffer, std::span<const std::byte> actual, std::span<const double> expected,
             Decode decode)
      : buffer_(buffer), actual_(actual), expected_(expected), decode_(decode) {
    const plan::Tolerance& bounds = buffer.tolerance;
    absolute_ = bounds.absolute + (bounds.of_rms > 0 ? bounds.of_rms * root_mean_square(expected) : 0);
    const bool bounds_sums = bounds.relative_l2 > 0 || bounds.row_relative_l2 > 0 || bounds.summed > 0;
    bounds_elements_ = absolute_ > 0 || bounds.relative > 0 || !bounds_sums;
    const auto width = static_cast<std::size_t>(buffer.shape.empty() ? 1 : buffer.shape.back());
    for (std::size_t start = 0; start < expected.size(); start += width) {
      scan_row(start, start + width);
    }
  }

  [[nodiscard]] Verdict verdict() const {
    const bool finite = unwritten_.count + not_finite_.count == 0;
    return {finite ? whole_.relative_l2() : kInfinity, failure()};
  }

 private:
  [[nodiscard]] double value(std::size_t index) const {
    Stored stored;
    std::memcpy(&stored, &actual_[index * sizeof(Stored)], sizeof(Stored));
    return decode_(stored);
  }

  [[nodiscard]] bool poisoned(std::size_t index) const {
    const std::byte poison{poison_byte(buffer_.type)};
    return std::ranges::count(actual_.subspan(index * sizeof(Stored), sizeof(Stored)), poison) == sizeof(Stored);
  }

  void scan_row(std::size_t start, std::size_t end) {
    Sums row;
    bool all_zero = true;
    for (std::size_t index = start; index < end; ++index) {
      const double actual = value(index);
      const double expected = expected_[index];
      all_zero = all_zero && expected == 0;
      if (actual != expected && poisoned(index)) {
        unwritten_.add(index);
      } else if (std::isfinite(actual) && std::isfinite(expected)) {
        add_element(row, index, std::abs(actual - expected));
      } else if (actual != expected) {
        not_finite_.add(index);
      }
    }
    whole_.error += row.error;
    whole_.reference += row.reference;
    whole_.element.offer(row.element.score, row.element.index);
    row_.offer(row.relative_l2(), row.element.index);
    zero_row_.offer(all_zero ? row.element.score : 0, row.element.index);
  }

  void add_element(Sums& row, std::size_t index, double difference) {
    const double magnitude = std::abs(expected_[index]);
    summed_ += difference;
    row.error += difference * difference;
    row.reference += magnitude * magnitude;
    row.element.offer(difference, index);
    if (bounds_elements_) {
      const double excess = difference - absolute_ - buffer_.tolerance.relative * magnitude;
      excess_.offer(excess, index);
      out_of_bounds_ += excess > 0 ? 1 : 0;
    }
  }

  [[nodiscard]] std::string place(std::size_t index) const {
    std::vector<std::size_t> coordinates(buffer_.shape.size());
    for (std::size_t axis = coordinates.size(); axis-- > 0;) {
      const auto extent = static_cast<std::size_t>(buffer_.shape[axis]);
      coordinates[axis] = index % extent;
      index /= extent;
    }
    return fmt::format("{}[{}]", buffer_.name, fmt::join(coordinates, ", "));
  }

  [[nodiscard]] std::string element(std::size_t index) const {
    constexpr int kDigits = sizeof(Stored) > 2 ? 2 * sizeof(Stored) + 2 : 6;  // enough to tell any two apart
    return fmt::format("{} is {:.{}g}, expected {:.{}g}", place(index), value(index), kDigits, expected_[index],
                       kDigits);
  }

  [[nodiscard]] std::string failure() const {
    const plan::Tolerance& bounds = buffer_.tolerance;
    if (unwritten_.count > 0) {
      return fmt::format("{} was never written, expected {:.6g} (unwritten: {} of {} elements)",
                         place(unwritten_.first), expected_[unwritten_.first], unwritten_.count, expected_.size());
    }
    if (not_finite_.count > 0) {
      return fmt::format("{} (NaN or the wrong infinity: {} of {} elements)", element(not_finite_.first),
                         not_finite_.count, expected_.size());
    }
    if (zero_row_.score > 0) {
      return fmt::format("{} (its whole row must be zero)", element(zero_row_.index));
    }
    if (out_of_bounds_ > 0) {
      return fmt::format("{} (off by more than {:g} + {:g} x |expected|: {} of {} elements)", element(excess_.index),
                         absolute_, bounds.relative, out_of_bounds_, expected_.size());
    }
    if (bounds.row_relative_l2 > 0 && row_.score > bounds.row_relative_l2) {
      return fmt::format("{} (its row has a relative error of {:.2e}; the limit is {:.2e})", element(row_.index),
                         row_.score, bounds.row_relative_l2);
    }
    if (bounds.relative_l2 > 0 && whole_.relative_l2() > bounds.relative_l2) {
      return fmt::format("{} (the buffer has a relative error of {:.2e}; the limit is {:.2e})",
                         element(whole_.element.index), whole_.relative_l2(), bounds.relative_l2);
    }
    if (bounds.summed > 0 && summed_ > bounds.summed) {
      return fmt::format("{} (the buffer's differences add up to {:g}; the limit is {:g})",
                         element(whole_.element.index), summed_, bounds.summed);
    }
    return {};
  }

  const plan::Buffer& buffer_;
  std::span<const std::byte> actual_;
  std::span<const double> expected_;
  Decode decode_;
  bool bounds_elements_ = false;
  double absolute_ = 0;

  Sums whole_;
  double summed_ = 0;
  Tally unwritten_;
  Tally not_finite_;
  Worst row_;       ///< by relative L2 error, at that row's worst element
  Worst zero_row_;  ///< among rows whose reference is all zero
  Worst excess_;    ///< by how far an element is beyond its own bound
  std::size_t out_of_bounds_ = 0;
};

}  // namespace

std::uint8_t poison_byte(ElementType type) {
  constexpr std::uint8_t kNanByte = 0xFF;
  constexpr std::uint8_t kIntegerByte = 0xA5;
  return type <= ElementType::e5m2 ? kNanByte : kIntegerByte;
}

Verdict compare(const plan::Buffer& buffer, std::span<const std::byte> actual, std::span<const double> expected) {
  if (actual.size() != plan::byte_count(buffer) || expected.size() != plan::element_count(buffer)) {
    throw Error(fmt::format("{} has {} elements, but {} bytes were compared with {} values.", buffer.name,
                            plan::element_count(buffer), actual.size(), expected.size()));
  }
  const auto native = [&]<class Stored>(Stored /*type*/) {
    const auto decode = [](Stored stored) { return static_cast<double>(stored); };
    return Comparison<Stored, decltype(decode)>(buffer, actual, expected, decode).verdict();
  };
  const auto tabled = [&]<class Stored>(Stored /*type*/, std::span<const double> values) {
    const auto decode = [values](Stored stored) { return values[stored]; };
    return Comparison<Stored, decltype(decode)>(buffer, actual, expected, decode).verdict();
  };
  switch (buffer.type) {
    case ElementType::f64:
      return native(double{});
    case ElementType::f32:
      return native(float{});
    case ElementType::f16:
      return tabled(std::uint16_t{}, float_values<5, 10>());
    case ElementType::bf16:
      return tabled(std::uint16_t{}, float_values<8, 7>());
    case ElementType::e4m3:
      return tabled(std::uint8_t{}, float_values<4, 3, false>());
    case ElementType::e5m2:
      return tabled(std::uint8_t{}, float_values<5, 2>());
    case ElementType::i64:
      return native(std::int64_t{});
    case ElementType::i32:
      return native(std::int32_t{});
    case ElementType::i16:
      return native(std::int16_t{});
    case ElementType::i8:
      return native(std::int8_t{});
    case ElementType::u64:
      return native(std::uint64_t{});
    case ElementType::u32:
      return native(std::uint32_t{});
    case ElementType::u16:
      return native(std::uint16_t{});
    case ElementType::u8:
      return native(std::uint8_t{});
  }
  throw Error(fmt::format("{} has an unknown element type.", buffer.name));
}

}  // namespace ridgeline::measure
