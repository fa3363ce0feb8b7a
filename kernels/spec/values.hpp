// The elements of a user's buffers, as bits and as numbers, and what fills them. Host and device share this code.
#pragma once

#if !defined(__CUDACC__)
#include <cmath>
#endif

#include "sm90/portable.hpp"

namespace ridgeline::spec {

using sm90::i64;
using sm90::u64;

struct Format {
  int bits = 0;
  int exponent_bits = 0;  ///< 0 for an integer
  bool is_signed = true;
  bool has_infinity = true;  ///< without, the top exponent holds numbers too, and only its last mantissa is NaN

  [[nodiscard]] RIDGELINE_PORTABLE constexpr int bytes() const { return bits / 8; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool is_integer() const { return exponent_bits == 0; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int mantissa_bits() const { return bits - 1 - exponent_bits; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr u64 sign() const { return u64{1} << (bits - 1); }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr u64 nan() const { return sign() - 1; }
  /// The first magnitude that is not finite.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr u64 overflow() const {
    return has_infinity ? sign() - (u64{1} << mantissa_bits()) : nan();
  }
};

RIDGELINE_PORTABLE double decode(Format format, u64 bits) {
  const bool negative = format.is_signed && (bits & format.sign()) != 0;
  if (format.is_integer()) {
    return negative ? static_cast<double>(static_cast<i64>(bits | ~format.nan())) : static_cast<double>(bits);
  }
  constexpr int kBeyondAnyExponent = 4096;
  const u64 magnitude = bits & format.nan();
  const u64 one = u64{1} << format.mantissa_bits();
  const int exponent = static_cast<int>(magnitude >> format.mantissa_bits());
  double value = ldexp(static_cast<double>(exponent == 0 ? magnitude : one + magnitude % one),
                       sm90::max(exponent, 1) - format.bias() - format.mantissa_bits());
  if (magnitude >= format.overflow()) value = magnitude % one == 0 ? ldexp(1.0, kBeyondAnyExponent) : nan("");
  return negative ? -value : value;
}

/// A float is rounded to the nearest, ties to even. An integer is in the format's range, and is rounded down.
RIDGELINE_PORTABLE u64 encode(Format format, double value) {
  if (format.is_integer()) {
    const u64 bits = value < 0 ? static_cast<u64>(static_cast<i64>(floor(value))) : static_cast<u64>(value);
    return bits & (format.sign() | format.nan());
  }
  if (value != value) return format.nan();  // NOLINT(misc-redundant-expression): NaN
  const u64 sign = copysign(1.0, value) < 0 ? format.sign() : 0;
  const int exponent = value == 0 ? -format.bias() : ilogb(value);
  if (exponent > format.bias() + 1) return sign | format.overflow();
  // A mantissa that rounds up to the next power of two carries into the exponent by itself.
  const int scale = sm90::max(exponent, 1 - format.bias());
  const auto mantissa = static_cast<u64>(rint(ldexp(fabs(value), format.mantissa_bits() - scale)));
  const u64 magnitude = (static_cast<u64>(scale + format.bias() - 1) << format.mantissa_bits()) + mantissa;
  return sign | sm90::min(magnitude, format.overflow());
}

enum class Pattern : int { constant, uniform, normal, iota };

/// Elements are `offset` + `scale` times 0, a draw from [0, 1), a standard normal draw, or their index.
struct Fill {
  Pattern pattern = Pattern::constant;
  double offset = 0;
  double scale = 1;
};

/// SplitMix64's output function.
RIDGELINE_PORTABLE u64 mix(u64 state) {
  state = (state ^ state >> 30) * 0xbf58476d1ce4e5b9;
  state = (state ^ state >> 27) * 0x94d049bb133111eb;
  return state ^ state >> 31;
}

RIDGELINE_PORTABLE double fill_value(Fill fill, u64 seed, u64 index) {
  constexpr u64 kGolden = 0x9e3779b97f4a7c15;
  constexpr double kTwoPi = 6.283185307179586;
  const u64 bits = mix(mix(seed + kGolden) + index * kGolden);
  const double uniform = static_cast<double>(bits >> 11) * 0x1p-53;
  double unit = 0;
  if (fill.pattern == Pattern::uniform) unit = uniform;
  if (fill.pattern == Pattern::iota) unit = static_cast<double>(index);
  if (fill.pattern == Pattern::normal) {
    unit = sqrt(-2 * log(1 - uniform)) * cos(kTwoPi * static_cast<double>(mix(bits) >> 11) * 0x1p-53);
  }
  return fill.offset + fill.scale * unit;
}

}  // namespace ridgeline::spec
