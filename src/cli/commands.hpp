// The `ridgeline` command.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cli/arguments.hpp"
#include "targets/registry.hpp"

namespace ridgeline::cli {

/// The program in which a command runs.
struct Host {
  std::vector<std::string> program{"/proc/self/exe"};  ///< starts it again
  /// Reads a .py target. Without it, such a target hands the whole command over to Python.
  std::function<std::unique_ptr<plan::Op>(const Arguments& arguments)> read_python{};
};

/// Does what `words`, the arguments after the program's name, ask for, and returns the exit status. Results go to
/// standard output, progress and errors to standard error. `tune` runs this program again as its worker.
int execute(std::span<const std::string> words, std::span<const targets::Target> targets, const Host& host = {});

}  // namespace ridgeline::cli
