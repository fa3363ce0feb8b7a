#include "report/record.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/files.hpp"
#include "compile/compiler.hpp"
#include "report/search_page.hpp"
#include "ridgeline/error.hpp"
#include "workbench/roofs.hpp"

namespace ridgeline::report {
namespace {

using workbench::Status;
using workbench::Subject;
using workbench::Trial;

std::string source_hash(const plan::Plan& plan, const arch::Card& card) {
  constexpr std::size_t kDigits = 12;
  try {
    std::string fingerprints;
    for (const plan::Launch& launch : plan.launches) {
      fingerprints += launch.foreign ? base::digest(compile::image_of(*launch.foreign))
                                     : compile::fingerprint(launch.variant, *card.architecture);
    }
    return base::digest(fingerprints).substr(0, kDigits);
  } catch (const Error& error) {
    return fmt::format("unknown: {}", error.what());
  }
}

Plot plot_of(const Subject& subject, std::optional<double> time_us) {
  const arch::Roofline& roofline = subject.roofline;
  const std::string_view flops = subject.work.knows_flops ? "no" : "unknown";
  if (roofline.intensity == 0 && !time_us)
    return {.caption = fmt::format("No roofline: the problem has {} FLOPs, and no time.", flops)};
  if (roofline.intensity == 0) {
    return {.caption = fmt::format("The problem has {} FLOPs, so its bytes alone set the floor.", flops),
            .bars = {{"of the floor", roofline.floor_us / *time_us}}};
  }
  const arch::Peaks& peaks = subject.card.attainable;
  const arch::Unit unit = subject.work.unit;
  Plot plot{fmt::format("The problem's own FLOPs and bytes. The DRAM roof is by {}, and the compute roof by {}.",
                        to_string(workbench::source_of(subject.card, std::nullopt)),
                        to_string(workbench::source_of(subject.card, unit))),
            peaks.memory_bytes};
  if (peaks.flops(unit) > 0) plot.ceilings = {{std::string(to_string(unit)), peaks.flops(unit)}};
  if (time_us) {
    plot.points = {
        {duration(*time_us), roofline.intensity, subject.work.flops / *time_us * arch::kMicrosecondsPerSecond}};
  } else {
    plot.intensity = roofline.intensity;
    plot.caption += " Nothing was timed: the problem lies on the dashed line.";
  }
  return plot;
}

/// What `run` and `tune` share.
Record op_record(std::string_view verb, const Subject& subject, Status status, const std::string& reason,
                 std::optional<double> time_us) {
  const arch::Roofline& roofline = subject.roofline;
  Record record{.title = fmt::format("{}  {}", verb, subject.op), .plot = plot_of(subject, time_us)};
  std::vector<Fact> facts = {{"problem", subject.problem}, {"card", subject.card.full_name}};
  if (status != Status::ok) facts.push_back({status == Status::wrong ? "wrong" : "skipped", reason});
  if (status == Status::skipped) facts[1].text += ", standing in for the GPU";
  facts.push_back({"floor", fmt::format("{}, by {}", duration(roofline.floor_us), to_string(subject.card.source))});
  if (time_us) {
    facts.push_back({"time", duration(*time_us)});
    const std::string floor =
        subject.work.knows_flops ? fmt::format("a {}-bound problem", to_string(roofline.bound)) : "the bytes alone";
    facts.push_back({"verdict", fmt::format("{} of the floor of {}", percent(roofline.floor_us / *time_us), floor)});
  }
  record.sections.push_back({"", std::move(facts)});
  return record;
}

/// Asterisks, brackets and the like lose their meaning, so that a name is never a link or a tag.
std::string markdown_text(std::string_view text) {
  constexpr std::string_view kMarks = "\\`*_[]<>#|~&$";
  std::string escaped;
  for (const char letter : one_line(text)) {
    if (kMarks.find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

}  // namespace

Record to_record(const workbench::RunResult& result) {
  const workbench::PlanResult& planned = result.plan;
  Record record = op_record("run", planned.subject, result.status, result.reason,
                            result.timing ? std::optional(result.timing->median_us) : std::nullopt);
  std::vector<Fact>& facts = record.sections.front().facts;
  if (result.timing) {
    facts.push_back(
        {"rounds", fmt::format("{} to {}", duration(result.timing->min_us), duration(result.timing->max_us))});
    facts.push_back({"check", result.error ? fmt::format("relative error {} against the {}", scientific(*result.error),
                                                         result.checked_against)
                                           : "none: the result may be wrong"});
  }
  if (result.reference_us) facts.push_back({"reference", duration(*result.reference_us)});
  if (!planned.choice) return record;
  const auto& chosen = *std::ranges::find(planned.tilings, planned.choice->tiling, &workbench::PlannedTiling::tiling);
  facts.push_back({"tiling", fmt::format("{} ({})", chosen.tiling.empty() ? "the only one" : chosen.tiling.to_string(),
                                         to_string(planned.choice->origin))});
  if (chosen.plan) facts.push_back({"source", source_hash(*chosen.plan, planned.subject.card)});
  for (const std::string& flaw : chosen.report ? compile::flaws(*chosen.report) : std::vector<std::string>()) {
    facts.push_back({"flaw", flaw});
  }
  return record;
}

Record to_record(const workbench::TuneResult& result) {
  const Trial* const best = result.status == Status::ok ? &result.finalists.front() : nullptr;
  Record record = op_record("tune", result.subject, result.status, result.reason,
                            best != nullptr ? std::optional(best->times_us.front()) : std::nullopt);
  std::vector<Fact>& facts = record.sections.front().facts;
  if (best != nullptr) {
    facts.push_back({"tiling", best->tiling.to_string()});
    facts.push_back({"source", source_hash(result.best_plan, result.subject.card)});
  }
  if (result.trials.empty()) return record;
  facts.push_back({"check", "against the " + result.checked_against});
  facts.push_back({"tried", fmt::format("{} of {} valid tilings", result.trials.size(), result.valid_tilings)});
  record.page_sections = search_sections(result);
  return record;
}

std::string to_log_entry(const Record& record, std::string_view date) {
  constexpr std::size_t kLongestHeading = 200;
  std::string text = fmt::format("\n## {}  {}\n", date, markdown_text(record.title));
  for (const auto& [heading, facts, bars, rows, lanes] : record.sections) {
    text += heading.empty() ? "\n" : fmt::format("\n### {}\n\n", markdown_text(one_line(heading, kLongestHeading)));
    for (const auto& [label, fact] : facts) {
      text += (label.empty() ? "  - " : "- " + label + ": ") + markdown_text(fact) + '\n';
    }
    for (const Row& row : rows) {
      text += &row == rows.data() ? "\n|" : "|";
      for (const std::string& cell : row) text += " " + markdown_text(cell) + " |";
      if (&row == rows.data()) text += fmt::format("\n| {} |", fmt::join(Row(row.size(), "---"), " | "));
      text += '\n';
    }
  }
  return text;
}

}  // namespace ridgeline::report
