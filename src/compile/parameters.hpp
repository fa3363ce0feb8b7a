// The parameters of a user's kernel or host function, as its compiler saw them.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "compile/cubin.hpp"
#include "compile/variant.hpp"

namespace ridgeline::compile {

struct Parameter {
  /// The letters are those of kernels/spec/parameters.cuh.
  enum class Kind : char {
    unknown = '?',  ///< such as a struct
    pointer = 'p',
    integer = 'i',
    f64 = 'd',
    f32 = 'f',
    f16 = 'h',
    bf16 = 'b',
    e4m3 = '4',
    e5m2 = '5',
    stream = 's',  ///< what a cudaStream_t points to
  };

  Kind kind = Kind::unknown;
  Kind pointee = Kind::unknown;
  std::size_t bytes = 0;

  bool operator==(const Parameter&) const = default;
};

/// What follows the source of a variant that `is_from_spec`, for `parameters_of` to find.
std::string parameter_listing(const Variant& variant);

/// Without a host function's stream. Nothing if they were not listed, which needs C++11.
std::optional<std::vector<Parameter>> parameters_of(const Variant& variant, const Cubin& cubin);

}  // namespace ridgeline::compile
