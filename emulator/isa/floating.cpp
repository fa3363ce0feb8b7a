// Floating-point arithmetic. The approximate instructions give the nearest value, which is within their bounds.
#include <cfenv>

#include "emulator/isa/elementwise.hpp"
#include "emulator/isa/formats.hpp"

namespace ridgeline::emulator {
namespace {

using Operation = double (*)(double, double, double);

template <bool Greatest, bool KeepsNan, class T>
T float_extreme(T a, T b) {
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) == KeepsNan ? a : b;
  if (a == b) return std::signbit(a) == Greatest ? b : a;
  return (a > b) == Greatest ? a : b;
}

Operation take_operation(Decoder& d) {
  static const std::map<std::string_view, Operation> operations = {
      {"add", [](double a, double b, double) { return a + b; }},
      {"sub", [](double a, double b, double) { return a - b; }},
      {"mul", [](double a, double b, double) { return a * b; }},
      {"fma", [](double a, double b, double c) { return std::fma(a, b, c); }},
      {"mad", [](double a, double b, double c) { return std::fma(a, b, c); }},
      {"div", [](double a, double b, double) { return a / b; }},
      {"min", [](double a, double b, double) { return float_extreme<false, false>(a, b); }},
      {"max", [](double a, double b, double) { return float_extreme<true, false>(a, b); }},
      {"copysign", [](double a, double b, double) { return std::copysign(b, a); }},
      {"neg", [](double a, double, double) { return -a; }},
      {"abs", [](double a, double, double) { return std::abs(a); }},
      {"rcp", [](double a, double, double) { return 1 / a; }},
      {"sqrt", [](double a, double, double) { return std::sqrt(a); }},
      {"rsqrt", [](double a, double, double) { return 1 / std::sqrt(a); }},
      {"sin", [](double a, double, double) { return std::sin(a); }},
      {"cos", [](double a, double, double) { return std::cos(a); }},
      {"ex2", [](double a, double, double) { return std::exp2(a); }},
      {"lg2", [](double a, double, double) { return std::log2(a); }},
      {"tanh", [](double a, double, double) { return std::tanh(a); }}};
  if (d.name() == "max" && !d.has("NaN") && d.take("xorsign") && d.take("abs")) {
    return [](double a, double b, double) {
      return std::copysign(std::fmax(std::abs(a), std::abs(b)), std::signbit(a) == std::signbit(b) ? 1 : -1);
    };
  }
  if (d.take("NaN")) {
    if (d.name() == "min") return [](double a, double b, double) { return float_extreme<false, true>(a, b); };
    return [](double a, double b, double) { return float_extreme<true, true>(a, b); };
  }
  const auto found = operations.find(d.name());
  return found == operations.end() ? nullptr : found->second;
}

// The common operations, on whole vectors.
template <class T>
bool emit_plain(Decoder& d, bool keeps_nan) {
  const auto canonical = [](T value) {
    return sizeof(T) == 4 && std::isnan(value) ? from_lane<T>(~Lane<T>{0} >> 1) : value;
  };
  if (d.name() == "add") {
    map<T, T, T>(d, [=](T a, T b) { return canonical(a + b); });
  } else if (d.name() == "sub") {
    map<T, T, T>(d, [=](T a, T b) { return canonical(a - b); });
  } else if (d.name() == "mul") {
    map<T, T, T>(d, [=](T a, T b) { return canonical(a * b); });
  } else if (d.name() == "fma") {
    map<T, T, T, T>(d, [=](T a, T b, T c) { return canonical(std::fma(a, b, c)); });
  } else if (d.name() == "neg" || d.name() == "abs") {
    constexpr Lane<T> kSign = Lane<T>{1} << (8 * sizeof(T) - 1);
    map<Lane<T>, Lane<T>>(d, [set = d.name() == "abs" ? kSign : 0](Lane<T> a) { return (a | set) ^ kSign; });
  } else if (d.name() == "max" && !keeps_nan) {
    map<T, T, T>(d, [=](T a, T b) { return canonical(float_extreme<true, false>(a, b)); });
  } else {
    return false;
  }
  return true;
}

void emit_general(Decoder& d, Type type, Finish finish, Operation operation) {
  constexpr std::array kModes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  const int mode = kModes.at(static_cast<std::size_t>(finish.rounding));
  const Format format(type);
  const Operand to = d.out(0, type.wide());
  std::vector<Operand> from;
  for (std::size_t index = 1; index < d.count(); ++index) from.push_back(d.in(index, type.wide()));
  const auto element = [=](const Warp& warp, u32 lane, u32 shift) {
    std::array<double, 3> values{};
    for (std::size_t index = 0; index < from.size(); ++index) {
      values[index] = format.decode(warp.get(from[index], lane) >> shift);
      if (finish.flushes) values[index] = format.flush(values[index]);
    }
    return finish(format, operation(values[0], values[1], values[2])) << shift;
  };
  d.emit([=](Warp& warp, Mask lanes) {
    if (mode != FE_TONEAREST) std::fesetround(mode);
    for (const u32 lane : Each(lanes)) {
      warp.set(to, lane, element(warp, lane, 0) | (type.count == 2 ? element(warp, lane, type.bits) : 0));
    }
    if (mode != FE_TONEAREST) std::fesetround(FE_TONEAREST);
  });
}

template <class T>
u32 order(T a, T b) {
  return u32{!(a < b)} + u32{!(a <= b)} + u32{std::isunordered(a, b)};
}

void compare_pairs(Decoder& d, Format format, u32 if_true) {
  const u32 holds_for = take_relation(d);
  const std::vector<Operand> results = d.outs(d.term(0));
  for (u32 index = 0; index < results.size(); ++index) {
    const bool packs = results.size() == 1;
    map<u32, u32, u32>(d, results[index], {d.in(1), d.in(2)}, [=](u32 a, u32 b) {
      const auto half = [&](u32 shift) {
        return (holds_for >> order(format.decode(a >> shift), format.decode(b >> shift)) & 1) * (if_true & 0xffff);
      };
      return packs ? half(0) | half(16) << 16 : half(16 * index);
    });
  }
}

void compare_floats(Decoder& d) {
  const u32 if_true = take_truth(d);
  const Type type = d.take_type();
  const Format format(type);
  if (type.count == 2) return compare_pairs(d, format, if_true);
  if (type.wide()) return emit_comparison<double>(d, if_true, [](double a, double b) { return order(a, b); });
  const bool flushes = d.take("ftz");
  if (type.bits == 32 && !flushes)
    return emit_comparison<float>(d, if_true, [](float a, float b) { return order(a, b); });
  emit_comparison<u32>(d, if_true, [=](u32 a, u32 b) {
    const auto value = [&](u32 bits) { return flushes ? format.flush(format.decode(bits)) : format.decode(bits); };
    return order(value(a), value(b));
  });
}

void classify(Decoder& d) {
  const int test = d.take_one_of({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const Format format(*d.last_type());
  with_width(d, [&]<class T>(T) {
    map<u32, T>(d, [=](T bits) {
      const double a = format.decode(bits);
      const bool subnormal = std::isfinite(a) && format.flush(a) != a;
      return std::array{std::isfinite(a), std::isinf(a), !std::isnan(a), std::isnan(a), std::isfinite(a) && !subnormal,
                        subnormal}
          .at(test);
    });
  });
}

}  // namespace

bool decode_floating(Decoder& d) {
  if (!d.last_type().value_or(Type{}).is_float()) return false;
  if (dispatch(d, {{"setp", compare_floats}, {"set", compare_floats}, {"testp", classify}})) return true;
  const bool keeps_nan = d.has("NaN");
  const bool xors_signs = d.has("xorsign");
  const Operation operation = take_operation(d);
  if (operation == nullptr) return false;
  if (d.count() > 3 && d.name() != "fma" && d.name() != "mad") Decoder::unsupported();
  d.ignore({"approx", "full"});
  const Type type = d.take_type();
  const Finish finish(d);
  const bool plain = type.bits >= 32 && finish.rounding == Rounding::nearest_even && !finish.flushes && !finish.unit;
  if (!plain || xors_signs || !(type.wide() ? emit_plain<double> : emit_plain<float>)(d, keeps_nan))
    emit_general(d, type, finish, operation);
  return true;
}

}  // namespace ridgeline::emulator
