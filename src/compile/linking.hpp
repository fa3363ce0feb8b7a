// What a host function needs from outside its source, by the linker's warnings.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::compile {

/// The symbols that the linker could not resolve. The driver's are left out, since it is loaded first.
std::vector<std::string> unresolved_symbols(std::string_view log);

/// The CUDA library that a symbol belongs to, as -l names it. Empty for any other symbol.
std::string_view library_of(std::string_view symbol);

/// The refusal of a host function that needs `what`.
std::string undefined_message(std::string_view what);

}  // namespace ridgeline::compile
