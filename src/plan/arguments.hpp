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
  enum class Kind : std::uint8_t { buffer, scalar, zero, tensor_map };  ///< a 64-bit zero may be a null pointer

  Kind kind = Kind::buffer;
  DataType type = DataType::uint8;  ///< the scalar's type, or that of the buffer's elements
  std::string shown;                ///< such as "i32(rows)"
};

struct Arguments {
  std::string place;  ///< the file and line of the launch
  std::vector<Argument> list;
};

/// Why they do not fit; nothing if they do. Of a struct, only the size is known.
std::optional<std::string> argument_mismatch(const Arguments& arguments, const std::string& kernel,
                                             std::span<const compile::Parameter> parameters);

}  // namespace ridgeline::plan
