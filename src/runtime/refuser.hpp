// Refusing a call, in the words of the language that it came from.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string_view>
#include <utility>

namespace ridgeline::runtime {

/// An operand's name in Python, and its member of the C++ call if that is another.
struct Name {
  // NOLINTBEGIN(google-explicit-constructor): most operands have one name
  constexpr Name(const char* both) : python(both), cpp(both) {}
  constexpr Name(std::string_view in_python, std::string_view in_cpp) : python(in_python), cpp(in_cpp) {}
  // NOLINTEND(google-explicit-constructor)

  std::string_view python;
  std::string_view cpp;
};

class Refuser {
 public:
  /// In C++ a refusal starts with the call's name. Python's traceback has that already.
  static constexpr Refuser for_cpp(std::string_view call) { return Refuser(call); }
  static constexpr Refuser for_python() { return Refuser({}); }

  /// Throws an InputError.
  template <class... Arguments>
  [[noreturn]] void operator()(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) const {
    raise(format, fmt::make_format_args(arguments...));
  }

  [[nodiscard]] std::string_view name(const Name& name) const { return call_.empty() ? name.python : name.cpp; }

  void unless_at_least(std::string_view name, std::int64_t value, std::int64_t least) const {
    if (value < least)
      (*this)("{} is {}; it must be at least {}. Set it from the tensors' shapes.", name, value, least);
  }

  void unless_multiple(std::string_view name, std::int64_t value, std::int64_t step) const {
    if (value % step != 0) (*this)("{} is {}; it must be a multiple of {}.", name, value, step);
  }

 private:
  explicit constexpr Refuser(std::string_view call) : call_(call) {}

  [[noreturn, gnu::cold]] void raise(fmt::string_view format, fmt::format_args arguments) const;

  std::string_view call_;
};

}  // namespace ridgeline::runtime
