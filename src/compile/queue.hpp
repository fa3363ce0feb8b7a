// Compiles in the background what will probably be asked for.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <span>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "compile/compiler.hpp"

namespace ridgeline::compile {

/// Its compilers have a low priority, so that they do not delay a process that is feeding the GPU. It serves one
/// thread.
class Queue {
 public:
  /// Must not throw, and should return soon once it is asked to stop.
  using Compiler = std::function<Outcome(const Variant& variant, const std::stop_token& stop)>;

  Queue(Compiler compiler, std::size_t jobs);
  /// Stops what is still being compiled.
  ~Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  /// `variants`, likeliest first, take the place of those that have not been started.
  void expect(std::span<const Variant> variants);
  /// Waits for the outcome, and forgets it. If `variant` was not expected in time, the newest job is stopped to make
  /// room.
  Outcome take(const Variant& variant);

 private:
  struct Job {
    Variant variant;
    std::stop_source stop{};
  };

  void work(const std::stop_token& closing);
  [[nodiscard]] bool is_started(const Variant& variant) const;

  Compiler compiler_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Variant> waiting_;
  std::list<Job> running_;  ///< oldest first
  std::map<std::string, Outcome> finished_;
  std::vector<std::jthread> workers_;  ///< last, so that they end first
};

}  // namespace ridgeline::compile
