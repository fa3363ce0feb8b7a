// Makes a spec's problem small enough for the emulator.
#pragma once

#include <string>

namespace ridgeline::spec {

/// Settings for `read_spec`; empty if the problem is small already, or cannot shrink. The problem's values are halved
/// together, but for those that follow from others. Each keeps its remainder by 256 or 64, and so its ragged edge or
/// lack of one.
std::string small_sizes(const std::string& path);

}  // namespace ridgeline::spec
