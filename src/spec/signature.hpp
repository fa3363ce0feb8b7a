// Finds the functions that a source defines, by its text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::spec {

/// A parameter of a function or a template.
struct Declared {
  std::string name;                ///< empty if it has none
  std::vector<std::string> words;  ///< the tokens of its type
  bool has_default = false;

  [[nodiscard]] bool has(std::string_view word) const;
};

struct Signature {
  std::string name;  ///< with its namespaces
  std::vector<Declared> template_parameters;
  std::vector<Declared> parameters;
  /// The parameters' types in brackets, if only they tell it from a function of its name, such as its launcher.
  std::string overload{};
};

struct Functions {
  std::vector<Signature> kernels;
  std::vector<Signature> on_host;  ///< outside classes
};

/// Conditions are ignored, and a function that a macro writes is missed.
Functions find_functions(std::string_view text);

}  // namespace ridgeline::spec
