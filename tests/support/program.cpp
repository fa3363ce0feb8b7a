#include "support/program.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/process.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::testing {

nlohmann::json Finished::json() const { return nlohmann::json::parse(out); }

std::string program_path(std::string_view program) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / program;
}

Finished run_program(std::string_view program, std::string_view arguments) {
  const TemporaryFolder folder;
  const std::string script = fmt::format(R"(exec "$0" {} >"$1/out" 2>"$1/err")", arguments);
  const base::Exit exit = base::Process({"/bin/sh", "-c", script, program_path(program), folder.path()}, {}).wait();
  return {exit.signal == 0 ? exit.status : -exit.signal, base::read_file(folder.path() / "out").value_or(""),
          base::read_file(folder.path() / "err").value_or("")};
}

}  // namespace ridgeline::testing
