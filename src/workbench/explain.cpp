#include "workbench/explain.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/text.hpp"
#include "explain/call.hpp"
#include "gpu/captured_kernels.hpp"
#include "gpu/device.hpp"
#include "measure/ncu.hpp"
#include "measure/profiled_call.hpp"
#include "measure/sampling.hpp"
#include "measure/timeline.hpp"
#include "measure/worker.hpp"
#include "workbench/roofs.hpp"

namespace ridgeline::workbench {
namespace {

using explain::Kernel;

constexpr std::size_t kMaxProfileMebibytes = 1024;

/// Source lines are worth finding only for a kernel that could be faster.
bool wants_lines(const Kernel& kernel) {
  return !kernel.diagnosis.at_roof && kernel.diagnosis.bottleneck != explain::Bottleneck::launch;
}

std::vector<Kernel> diagnose_report(const measure::NcuReport& report, std::string_view origin) {
  constexpr int kMostWithLines = 5;  // Each costs a run of ncu.
  std::vector<Kernel> kernels = explain::diagnose_profile(explain::read_profile(report.raw_page(), origin));
  int asked = 0;
  for (Kernel& kernel : kernels) {
    if (wants_lines(kernel) && ++asked <= kMostWithLines)
      kernel.stall = explain::top_stall(explain::read_source_page(report.source_page(kernel.typical.id)));
  }
  return kernels;
}

/// A search has already tried each hint that the tilings vary.
std::optional<std::vector<std::string>> hints_left(const plan::Op& op, const Choice& choice,
                                                   const plan::Launch& launch) {
  if (!launch.tile_hints) return std::nullopt;
  const std::vector<plan::Tiling> searched =
      choice.origin == Origin::tuned ? op.tilings() : std::vector<plan::Tiling>{};
  std::vector<std::string> left;
  for (const auto& [name, advice] : *launch.tile_hints) {
    const auto differs = [&, &name = name](const plan::Tiling& other) {
      return other.find(name) != choice.tiling.find(name);
    };
    if (std::ranges::none_of(searched, differs)) left.push_back(advice);
  }
  return left;
}

explain::Call call_of(const plan::Op& op, const RunResult& run, const plan::Plan& plan) {
  const Subject& subject = run.plan.subject;
  explain::Call call{subject.card, subject.work, op.buffers(), {}, {}};
  if (run.timing) call.time_us = run.timing->median_us;
  Builds builds(*subject.card.architecture);
  builds.compile({&plan, 1}, [](const std::string&) {});
  for (const plan::Launch& launch : plan.launches) {
    call.launches.push_back({.name = launch.variant.kernel,
                             .blocks = launch.shape.grid.count(),
                             .has_loaders = launch.has_loaders,
                             .is_foreign = launch.foreign != nullptr,
                             .tile_hints = hints_left(op, run.plan.choice.value(), launch)});
    if (const auto resources = launch.variant.is_host_function ? std::nullopt : builds.resources(launch)) {
      call.launches.back().block = resources->block;
      call.launches.back().report = resources->report;
    }
  }
  return call;
}

/// Only a capture shows which kernels a host function launches, and their shapes.
void find_launches(const plan::Op& op, const plan::Plan& plan, explain::Call& call) {
  const plan::Prepared prepared = plan::prepare(plan);
  const measure::ProfiledCall profiled(op, prepared);
  const std::vector<gpu::CapturedKernel> kernels =
      gpu::captured_kernels(profiled.stream(), [&] { profiled.enqueue(); });
  call.launches.clear();
  for (const auto& [name, blocks, block, stack_bytes] : kernels) {
    call.launches.push_back({.name = name,
                             .blocks = blocks,
                             .block = block,
                             .report = {.stack_bytes = stack_bytes, .hides_spills = true},
                             .is_foreign = true});
  }
}

std::vector<explain::Counted> count(const plan::Op& op, const plan::Plan& plan) {
  const plan::Prepared prepared = plan::prepare(plan);
  const measure::ProfiledCall profiled(op, prepared);
  return measure::collect_counters(explain::wanted_metrics(), profiled.replay());
}

/// The sampler would compile its kernels one after another, and in silence, which for a large source looks like a hang.
void compile_with_line_numbers(plan::Plan plan, const arch::Card& card, const Log& log) {
  std::erase_if(plan.launches,
                [](const plan::Launch& launch) { return launch.foreign || launch.variant.is_host_function; });
  for (plan::Launch& launch : plan.launches) launch.variant = measure::with_line_numbers(std::move(launch.variant));
  Builds(*card.architecture).compile({&plan, 1}, log);
}

std::string text_of_line(const std::string& file, int line) {
  const std::string contents = base::read_file(file).value_or("");
  std::string_view rest = contents;
  while (--line > 0 && !rest.empty()) base::take_until(rest, '\n');
  return std::string(base::trim(base::take_until(rest, '\n')));
}

void add_lines(std::vector<Kernel>& kernels, const nlohmann::json& stalls) {
  std::map<std::string, std::vector<explain::StallSamples>, std::less<>> by_kernel;
  for (const nlohmann::json& stall : stalls) {
    by_kernel[stall.at("kernel").get<std::string>()].push_back(
        {.reason = stall.at("reason"), .file = stall.at("file"), .line = stall.at("line"), .count = stall.at("count")});
  }
  for (Kernel& kernel : kernels) {
    if (wants_lines(kernel)) kernel.stall = explain::top_stall(by_kernel[kernel.typical.name]);
    if (!kernel.stall) continue;
    for (explain::SourceLine& line : kernel.stall->lines) line.text = text_of_line(line.file, line.line);
  }
}

}  // namespace

ExplainResult explain_file(const std::string& path) {
  const std::string origin = base::in_quotes(path);
  if (measure::is_ncu_report(path)) return {path, diagnose_report(measure::NcuReport::open(path), origin)};
  return {path,
          explain::diagnose_profile(explain::read_profile(base::read_text_file(path, kMaxProfileMebibytes), origin))};
}

ExplainResult explain_command(std::span<const std::string> command, const std::string& kernels, const Log& log) {
  return {fmt::format("{}", fmt::join(command, " ")),
          diagnose_report(measure::NcuReport::profile(command, kernels, log), "ncu's report")};
}

std::optional<TraceResult> explain_trace(const std::string& path) {
  const bool is_packed = base::lowercase(path).ends_with(".gz");
  if (!is_packed && !base::lowercase(path).ends_with(".json")) return std::nullopt;
  const std::string text = (is_packed ? base::read_gzip_file : base::read_text_file)(path, kMaxProfileMebibytes);
  if (explain::is_trace(text)) return TraceResult{path, explain::read_trace(text, base::in_quotes(path))};
  if (is_packed)
    throw InputError(base::in_quotes(path) + " is not a trace from PyTorch's profiler; unpack any other file first.");
  return std::nullopt;
}

OpExplanation explain_op(const plan::Op& op, const ExplainOptions& options, const Log& log) {
  // The time comes first, before CUPTI is in the process.
  OpExplanation result{.run = run_op(op, options.run, log)};
  const PlanResult& planned = result.run.plan;
  if (!planned.choice || result.run.status == Status::wrong) return result;
  const PlannedTiling& chosen = *std::ranges::find(planned.tilings, planned.choice->tiling, &PlannedTiling::tiling);
  if (!chosen.plan) return result;
  result.probed = stored_roofs(planned.subject.card);

  if (result.run.timing && options.wants_timeline) {
    log("recording a timeline");
    try {
      result.timeline = measure::record_timeline(op, *chosen.plan);
    } catch (const Error& error) {
      result.no_timeline = error.what();
    }
  }

  std::vector<explain::Counted> counted;
  if (result.run.timing) {
    log("collecting counters");
    try {
      counted = count(op, *chosen.plan);
    } catch (const Error& error) {
      result.no_counters = error.what();
    }
  }
  result.counted = !counted.empty();
  if (!result.counted && chosen.plan->launches.empty()) return result;
  explain::Call call = call_of(op, result.run, *chosen.plan);
  const auto is_on_host = [](const plan::Launch& launch) { return launch.variant.is_host_function; };
  try {
    if (result.run.timing && std::ranges::any_of(chosen.plan->launches, is_on_host))
      find_launches(op, *chosen.plan, call);
  } catch (const Error& error) {
    log(fmt::format("warning: the kernels of a host function are not known: {}", error.what()));
  }
  result.kernels = explain::diagnose_call(call, counted);

  if (result.counted && !options.sampler.empty() && wants_lines(result.kernels.front())) {
    constexpr std::chrono::seconds kTimeLimit{120};
    log("sampling stalls");
    try {
      compile_with_line_numbers(*chosen.plan, planned.subject.card, log);
      add_lines(result.kernels, measure::Worker(options.sampler).ask(chosen.tiling.to_string(), kTimeLimit));
    } catch (const Error& error) {
      log(fmt::format("warning: there are no source lines: {}", error.what()));
    }
  }
  return result;
}

void serve_stalls(const plan::Op& op) {
  measure::serve([&op](const nlohmann::json& request) {
    const plan::Tiling tiling = plan::Tiling::parse(request.get<std::string>());
    const arch::Card& card = gpu::current_device().card;
    if (const auto failure = op.foreign() != nullptr ? op.foreign()->build(tiling, card) : std::nullopt)
      throw Error(failure->reason);
    const plan::Plan plan = op.plan(tiling, card);
    nlohmann::json stalls = nlohmann::json::array();
    for (const auto& [kernel, reason, place, count] : measure::sample_stalls(op, plan)) {
      stalls.push_back(
          {{"kernel", kernel}, {"reason", reason}, {"file", place.file}, {"line", place.line}, {"count", count}});
    }
    return stalls;
  });
}

}  // namespace ridgeline::workbench
