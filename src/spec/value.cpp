#include "spec/value.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>

#include <fmt/format.h>

#include "base/text.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::spec {
namespace {

using Arguments = std::span<const Value>;
__extension__ using Wide = __int128;

constexpr std::int64_t kIntegerBits = 63;

Value narrowed(Wide number) {
  if (number != static_cast<std::int64_t>(number)) return Value::undefined(Fault::overflow);
  return Value(static_cast<std::int64_t>(number));
}

bool both_integers(const Value& left, const Value& right) { return left.is_integer() && right.is_integer(); }

template <class Operation>
Value arithmetic(const Value& left, const Value& right) {
  if (both_integers(left, right)) return narrowed(Operation{}(Wide{left.integer()}, Wide{right.integer()}));
  if (!left.is_defined()) return left;
  if (!right.is_defined()) return right;
  return Value(Operation{}(left.real(), right.real()));
}

template <class Relation>
Value compare(const Value& left, const Value& right) {
  return Value(both_integers(left, right) ? Relation{}(left.integer(), right.integer())
                                          : Relation{}(left.real(), right.real()));
}

/// A word equals only itself.
template <bool kWanted>
Value equality(const Value& left, const Value& right) {
  if (!left.is_word() && !right.is_word()) return Value(compare<std::equal_to<>>(left, right).truth() == kWanted);
  return Value((left.is_word() && right.is_word() && left.code() == right.code()) == kWanted);
}

template <class Operation>
Value bitwise(const Value& left, const Value& right) {
  return Value(Operation{}(left.integer(), right.integer()));
}

Value add(const Value& left, const Value& right) {
  if (!left.is_list()) return arithmetic<std::plus<>>(left, right);
  std::vector<Value> items(left.items().begin(), left.items().end());
  items.insert(items.end(), right.items().begin(), right.items().end());
  return Value(std::move(items));
}

Value subtract(const Value& left, const Value& right) { return arithmetic<std::minus<>>(left, right); }
Value multiply(const Value& left, const Value& right) { return arithmetic<std::multiplies<>>(left, right); }

Value divide(const Value& left, const Value& right) {
  return right.real() == 0 ? Value::undefined(Fault::zero_divisor) : Value(left.real() / right.real());
}

/// The remainder has the divisor's sign, as in Python.
double real_remainder(double top, double bottom) {
  const double rest = std::fmod(top, bottom);
  return rest != 0 && (rest < 0) != (bottom < 0) ? rest + bottom : rest;
}

Value floor_divide(const Value& left, const Value& right) {
  if (right.real() == 0) return Value::undefined(Fault::zero_divisor);
  if (!both_integers(left, right)) {
    const double rest = real_remainder(left.real(), right.real());
    return Value(std::round((left.real() - rest) / right.real()));
  }
  const std::int64_t top = left.integer();
  const std::int64_t bottom = right.integer();
  if (bottom == -1) return narrowed(-Wide{top});
  return Value(top / bottom - (top % bottom != 0 && (top < 0) != (bottom < 0) ? 1 : 0));
}

Value modulo(const Value& left, const Value& right) {
  if (right.real() == 0) return Value::undefined(Fault::zero_divisor);
  if (!both_integers(left, right)) return Value(real_remainder(left.real(), right.real()));
  return narrowed(left.integer() - Wide{floor_divide(left, right).integer()} * right.integer());
}

Value power(const Value& left, const Value& right) {
  if (!both_integers(left, right) || right.integer() < 0) return Value(std::pow(left.real(), right.real()));
  // Past this many factors, a product has overflowed or only changes its sign.
  const std::int64_t factors = std::min(right.integer(), kIntegerBits + 1 + right.integer() % 2);
  Value product(std::int64_t{1});
  for (std::int64_t factor = 0; factor < factors && product.is_defined(); ++factor) product = multiply(product, left);
  return product;
}

template <bool kLeft>
Value shifted(const Value& left, const Value& right) {
  const std::int64_t count = right.integer();
  if (count < 0 || count > kIntegerBits) return Value::undefined(Fault::shift, count);
  return kLeft ? narrowed(Wide{left.integer()} << count) : Value(left.integer() >> count);
}

template <bool kWanted>
Value membership(const Value& left, const Value& right) {
  const auto matches = [&](const Value& item) { return equality<true>(left, item).truth(); };
  return Value(std::ranges::any_of(right.items(), matches) == kWanted);
}

Value item_at(const Value& list, const Value& place) {
  const std::int64_t size = std::ssize(list.items());
  const std::int64_t index = place.integer();
  if (index < -size || index >= size) return Value::undefined(Fault::index, index, list.items().size());
  return list.items()[static_cast<std::size_t>(index < 0 ? index + size : index)];
}

Value negated(const Value& value) { return subtract(Value(), value); }
Value ceil_div(Arguments given) { return negated(floor_divide(negated(given[0]), given[1])); }

template <class Relation>
Value extreme(Arguments given) {
  const Arguments items = given.size() == 1 && given[0].is_list() ? given[0].items() : given;
  if (items.empty()) throw InputError("an empty list has no least or greatest item");
  return *std::ranges::min_element(items,
                                   [](const Value& a, const Value& b) { return compare<Relation>(a, b).truth(); });
}

Value range(Arguments given) {
  const Wide stop = given[given.size() == 1 ? 0 : 1].integer();
  const Wide step = given.size() == 3 ? given[2].integer() : 1;
  if (step == 0) throw InputError("a range has a step of 0");
  std::vector<Value> items;
  for (Wide next = given.size() == 1 ? 0 : given[0].integer();
       (step > 0 ? next < stop : next > stop) && items.size() <= kMaxListItems; next += step) {
    items.push_back(narrowed(next));
  }
  return Value(std::move(items));
}

using enum Precedence;
constexpr std::array kOperators{
    Operator{"==", comparison, equality<true>},
    Operator{"!=", comparison, equality<false>},
    Operator{"<", comparison, compare<std::less<>>},
    Operator{"<=", comparison, compare<std::less_equal<>>},
    Operator{">", comparison, compare<std::greater<>>},
    Operator{">=", comparison, compare<std::greater_equal<>>},
    Operator{"in", comparison, membership<true>},
    Operator{"not", comparison, membership<false>},
    Operator{"|", bit_or, bitwise<std::bit_or<>>},
    Operator{"^", bit_xor, bitwise<std::bit_xor<>>},
    Operator{"&", bit_and, bitwise<std::bit_and<>>},
    Operator{"<<", shift, shifted<true>},
    Operator{">>", shift, shifted<false>},
    Operator{"+", sum, add},
    Operator{"-", sum, subtract},
    Operator{"*", product, multiply},
    Operator{"/", product, divide},
    Operator{"//", product, floor_divide},
    Operator{"%", product, modulo},
    Operator{"**", tightest, power},
    Operator{"[", tightest, item_at},
};

constexpr std::array kFunctions{
    Function{"abs", 1, 1, [](Arguments given) { return given[0].real() < 0 ? negated(given[0]) : given[0]; }},
    Function{"ceil_div", 2, 2, ceil_div},
    Function{"float", 1, 1, [](Arguments given) { return Value(given[0].real()); }},
    Function{"int", 1, 1,
             [](Arguments given) {
               return Value((given[0].is_integer() ? given[0] : Value(std::trunc(given[0].real()))).integer());
             }},
    Function{"len", 1, 1, [](Arguments given) { return Value(std::ssize(given[0].items())); }},
    Function{"list", 1, 1, [](Arguments given) { return add(Value(std::vector<Value>{}), given[0]); }},
    Function{"max", 1, kMaxListItems, extreme<std::greater<>>},
    Function{"min", 1, kMaxListItems, extreme<std::less<>>},
    Function{"range", 1, 3, range},
    Function{"round_up", 2, 2, [](Arguments given) { return multiply(ceil_div(given), given[1]); }},
};

}  // namespace

Value::Value(double real) : integer_(std::bit_cast<std::int64_t>(real)), kind_(Kind::real) {
  if (!std::isfinite(real)) throw InputError("a result is not a finite number");
}

Value::Value(std::vector<Value> items)
    : kind_(Kind::list), items_(std::make_shared<const std::vector<Value>>(std::move(items))) {
  if (items_->size() > kMaxListItems) {
    throw InputError(fmt::format("a list is longer than the limit of {}", base::grouped(kMaxListItems)));
  }
  if (std::ranges::any_of(*items_, &Value::is_list))
    throw InputError("a list holds a list; it may hold only numbers and words");
}

Value Value::undefined(Fault fault, std::int64_t operand, std::size_t size) {
  Value value(operand);
  value.kind_ = Kind::undefined;
  value.fault_ = fault;
  value.indexed_size_ = static_cast<std::uint32_t>(size);
  return value;
}

std::string Value::cause() const {
  if (fault_ == Fault::zero_divisor) return "it divides by zero";
  if (fault_ == Fault::shift) return fmt::format("it shifts by {}; use 0 to {}", integer_, kIntegerBits);
  if (fault_ == Fault::index) return fmt::format("a list of {} has no item {}", indexed_size_, integer_);
  return "a result does not fit in 64 bits";
}

Value Value::of_literal(std::int64_t code) {
  const plan::Literal literal = plan::literal_of(code);
  if (const auto* const truth = std::get_if<bool>(&literal)) return Value(*truth);
  if (const auto* const real = std::get_if<double>(&literal)) return Value(*real);
  Value word(code);
  word.kind_ = Kind::word;
  return word;
}

std::int64_t Value::code() const {
  if (is_word()) return integer_;
  if (kind_ == Kind::truth) return plan::code_of(truth());
  return is_integer() ? plan::code_of(integer_) : plan::code_of(real());
}

std::string Value::source_text() const {
  return kind_ == Kind::integer ? std::to_string(integer_) : plan::source_text(code());
}

bool Value::other_truth() const { return is_word() ? !plan::source_text(integer_).empty() : real() != 0; }

double Value::real() const {
  if (!is_defined()) throw InputError(cause());
  if (is_word())
    throw InputError(fmt::format("the word '{}' stands where a number is needed", plan::source_text(integer_)));
  if (is_list()) throw InputError("a list stands where a number is needed");
  return kind_ == Kind::real ? std::bit_cast<double>(integer_) : static_cast<double>(integer_);
}

std::span<const Value> Value::items() const {
  if (!is_list()) throw InputError(fmt::format("a {} stands where a list is needed", is_word() ? "word" : "number"));
  return *items_;
}

bool Value::is_fraction() const {
  return kind_ == Kind::real && (real() != std::floor(real()) || std::abs(real()) >= std::ldexp(1.0, kIntegerBits));
}

std::int64_t Value::whole_real() const {
  const double number = real();
  if (is_fraction()) throw InputError(not_whole(number));
  return static_cast<std::int64_t>(number);
}

std::string not_whole(double number) {
  return fmt::format("{} stands where a 64-bit integer is needed; divide with // or ceil_div", number);
}

const Operator* find_operator(std::string_view symbol) {
  const auto* const found = std::ranges::find(kOperators, symbol, &Operator::symbol);
  return found == kOperators.end() ? nullptr : found;
}

std::span<const Function> functions() { return kFunctions; }

}  // namespace ridgeline::spec
