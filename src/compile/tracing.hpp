// The paths that a compiler tries to read. A list of dependencies would not do: it leaves out the files that were
// absent, and one of those that appears later shadows a header, or turns a `__has_include`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::compile {

/// Starts a traced source, so that a compiler that was not traced can be told from one that read nothing.
inline constexpr std::string_view kTraceMarker = "#if __has_include(<ridgeline-was-traced>)\n#endif\n";

/// The variables that make a program, and all that it starts, print the paths that they try on standard error.
std::vector<std::string> tracing_environment();

/// The paths in what such a program wrote there, in order. None if the marker is not among them.
std::vector<std::string> traced_paths(std::string_view standard_error);

}  // namespace ridgeline::compile
