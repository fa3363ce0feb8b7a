// Runs another program to its end.
#pragma once

#include <functional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::base {

/// A file without a name.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view contents = {});
  ~MemoryFile();
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] std::string contents(std::size_t start = 0) const;

 private:
  int descriptor_;
};

struct Exit {
  int status = 0;  ///< if no signal ended it
  int signal = 0;
  std::string out;
  std::string err;

  [[nodiscard]] bool succeeded() const { return status == 0 && signal == 0; }
};

struct Bounds {
  int cpu_seconds = 0;     ///< of the program, and of each that it starts, before SIGXCPU; 0 for no limit
  std::stop_token stop{};  ///< a request sends it SIGTERM
};

/// Is given the whole lines that the program has added to its standard output, from another thread while it runs.
using Watcher = std::function<void(std::string_view lines)>;

/// No shell is involved. A first word without a slash is looked up in $PATH. `settings`, as "NAME=VALUE", go on top of
/// this process's environment. Throws an Error if it cannot be started.
Exit run_process(std::vector<std::string> command, std::string_view input = {}, const Bounds& bounds = {},
                 const Watcher& watcher = {}, std::vector<std::string> settings = {});

}  // namespace ridgeline::base
