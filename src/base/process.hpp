// Starts other programs.
#pragma once

#include <sys/types.h>

#include <functional>
#include <initializer_list>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"

namespace ridgeline::base {

/// A file without a name.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view contents = {});

  [[nodiscard]] int descriptor() const { return descriptor_.get(); }
  [[nodiscard]] std::string contents(std::size_t start = 0) const;

 private:
  Descriptor descriptor_;
};

struct Exit {
  int status = 0;  ///< 0 if a signal ended the program
  int signal = 0;
  std::string out;
  std::string err;

  [[nodiscard]] bool succeeded() const { return status == 0 && signal == 0; }
};

struct Bounds {
  int cpu_seconds = 0;     ///< Past this, the program and each of its children get SIGXCPU. 0 means no limit.
  std::stop_token stop{};  ///< A stop request sends the program SIGTERM.
};

/// A running program. It is killed if it outlives this object.
class Process {
 public:
  /// The child's descriptor `child` becomes a copy of this process's descriptor `parent`.
  struct Redirect {
    int child;
    int parent;
  };

  /// No shell is involved. A first word without a slash is looked up in $PATH. `settings`, as "NAME=VALUE", go on top
  /// of this process's environment. Throws an Error if the program cannot be started.
  Process(std::vector<std::string> command, std::initializer_list<Redirect> redirects,
          std::vector<std::string> settings = {});
  ~Process() { kill(); }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  /// Waits for the program to end, and returns its status or signal.
  Exit wait(const Bounds& bounds = {});
  /// Kills the program if it still runs, and returns how it ended.
  Exit kill();

 private:
  pid_t id_ = 0;
};

/// $RIDGELINE_PYTHON, else python3.
std::string python_program();

/// Receives the whole lines that the program has added to its standard output, on another thread while it runs.
using Watcher = std::function<void(std::string_view lines)>;

/// Runs a `Process` to its end, and collects its output.
Exit run_process(std::vector<std::string> command, std::string_view input = {}, const Bounds& bounds = {},
                 const Watcher& watcher = {}, std::vector<std::string> settings = {});

}  // namespace ridgeline::base
