// The tree of an expression, and its parser.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spec/value.hpp"

namespace ridgeline::spec {

inline constexpr std::size_t kMaxExpressionBytes = 4096;
inline constexpr int kMaxNesting = 32;

/// The names that an expression may use.
struct Scope {
  std::map<std::string, Value, std::less<>> constants{};
  std::vector<std::string> variables{};  ///< whose codes are given, in this order, at each evaluation
};

struct Term {
  enum class Kind : std::uint8_t {
    constant,
    variable,
    item,  ///< the variable of an enclosing comprehension; slot 0 is the outermost
    binary,
    both,
    either,
    choice,  ///< condition, value, other value
    call,
    list,
    comprehension  ///< list, condition, value
  };

  Kind kind = Kind::constant;
  std::vector<std::shared_ptr<const Term>> operands{};
  Value value{};
  std::size_t slot = 0;
  const Operator* binary = nullptr;
  const Function* function = nullptr;
};

struct Syntax {
  std::shared_ptr<const Term> root;
  std::size_t reach = 0;  ///< one more than the place of the last variable that is used
};

/// Throws an InputError that gives the cause alone.
Syntax parse(std::string_view text, const Scope& scope);

/// The letters, digits and underscores at the start of `text`.
std::string_view leading_word(std::string_view text);
bool is_identifier(std::string_view text);
/// "name(inside)" as its two parts, or the whole text and nothing.
std::pair<std::string_view, std::string_view> split_call(std::string_view text);

}  // namespace ridgeline::spec
