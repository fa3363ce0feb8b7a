#include "spec/expression.hpp"

#include <utility>

#include <fmt/format.h>

#include "base/text.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::spec {
namespace {

using Kind = Term::Kind;

constexpr std::int64_t kMaxSteps = 1'000'000;
constexpr std::int64_t kMaxStepsInTable = 256;

class Evaluation {
 public:
  explicit Evaluation(Variables variables, std::int64_t max_steps = kMaxSteps)
      : variables_(variables), max_steps_(max_steps) {}

  /// May be undefined. A term is a step, and so is each item of a list that it gives.
  Value of(const Term& term) {
    Value value = compute(term);
    steps_ += 1 + (value.is_list() ? std::ssize(value.items()) : 0);
    if (steps_ > max_steps_)
      throw InputError(fmt::format("it takes more than the limit of {} steps", base::grouped(max_steps_)));
    return value;
  }

  Value result(const Term& root) {
    Value value = of(root);
    if (!value.is_defined()) throw InputError(value.cause());
    return value;
  }

 private:
  /// The first operand that is undefined stands for the term.
  Value compute(const Term& term) {
    const auto operand = [&](std::size_t index) { return of(*term.operands[index]); };
    switch (term.kind) {
      case Kind::constant:
        return term.value;
      case Kind::variable:
        return Value::of_code(variables_[term.slot]);
      case Kind::item:
        return items_[term.slot];
      case Kind::binary: {
        Value left = operand(0);
        if (!left.is_defined()) return left;
        const Value right = operand(1);
        return right.is_defined() ? term.binary->apply(left, right) : right;
      }
      case Kind::both:
      case Kind::either: {
        const Value first = operand(0);
        return !first.is_defined() || first.truth() == (term.kind == Kind::either) ? first : operand(1);
      }
      case Kind::choice: {
        const Value condition = operand(0);
        return condition.is_defined() ? operand(condition.truth() ? 1 : 2) : condition;
      }
      case Kind::call:
      case Kind::list:
        return gather(term);
      case Kind::comprehension:
        break;
    }
    return comprehend(operand(0), *term.operands[1], *term.operands[2]);
  }

  Value gather(const Term& term) {
    std::vector<Value> values;
    values.reserve(term.operands.size());
    for (const auto& operand : term.operands) {
      if (!values.emplace_back(of(*operand)).is_defined()) return values.back();
    }
    return term.kind == Kind::call ? term.function->apply(values) : Value(std::move(values));
  }

  Value comprehend(const Value& source, const Term& condition, const Term& value) {
    if (!source.is_defined()) return source;
    std::vector<Value> values;
    for (const Value& item : source.items()) {
      items_.push_back(item);
      Value last = of(condition);
      if (last.is_defined() && last.truth()) last = values.emplace_back(of(value));
      items_.pop_back();
      if (!last.is_defined()) return last;
    }
    return Value(std::move(values));
  }

  Variables variables_;
  std::int64_t max_steps_;
  std::vector<Value> items_;
  std::int64_t steps_ = 0;
};

std::vector<std::int64_t> each_item(const Value& whole, std::int64_t (Value::*convert)() const) {
  std::vector<std::int64_t> all;
  for (const Value& item : whole.is_list() ? whole.items() : std::span(&whole, 1)) all.push_back((item.*convert)());
  return all;
}

}  // namespace

std::string Expression::complaint(std::string_view cause) const {
  return fmt::format("{}: in {}: {}", place_, base::in_quotes(text_), cause);
}

template <class Action>
auto Expression::with_place(const Action& action) const {
  try {
    return action();
  } catch (const InputError& error) {
    throw InputError(complaint(error.what()));
  }
}

Expression::Expression(std::string text, std::string place, const Scope& scope)
    : text_(std::move(text)), place_(std::move(place)), syntax_(with_place([&] { return parse(text_, scope); })) {}

Value Expression::value(Variables variables) const {
  return with_place([&] { return Evaluation(variables).result(*syntax_.root); });
}

std::int64_t Expression::integer(Variables variables) const {
  return with_place([&] { return Evaluation(variables).result(*syntax_.root).integer(); });
}

double Expression::real(Variables variables) const {
  return with_place([&] { return Evaluation(variables).result(*syntax_.root).real(); });
}

bool Expression::holds(Variables variables) const {
  return with_place([&] {
    const Value value = Evaluation(variables).of(*syntax_.root);
    return value.is_defined() && value.truth();
  });
}

std::optional<std::int64_t> Expression::try_integer(Variables variables) const {
  return with_place([&] {
    const Value value = Evaluation(variables).of(*syntax_.root);
    return value.is_defined() && !value.is_fraction() ? std::optional(value.integer()) : std::nullopt;
  });
}

std::optional<double> Expression::try_real(Variables variables) const {
  return with_place([&] {
    const Value value = Evaluation(variables).of(*syntax_.root);
    return value.is_defined() ? std::optional(value.real()) : std::nullopt;
  });
}

std::string Expression::failure(Variables variables) const {
  const Value value = with_place([&] { return Evaluation(variables).of(*syntax_.root); });
  if (!value.is_defined()) return complaint(value.cause());
  if (value.is_fraction()) return complaint(not_whole(value.real()));
  return fmt::format("{}: {} does not hold", place_, base::in_quotes(text_));
}

std::vector<std::int64_t> Expression::integers() const {
  return with_place([&] { return each_item(Evaluation({}).result(*syntax_.root), &Value::integer); });
}

std::vector<std::int64_t> Expression::codes() const {
  return with_place([&] { return each_item(Evaluation({}).result(*syntax_.root), &Value::code); });
}

void Expression::tabulate(std::int64_t count, const std::function<void(const Value& value)>& take) const {
  with_place([&] {
    for (std::int64_t index = 0; index < count; ++index)
      take(Evaluation({&index, 1}, kMaxStepsInTable).result(*syntax_.root));
  });
}

}  // namespace ridgeline::spec
