// Integer arithmetic.
#include <algorithm>
#include <limits>

#include "emulator/isa/elementwise.hpp"

namespace ridgeline::emulator {
namespace {

__extension__ using i128 = __int128;
__extension__ using u128 = unsigned __int128;

template <class T>
using Twice = std::conditional_t<sizeof(T) == 8, std::conditional_t<std::is_signed_v<T>, i128, u128>,
                                 std::conditional_t<std::is_signed_v<T>, i64, u64>>;

// Calls `decode(T{})` for the statement's type.
template <class Decode>
void with_type(Decoder& d, Decode decode) {
  const Type type = d.take_type();
  if (type.bits == 16) return type.is_signed() ? decode(i16{}) : decode(u16{});
  if (type.bits == 32) return type.is_signed() ? decode(i32{}) : decode(u32{});
  return type.is_signed() ? decode(i64{}) : decode(u64{});
}

template <class T>
T high_half(T a, T b) {
  return static_cast<T>(static_cast<Twice<T>>(a) * b >> (8 * sizeof(T)));
}

// add, sub and mad that read or write the carry flag.
void carrying(Decoder& d) {
  const bool reads = d.name().ends_with('c');
  const bool writes = d.take("cc");
  const bool subtracts = d.name().starts_with("sub");
  const int half = d.take_one_of({"lo", "hi"});
  const Type type = d.take_type();
  const Operand flag = d.carry_flag();
  const Operand to = d.out(0, type.wide());
  const std::array from{d.in(1, type.wide()), d.in(2, type.wide()), d.in(d.count() - 1, type.wide())};
  d.emit([=](Warp& warp, Mask lanes) {
    for (const u32 lane : Each(lanes)) {
      const auto extended = [&](Operand operand) -> u128 {
        const u64 bits = warp.get(operand, lane);
        return type.is_signed() ? static_cast<u128>(sign_extend(bits, type.bits)) : bits;
      };
      u128 first = warp.get(from[0], lane);
      if (half >= 0) first = (extended(from[0]) * extended(from[1]) >> (half * type.bits)) & low_bits(type.bits);
      const u128 second = u128{warp.get(from[2], lane)} + (reads ? warp.get(flag, lane) & 1 : 0);
      const u128 result = subtracts ? first - second : first + second;
      warp.set(to, lane, result);
      if (writes) warp.set(flag, lane, result >> type.bits & 1);
    }
  });
}

void add_or_subtract(Decoder& d) {
  const bool adds = d.name() == "add";
  if (d.has("cc")) return carrying(d);
  if (d.take("sat") && d.take("s32")) {
    return map<i32, i32, i32>(
        d, [=](i64 a, i64 b) { return std::clamp<i64>(adds ? a + b : a - b, INT32_MIN, INT32_MAX); });
  }
  with_width(d, [&]<class T>(T) {
    if (adds) return map<T, T, T>(d, [](T a, T b) { return a + b; });
    map<T, T, T>(d, [](T a, T b) { return a - b; });
  });
}

void multiply(Decoder& d) {
  if (d.has("cc")) return carrying(d);
  const auto emit = [&]<class Result, class T>(Result, T, auto product) {
    const bool wide = sizeof(Result) == 8;
    const Operand addend = d.name() == "mad" ? d.in(3, wide) : d.constant(0, wide);
    map<Result, T, T, Result>(d, d.out(0, wide), {d.in(1, sizeof(T) == 8), d.in(2, sizeof(T) == 8), addend},
                              [=](T a, T b, Result c) { return static_cast<Result>(product(a, b)) + c; });
  };
  if (d.take("lo")) return with_width(d, [&]<class T>(T) { emit(T{}, T{}, [](T a, T b) { return a * b; }); });
  if (d.take("hi")) {
    return with_type(d, [&]<class T>(T) { emit(Lane<T>{}, T{}, [](T a, T b) { return high_half(a, b); }); });
  }
  d.take("wide");
  with_type(d, [&]<class T>(T) {
    using Result = std::conditional_t<sizeof(T) == 2, u32, u64>;
    if constexpr (sizeof(T) < 8) emit(Result{}, T{}, [](Twice<T> a, Twice<T> b) { return a * b; });
  });
}

void multiply_24(Decoder& d) {
  const bool is_signed = d.take_type().is_signed();
  const int shift = d.take_one_of({"lo", "hi"}) * 16;
  const Operand addend = d.name() == "mad24" ? d.in(3) : d.constant(0);
  map<u32, u32, u32, u32>(d, d.out(0), {d.in(1), d.in(2), addend}, [=](u32 a, u32 b, u32 c) {
    const auto low = [&](u32 value) { return is_signed ? sign_extend(value, 24) : i64{value & 0xffffff}; };
    return (low(a) * low(b) >> shift) + c;
  });
}

// PTX leaves the result of dividing by zero to the machine.
void divide(Decoder& d) {
  const bool remainder = d.name() == "rem";
  with_type(d, [&]<class T>(T) {
    map<T, T, T>(d, [=](T a, T b) -> T {
      if (b == 0) return static_cast<T>(-1);
      if (std::is_signed_v<T> && b == static_cast<T>(-1)) return remainder ? 0 : static_cast<T>(-to_lane(a));
      return static_cast<T>(remainder ? a % b : a / b);
    });
  });
}

void extreme(Decoder& d) {
  const bool least = d.name() == "min";
  const bool relu = d.take("relu");
  with_type(d, [&]<class T>(T) {
    const T floor = relu ? 0 : std::numeric_limits<T>::min();
    map<T, T, T>(d, [=](T a, T b) { return std::max((a < b) == least ? a : b, floor); });
  });
}

void negate(Decoder& d) {
  const bool always = d.name() == "neg";
  with_type(d, [&]<class T>(T) {
    if constexpr (std::is_signed_v<T>) map<T, T>(d, [=](T a) { return always || a < 0 ? -to_lane(a) : to_lane(a); });
  });
}

void shift_left(Decoder& d) {
  with_width(d, [&]<class T>(T) { map<T, T, u32>(d, [](T a, u32 by) { return by < 8 * sizeof(T) ? a << by : 0; }); });
}

void shift_right(Decoder& d) {
  with_type(d, [&]<class T>(T) {
    map<T, T, u32>(d, [](T a, u32 by) {
      constexpr u32 kTop = 8 * sizeof(T) - 1;
      return by > kTop && !std::is_signed_v<T> ? 0 : a >> std::min(by, kTop);
    });
  });
}

void compare(Decoder& d) {
  const u32 if_true = take_truth(d);
  const Type type = *d.last_type();
  with_width(d, [&]<class T>(T) {
    // Every type is ordered as an unsigned one once its sign is flipped.
    const auto kept = static_cast<T>(low_bits(type.bits));
    const T sign = type.is_signed() ? T{1} << (type.bits - 1) : 0;
    emit_comparison<T>(d, if_true, [=](T a, T b) {
      a = (a & kept) ^ sign;
      b = (b & kept) ^ sign;
      return u32{a >= b} + u32{a > b};
    });
  });
}

void dot_product(Decoder& d) {
  const u32 terms = d.name() == "dp4a" ? 4 : 2;
  const u32 skipped = d.take_one_of({"lo", "hi"}) == 1 ? 16 : 0;
  const bool a_signed = d.take_type().is_signed();
  const bool b_signed = d.take_type().is_signed();
  map<u32, u32, u32, u32>(d, [=](u32 a, u32 b, u32 sum) {
    const auto field = [](u32 word, u32 index, u32 bits, bool is_signed) -> u32 {
      return is_signed ? sign_extend(word >> index * bits, bits) : word >> index * bits & low_bits(bits);
    };
    for (u32 i = 0; i < terms; ++i) sum += field(a, i, 32 / terms, a_signed) * field(b >> skipped, i, 8, b_signed);
    return sum;
  });
}

}  // namespace

bool decode_integer(Decoder& d) {
  return dispatch(d, {{"add", add_or_subtract}, {"sub", add_or_subtract}, {"addc", carrying}, {"subc", carrying},
                      {"madc", carrying},       {"mul", multiply},        {"mad", multiply},  {"mul24", multiply_24},
                      {"mad24", multiply_24},   {"div", divide},          {"rem", divide},    {"min", extreme},
                      {"max", extreme},         {"neg", negate},          {"abs", negate},    {"shl", shift_left},
                      {"shr", shift_right},     {"setp", compare},        {"set", compare},   {"dp4a", dot_product},
                      {"dp2a", dot_product}});
}

}  // namespace ridgeline::emulator
