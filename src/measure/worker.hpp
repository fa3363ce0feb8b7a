// A child process that answers requests, so that a fault or a hang costs the child and not the caller.
#pragma once

#include <chrono>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "base/process.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::measure {

class TimeLimitError : public Error {
 public:
  using Error::Error;
};

class WrongResultError : public Error {
 public:
  using Error::Error;
};

/// A kernel or its host function crashed, and would crash again.
class FaultError : public Error {
 public:
  using Error::Error;
};

/// A request is one line of JSON, and so is its reply, which holds a "result" or else an "error" and its "kind". The
/// child's standard output goes to standard error.
class Worker {
 public:
  /// Runs `command`, a program that calls `serve`.
  explicit Worker(std::vector<std::string> command);

  /// Returns the child's result, or throws what the child threw. Throws a TimeLimitError past `limit`, a FaultError if
  /// the child crashes, and an Error if it ends in another way. After those three the worker is of no more use.
  nlohmann::json ask(const nlohmann::json& request, std::optional<std::chrono::seconds> limit = std::nullopt);

 private:
  base::Descriptor socket_;
  std::optional<base::Process> child_;
};

/// In the child: replies to each request until the parent is gone. The child never outlives the thread that made it.
void serve(const std::function<nlohmann::json(const nlohmann::json& request)>& answer);

}  // namespace ridgeline::measure
