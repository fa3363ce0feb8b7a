// cvt.
#include "emulator/isa/elementwise.hpp"
#include "emulator/isa/formats.hpp"

namespace ridgeline::emulator {
namespace {

// Its 64 bits of precision hold every integer.
using Exact = long double;

// Both registers may be wider than their types.
template <class Convert>
void emit_conversion(Decoder& d, Type from_type, Convert convert) {
  const Operand to = d.outs(d.term(0)).front();
  const Operand from = d.ins(d.term(1), from_type.wide()).front();
  if (to.wide && from.wide) return map<u64, u64>(d, to, {from}, convert);
  if (to.wide) return map<u64, u32>(d, to, {from}, convert);
  if (from.wide) return map<u32, u64>(d, to, {from}, convert);
  map<u32, u32>(d, to, {from}, convert);
}

// Extends the low bits to 64.
class Extend {
 public:
  explicit Extend(Type type) : kept_(low_bits(type.bits)), sign_(type.is_signed() ? u64{1} << (type.bits - 1) : 0) {}
  u64 operator()(u64 bits) const { return ((bits & kept_) ^ sign_) - sign_; }

 private:
  u64 kept_;
  u64 sign_;
};

Exact integer_value(u64 bits, Type type) {
  return type.is_signed() ? static_cast<Exact>(sign_extend(bits, type.bits)) : bits & low_bits(type.bits);
}

u64 saturate(Exact value, Type type) {
  const u64 most = low_bits(type.bits - (type.is_signed() ? 1 : 0));
  if (value >= most) return most;
  if (value >= 0) return static_cast<u64>(value);
  return type.is_signed() ? static_cast<i64>(std::max<Exact>(value, static_cast<i64>(~most))) : 0;
}

double round_to_integer(double value, int mode) {
  if (mode < 0) return value;
  return std::array{std::nearbyint(value), std::trunc(value), std::floor(value), std::ceil(value)}[mode];
}

// The nearest double whose last bit is odd if it is inexact, so that rounding it again is as good as rounding once.
double round_to_odd(Exact value) {
  const auto near = static_cast<double>(value);
  if (near == value || (std::bit_cast<u64>(near) & 1) != 0) return near;
  return std::nextafter(near, near < value ? INFINITY : -INFINITY);
}

void from_integer(Decoder& d, Type to, Type from) {
  if (!to.is_float() && d.take("sat")) {
    return emit_conversion(d, from, [=](u64 bits) { return saturate(integer_value(bits, from), to); });
  }
  if (!to.is_float()) {
    return emit_conversion(d, from, [in = Extend(from), out = Extend(to)](u64 bits) { return out(in(bits)); });
  }
  const Finish finish(d);
  if (to.wide() && from.wide() && finish.rounding != Rounding::nearest_even) Decoder::unsupported("this rounding");
  emit_conversion(d, from, [=, format = Format(to)](u64 bits) {
    const Exact value = integer_value(bits, from);
    return finish(format, to.wide() ? static_cast<double>(value) : round_to_odd(value));
  });
}

void from_floating(Decoder& d, Type to, Type from) {
  const int integer_mode = d.take_one_of({"rni", "rzi", "rmi", "rpi"});
  Finish finish(d);
  const bool flushes = finish.flushes && from.bits == 32;
  finish.flushes = finish.flushes && to.bits == 32;
  const auto read = [=, format = Format(from)](u64 bits) {
    return round_to_integer(flushes ? format.flush(format.decode(bits)) : format.decode(bits), integer_mode);
  };
  if (!to.is_float()) {
    const u64 for_nan = from.wide() || to.wide() ? Extend(to)(u64{1} << (to.bits - 1)) : 0;
    return emit_conversion(d, from,
                           [=](u64 bits) { return std::isnan(read(bits)) ? for_nan : saturate(read(bits), to); });
  }
  if (to.wide() && from.bits == 32 && !flushes && !finish.unit) return map<double, float>(d, [](float a) { return a; });
  const auto convert = [=, format = Format(to)](u64 bits) { return finish(format, read(bits)); };
  if (to.count == 1) return emit_conversion(d, from, convert);
  if (from.count == 2)
    return map<u32, u32>(d, [=](u32 pair) { return convert(pair) | convert(pair >> from.bits) << to.bits; });
  map<u32, u32, u32>(d, [=](u32 high, u32 low) { return convert(low) | convert(high) << to.bits; });
}

}  // namespace

bool decode_conversion(Decoder& d) {
  if (d.name() != "cvt") return false;
  const Type to = d.take_type();
  const Type from = d.take_type();
  (from.is_float() ? from_floating : from_integer)(d, to, from);
  return true;
}

}  // namespace ridgeline::emulator
