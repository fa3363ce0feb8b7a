// A variant's defines must hold to the end of its source. A compiler only warns of a `#define` that replaces one, and
// says nothing if an `#undef` comes first; every tiling would then be the same kernel under another name.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "compile/variant.hpp"

namespace ridgeline::compile {

/// The directive for "NAME" or "NAME=VALUE".
std::string define_line(std::string_view define);

/// What follows the source, to make the compiler warn of each define that no longer holds. `files` are the user's own.
std::string define_guards(const Variant& variant, std::span<const std::string> files);

/// Throws a CompileError that names the line, if the compiler's `log` has such a warning.
void check_defines(const Variant& variant, std::span<const std::string> files, std::string_view log);

}  // namespace ridgeline::compile
