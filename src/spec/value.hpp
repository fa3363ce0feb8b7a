// The values of a spec's expressions, and what can be done to them. The rules are Python's, within 64 bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plan/literal.hpp"

namespace ridgeline::spec {

inline constexpr std::size_t kMaxListItems = 65'536;

/// Why an operation has no result for its numbers.
enum class Fault : std::uint8_t { none, zero_divisor, overflow, shift, index };

/// An integer, a truth value, a finite real number, a word or a list. Asking for what it is not throws an InputError.
class Value {
 public:
  Value() = default;
  explicit Value(std::int64_t integer) : integer_(integer) {}
  explicit Value(bool truth) : integer_(truth ? 1 : 0), kind_(Kind::truth) {}
  explicit Value(double real);
  explicit Value(std::vector<Value> items);

  /// What an operation gives if it has no result: a million tilings of one space may come to that, too many to throw.
  /// `operand` is the shift's count, or the index into a list of `size`.
  static Value undefined(Fault fault, std::int64_t operand = 0, std::size_t size = 0);
  [[nodiscard]] bool is_defined() const { return fault_ == Fault::none; }
  /// Why it is undefined.
  [[nodiscard]] std::string cause() const;

  /// From and to the values of a tiling; see plan/literal.hpp.
  static Value of_code(std::int64_t code) { return plan::is_integer(code) ? Value(code) : of_literal(code); }
  [[nodiscard]] std::int64_t code() const;
  /// As C++ sees it.
  [[nodiscard]] std::string source_text() const;

  /// A truth value is an integer too.
  [[nodiscard]] bool is_integer() const { return kind_ <= Kind::truth; }
  [[nodiscard]] bool is_word() const { return kind_ == Kind::word; }
  [[nodiscard]] bool is_list() const { return kind_ == Kind::list; }
  /// Whether it is a real number that is not whole, which `integer` refuses.
  [[nodiscard]] bool is_fraction() const;
  [[nodiscard]] std::int64_t integer() const { return is_integer() ? integer_ : whole_real(); }
  [[nodiscard]] double real() const;
  [[nodiscard]] bool truth() const { return is_integer() ? integer_ != 0 : other_truth(); }
  [[nodiscard]] std::span<const Value> items() const;

 private:
  enum class Kind : std::uint8_t { integer, truth, real, word, list, undefined };

  static Value of_literal(std::int64_t code);
  [[nodiscard]] std::int64_t whole_real() const;
  [[nodiscard]] bool other_truth() const;

  std::int64_t integer_ = 0;  ///< or the bits of the real number, the code of the word, or the fault's operand
  Kind kind_ = Kind::integer;
  Fault fault_ = Fault::none;
  std::uint32_t indexed_size_ = 0;
  std::shared_ptr<const std::vector<Value>> items_;
};

/// From the loosest to the tightest.
enum class Precedence : std::uint8_t { comparison, bit_or, bit_xor, bit_and, shift, sum, product, tightest };

struct Operator {
  std::string_view symbol;
  Precedence precedence;
  Value (*apply)(const Value& left, const Value& right);
};

struct Function {
  std::string_view name;
  std::size_t least_arguments;
  std::size_t most_arguments;
  Value (*apply)(std::span<const Value> arguments);
};

/// Why a number that is not whole is no integer.
std::string not_whole(double number);

/// Null if there is none. Indexing is "[".
const Operator* find_operator(std::string_view symbol);
std::span<const Function> functions();

}  // namespace ridgeline::spec
