#include "explain/collector.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::explain {
namespace {

using base::contains;

constexpr double kPercent = 0.01;

constexpr std::array<std::string_view, 10> kNoValue = {"",    "-",    "n/a", "#n/a",    "(!) n/a",
                                                       "nan", "-nan", "inf", "no data", "(!) nan"};

/// How a note words each stall, and its name among the metrics.
constexpr std::array<std::pair<std::string_view, std::string_view>, 13> kStalls = {{
    {"scoreboard dependency on a L1TEX", "long_scoreboard"},
    {"queue for local and global", "lg_throttle"},
    {"after EXIT", "drain"},
    {"scoreboard dependency on a MIO", "short_scoreboard"},
    {"(memory input/output) instruction queue", "mio_throttle"},
    {"MIO instruction queue", "mio_throttle"},
    {"after an EXIT", "drain"},
    {"local/global instruction queue", "lg_throttle"},
    {"at a CTA barrier", "barrier"},
    {"fixed latency execution dependency", "wait"},
    {"execution pipe to be available", "math_pipe_throttle"},
    {"execution pipeline to be available", "math_pipe_throttle"},
    {"scheduler to select the warp", "not_selected"},
}};

std::string with_plain_spaces(std::string_view text) {
  constexpr std::string_view kNoBreak = "\u00A0";
  std::string plain;
  for (const char letter : text) {
    plain += letter == '\n' ? ' ' : letter;
    if (plain.ends_with(kNoBreak)) plain.replace(plain.size() - kNoBreak.size(), kNoBreak.size(), " ");
  }
  return plain;
}

/// Notes do not follow the locale.
std::optional<double> figure_after(std::string_view note, std::string_view words) {
  const std::size_t at = note.find(words);
  if (at == std::string_view::npos) return std::nullopt;
  note.remove_prefix(at + words.size());
  const auto number = parse_number(note.substr(0, note.find_first_not_of("0123456789.,")));
  return number ? std::optional(number->with_point) : std::nullopt;
}

/// The product of the extents in "(64, 2, 1)".
std::optional<double> volume_of(std::string_view extents) {
  if (!extents.starts_with('(')) return std::nullopt;
  extents = extents.substr(1, extents.find(')') - 1);
  double volume = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const std::optional<Number> extent = parse_number(base::take_until(extents, ','));
    if (!extent) return std::nullopt;
    volume *= extent->with_point;
  }
  return volume;
}

/// Nanoseconds, and counts in a unit without a prefix, have no fraction.
bool is_whole(const Metric& metric, std::string_view unit) {
  if (metric.counter == Counter::duration_us) return unit.starts_with('n');
  const bool is_count = metric.name.ends_with(".sum") || metric.name.ends_with(".max") ||
                        (metric.name.starts_with("launch__") && metric.counter != Counter::waves);
  return is_count && unit_scale(unit) == 1;
}

}  // namespace

void Collector::fail(std::string_view cause) const {
  throw InputError(fmt::format("{}, line {}: {}", origin_, line_, cause));
}

std::size_t Collector::add_launch(const Heading& heading) {
  Launch launch{heading.id.value_or(launches_), std::string(heading.name)};
  double count = 1;
  if (!heading.invocations.empty()) {
    const std::optional<Number> number = parse_number(heading.invocations);
    if (!number || number->with_point < 1)
      fail(fmt::format("{} is not a number of invocations.", base::in_quotes(heading.invocations)));
    count = std::max(number->with_point, number->with_comma);
  }
  if (static_cast<double>(launches_) + count > kMaxLaunches) {
    fail(fmt::format("more than {} launches; profile fewer, with ncu's --launch-count.", base::grouped(kMaxLaunches)));
  }
  launches_ += std::llround(count);
  if (!heading.invocations.empty()) launch.summary = {std::llround(count)};
  if (const auto version = parse_number(heading.capability)) {
    constexpr double kMinorVersions = 10;
    launch.counters.set(Counter::sm_version, std::round(version->with_point * kMinorVersions));
  }
  for (const auto& [counter, text] :
       {std::pair(Counter::blocks, heading.grid), {Counter::block_threads, heading.block}}) {
    if (const std::optional<double> volume = volume_of(text)) {
      launch.counters.set(counter, *volume);
    } else if (const std::optional<Number> number = parse_number(text)) {
      launch.counters.set(counter, std::max(number->with_point, number->with_comma));
    }
  }
  drafts_.push_back({std::move(launch)});
  return drafts_.size() - 1;
}

std::optional<Collector::Reading> Collector::read(const Metric& metric, std::string_view unit, std::string_view value) {
  // The details page gives one label to DRAM's rate and to a percentage.
  if (metric.counter == Counter::dram_bytes_per_us && !contains(unit, "/")) return std::nullopt;
  const std::optional<Number> number = parse_number(value);
  if (!number) {
    if (std::ranges::find(kNoValue, base::lowercase(value)) != kNoValue.end()) return std::nullopt;
    fail(fmt::format("{} is {}, which is not a count or a measure; export the profile again.", metric.name,
                     base::in_quotes(value)));
  }
  if (metric.counter == Counter::duration_us && !microseconds_in(unit)) {
    fail(fmt::format("the unit of {} is {}, not ns, us, ms or s; keep the profile's units.", metric.name,
                     base::in_quotes(unit)));
  }
  lead_of_commas_ += static_cast<int>(number->decimal_mark == ',') - static_cast<int>(number->decimal_mark == '.');
  if (number->with_point != number->with_comma) {
    const bool has_point = number->with_point < number->with_comma;
    if (is_whole(metric, unit)) {
      lead_of_grouping_points_ += has_point ? 1 : -1;
    } else if (!has_point && ambiguous_line_ == 0) {
      ambiguous_line_ = line_;
    }
  }
  const double scale = contains(metric.name, "pct") ? kPercent : unit_scale(unit);
  return Reading{&metric, number->with_point * scale, number->with_comma * scale};
}

void Collector::add_value(std::size_t launch, const Metric& metric, std::string_view unit, std::string_view value) {
  if (const auto reading = read(metric, unit, value)) drafts_[launch].readings.push_back(*reading);
}

void Collector::add_range(std::size_t launch, const Metric& metric, std::string_view unit, std::string_view minimum,
                          std::string_view maximum) {
  if (metric.counter != Counter::duration_us) return;
  const auto least = read(metric, unit, minimum);
  const auto most = read(metric, unit, maximum);
  if (least && most) drafts_[launch].range = {*least, *most};
}

// The metric itself is more exact, so it counts if the profile has it too.
void Collector::add_figure(std::size_t launch, std::string_view metric, double value) {
  std::vector<Reading>& readings = drafts_[launch].readings;
  const Metric* const found = find_metric(metric);
  const auto recent = std::span(readings).last(std::min(readings.size(), metrics().size()));
  if (std::ranges::find(recent, found, &Reading::metric) == recent.end())
    readings.push_back({found, value, value, true});
}

void Collector::add_to_figure(std::size_t launch, std::string_view metric, double value) {
  add_figure(launch, metric, 0);
  std::vector<Reading>& readings = drafts_[launch].readings;
  Reading& reading = *std::ranges::find(readings.rbegin(), readings.rend(), find_metric(metric), &Reading::metric);
  if (!reading.is_from_note) return;
  reading.with_point += value;
  reading.with_comma += value;
}

void Collector::add_note(std::size_t launch, std::string_view text) {
  const std::string plain = with_plain_spaces(text);
  const std::string_view note = plain;
  if (const auto excess = figure_after(note, "accesses resulting in a total of ")) {
    const std::string metric =
        contains(note, "excessive sectors") ? "memory_l2_theoretical_sectors_global" : "memory_l1_wavefronts_shared";
    if (const auto total = figure_after(note, "of the total ")) {
      add_figure(launch, metric, *total);
      add_figure(launch, metric + "_ideal", std::max(*total - *excess, 0.0));
    }
  } else if (const auto ideal = figure_after(note, " access, expected ")) {
    // Older versions have one such note for each of the ten worst instructions.
    const std::string metric =
        contains(note, "global access") ? "memory_l2_theoretical_sectors_global" : "memory_l1_wavefronts_shared";
    add_to_figure(launch, metric, figure_after(note, ", got ").value_or(*ideal));
    add_to_figure(launch, metric + "_ideal", *ideal);
  } else if (const auto cycles = figure_after(note, " spends ")) {
    const std::string_view sentence = note.substr(0, note.find(". ", note.find(" spends ")));
    for (const auto& [words, stall] : kStalls) {
      if (!contains(sentence, words)) continue;
      add_figure(launch, fmt::format("smsp__average_warps_issue_stalled_{}_per_issue_active.ratio", stall), *cycles);
    }
  } else if (const auto bytes = figure_after(note, "On average, only "); bytes && contains(note, "for local ")) {
    add_figure(launch, "smsp__sass_average_data_bytes_per_sector_mem_local_op_ld.ratio", *bytes);
  } else if (const auto busy = figure_after(note, "is the highest-utilized pipeline (")) {
    if (note.starts_with("Tensor") || contains(note, "dominated by its Tensor")) {
      add_figure(launch, "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed", *busy * kPercent);
    } else if (note.starts_with("FP64")) {
      add_figure(launch, "sm__pipe_fp64_cycles_active.avg.pct_of_peak_sustained_elapsed", *busy * kPercent);
    }
  }
}

bool Collector::has_decimal_commas() {
  if (lead_of_commas_ != 0) return lead_of_commas_ > 0;
  if (lead_of_grouping_points_ != 0) return lead_of_grouping_points_ > 0;
  if (ambiguous_line_ == 0) return false;
  line_ = ambiguous_line_;
  fail("nothing shows whether a comma here is a decimal mark or groups digits; write the number without it.");
}

std::vector<Launch> Collector::finish() && {
  const auto value = has_decimal_commas() ? &Reading::with_comma : &Reading::with_point;
  std::vector<Launch> launches;
  for (auto& [launch, readings, range] : drafts_) {
    if (readings.empty()) continue;
    std::vector<Sample> samples;
    for (const Reading& reading : std::exchange(readings, {})) samples.push_back({reading.metric, reading.*value});
    const Counters of_heading = std::exchange(launch.counters, to_counters(std::move(samples)));
    for (const Counter counter : {Counter::sm_version, Counter::blocks, Counter::block_threads}) {
      if (of_heading.has(counter) && !launch.counters.has(counter)) launch.counters.set(counter, of_heading[counter]);
    }
    if (launch.summary) {
      launch.summary->min_us = range.empty() ? launch.counters[Counter::duration_us] : range.front().*value;
      launch.summary->max_us = range.empty() ? launch.counters[Counter::duration_us] : range.back().*value;
    }
    launches.push_back(std::move(launch));
  }
  if (launches.empty()) {
    throw InputError(fmt::format("{} {}; save one with `ncu --set full --csv --page raw PROGRAM`.", origin_,
                                 drafts_.empty() ? "holds no launch of an Nsight Compute profile"
                                                 : "has none of the metrics that a diagnosis needs"));
  }
  return launches;
}

}  // namespace ridgeline::explain
