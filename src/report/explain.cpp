#include "report/explain.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <set>

#include "base/names.hpp"
#include "base/text.hpp"
#include "report/record.hpp"
#include "report/report.hpp"
#include "report/timeline.hpp"
#include "workbench/roofs.hpp"

namespace ridgeline::report {
namespace {

using explain::Counter;
using explain::Kernel;

constexpr std::size_t kMostKernels = 20;
constexpr std::size_t kLongestName = 110;
constexpr double kRoundsToOnePercent = 0.005;

std::span<const Kernel> shown(std::span<const Kernel> kernels) {
  return kernels.first(std::min(kMostKernels, kernels.size()));
}

std::string launches(std::size_t count) {
  return fmt::format("{} launch{}", fmt::group_digits(count), count == 1 ? "" : "es");
}

/// The profiler's time is not shown where the true one is known.
std::string time_line(const Kernel& kernel) {
  const explain::Counters& counters = kernel.typical.counters;
  std::string text = launches(kernel.ids.size());
  if (counters.has(Counter::call_us)) {
    text += fmt::format(", {} of the call under the profiler", percent(kernel.share));
  } else if (counters.has(Counter::duration_us)) {
    text += fmt::format(" of {}, {} of the profile", duration(counters[Counter::duration_us]), percent(kernel.share));
  }
  if (counters.has(Counter::blocks) && counters.has(Counter::block_threads)) {
    text += fmt::format("; {} of {:.0f} threads", base::counted(std::llround(counters[Counter::blocks]), "block"),
                        counters[Counter::block_threads]);
  }
  return text;
}

std::string occupancy_line(const explain::Counters& counters) {
  if (!counters.has(Counter::possible_occupancy)) return {};
  std::string text = fmt::format("room for {} of an SM's warps", percent(counters[Counter::possible_occupancy]));
  if (counters.has(Counter::registers) && counters.has(Counter::shared_bytes)) {
    constexpr double kLargest = 1e15;
    text += fmt::format(", with {:.0f} registers and {} shared", counters[Counter::registers],
                        binary_size(static_cast<std::size_t>(std::min(counters[Counter::shared_bytes], kLargest))));
  }
  return text;
}

void add_stall(const explain::TopStall& stall, std::vector<Fact>& facts) {
  constexpr std::size_t kLongestLine = 100;
  facts.push_back({"stall", fmt::format("{} of the samples wait for {}, at", percent(stall.share), stall.reason)});
  for (const auto& [file, line, text, share] : stall.lines) {
    facts.push_back({"", fmt::format("{}:{} ({}){}{}", file.substr(file.find_last_of("/\\") + 1), line, percent(share),
                                     text.empty() ? "" : ": ", one_line(text, kLongestLine))});
  }
}

std::string busy_line(const explain::PerUnit& busy) {
  std::vector<std::string> parts;
  for (const explain::Unit unit : explain::kUnits) {
    if (busy[unit] >= kRoundsToOnePercent) parts.push_back(fmt::format("{} {}", to_string(unit), percent(busy[unit])));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string intensity_line(const explain::Diagnosis& diagnosis) {
  std::vector<std::string> parts;
  const auto add = [&parts](std::optional<double> value, std::string_view where) {
    constexpr double kThreeDigits = 100;
    if (value > 0.0)
      parts.push_back(*value < kThreeDigits ? fmt::format("{:.3g} {}", *value, where)
                                            : fmt::format("{:.0f} {}", *value, where));
  };
  add(diagnosis.intensity.requested, "requested");
  add(diagnosis.intensity.l2, "at L2");
  add(diagnosis.intensity.dram, "at DRAM");
  add(diagnosis.intensity.algorithmic, "by the algorithm");
  return parts.empty() ? "" : fmt::format("FLOPs per byte: {}", fmt::join(parts, ", "));
}

std::string gain_of(const explain::Advice& advice) {
  return fmt::format("{}: about {:.1f}x", to_string(advice.remedy), advice.speedup);
}

std::vector<Fact> kernel_facts(const Kernel& kernel) {
  const explain::Diagnosis& diagnosis = kernel.diagnosis;
  std::vector<Fact> facts = {{"time", time_line(kernel)},
                             {"occupancy", occupancy_line(kernel.typical.counters)},
                             {"bound", fmt::format("{}: {}", to_string(diagnosis.bottleneck), diagnosis.verdict)},
                             {"busy", busy_line(diagnosis.busy)},
                             {"intensity", intensity_line(diagnosis)},
                             {"note", fmt::format("{}", fmt::join(diagnosis.findings, "; "))}};
  std::erase_if(facts, [](const Fact& fact) { return fact.text.empty(); });
  if (kernel.stall) add_stall(*kernel.stall, facts);
  for (const explain::Advice& advice : diagnosis.advice) {
    const std::string cap = advice.capped_by ? fmt::format(", up to the roof of {}", describe(*advice.capped_by)) : "";
    facts.push_back({"try", gain_of(advice) + cap});
    facts.push_back({"", "why: " + advice.evidence});
    facts.push_back({"", "cost: " + advice.cost});
  }
  return facts;
}

void add_missing(std::span<const Kernel> kernels, std::vector<Fact>& facts) {
  std::set<std::string_view> missing;
  for (const Kernel& kernel : kernels) missing.insert(kernel.diagnosis.missing.begin(), kernel.diagnosis.missing.end());
  for (const std::string_view what : missing) facts.push_back({"collect", fmt::format("for {}", what)});
}

Section overview(const workbench::ExplainResult& result) {
  std::size_t count = 0;
  double total_us = 0;
  for (const Kernel& kernel : result.kernels) {
    count += kernel.ids.size();
    total_us += kernel.total_us;
  }
  Section section{"",
                  {{"profile", launches(count)}, {"roofs", "not measured: each unit's peak at the profile's clocks"}}};
  if (total_us > 0) section.facts.front().text += fmt::format(" in {}, timed under the profiler", duration(total_us));
  if (const std::string& card = result.kernels.front().typical.device; !card.empty())
    section.facts.push_back({"card", card});
  if (result.kernels.size() > kMostKernels) {
    section.facts.push_back(
        {"shown", fmt::format("the first {} of {} kernels; --json has all", kMostKernels, result.kernels.size())});
  }
  add_missing(result.kernels, section.facts);
  return section;
}

Plot plot_of(const workbench::ExplainResult& result) {
  Plot plot{
      .caption =
          "Each kernel's busiest unit, against its peak. A roofline needs FLOPs, as on the raw page of --set full."};
  int number = 0;
  for (const Kernel& kernel : shown(result.kernels)) {
    ++number;
    const explain::Counters& counters = kernel.typical.counters;
    const explain::Diagnosis& diagnosis = kernel.diagnosis;
    if (const double load = diagnosis.busy[diagnosis.busiest]; load > 0)
      plot.bars.push_back({fmt::format("{}. {}", number, describe(diagnosis.busiest)), load});
    if (diagnosis.intensity.dram.value_or(0) == 0 || counters[Counter::dram_busy] == 0) continue;
    const double rate = *diagnosis.flops / counters[Counter::duration_us] * arch::kMicrosecondsPerSecond;
    const double at_l2 = diagnosis.busy[explain::Unit::l2] > 0 ? diagnosis.intensity.l2.value_or(0) : 0;
    plot.points.push_back({std::to_string(number), *diagnosis.intensity.dram, rate, at_l2, kernel.total_us});
    if (at_l2 > 0)
      plot.l2_bytes_per_second = std::max(plot.l2_bytes_per_second, rate / at_l2 / diagnosis.busy[explain::Unit::l2]);
    if (plot.points.size() > 1) continue;
    plot.bytes_per_second =
        counters[Counter::dram_bytes_per_us] / counters[Counter::dram_busy] * arch::kMicrosecondsPerSecond;
    for (const arch::Card& card : arch::cards()) {
      if (kernel.typical.device.ends_with(card.full_name))
        plot.ceilings = {{"16-bit tensor", card.datasheet.tensor_16}, {"fp32", card.datasheet.fp32}};
    }
  }
  if (plot.points.empty()) return plot;
  plot.caption = "A dot is a kernel that does FLOPs, by its traffic at DRAM, and its area is its time. ";
  if (plot.l2_bytes_per_second > 0) {
    plot.caption +=
        "Its ring is by its traffic at L2, whose roof is the best rate that one of them would reach with L2 fully "
        "busy. ";
  }
  plot.caption +=
      plot.ceilings.empty() ? "This card's compute roofs are not known." : "The compute roofs are the datasheet's.";
  return plot;
}

std::string roofs_line(const workbench::OpExplanation& result) {
  const arch::Card& card = result.run.plan.subject.card;
  const arch::Unit unit = result.run.plan.subject.work.unit;
  const auto origin = [&](std::optional<arch::Unit> of) {
    constexpr std::array kNames = {"measured", "datasheet", "estimated from the clocks"};
    return base::name_in(kNames, workbench::source_of(card, of));
  };
  std::string text = fmt::format("DRAM {} ({})", scaled(card.attainable.memory_bytes, "B/s"), origin(std::nullopt));
  if (result.run.plan.subject.work.flops > 0 && card.attainable.flops(unit) > 0)
    text += fmt::format(", {} {} ({})", to_string(unit), scaled(card.attainable.flops(unit), "FLOP/s"), origin(unit));
  return result.probed ? text : text + "; `ridgeline devices --probe` measures this card's own";
}

/// The bytes at each level, and their rate over the call's true time against the probed roof.
std::string traffic_line(const workbench::OpExplanation& result) {
  constexpr double kWavefrontBytes = 128;
  const measure::Roofs roofs = result.probed.value_or(measure::Roofs{});
  std::vector<std::string> parts;
  const auto add = [&](std::string_view level, double roof, const auto& bytes_of) {
    double bytes = 0;
    for (const Kernel& kernel : result.kernels)
      bytes += bytes_of(explain::build_model(kernel.typical.counters), kernel.typical.counters) *
               static_cast<double>(kernel.ids.size());
    if (bytes == 0) return;
    parts.push_back(fmt::format("{} {}", level, scaled(bytes, "B")));
    const double rate = bytes / result.run.timing->median_us * arch::kMicrosecondsPerSecond;
    if (roof > 0) parts.back() += fmt::format(" ({} of its measured roof)", percent(rate / roof));
  };
  using explain::Counters;
  using explain::Model;
  add("DRAM", roofs.dram_bytes, [](const Model& model, const Counters&) { return model.dram_bytes; });
  add("L2", roofs.l2_bytes, [](const Model& model, const Counters&) { return model.l2_bytes; });
  add("shared", roofs.shared_bytes, [](const Model& model, const Counters& counters) {
    return model.uses_shared ? counters[Counter::shared_wavefronts] * kWavefrontBytes : 0;
  });
  return fmt::format("{}; the algorithm needs {}", fmt::join(parts, ", "),
                     scaled(result.run.plan.subject.work.bytes, "B"));
}

/// What `explain` adds to the facts of `run`.
std::vector<Fact> call_facts(const workbench::OpExplanation& result) {
  if (result.kernels.empty()) return {};
  std::vector<Fact> facts = {{"roofs", roofs_line(result)}};
  if (result.counted) facts.push_back({"traffic", traffic_line(result)});
  if (!result.no_counters.empty()) facts.push_back({"counters", "none: " + result.no_counters});
  if (!result.no_timeline.empty()) facts.push_back({"timeline", "none: " + result.no_timeline});
  add_missing(result.kernels, facts);
  return facts;
}

std::vector<Section> kernel_sections(std::span<const Kernel> kernels) {
  std::vector<Section> sections;
  for (const Kernel& kernel : shown(kernels)) {
    Section section{fmt::format("{}. {}", sections.size() + 1, kernel.typical.name), kernel_facts(kernel)};
    for (const explain::Unit unit : explain::kUnits) {
      const double load = kernel.diagnosis.busy[unit];
      if (load >= kRoundsToOnePercent) section.bars.push_back({std::string(to_string(unit)), load});
    }
    sections.push_back(std::move(section));
  }
  return sections;
}

void add_kernels(std::span<const Kernel> kernels, Record& record) {
  constexpr std::size_t kLongestInTable = 48;
  std::ranges::move(kernel_sections(kernels), std::back_inserter(record.sections));
  for (const Kernel& kernel : shown(kernels)) {
    const explain::Diagnosis& diagnosis = kernel.diagnosis;
    if (record.summary.empty()) record.summary = {{"kernel", "launches", "share", "bound", "try"}};
    std::string advice = diagnosis.at_roof ? "nothing: it is at its roof" : "";
    if (!diagnosis.advice.empty()) advice = gain_of(diagnosis.advice.front());
    record.summary.push_back({one_line(record.sections.at(record.summary.size()).heading, kLongestInTable),
                              std::to_string(kernel.ids.size()), kernel.share > 0 ? percent(kernel.share) : "",
                              std::string(to_string(diagnosis.bottleneck)), advice});
    for (const explain::Advice& one : diagnosis.advice) record.remedies.insert(one.remedy);
  }
}

std::string trend_line(const workbench::Difference& difference) {
  const auto& [name, before_us, after_us, trend, changes, blocks, threads] = difference;
  const auto time = [](std::optional<double> us) { return us ? duration(*us) : "no time"; };
  std::string times = fmt::format("{} -> {}", time(before_us), time(after_us));
  if (trend == workbench::Trend::untimed) return times;
  if (trend == workbench::Trend::within_noise) return times + ": within the noise";
  const double speedup = *before_us / *after_us;
  return fmt::format("{}: {:.2f}x {}, {}", times, std::max(speedup, 1 / speedup), speedup > 1 ? "faster" : "slower",
                     trend == workbench::Trend::noise_unknown ? "but a single time does not show the noise"
                                                              : "by more than the noise");
}

std::string section_text(const Section& section) {
  std::string text = section.heading.empty() ? "" : '\n' + one_line(section.heading, kLongestName) + '\n';
  for (const auto& [label, fact] : section.facts) text += fmt::format("  {:<9} {}\n", label, one_line(fact));
  text += lanes_text(section.lanes);
  return section.table.empty() ? text : text + '\n' + table(section.table);
}

std::string record_text(const Record& record) {
  std::string text = one_line(record.title) + '\n';
  for (const Section& section : record.sections) text += section_text(section);
  return text;
}

}  // namespace

Record to_record(const workbench::ExplainResult& result) {
  Record record{.title = "explain  " + result.source, .sections = {overview(result)}, .plot = plot_of(result)};
  add_kernels(result.kernels, record);
  return record;
}

Record to_record(const workbench::OpExplanation& result) {
  Record record = to_record(result.run);
  record.title = "explain  " + result.run.plan.subject.op;
  std::ranges::move(call_facts(result), std::back_inserter(record.sections.front().facts));
  add_kernels(result.kernels, record);
  std::ranges::move(timeline_sections(result.timeline), std::back_inserter(record.sections));
  return record;
}

std::string to_text(const workbench::OpExplanation& result) {
  std::string text = to_text(result.run) + section_text({"", call_facts(result)});
  for (const Section& section : kernel_sections(result.kernels)) text += section_text(section);
  for (const Section& section : timeline_sections(result.timeline)) text += section_text(section);
  return text;
}

std::string to_text(const workbench::ExplainResult& result) { return record_text(to_record(result)); }

std::string to_text(const workbench::TraceResult& result) { return record_text(to_record(result)); }

std::string to_text(explain::Remedy remedy) { return std::string(page(remedy)); }

std::string to_text(const workbench::Comparison& comparison) {
  std::string text;
  for (const workbench::Difference& difference : comparison.differences) {
    Section section{difference.name, {{"time", trend_line(difference)}}};
    if (difference.blocks && difference.threads) {
      section.facts.push_back(
          {"launch", fmt::format("{} of {} threads", base::counted(*difference.blocks, "block"), *difference.threads)});
    }
    for (const std::string& change : difference.changes)
      section.facts.push_back({&change == difference.changes.data() ? "changed" : "", change});
    text += section_text(section);
  }
  return text.starts_with('\n') ? text.substr(1) : text;
}

}  // namespace ridgeline::report
