#include "measure/scales.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace ridgeline::measure {
namespace {

constexpr int kLeastHugeExponent = 8;
constexpr double kLeastHuge = 1U << static_cast<unsigned>(kLeastHugeExponent);
/// Magnitudes are far apart from this many powers of two on.
constexpr std::size_t kFarBinades = 4;

/// Some magnitudes that are not 0.
struct Bin {
  std::size_t count = 0;
  long double squares = 0;  ///< The square of a double may not fit one.
  double smallest = std::numeric_limits<double>::infinity();
  double largest = 0;

  void add(const Bin& other) {
    count += other.count;
    squares += other.squares;
    smallest = std::min(smallest, other.smallest);
    largest = std::max(largest, other.largest);
  }

  [[nodiscard]] double rms(std::size_t elements) const {
    return elements == 0 ? 0 : static_cast<double>(std::sqrt(squares / elements));
  }
};

/// Sums that cancel are spread evenly around 0, so each binade holds twice as many as the one below. The group ends if
/// such a spread would give it with a chance of about 2^-30 or less. The first bin of `above` is not empty.
bool ends_below(const Bin& group, std::span<const Bin> above) {
  constexpr double kSureBits = 30;
  constexpr std::size_t kSureCount = 16;
  if (group.count == 0) return true;
  const double gap = std::log2(above.front().smallest) - std::log2(group.largest);
  const double bits = static_cast<double>(group.count) * gap + static_cast<double>(above.front().count);
  if (gap >= kFarBinades && bits >= kSureBits) return true;

  // Without a gap, the next binades would hold 15 times as many as the group.
  if (above.size() <= kFarBinades || group.count < kSureCount) return false;
  Bin next;
  for (const Bin& bin : above.first(kFarBinades)) next.add(bin);
  return next.count <= group.count;
}

}  // namespace

Scales::Scales(std::span<const double> values, std::size_t stride) {
  std::vector<Bin> bins(1);  // The first has all that is not huge, and each other one a binade.
  std::size_t zeros = 0;
  for (std::size_t index = 0; index < values.size(); index += stride) {
    const double magnitude = std::abs(values[index]);
    zeros += magnitude == 0 ? 1 : 0;
    if (magnitude == 0 || !std::isfinite(magnitude)) continue;
    const std::size_t bin = magnitude < kLeastHuge ? 0 : std::ilogb(magnitude) - kLeastHugeExponent + 1;
    if (bin >= bins.size()) bins.resize(bin + 1);
    bins[bin].add({1, static_cast<long double>(magnitude) * magnitude, magnitude, magnitude});
  }

  Bin all;
  Bin group = bins.front();
  const auto close_group = [&] {
    groups_.push_back({group.largest, group.rms(group.count + zeros)});
    all.add(group);
    group = {};
    zeros = 0;
  };
  for (std::size_t bin = 1; bin < bins.size(); ++bin) {
    if (bins[bin].count > 0 && group.count + zeros > 0 && ends_below(group, std::span(bins).subspan(bin)))
      close_group();
    group.add(bins[bin]);
  }
  close_group();
  overall_ = all.rms((values.size() + stride - 1) / stride);
}

double Scales::of(double magnitude) const {
  return std::ranges::lower_bound(groups_.begin(), groups_.end() - 1, magnitude, {}, &Group::largest)->rms;
}

}  // namespace ridgeline::measure
