// Reads C++ without compiling it.
#pragma once

#include <string>
#include <string_view>

namespace ridgeline::compile {

bool is_in_name(char letter);

/// Comments, the contents of literals and a byte-order mark become spaces. All else keeps its place and its line.
std::string code_only(std::string_view text);

/// Removes and returns a line, with those that a backslash joins to it.
std::string_view take_logical_line(std::string_view& text);

}  // namespace ridgeline::compile
