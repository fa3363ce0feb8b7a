#include "measure/compare.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <vector>

#include "measure/scales.hpp"
#include "ridgeline/error.hpp"
#include "spec/elements.hpp"

namespace ridgeline::measure {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The value of each bit pattern of a float of 8 or 16 bits.
template <DataType kType>
const std::vector<double>& float_values() {
  static const std::vector<double> values = [] {
    const spec::Format format = spec::element(kType).format;
    std::vector<double> table(2 * format.sign());
    for (std::size_t bits = 0; bits < table.size(); ++bits) table[bits] = spec::decode(format, bits);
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
  double error = 0;      ///< the sum of squared errors
  double reference = 0;  ///< the sum of squared reference values
  Worst element;         ///< the largest absolute error

  void add(std::size_t index, double difference, double magnitude) {
    error += difference * difference;
    reference += magnitude * magnitude;
    element.offer(difference, index);
  }

  /// Squares that overflow must fail a bound, which a NaN would not.
  [[nodiscard]] double relative_l2() const {
    if (error == 0 || std::isinf(error)) return error;
    return std::sqrt(error / reference);
  }
};

/// The part of each element's bound that does not grow with the element.
class Allowance {
 public:
  Allowance(const plan::Tolerance& bounds, std::span<const double> expected, std::size_t width)
      : bounds_(bounds),
        expected_(expected),
        width_(width),
        whole_(expected.first(bounds.of_rms > 0 ? expected.size() : 0)) {}

  [[nodiscard]] bool has_huge_values() const { return whole_.is_split(); }
  [[nodiscard]] bool is_in_lowest_group(double magnitude) const { return whole_.is_in_lowest_group(magnitude); }

  /// A lower bound on `most` that is quick to compute.
  [[nodiscard]] double least(double magnitude) const { return of_scale(whole_.of(magnitude)); }

  /// A small element in a row or a column of huge sums may be one of them that cancelled.
  [[nodiscard]] double most(std::size_t index) {
    constexpr std::size_t kLeastLength = 32;  // Fewer elements cannot show that they are of two kinds.
    const double magnitude = std::abs(expected_[index]);
    const std::size_t row = index / width_;
    const std::size_t column = index % width_;
    double scale = whole_.of(magnitude);
    if (whole_.is_split() && width_ >= kLeastLength) {
      const Scales& scales = rows_.try_emplace(row, expected_.subspan(row * width_, width_)).first->second;
      scale = std::max(scale, scales.of(magnitude));
    }
    if (whole_.is_split() && expected_.size() / width_ >= kLeastLength) {
      const Scales& scales = columns_.try_emplace(column, expected_.subspan(column), width_).first->second;
      scale = std::max(scale, scales.of(magnitude));
    }
    return of_scale(scale);
  }

 private:
  [[nodiscard]] double of_scale(double scale) const {
    return bounds_.absolute + bounds_.of_rms * std::min(scale, whole_.overall());
  }

  const plan::Tolerance& bounds_;
  std::span<const double> expected_;
  std::size_t width_;
  Scales whole_;
  std::map<std::size_t, Scales> rows_;
  std::map<std::size_t, Scales> columns_;
};

/// Elements of the type `Stored`, whose values `Decode` gives.
template <class Stored, class Decode>
struct Elements {
  static constexpr std::size_t kBytes = sizeof(Stored);

  std::span<const std::byte> bytes;
  Decode decode;

  [[nodiscard]] double operator[](std::size_t index) const {
    Stored stored;
    std::memcpy(&stored, &bytes[index * kBytes], kBytes);
    return decode(stored);
  }

  [[nodiscard]] bool is_all(std::uint8_t byte, std::size_t index) const {
    return std::ranges::count(bytes.subspan(index * kBytes, kBytes), std::byte{byte}) == kBytes;
  }
};

template <class Actual>
class Comparison {
 public:
  Comparison(const plan::Buffer& buffer, Actual actual, std::span<const double> expected, Poison poison)
      : buffer_(buffer),
        actual_(actual),
        expected_(expected),
        poison_(poison_byte(buffer.type, poison)),
        width_(static_cast<std::size_t>(buffer.shape.empty() ? 1 : buffer.shape.back())),
        allowance_(buffer.tolerance, expected, width_) {
    const plan::Tolerance& bounds = buffer.tolerance;
    const bool bounds_sums = bounds.relative_l2 > 0 || bounds.row_relative_l2 > 0 || bounds.summed > 0;
    bounds_elements_ = bounds.absolute > 0 || bounds.of_rms > 0 || bounds.relative > 0 || !bounds_sums;
    for (std::size_t start = 0; start < expected.size(); start += width_) {
      scan_row(start, start + width_);
    }
    if (!allowance_.has_huge_values()) return;
    beside_huge_ = sum_lowest_group([](std::size_t /*index*/) { return true; });
    if (beside_huge_.relative_l2() <= bounds.relative_l2) return;
    // Huge sums that cancelled may be the cause. Finding them is slow, so it is done only now.
    beside_huge_ =
        sum_lowest_group([&](std::size_t index) { return allowance_.most(index) <= 2 * allowance_.least(0); });
  }

  [[nodiscard]] Verdict verdict() const {
    const bool finite = unwritten_.count + not_finite_.count == 0;
    return {finite ? worse_sums().relative_l2() : kInfinity, failure()};
  }

 private:
  template <class Filter>
  [[nodiscard]] Sums sum_lowest_group(const Filter& counts) const {
    Sums sums;
    for (std::size_t index = 0; index < expected_.size(); ++index) {
      const double magnitude = std::abs(expected_[index]);
      if (allowance_.is_in_lowest_group(magnitude) && counts(index)) {
        sums.add(index, std::abs(actual_[index] - expected_[index]), magnitude);
      }
    }
    return sums;
  }

  [[nodiscard]] const Sums& worse_sums() const {
    return beside_huge_.reference > 0 && beside_huge_.relative_l2() > whole_.relative_l2() ? beside_huge_ : whole_;
  }

  void scan_row(std::size_t start, std::size_t end) {
    Sums row;
    bool all_zero = true;
    for (std::size_t index = start; index < end; ++index) {
      const double actual = actual_[index];
      const double expected = expected_[index];
      all_zero = all_zero && expected == 0;
      const bool is_met = std::isfinite(actual) && std::isfinite(expected)
                              ? add_element(row, index, std::abs(actual - expected))
                              : meets_exactly(index, actual);
      if (!is_met && actual_.is_all(poison_, index)) unwritten_.add(index);
    }
    whole_.error += row.error;
    whole_.reference += row.reference;
    whole_.element.offer(row.element.score, row.element.index);
    row_.offer(row.relative_l2(), row.element.index);
    zero_row_.offer(all_zero ? row.element.score : 0, row.element.index);
  }

  bool meets_exactly(std::size_t index, double actual) {
    const bool are_nan = std::isnan(actual) && std::isnan(expected_[index]);
    nans_ += are_nan ? 1 : 0;
    if (are_nan || actual == expected_[index]) return true;
    not_finite_.add(index);
    return false;
  }

  /// Returns whether the element is within its own bound, or has none and may be right.
  bool add_element(Sums& row, std::size_t index, double difference) {
    const double magnitude = std::abs(expected_[index]);
    summed_ += difference;
    row.add(index, difference, magnitude);
    const double beyond_relative = difference - buffer_.tolerance.relative * magnitude;
    if (beyond_relative <= allowance_.least(magnitude)) return true;
    if (!bounds_elements_) return base::is_float(buffer_.type);
    const double allowance = allowance_.most(index);
    if (beyond_relative <= allowance) return true;
    ++out_of_bounds_;
    excess_.offer(beyond_relative - allowance, index);
    if (excess_.index == index) exceeded_ = allowance;
    return false;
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
    constexpr int kDigits = Actual::kBytes > 2 ? 2 * Actual::kBytes + 2 : 6;  // enough to tell any two apart
    return fmt::format("{} is {:.{}g}, expected {:.{}g}", place(index), actual_[index], kDigits, expected_[index],
                       kDigits);
  }

  /// The allowance for cancellation comes from the whole buffer, so a right row of larger values can exceed it.
  [[nodiscard]] std::string advice_on_rows() const {
    const plan::Tolerance& bounds = buffer_.tolerance;
    if (bounds.of_rms == 0 || row_.score > bounds.relative_l2) return {};
    const Scales row(expected_.subspan(excess_.index / width_ * width_, width_));
    const double magnitude = std::abs(expected_[excess_.index]);
    if (excess_.score + exceeded_ > bounds.of_rms * row.of(magnitude)) return {};
    return fmt::format(
        "; its row is larger than most, and no row has a relative error over {:.1e}, so this may be rounding. If rows "
        "differ in scale, as in causal attention, bound each: TOLERANCE = {{\"row_l2\": {:g}}} in a .py file, or "
        "tolerance = {{ row_l2 = {:g} }} in a spec",
        row_.score, bounds.relative_l2, bounds.relative_l2);
  }

  [[nodiscard]] std::string failure() const {
    const plan::Tolerance& bounds = buffer_.tolerance;
    if (unwritten_.count > 0) {
      return fmt::format("{} was never written (unwritten: {} of {} elements)", place(unwritten_.first),
                         unwritten_.count, expected_.size());
    }
    if (not_finite_.count > 0) {
      return fmt::format("{} (NaN or the wrong infinity: {} of {} elements)", element(not_finite_.first),
                         not_finite_.count, expected_.size());
    }
    if (nans_ > 0 && nans_ == expected_.size()) {
      return fmt::format("{} is all NaN, in the reference too, so nothing can be checked", buffer_.name);
    }
    if (zero_row_.score > 0) {
      return fmt::format("{} (its whole row must be zero)", element(zero_row_.index));
    }
    if (out_of_bounds_ > 0) {
      return fmt::format("{} (off by more than {:g} + {:g} x |expected|: {} of {} elements){}", element(excess_.index),
                         exceeded_, bounds.relative, out_of_bounds_, expected_.size(), advice_on_rows());
    }
    if (bounds.row_relative_l2 > 0 && row_.score > bounds.row_relative_l2) {
      return fmt::format("{} (its row has a relative error of {:.2e}; the limit is {:.2e})", element(row_.index),
                         row_.score, bounds.row_relative_l2);
    }
    if (const Sums& sums = worse_sums(); bounds.relative_l2 > 0 && sums.relative_l2() > bounds.relative_l2) {
      return fmt::format("{} (the buffer has a relative error of {:.2e}; the limit is {:.2e})",
                         element(sums.element.index), sums.relative_l2(), bounds.relative_l2);
    }
    if (bounds.summed > 0 && summed_ > bounds.summed) {
      return fmt::format("{} (the buffer's differences add up to {:g}; the limit is {:g})",
                         element(whole_.element.index), summed_, bounds.summed);
    }
    return {};
  }

  const plan::Buffer& buffer_;
  Actual actual_;
  std::span<const double> expected_;
  std::uint8_t poison_;
  std::size_t width_;
  Allowance allowance_;
  bool bounds_elements_ = false;

  Sums whole_;
  Sums beside_huge_;  ///< sums over the elements that the huge ones would hide in `whole_`
  std::size_t nans_ = 0;
  double summed_ = 0;
  Tally unwritten_;
  Tally not_finite_;
  Worst row_;            ///< the largest relative L2 error of a row, at that row's worst element
  Worst zero_row_;       ///< the largest error in rows whose reference is all zero
  Worst excess_;         ///< the element that is furthest beyond its own bound
  double exceeded_ = 0;  ///< the allowance of that element
  std::size_t out_of_bounds_ = 0;
};

/// Calls `visit` with the `Elements` of the buffer's type.
template <class Visit>
auto visit_elements(const plan::Buffer& buffer, std::span<const std::byte> bytes, const Visit& visit) {
  const auto native = [&]<class Stored>(Stored /*type*/) {
    const auto decode = [](Stored stored) { return static_cast<double>(stored); };
    return visit(Elements<Stored, decltype(decode)>{bytes, decode});
  };
  const auto tabled = [&]<class Stored>(Stored /*type*/, std::span<const double> values) {
    const auto decode = [values](Stored stored) { return values[stored]; };
    return visit(Elements<Stored, decltype(decode)>{bytes, decode});
  };
  switch (buffer.type) {
    case DataType::fp64:
      return native(double{});
    case DataType::fp32:
      return native(float{});
    case DataType::fp16:
      return tabled(std::uint16_t{}, float_values<DataType::fp16>());
    case DataType::bf16:
      return tabled(std::uint16_t{}, float_values<DataType::bf16>());
    case DataType::e4m3:
      return tabled(std::uint8_t{}, float_values<DataType::e4m3>());
    case DataType::e5m2:
      return tabled(std::uint8_t{}, float_values<DataType::e5m2>());
    case DataType::int64:
      return native(std::int64_t{});
    case DataType::int32:
      return native(std::int32_t{});
    case DataType::int16:
      return native(std::int16_t{});
    case DataType::int8:
      return native(std::int8_t{});
    case DataType::uint64:
      return native(std::uint64_t{});
    case DataType::uint32:
      return native(std::uint32_t{});
    case DataType::uint16:
      return native(std::uint16_t{});
    case DataType::uint8:
      return native(std::uint8_t{});
  }
  throw Error(fmt::format("{} has an unknown element type.", buffer.name));
}

}  // namespace

std::uint8_t poison_byte(DataType type, Poison poison) {
  constexpr std::uint8_t kNanByte = 0xFF;
  constexpr std::uint8_t kIntegerByte = 0xA5;
  constexpr std::uint8_t kSecondByte = 0x5A;
  if (poison == Poison::second) return kSecondByte;
  return base::is_float(type) ? kNanByte : kIntegerByte;
}

Verdict compare(const plan::Buffer& buffer, std::span<const std::byte> actual, std::span<const double> expected,
                Poison poison) {
  if (actual.size() != plan::byte_count(buffer) || expected.size() != plan::element_count(buffer)) {
    throw Error(fmt::format("{} has {} elements, but {} bytes were compared with {} values.", buffer.name,
                            plan::element_count(buffer), actual.size(), expected.size()));
  }
  return visit_elements(buffer, actual,
                        [&](auto elements) { return Comparison(buffer, elements, expected, poison).verdict(); });
}

std::vector<double> to_doubles(const plan::Buffer& buffer, std::span<const std::byte> elements) {
  std::vector<double> values(elements.size() / base::bytes_of(buffer.type));
  visit_elements(buffer, elements, [&](auto typed) {
    for (std::size_t index = 0; index < values.size(); ++index) values[index] = typed[index];
  });
  return values;
}

}  // namespace ridgeline::measure
