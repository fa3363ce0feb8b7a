// Floating-point formats, to and from double, which holds every value of them all.
#pragma once

#include <algorithm>
#include <cmath>

#include "emulator/isa/decoder.hpp"

namespace ridgeline::emulator {

enum class Rounding : u8 { nearest_even, toward_zero, down, up, nearest_away };

inline Rounding take_rounding(Decoder& d) {
  return static_cast<Rounding>(std::max(0, d.take_one_of({"rn", "rz", "rm", "rp", "rna"})));
}

class Format {
 public:
  explicit Format(Type type) : bits_(type.bits), has_infinity_(type.kind != Type::e4m3) {
    if (type.kind == Type::ieee) fraction_ = type.bits == 16 ? 10 : 23;
    if (type.kind == Type::bfloat) fraction_ = 7;
    if (type.kind == Type::e4m3) fraction_ = 3;
    if (type.kind == Type::e5m2) fraction_ = 2;
    if (type.kind == Type::tf32) fraction_ = 10, bits_ = 19, padding_ = 13;
    least_exponent_ = type.wide() ? -1022 : 2 - (1 << (bits_ - fraction_ - 2));
    largest_ = has_infinity_ ? low_bits(bits_ - 1) - (u64{1} << fraction_) : low_bits(bits_ - 1) - 1;
  }

  /// Reads the low bits.
  [[nodiscard]] double decode(u64 bits) const {
    if (bits_ == 64) return std::bit_cast<double>(bits);
    if (bits_ == 32) return std::bit_cast<float>(static_cast<u32>(bits));
    if (fraction_ == 7) return std::bit_cast<float>(static_cast<u32>(bits << 16));
    bits >>= padding_;
    const u64 magnitude = bits & low_bits(bits_ - 1);
    const u64 exponent = magnitude >> fraction_;
    const u64 significand = (magnitude & low_bits(fraction_)) | (exponent != 0 ? u64{1} << fraction_ : 0);
    const u64 scale = 1022 + least_exponent_ + std::max<u64>(exponent, 1) - fraction_;
    double value = static_cast<double>(static_cast<i64>(significand)) * std::bit_cast<double>(scale << 52);
    if (magnitude > largest_) value = has_infinity_ && magnitude == largest_ + 1 ? INFINITY : NAN;
    return std::bit_cast<double>(std::bit_cast<u64>(value) | bits >> (bits_ - 1) << 63);
  }

  /// With `finite`, what is too large becomes the largest value.
  [[nodiscard]] u64 encode(double value, Rounding rounding = Rounding::nearest_even, bool finite = false) const {
    const auto bits = std::bit_cast<u64>(value);
    if (bits_ == 64) return bits;
    if (std::isnan(value)) return low_bits(bits_ - 1) << padding_;
    if (bits_ == 32 && rounding == Rounding::nearest_even && !finite)
      return std::bit_cast<u32>(static_cast<float>(value));
    const bool negative = std::signbit(value);
    const int exponent = static_cast<int>(bits >> 52 & 0x7ff) - 1023;
    const u64 significand = (bits & low_bits(52)) | (exponent > -1023 ? u64{1} << 52 : 0);
    const u32 dropped = std::min(52 - static_cast<int>(fraction_) + std::max(0, least_exponent_ - exponent), 62);
    const bool outward = rounding == (negative ? Rounding::down : Rounding::up);
    u64 bias = outward ? low_bits(dropped) : 0;
    if (rounding == Rounding::nearest_even) bias = low_bits(dropped - 1) + (significand >> dropped & 1);
    if (rounding == Rounding::nearest_away) bias = u64{1} << (dropped - 1);
    u64 magnitude =
        (static_cast<u64>(std::max(0, exponent - least_exponent_)) << fraction_) + ((significand + bias) >> dropped);
    if (magnitude > largest_) magnitude = largest_ + (!finite && (bias != 0 || std::isinf(value)) ? 1 : 0);
    return (magnitude | (negative ? u64{1} << (bits_ - 1) : 0)) << padding_;
  }

  /// A subnormal value becomes zero.
  [[nodiscard]] double flush(double value) const {
    const auto least = std::bit_cast<double>(static_cast<u64>(1023 + least_exponent_) << 52);
    return std::abs(value) < least ? std::copysign(0.0, value) : value;
  }

 private:
  u32 bits_;
  u32 fraction_ = 0;
  u32 padding_ = 0;
  int least_exponent_ = 0;
  u64 largest_ = 0;
  bool has_infinity_;
};

/// The modifiers that shape a floating-point result.
struct Finish {
  explicit Finish(Decoder& d)
      : rounding(take_rounding(d)),
        flushes(d.take("ftz")),
        unit(d.take("sat")),
        relu(d.take("relu")),
        finite(d.take("satfinite")) {}

  [[nodiscard]] u64 operator()(const Format& format, double value) const {
    if (unit) value = value > 0 ? std::min(value, 1.0) : 0;
    if (relu && value <= 0) value = 0;
    const u64 bits = format.encode(value, rounding, finite);
    return flushes ? format.encode(format.flush(format.decode(bits))) : bits;
  }

  Rounding rounding;
  bool flushes;
  bool unit;
  bool relu;
  bool finite;
};

}  // namespace ridgeline::emulator
