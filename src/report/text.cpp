#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "plan/literal.hpp"
#include "report/format.hpp"
#include "report/report.hpp"
#include "workbench/roofs.hpp"

namespace ridgeline::report {
namespace {

using workbench::PlannedTiling;
using workbench::Status;
using workbench::Trial;

constexpr double kPercent = 100;

std::string line(std::string_view label, std::string_view text) { return fmt::format("  {:<9} {}\n", label, text); }

std::string count(std::size_t number, std::string_view noun) {
  return base::counted(static_cast<std::int64_t>(number), noun);
}

std::string heading(const workbench::Subject& subject) {
  return fmt::format("{}  {}        {}\n", subject.op, subject.problem, subject.card.full_name) +
         (subject.has_reference
              ? ""
              : line("note", "there is no reference: tilings are held to the default's outputs, which may be wrong"));
}

std::string roofline_lines(const workbench::Subject& subject) {
  const arch::Roofline& roofline = subject.roofline;
  if (!subject.work.knows_flops) {
    return line("floor", fmt::format("{} for the bytes alone, by {}", duration(roofline.floor_us),
                                     arch::to_string(subject.card.source))) +
           line("work", scaled(subject.work.bytes, "B") +
                            ", and FLOPs that are unknown: a spec's [work] or a file's work() gives them");
  }
  return line("floor", fmt::format("{}, {}-bound, by {}", duration(roofline.floor_us), arch::to_string(roofline.bound),
                                   arch::to_string(subject.card.source))) +
         line("work", fmt::format("{} over {}: {:.2f} FLOPs per byte, and the ridge is at {:.0f}",
                                  scaled(subject.work.flops, "FLOP"), scaled(subject.work.bytes, "B"),
                                  roofline.intensity, roofline.ridge));
}

std::string flaws(const PlannedTiling& planned) {
  return planned.report ? fmt::format("{}", fmt::join(compile::flaws(*planned.report), ", ")) : "";
}

std::string choice_lines(const workbench::PlanResult& result) {
  if (!result.choice) {
    return {};
  }
  const PlannedTiling& chosen = *std::ranges::find(result.tilings, result.choice->tiling, &PlannedTiling::tiling);
  std::string text =
      line("tiling", fmt::format("{} ({})", chosen.tiling.empty() ? "the only one" : chosen.tiling.to_string(),
                                 to_string(result.choice->origin)));
  if (chosen.refusal) text += line("refused", *chosen.refusal);
  for (const std::string& error : chosen.more_errors) text += line("", error);
  if (chosen.resources && chosen.plan) {
    const auto& [block, occupancy, report] = *chosen.resources;
    text += line("", fmt::format("{} of {} threads, {} per SM; {} registers, {} shared, {} of workspace",
                                 count(chosen.plan->launches.front().shape.grid.count(), "block"), block.threads,
                                 occupancy.blocks_per_sm, block.registers, binary_size(block.shared_bytes),
                                 binary_size(chosen.plan->workspace_bytes)));
  } else if (chosen.report) {
    text += line("", fmt::format("a host function; its largest kernel has {} registers and {} of static shared memory",
                                 chosen.report->registers, binary_size(chosen.report->static_shared_bytes)));
  }
  return flaws(chosen).empty() ? text : text + line("flaws", flaws(chosen));
}

Row tiling_row(const PlannedTiling& planned, const plan::Tiling& names) {
  Row row;
  for (const plan::Tiling::Entry& parameter : names.entries()) {
    const auto value = planned.tiling.find(parameter.name);
    row.push_back(value ? plan::spelling(*value) : "-");
  }
  row.emplace_back("|");
  if (planned.refusal) {
    row.push_back("refused: " + *planned.refusal);
  } else if (planned.resources) {
    const auto& [block, occupancy, report] = *planned.resources;
    row.insert(row.end(),
               {std::to_string(block.threads), binary_size(block.shared_bytes), std::to_string(block.registers),
                fmt::format("{} ({})", occupancy.blocks_per_sm, arch::to_string(occupancy.limiter)), flaws(planned)});
  } else if (planned.report) {
    row.insert(row.end(), {"-", "-", std::to_string(planned.report->registers), "-", flaws(planned)});
  } else if (planned.plan && !planned.plan->launches.empty() &&
             !planned.plan->launches.front().variant.is_host_function) {
    const gpu::LaunchShape& shape = planned.plan->launches.front().shape;
    row.insert(row.end(), {std::to_string(shape.block.count()), binary_size(shape.shared_bytes), "not compiled"});
  } else if (!planned.plan) {
    row.insert(row.end(), {"-", "-", "not compiled"});
  }
  return row;
}

std::string tiling_table(const workbench::PlanResult& result) {
  constexpr std::size_t kMaxRows = 200;
  const std::vector<PlannedTiling>& tilings = result.tilings;
  std::string text =
      line("valid", fmt::format("{} of {}", base::grouped(static_cast<std::int64_t>(result.valid_tilings)),
                                count(result.all_tilings, "tiling")));
  if (tilings.empty()) {
    return text;
  }
  const PlannedTiling& first = tilings.front();
  if (first.refusal && std::ranges::count(tilings, first.refusal, &PlannedTiling::refusal) == std::ssize(tilings)) {
    return result.choice ? text : text + line("refused", *first.refusal);  // The choice has given the reason.
  }
  std::vector<Row> rows(1);
  for (const plan::Tiling::Entry& parameter : first.tiling.entries()) {
    rows.front().push_back(parameter.name);
  }
  rows.front().insert(rows.front().end(), {"|", "threads", "shared", "registers", "blocks per SM (limit)", ""});
  for (const PlannedTiling& planned : std::span(tilings).first(std::min(kMaxRows, tilings.size()))) {
    rows.push_back(tiling_row(planned, first.tiling));
  }
  return text + '\n' + table(rows) + (tilings.size() > kMaxRows ? line("...", "--json lists more") : "");
}

std::string speed_line(const workbench::Subject& subject, double time_us) {
  constexpr double kNearFloor = 0.85;
  const arch::Roofline& roofline = subject.roofline;
  const double seconds = time_us / arch::kMicrosecondsPerSecond;
  const std::string rate = roofline.bound == arch::Bound::memory ? scaled(subject.work.bytes / seconds, "B/s")
                                                                 : scaled(subject.work.flops / seconds, "FLOP/s");
  const double share = roofline.floor_us / time_us;
  if (!subject.work.knows_flops) {
    return line(duration(time_us), fmt::format("{}, {:.0f}% of the floor of the bytes alone ({}); FLOPs are unknown",
                                               rate, kPercent * share, duration(roofline.floor_us)));
  }
  return line(duration(time_us), fmt::format("{}, {:.0f}% of the floor ({}): {}-bound, {}", rate, kPercent * share,
                                             duration(roofline.floor_us), arch::to_string(roofline.bound),
                                             share >= kNearFloor ? "little left to gain"
                                                                 : fmt::format("at most {:.2f}x to gain", 1 / share)));
}

std::string status_line(Status status, const std::string& reason, std::string_view skipped) {
  if (status == Status::skipped) {
    return line("skipped", fmt::format("{}: {}", skipped, reason));
  }
  return status == Status::ok ? "" : line(status == Status::wrong ? "WRONG" : "refused", reason);
}

std::string winner_lines(const workbench::TuneResult& result) {
  const Trial& winner = result.finalists.front();
  const auto usual = std::ranges::find(result.finalists, result.default_tiling, &Trial::tiling);
  std::string gain = "the default failed";
  if (usual == result.finalists.begin()) {
    gain = "the default";
  } else if (usual != result.finalists.end() && usual->failure.empty()) {
    gain = fmt::format("{:.2f}x the default's speed over {}", usual->score_us() / winner.score_us(),
                       count(result.problems.size(), "problem"));
  }
  return line("best", fmt::format("{} ({})", winner.tiling.to_string(), gain)) +
         line("checked", "against the " + result.checked_against) +
         speed_line(result.subject, winner.times_us.front()) +
         line("stored",
              result.stored_in.empty() ? "no" : fmt::format("for {} in {}", result.problem_class, result.stored_in));
}

std::string finalist_table(const workbench::TuneResult& result) {
  std::vector<Row> rows = {{"finalist", "mean", "on each problem"}};
  for (const Trial& trial : result.finalists) {
    Row times(trial.times_us.size());
    std::ranges::transform(trial.times_us, times.begin(), duration);
    if (trial.failure.empty()) {
      rows.push_back({trial.tiling.to_string(), duration(trial.score_us()), fmt::format("{}", fmt::join(times, ", "))});
    }
  }
  return rows.size() > 1 ? '\n' + table(rows) : "";
}

std::vector<Row> failure_rows(const workbench::TuneResult& result) {
  std::vector<Row> rows;
  for (const std::vector<Trial>* trials : {&result.trials, &result.finalists}) {
    for (const Trial& trial : *trials) {
      if (!trial.failure.empty()) {
        rows.push_back({trial.tiling.to_string(), trial.failure});
      }
    }
  }
  return rows;
}

std::string probe_lines(const arch::Card& card) {
  const std::optional<measure::Roofs> roofs = workbench::stored_roofs(card);
  if (!roofs) return fmt::format("\n`ridgeline devices --probe` measures the roofs of this {}\n", card.full_name);
  const bool has_tensor = roofs->tensor_16_flops > 0;
  return fmt::format("\nProbed roofs of this {}\n", card.full_name) + line("DRAM", scaled(roofs->dram_bytes, "B/s")) +
         line("L2", scaled(roofs->l2_bytes, "B/s")) + line("shared", scaled(roofs->shared_bytes, "B/s")) +
         line("fp32", scaled(roofs->fp32_flops, "FLOP/s")) +
         line("tensor", has_tensor ? scaled(roofs->tensor_16_flops, "FLOP/s") + " in bf16" : "no probe for this card") +
         line("launch", duration(roofs->launch_us));
}

Row card_row(std::string name, const arch::Card& listed) {
  const arch::Card card = workbench::with_stored_roofs(listed);
  std::vector<std::string_view> features;
  for (const arch::Feature feature : arch::all_features()) {
    if (card.architecture->has(feature)) {
      features.push_back(arch::to_string(feature));
    }
  }
  return {std::move(name),
          card.full_name,
          card.architecture->name(),
          std::to_string(card.sm_count),
          scaled(card.attainable.memory_bytes, "B/s"),
          scaled(card.attainable.tensor_16, "FLOP/s"),
          std::string(arch::to_string(card.source)),
          fmt::format("{}", fmt::join(features, " "))};
}

}  // namespace

std::string to_text(const workbench::PlanResult& result) {
  return heading(result.subject) + roofline_lines(result.subject) + choice_lines(result) + tiling_table(result);
}

std::string to_text(const workbench::CheckResult& result) {
  std::string text = heading(result.plan.subject);
  if (result.status == Status::ok) {
    text += line("passed",
                 fmt::format("no race, bad address or deadlock in {}", base::counted(result.schedules, "schedule")));
    if (result.error)
      text += line("checked",
                   fmt::format("relative error {} against the {}", scientific(*result.error), result.checked_against));
  }
  std::string_view label = result.status == Status::wrong ? "WRONG" : "skipped";
  for (std::string_view rest = result.reason; !rest.empty(); label = "")
    text += line(label, base::trim(base::take_until(rest, '\n')));
  return text + choice_lines(result.plan);
}

std::string to_text(const workbench::RunResult& result) {
  const workbench::Subject& subject = result.plan.subject;
  if (!result.timing) {
    return heading(subject) + status_line(result.status, result.reason, "checking and timing") +
           roofline_lines(subject) + choice_lines(result.plan);
  }
  return heading(subject) +
         (result.error ? line("checked", fmt::format("relative error {} against the {}", scientific(*result.error),
                                                     result.checked_against))
                       : line("unchecked", "the result may be wrong")) +
         speed_line(subject, result.timing->median_us) +
         (result.reference_us ? line("reference", fmt::format("{}, so the kernel runs at {:.2f}x its speed",
                                                              duration(*result.reference_us),
                                                              *result.reference_us / result.timing->median_us))
                              : "") +
         line("rounds", fmt::format("{} to {}, on {} copies of the buffers: {}", duration(result.timing->min_us),
                                    duration(result.timing->max_us), result.copies.count,
                                    result.copies.cold ? "L2 is cold" : "too little to be sure that L2 is cold")) +
         choice_lines(result.plan);
}

std::string to_text(const workbench::TuneResult& result) {
  std::string text =
      heading(result.subject) +
      (result.status == Status::ok ? winner_lines(result) : status_line(result.status, result.reason, "tuning"));
  if (result.trials.empty()) {
    return text;
  }
  std::vector<Row> failures = failure_rows(result);
  text += line("tried", fmt::format("{} of {}; {} failed", result.trials.size(),
                                    count(result.valid_tilings, "valid tiling"), failures.size()));
  if (result.resumed > 0) text += line("resumed", count(result.resumed, "measurement") + " of an earlier search");
  text += finalist_table(result);
  if (!failures.empty()) {
    failures.insert(failures.begin(), {"failed", "reason"});
    text += '\n' + table(failures);
  }
  return text;
}

std::string to_text(const workbench::ReplayResult& result) {
  const tune::Recording& recording = result.recording;
  std::string text = fmt::format("replay  {}\n", result.file);
  if (result.best) {
    Row values;
    for (std::size_t index = 0; index < recording.parameters.size(); ++index) {
      const auto& [name, words] = recording.parameters[index];
      const double value = recording.columns[index][*result.best];
      values.push_back(name + "=" + (words.empty() ? fmt::to_string(value) : words[static_cast<std::size_t>(value)]));
    }
    text += line("best", fmt::format("{}", fmt::join(values, ",")));
    text +=
        line(duration(result.best_us), fmt::format("score {:.3f}: the optimum takes {}",
                                                   result.optimum_us / result.best_us, duration(result.optimum_us)));
  }
  if (!recording.left_out.empty())
    text += line("left out", one_line(fmt::format("{}: results, not parameters", fmt::join(recording.left_out, ", "))));
  return text + line("tried", fmt::format("{} of {}; {} failed", result.evaluations.size(),
                                          count(recording.times_us.size(), "tiling"),
                                          result.evaluations.size() - tune::ranking(result.evaluations).size()));
}

std::string to_text(const workbench::DevicesResult& result) {
  const Row titles = {"", "card", "arch", "SMs", "memory", "bf16 tensor", "roofs", "features"};
  std::string text = fmt::format("No GPU: {}\n", result.reason);
  if (!result.devices.empty()) {
    std::vector<Row> rows = {titles};
    for (const gpu::Device& device : result.devices) {
      rows.push_back(card_row(fmt::format("{}: {}", device.ordinal, binary_size(device.memory_bytes)), device.card));
    }
    text = fmt::format("{}, with a driver for CUDA {}\n{}", count(result.devices.size(), "GPU"), result.driver,
                       table(rows)) +
           probe_lines(result.devices.front().card) +
           (result.stored_in.empty() ? "" : line("stored", result.stored_in));
  }
  std::vector<Row> rows = {titles};
  for (const arch::Card& card : arch::cards()) {
    rows.push_back(card_row(card.name, card));
  }
  return text + "\nCards for plan --device\n" + table(rows);
}

std::string to_text(const workbench::LayerResult& result) {
  const std::optional<double> total_us = result.time_us();
  std::string text = fmt::format("layer  {}        {}\n", one_line(result.description), result.card.full_name);
  if (total_us) {
    text += line("time", fmt::format("{} for the parts, each alone: {:.2f}x their floor", duration(*total_us),
                                     *total_us / result.floor_us()));
  }
  text += line("floor", fmt::format("{}, by {}", duration(result.floor_us()), arch::to_string(result.card.source)));
  if (!result.reason.empty()) text += line(result.status == Status::wrong ? "wrong" : "skipped", result.reason);

  std::vector<Row> rows{{"part", "bytes", "floor", "share", "bound", "problem"}};
  if (total_us) rows.front().insert(std::prev(rows.front().end()), {"time", "vs floor"});
  std::string verdicts;
  for (const workbench::LayerPartResult& part : result.parts) {
    const arch::Roofline& roofline = part.subject.roofline;
    Row& row = rows.emplace_back(Row{part.name, scaled(part.subject.work.bytes, "B"), duration(roofline.floor_us),
                                     percent(roofline.floor_us / result.floor_us()),
                                     std::string(arch::to_string(roofline.bound))});
    if (total_us && part.time_us)
      row.insert(row.end(), {duration(*part.time_us), fmt::format("{:.2f}x", *part.time_us / roofline.floor_us)});
    row.push_back(part.problem);
    if (part.diagnosis) verdicts += fmt::format("  {}: {}\n", part.name, part.diagnosis->verdict);
  }
  return text + "\n" + table(rows) + (verdicts.empty() ? "" : "\n" + verdicts);
}

}  // namespace ridgeline::report
