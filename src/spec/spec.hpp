// A user's kernel and its problem, as read from a TOML spec or a T1 file. docs/specs.md describes the files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "arch/roofline.hpp"
#include "plan/tiling.hpp"
#include "spec/elements.hpp"
#include "spec/expression.hpp"

namespace ridgeline::spec {

/// The variables of a spec's expressions are its parameters, and then this.
inline constexpr const char* kSmCount = "sm_count";

struct Parameter {
  std::string name;
  std::vector<std::int64_t> values;  ///< codes; see plan/literal.hpp
};

struct Array {
  plan::Buffer buffer;
  std::optional<Fill> fill{};
  std::optional<std::string> contents{};  ///< its bytes on entry, in place of a fill
  std::optional<std::string> expected{};  ///< its bytes on exit, in place of the reference's
  std::string symbol{};                   ///< the `__constant__` variable that gets a copy
};

struct Pointer {
  std::size_t array;
};

struct Scalar {
  DataType type;
  Expression value;
  bool is_by_address = false;  ///< on the host, so only for a host function
};

struct TensorMap {
  std::size_t array;
  std::vector<Expression> box;  ///< in the order of `shape`
  Expression swizzle;           ///< in bytes
  std::vector<std::int64_t> shape{};
  std::vector<std::int64_t> strides{};  ///< in elements
  bool is_by_address = false;
};

struct Struct;

using Argument = std::variant<Pointer, Scalar, TensorMap, Struct>;

struct Struct {
  std::vector<Argument> fields;
};

struct Step {
  std::string place;
  std::string source;  ///< an absolute path
  std::string kernel;  ///< with names still in its template arguments
  bool is_host_function = false;
  std::vector<Expression> grid{};  ///< this and the next two have up to three extents
  std::vector<Expression> block{};
  std::vector<Expression> cluster{};
  std::optional<Expression> shared{};
  std::vector<Argument> arguments{};
  std::vector<std::size_t> constants{};  ///< the arrays whose symbols its source has
  bool is_captured = true;               ///< A reference is not.
  /// If set, the source is Ridgeline's, and gets these in place of the spec's flags, folders and macros.
  std::optional<std::vector<std::string>> own_flags{};
};

struct Macro {
  std::string name;
  Expression value;
};

struct PythonReference {
  std::string place;
  std::string library;  ///< "numpy" or "torch"
  std::string code;
};

struct Spec {
  std::string name{};
  std::string description{};
  std::string text{};    ///< the spec file's contents
  std::string folder{};  ///< the folder of the spec file
  Scope scope{};

  std::vector<Parameter> parameters{};
  std::vector<Expression> conditions{};
  plan::Tiling preferred{};  ///< some or all of the default's values
  std::vector<arch::Feature> features{};

  std::vector<Macro> macros{};
  std::vector<std::string> include_dirs{};
  std::vector<std::string> flags{};

  std::vector<Array> arrays{};
  std::vector<Step> launches{};
  std::vector<Step> references{};
  std::optional<PythonReference> python_reference{};  ///< in place of `references`
  arch::Work work{};
  bool gives_bytes = false;  ///< If false, `work.bytes` is a guess from the buffers' sizes.

  [[nodiscard]] bool computes_reference() const { return !references.empty() || python_reference; }
  [[nodiscard]] std::vector<std::string_view> array_names() const {
    std::vector<std::string_view> names;
    for (const Array& array : arrays) names.emplace_back(array.buffer.name);
    return names;
  }
};

/// Whether `target` ends in .toml or .json.
bool is_spec_file(std::string_view target);

/// `settings` is "NAME=VALUE,...": each changes a problem's value, or pins a parameter. Throws an InputError that gives
/// the file, the line and the cause.
Spec read_spec(const std::string& path, std::string_view settings = {});

}  // namespace ridgeline::spec
