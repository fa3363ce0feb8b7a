// Whether what a spec passes fits the parameters that its kernel was compiled with.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compile/parameters.hpp"
#include "plan/buffer.hpp"

namespace ridgeline::plan {

struct Argument {
  /// A 64-bit zero may be a null pointer.
  enum class Kind : std::uint8_t { buffer, scalar, zero, tensor_map, map_address, structure };

  Kind kind = Kind::buffer;
  DataType type = DataType::uint8;  ///< the scalar's type, or that of the buffer's elements
  std::string shown;                ///< such as "i32(rows)"
  std::size_t bytes = 0;            ///< of a struct
};

struct Arguments {
  std::string place;  ///< the file and line of the launch
  std::vector<Argument> list;
};

/// What specs call that floating-point type; empty for any other kind.
std::string_view real_name(compile::Parameter::Kind kind);

/// Why they do not fit; nothing if they do. Of a struct, only the size is known.
std::optional<std::string> argument_mismatch(const Arguments& arguments, const std::string& kernel,
                                             std::span<const compile::Parameter> parameters);

}  // namespace ridgeline::plan
