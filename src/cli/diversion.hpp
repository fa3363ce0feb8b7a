// Keeps what a user's kernel or launcher prints out of a command's result.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "base/files.hpp"

namespace ridgeline::cli {

/// While it lives, standard output goes to standard error.
class Diversion {
 public:
  Diversion() { send_output_to(STDERR_FILENO); }
  ~Diversion() { send_output_to(output_.get()); }
  Diversion(const Diversion&) = delete;
  Diversion& operator=(const Diversion&) = delete;

 private:
  void send_output_to(int descriptor) const {
    std::fflush(stdout);
    if (output_.get() >= 0) dup2(descriptor, STDOUT_FILENO);
  }

  base::Descriptor output_{fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)};
};

template <class Work>
auto diverted(const Work& work) {
  const Diversion diversion;
  return work();
}

}  // namespace ridgeline::cli
