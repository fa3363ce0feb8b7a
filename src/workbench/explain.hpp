// explain: the verdict on each kernel of a profile, or of an op.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "explain/diagnosis.hpp"
#include "explain/timeline.hpp"
#include "explain/trace.hpp"
#include "measure/probe.hpp"
#include "workbench/run.hpp"

namespace ridgeline::workbench {

struct ExplainResult {
  std::string source;                    ///< the file, or the command
  std::vector<explain::Kernel> kernels;  ///< at least one
};

/// Needs no GPU. Throws an InputError if the file is not a profile.
ExplainResult explain_file(const std::string& path);

/// Profiles `command`, which has at least one word, with ncu. If `kernels` is not empty, only those whose names match
/// it.
ExplainResult explain_command(std::span<const std::string> command, const std::string& kernels, const Log& log);

struct TraceResult {
  std::string source;
  explain::Trace trace;
};

/// Nothing unless the file is a trace from PyTorch's profiler, named .json or .gz. Needs no GPU.
std::optional<TraceResult> explain_trace(const std::string& path);

struct ExplainOptions {
  RunOptions run{};
  /// A program that calls `serve_stalls` on the same op. Without one, no source lines are looked for.
  std::vector<std::string> sampler{};
  bool wants_timeline = false;
};

/// The only time in it is the run's: those in the kernels' counters are the profiler's.
struct OpExplanation {
  RunResult run;
  std::vector<explain::Kernel> kernels{};  ///< none if the op is wrong or has no tiling
  bool counted = false;
  std::string no_counters{};  ///< why an op that ran has none, and how to get them
  std::optional<measure::Roofs> probed{};
  std::vector<explain::LaunchTimeline> timeline{};
  std::string no_timeline{};  ///< why an op that ran has none, though it was asked for
};

/// Checks and times the op as `run_op` does, and then counts. Without a GPU it gives what the compiler knows.
OpExplanation explain_op(const plan::Op& op, const ExplainOptions& options, const Log& log);

/// In the sampler's process, so that its failure costs only the source lines.
void serve_stalls(const plan::Op& op);

}  // namespace ridgeline::workbench
