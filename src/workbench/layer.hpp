// plan, run and explain for a whole layer, part by part.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "targets/layer.hpp"
#include "workbench/explain.hpp"

namespace ridgeline::workbench {

struct LayerPartResult {
  std::string name;
  std::string problem;
  Subject subject;
  std::optional<double> time_us{};
  std::optional<explain::Diagnosis> diagnosis{};  ///< of its longest kernel
};

struct LayerResult {
  std::string description;
  arch::Card card;
  Status status = Status::ok;
  std::string reason{};  ///< why it was skipped or wrong, or has no counters
  std::vector<LayerPartResult> parts{};

  [[nodiscard]] double floor_us() const;
  /// Nothing unless all parts were timed.
  [[nodiscard]] std::optional<double> time_us() const;
};

/// Needs no GPU, and compiles nothing.
LayerResult plan_layer(const targets::Layer& layer, const arch::Card& card);

/// Checks and times each part alone, as `run_op` does. With `explains` it reads their counters too.
LayerResult run_layer(const targets::Layer& layer, const RunOptions& options, bool explains, const Log& log);

}  // namespace ridgeline::workbench
