#include "report/timeline.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace ridgeline::report {
namespace {

using explain::Interval;
using explain::LaunchTimeline;
using explain::WarpTimeline;

constexpr int kRuns = 0;  ///< the first entry of each legend

Lanes::Piece piece_of(int kind, Interval time, Interval whole) {
  const auto part = [&](double at) { return explain::share(at - whole.begin, whole.length()); };
  return {kind, part(time.begin), part(time.end)};
}

/// A kernel's name without its namespaces and template arguments.
std::string short_name(std::string_view name) {
  name = name.substr(0, name.find_first_of("<("));
  return std::string(name.substr(name.rfind(':') + 1));
}

Section call_section(std::span<const LaunchTimeline> timeline) {
  Section section{.heading = "Timeline", .facts = {}, .lanes = {.legend = {"runs"}}};
  Interval whole;
  for (const LaunchTimeline& launch : timeline) whole.end = std::max(whole.end, launch.time.end);
  section.facts.push_back({"call", fmt::format("{} from the first warp's start to the last one's end, once, with the "
                                               "markers on",
                                               duration(whole.end))});
  double ended = 0;
  for (const LaunchTimeline& launch : timeline) {
    const std::string label = fmt::format("{}. {}", section.facts.size(), short_name(launch.name));
    std::string text = fmt::format("{} lasts {}", label, duration(launch.time.length()));
    if (const double gap = launch.time.begin - ended; &launch != timeline.data()) {
      text +=
          fmt::format(", and starts {} {} the earlier ones end", duration(std::abs(gap)), gap < 0 ? "before" : "after");
    }
    ended = std::max(ended, launch.time.end);
    section.facts.push_back({"launch", text});
    section.lanes.lanes.push_back({label, {piece_of(kRuns, launch.time, whole)}});
  }
  return section;
}

std::string blocks_line(const LaunchTimeline& launch) {
  std::vector<double> ends;
  for (const explain::BlockTimeline& block : launch.blocks) ends.push_back(block.time.end - launch.time.begin);
  std::ranges::sort(ends);
  if (ends.size() == Recording::kBlocks) return fmt::format("only the first and last {} are recorded", ends.size() / 2);
  return fmt::format("of {}, the first ends after {}, half by {}, and the last after {}", ends.size(),
                     duration(ends.front()), duration(ends[(ends.size() - 1) / 2]), duration(ends.back()));
}

std::string shares_line(const WarpTimeline& warp) {
  constexpr double kRoundsToOnePercent = 0.005;
  std::multimap<double, std::string, std::greater<>> largest_first;
  for (const auto& [name, share] : shares_of(warp)) {
    if (share >= kRoundsToOnePercent) largest_first.emplace(share, fmt::format("{} {}", name, percent(share)));
  }
  std::string text = fmt::format("{} for {}", warp.role.empty() ? "runs" : warp.role, duration(warp.time.length()));
  for (const auto& [share, part] : largest_first) text += ", " + part;
  return warp.is_cut ? fmt::format("{}; only its first {} spans are known", text, warp.spans.size()) : text;
}

Section launch_section(const LaunchTimeline& launch, std::size_t number) {
  Section section{.heading = fmt::format("Timeline of {}. {}, and of its first block", number, short_name(launch.name)),
                  .facts = {{"blocks", blocks_line(launch)}},
                  .lanes = {.legend = {"runs"}}};
  std::vector<std::string>& legend = section.lanes.legend;
  for (const WarpTimeline* const warp : typical_warps(launch)) {
    const std::string label = fmt::format("warp {}", warp->index);
    section.facts.push_back({label, shares_line(*warp)});
    Lanes::Lane lane{warp->role.empty() ? label : fmt::format("{}, {}", label, warp->role), {}};
    double now = warp->time.begin;
    for (const auto& [name, time] : innermost(*warp)) {
      if (std::ranges::count(legend, name) == 0) legend.push_back(name);
      lane.pieces.push_back(piece_of(kRuns, {now, time.begin}, launch.time));
      lane.pieces.push_back(
          piece_of(static_cast<int>(std::ranges::find(legend, name) - legend.begin()), time, launch.time));
      now = time.end;
    }
    if (!warp->is_cut) lane.pieces.push_back(piece_of(kRuns, {now, warp->time.end}, launch.time));
    section.lanes.lanes.push_back(std::move(lane));
  }
  return section;
}

class PerfettoTrace {
 public:
  void add_process(const std::string& name) {
    ++process_;
    describe("process_name", 0, {{"name", name}});
    describe("process_sort_index", 0, {{"sort_index", process_}});
  }
  void name_track(std::size_t track, const std::string& name) {
    describe("thread_name", track, {{"name", name}});
    describe("thread_sort_index", track, {{"sort_index", track}});
  }
  void add(std::size_t track, const std::string& name, Interval time) {
    events_.push_back({{"ph", "X"},
                       {"pid", process_},
                       {"tid", id_of(track)},
                       {"name", name},
                       {"ts", time.begin},
                       {"dur", time.length()}});
  }

  [[nodiscard]] std::string text() const {
    return fmt::format("{}\"displayTimeUnit\":\"ns\",\"traceEvents\":{}}}\n", kPerfettoStart,
                       events_.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }

 private:
  /// A thread's number must differ from those of other processes' threads, and from the processes' own.
  [[nodiscard]] std::size_t id_of(std::size_t track) const { return process_ << 20U | track; }
  void describe(const char* what, std::size_t track, nlohmann::json arguments) {
    events_.push_back(
        {{"ph", "M"}, {"pid", process_}, {"tid", id_of(track)}, {"name", what}, {"args", std::move(arguments)}});
  }

  std::size_t process_ = 0;
  nlohmann::json events_ = nlohmann::json::array();
};

/// Blocks that share an SM at one time get a track each.
void add_blocks(const LaunchTimeline& launch, PerfettoTrace& trace) {
  std::vector<explain::BlockTimeline> blocks = launch.blocks;
  std::ranges::stable_sort(blocks, {}, [](const auto& block) { return block.time.begin; });
  std::map<std::size_t, double> ends;
  for (const auto& [index, sm, time] : blocks) {
    std::size_t track = std::size_t{sm} * Recording::kBlocks;
    while (ends.contains(track) && ends[track] > time.begin) ++track;
    if (!ends.contains(track)) trace.name_track(track, fmt::format("SM {}", sm));
    ends[track] = time.end;
    trace.add(track, fmt::format("block {}", index), time);
  }
}

}  // namespace

std::vector<Section> timeline_sections(std::span<const LaunchTimeline> timeline) {
  if (timeline.empty()) return {};
  std::vector<Section> sections = {call_section(timeline)};
  for (const LaunchTimeline& launch : timeline) sections.push_back(launch_section(launch, sections.size()));
  return sections;
}

std::vector<int> cells_of(const Lanes::Lane& lane, int count) {
  std::vector<std::map<int, double>> fills(count);
  for (const auto& [kind, from, to] : lane.pieces) {
    for (int cell = static_cast<int>(from * count); cell < count && cell < to * count; ++cell)
      fills[cell][kind] += std::min(to * count, cell + 1.0) - std::max(from * count, cell + 0.0);
  }
  std::vector<int> cells(count);
  std::ranges::transform(fills, cells.begin(), [](const std::map<int, double>& fill) {
    return fill.empty() ? kNothing
                        : std::ranges::max_element(fill, {}, [](const auto& one) { return one.second; })->first;
  });
  return cells;
}

std::string lanes_text(const Lanes& lanes) {
  constexpr int kCells = 80;
  constexpr std::string_view kLetters = " =abcdefghijklmnopqrstuvwxyz*";
  const auto letter = [&](int kind) { return kLetters[std::min<std::size_t>(kind + 1, kLetters.size() - 1)]; };
  if (lanes.lanes.empty()) return {};
  std::vector<Row> rows;
  for (const Lanes::Lane& lane : lanes.lanes) {
    std::string drawing;
    for (const int kind : cells_of(lane, kCells)) drawing += letter(kind);
    rows.push_back({one_line(lane.label), '|' + drawing + '|'});
  }
  std::vector<std::string> keys;
  for (const std::string& name : lanes.legend)
    keys.push_back(fmt::format("{} {}", letter(static_cast<int>(keys.size())), one_line(name)));
  if (keys.size() > 1) rows.push_back({"", fmt::format("{}", fmt::join(keys, ", "))});
  return '\n' + table(rows);
}

std::string to_perfetto(std::span<const LaunchTimeline> timeline) {
  PerfettoTrace trace;
  trace.add_process("launches");
  for (std::size_t index = 0; index < timeline.size(); ++index) {
    trace.name_track(index, short_name(timeline[index].name));
    trace.add(index, timeline[index].name, timeline[index].time);
  }
  for (const LaunchTimeline& launch : timeline) {
    trace.add_process(short_name(launch.name) + ": the first block");
    for (const WarpTimeline& warp : launch.warps) {
      trace.name_track(warp.index, fmt::format("warp {}", warp.index));
      trace.add(warp.index, warp.role.empty() ? "runs" : warp.role, warp.time);
      for (const auto& [name, time] : warp.spans) trace.add(warp.index, name, time);
    }
  }
  for (const LaunchTimeline& launch : timeline) {
    trace.add_process(short_name(launch.name) + ": blocks");
    add_blocks(launch, trace);
  }
  return trace.text();
}

}  // namespace ridgeline::report
