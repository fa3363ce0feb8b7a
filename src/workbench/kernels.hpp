// The kernels of each tiling of a search, for an op and the others of its class. Needs no GPU.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compile/queue.hpp"
#include "workbench/builds.hpp"
#include "workbench/journal.hpp"

namespace ridgeline::workbench {

class Kernels {
 public:
  /// `op` and `card` must outlive it.
  Kernels(const plan::Op& op, const arch::Card& card);

  /// Compiles these in the background, in order, in place of those that were expected before.
  void expect(std::span<const plan::Tiling> tilings);
  /// Ends the work in the background, until more is expected.
  void stop_compiling();

  /// Waits for the tiling's kernels. The trial has failed already if they cannot be launched.
  Trial build(const plan::Tiling& tiling);

  /// Of the first launch of a tiling that has been built, if it is a kernel.
  [[nodiscard]] std::optional<Resources> resources(const plan::Tiling& tiling) const;

  /// Changes with the tiling's launches, and with the source and the compiler of its kernels.
  [[nodiscard]] std::string key_of(const plan::Tiling& tiling) const;
  /// Stores a tiling that has been built, with its cubins, and returns the winner's file. Throws an Error if it
  /// cannot.
  std::string save(const plan::Tiling& tiling, const std::string& problem_class, plan::Store& store) const;

 private:
  /// One for each problem that accepts the tiling.
  [[nodiscard]] std::vector<plan::Plan> plans(const plan::Tiling& tiling) const;
  /// Those that have not been tried, and that the store does not have.
  std::vector<compile::Variant> missing(const plan::Tiling& tiling);
  compile::Queue& queue();

  const plan::Op& op_;
  const arch::Card& card_;
  std::vector<std::unique_ptr<plan::Op>> others_of_class_;
  Builds builds_;
  std::map<std::string, std::string> unlisted_sources_;  ///< of each tiling, when it was first built
  std::optional<compile::Queue> queue_;
};

}  // namespace ridgeline::workbench
