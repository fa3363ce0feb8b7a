// The `ridgeline` command.
#pragma once

#include <span>
#include <string>

#include "targets/registry.hpp"

namespace ridgeline::cli {

/// Does what `words`, the arguments after the program's name, ask for, and returns the exit status. Results go to
/// standard output, progress and errors to standard error. `tune` runs this program again as its worker.
int execute(std::span<const std::string> words, std::span<const targets::Target> targets);

}  // namespace ridgeline::cli
