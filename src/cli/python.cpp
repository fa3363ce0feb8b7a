#include "cli/python.hpp"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <vector>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/process.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::cli {

void become_python(std::span<const std::string> words) {
  // A wheel has the command inside the package, and a build folder has it beside python/.
  const std::filesystem::path root = base::resource_folder().parent_path().parent_path();
  std::filesystem::path script = root / "_target" / "__main__.py";
  if (!exists(script)) script = root / "python" / "ridgeline" / "_target" / "__main__.py";
  if (!exists(script)) throw InputError("a .py target needs Ridgeline's Python package; install the wheel.");

  std::vector<std::string> command{base::python_program(), script};
  command.insert(command.end(), words.begin(), words.end());
  std::vector<char*> pointers;
  pointers.reserve(command.size() + 1);
  for (std::string& word : command) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  execvp(pointers.front(), pointers.data());
  throw InputError(fmt::format("cannot start {}: {}; set RIDGELINE_PYTHON to a Python that has PyTorch.",
                               command.front(), std::generic_category().message(errno)));
}

}  // namespace ridgeline::cli
