// Runs a tiling under compute-sanitizer's memcheck, which also sees the stray reads that guard bands cannot.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/op.hpp"

namespace ridgeline::measure {

class Sanitizer {
 public:
  /// `command` and a tiling after it must start a program that calls `run_sanitized`. Throws an InputError unless
  /// compute-sanitizer is in $CUDA_HOME, on $PATH or in /usr/local/cuda.
  explicit Sanitizer(std::vector<std::string> command);

  /// The first error, if there is any.
  std::optional<std::string> operator()(const plan::Tiling& tiling) const;

 private:
  std::vector<std::string> command_;
};

/// The program's side: checks the tiling on buffers of their true sizes. Throws an Error if it fails.
void run_sanitized(const plan::Op& op, const plan::Tiling& tiling);

}  // namespace ridgeline::measure
