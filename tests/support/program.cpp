#include "support/program.hpp"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::testing {

nlohmann::json Finished::json() const { return nlohmann::json::parse(out); }

std::string program_path(std::string_view program) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / program;
}

Finished run_program(std::string_view program, std::string_view arguments) {
  const TemporaryFolder folder;
  std::array<std::string, 5> words = {"/bin/sh", "-c", fmt::format(R"(exec "$0" {} >"$1/out" 2>"$1/err")", arguments),
                                      program_path(program), folder.path()};
  const std::array<char*, 6> pointers = {words[0].data(), words[1].data(), words[2].data(),
                                         words[3].data(), words[4].data(), nullptr};
  pid_t child = 0;
  int status = 0;
  if (posix_spawn(&child, pointers[0], nullptr, nullptr, pointers.data(), environ) != 0 ||
      waitpid(child, &status, 0) != child) {
    throw Error("cannot run " + words[3]);
  }
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
          base::read_file(folder.path() / "out").value_or(""), base::read_file(folder.path() / "err").value_or("")};
}

}  // namespace ridgeline::testing
