// An expression of a spec. It can only compute: there are no attributes and no unbounded loops.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "spec/syntax.hpp"

namespace ridgeline::spec {

/// The code of each of a scope's variables; see plan/literal.hpp.
using Variables = std::span<const std::int64_t>;

/// Every call throws an InputError that starts with the place and the text.
class Expression {
 public:
  /// `place` is such as "a.toml:12".
  Expression(std::string text, std::string place, const Scope& scope);

  [[nodiscard]] Value value(Variables variables = {}) const;
  [[nodiscard]] std::int64_t integer(Variables variables = {}) const;
  [[nodiscard]] double real(Variables variables = {}) const;
  /// These three do not throw for a `Fault` or a fraction, which a million tilings of one space may have.
  [[nodiscard]] bool holds(Variables variables) const;
  [[nodiscard]] std::optional<std::int64_t> try_integer(Variables variables) const;
  [[nodiscard]] std::optional<double> try_real(Variables variables) const;
  /// Why one of those three gave false or nothing.
  [[nodiscard]] std::string failure(Variables variables) const;
  /// The items of a list, or a lone number.
  [[nodiscard]] std::vector<std::int64_t> integers() const;
  /// The same for values of any kind, as their codes.
  [[nodiscard]] std::vector<std::int64_t> codes() const;
  /// Gives `take` the value for each index below `count`, which is the only variable. Each gets fewer steps than usual.
  void tabulate(std::int64_t count, const std::function<void(const Value& value)>& take) const;

  /// How many variables, counted from the first, it needs.
  [[nodiscard]] std::size_t reach() const { return syntax_.reach; }
  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] const std::string& place() const { return place_; }

 private:
  [[nodiscard]] std::string complaint(std::string_view cause) const;
  template <class Action>
  auto with_place(const Action& action) const;

  std::string text_;
  std::string place_;
  Syntax syntax_;
};

}  // namespace ridgeline::spec
