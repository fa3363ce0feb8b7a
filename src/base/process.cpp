#include "base/process.hpp"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <system_error>
#include <thread>
#include <utility>

#include <fmt/format.h>

#include "ridgeline/error.hpp"

namespace ridgeline::base {
namespace {

[[noreturn]] void fail(std::string_view action, int cause) {
  throw Error(fmt::format("cannot {}: {}", action, std::generic_category().message(cause)));
}

/// The hard limit is for a program that ignores the signal, which leaves no core file.
void limit_cpu(pid_t child, int seconds) {
  const rlimit cpu{static_cast<rlim_t>(seconds), static_cast<rlim_t>(seconds) + 1};
  const rlimit core{0, 0};
  prlimit(child, RLIMIT_CPU, &cpu, nullptr);
  prlimit(child, RLIMIT_CORE, &core, nullptr);
}

/// Leaves the child unreaped, so that its number cannot pass to another process while it may still be signalled.
void await_end(pid_t child, const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [child] { kill(child, SIGTERM); });
  siginfo_t ignored{};
  while (waitid(P_PID, static_cast<id_t>(child), &ignored, WEXITED | WNOWAIT) < 0 && errno == EINTR) {
  }
}

void watch(const std::stop_token& stop, const MemoryFile& file, const Watcher& watcher) {
  constexpr std::chrono::milliseconds kPause{100};
  std::size_t seen = 0;
  for (bool is_last = false; !is_last;) {
    std::this_thread::sleep_for(kPause);
    is_last = stop.stop_requested();
    std::string lines = file.contents(seen);
    lines.resize(lines.rfind('\n') + 1);
    seen += lines.size();
    if (!lines.empty()) watcher(lines);
  }
}

std::vector<char*> environment_with(std::vector<std::string>& settings) {
  std::vector<char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view text = *variable;
    const std::string_view name = text.substr(0, text.find('=') + 1);
    const auto replaces_it = [&](const std::string& setting) { return setting.starts_with(name); };
    if (std::ranges::none_of(settings, replaces_it)) variables.push_back(*variable);
  }
  for (std::string& setting : settings) variables.push_back(setting.data());
  variables.push_back(nullptr);
  return variables;
}

}  // namespace

MemoryFile::MemoryFile(std::string_view contents) : descriptor_(memfd_create("ridgeline", MFD_CLOEXEC)) {
  if (descriptor() < 0 || !write_all(descriptor(), contents)) fail("make a file in memory", errno);
  lseek(descriptor(), 0, SEEK_SET);
}

std::string MemoryFile::contents(std::size_t start) const {
  std::string text;
  std::array<char, BUFSIZ> chunk{};
  for (ssize_t count = 0;
       (count = pread(descriptor(), chunk.data(), chunk.size(), static_cast<off_t>(start + text.size()))) > 0;) {
    text.append(chunk.data(), static_cast<std::size_t>(count));
  }
  return text;
}

Process::Process(std::vector<std::string> command, std::initializer_list<Redirect> redirects,
                 std::vector<std::string> settings) {
  const std::vector<char*> variables = environment_with(settings);
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [child, parent] : redirects) posix_spawn_file_actions_adddup2(&actions, parent, child);
  const int failure = posix_spawnp(&id_, command.at(0).c_str(), &actions, nullptr, arguments.data(), variables.data());
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) fail("start " + command.front(), failure);
}

Exit Process::wait(const Bounds& bounds) {
  if (id_ == 0) return {};
  if (bounds.cpu_seconds > 0) limit_cpu(id_, bounds.cpu_seconds);
  await_end(id_, bounds.stop);
  int status = 0;
  waitpid(std::exchange(id_, 0), &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 0, WIFSIGNALED(status) ? WTERMSIG(status) : 0, "", ""};
}

Exit Process::kill() {
  if (id_ != 0) ::kill(id_, SIGKILL);
  return wait();
}

// Unlike pipes, files never fill, so nobody has to read while the program runs.
std::string python_program() {
  const std::string chosen = environment("RIDGELINE_PYTHON");
  return chosen.empty() ? "python3" : chosen;
}

Exit run_process(std::vector<std::string> command, std::string_view input, const Bounds& bounds, const Watcher& watcher,
                 std::vector<std::string> settings) {
  const MemoryFile in(input);
  const MemoryFile out;
  const MemoryFile err;
  Process process(
      std::move(command),
      {{STDIN_FILENO, in.descriptor()}, {STDOUT_FILENO, out.descriptor()}, {STDERR_FILENO, err.descriptor()}},
      std::move(settings));
  const std::jthread watching = watcher ? std::jthread(watch, std::cref(out), std::cref(watcher)) : std::jthread();
  Exit exit = process.wait(bounds);
  exit.out = out.contents();
  exit.err = err.contents();
  return exit;
}

}  // namespace ridgeline::base
