#include "explain/timeline.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "explain/model.hpp"

namespace ridgeline::explain {
namespace {

/// The clock's 32 bits wrap every 4 s, so times are compared by their differences.
std::int32_t since(std::uint32_t start, std::uint32_t time) { return static_cast<std::int32_t>(time - start); }

std::optional<std::uint32_t> first_start(std::span<const RecordedLaunch> launches) {
  std::optional<std::uint32_t> first;
  for (const RecordedLaunch& launch : launches) {
    for (const auto& block : launch.recording->lives) {
      for (const Recording::Life& life : block) {
        if (life.sm_plus_one != 0 && (!first || since(*first, life.begin) < 0)) first = life.begin;
      }
    }
  }
  return first;
}

Interval covering(Interval a, Interval b) { return {std::min(a.begin, b.begin), std::max(a.end, b.end)}; }

class TimelineReader {
 public:
  TimelineReader(std::uint32_t start, std::function<std::string(std::uint64_t)> name_at)
      : start_(start), name_at_(std::move(name_at)) {}

  LaunchTimeline launch(const RecordedLaunch& recorded) {
    LaunchTimeline launch{recorded.name};
    for (const auto& lives : recorded.recording->lives) {
      std::optional<BlockTimeline> block;
      for (const Recording::Life& life : lives) {
        if (life.sm_plus_one == 0) continue;
        const Interval time = time_of(life);
        block = {life.block, life.sm_plus_one - 1, block ? covering(block->time, time) : time};
        if (life.block == 0) launch.warps.push_back(warp(*recorded.recording, static_cast<int>(&life - lives)));
      }
      if (!block) continue;
      launch.time = launch.blocks.empty() ? block->time : covering(launch.time, block->time);
      launch.blocks.push_back(*block);
    }
    return launch;
  }

 private:
  WarpTimeline warp(const Recording& recording, int index) {
    const Recording::Life& life = recording.lives[0][index];
    const unsigned count = recording.counts[index];
    WarpTimeline warp{index, life.role != 0 ? name(life.role) : "", time_of(life), {}, count > Recording::kSpans};
    for (const Recording::Span& span : std::span(recording.spans[index], std::min(count, Recording::kSpans)))
      warp.spans.push_back({name(span.name), time_of(span)});
    // An inner span ends first, so of two with the same times the later record is the outer.
    std::ranges::reverse(warp.spans);
    std::ranges::stable_sort(warp.spans, {},
                             [](const NamedSpan& span) { return std::pair(span.time.begin, -span.time.end); });
    return warp;
  }

  [[nodiscard]] Interval time_of(const auto& record) const {
    constexpr double kNanosecondsPerUs = 1e3;
    return {since(start_, record.begin) / kNanosecondsPerUs, since(start_, record.end) / kNanosecondsPerUs};
  }

  const std::string& name(std::uint64_t address) {
    if (!names_.contains(address)) names_[address] = name_at_(address);
    return names_[address];
  }

  std::uint32_t start_;
  std::function<std::string(std::uint64_t)> name_at_;
  std::map<std::uint64_t, std::string> names_;
};

}  // namespace

std::vector<LaunchTimeline> read_timeline(std::span<const RecordedLaunch> launches,
                                          const std::function<std::string(std::uint64_t)>& name_at) {
  TimelineReader reader(first_start(launches).value_or(0), name_at);
  std::vector<LaunchTimeline> timeline;
  for (const RecordedLaunch& recorded : launches) {
    if (LaunchTimeline launch = reader.launch(recorded); !launch.blocks.empty()) timeline.push_back(std::move(launch));
  }
  std::ranges::stable_sort(timeline, {}, [](const LaunchTimeline& launch) { return launch.time.begin; });
  return timeline;
}

std::vector<NamedSpan> innermost(const WarpTimeline& warp) {
  std::vector<NamedSpan> pieces;
  std::vector<const NamedSpan*> open;
  double now = warp.time.begin;
  const auto advance_to = [&](double time) {
    for (; !open.empty(); open.pop_back()) {
      const double end = std::min(open.back()->time.end, time);
      if (end > now) pieces.push_back({open.back()->name, {std::exchange(now, end), end}});
      if (open.back()->time.end > time) break;
    }
    now = std::max(now, time);
  };
  for (const NamedSpan& span : warp.spans) {
    advance_to(span.time.begin);
    open.push_back(&span);
  }
  advance_to(warp.time.end);
  return pieces;
}

std::map<std::string, double> shares_of(const WarpTimeline& warp) {
  const std::vector<NamedSpan> pieces = innermost(warp);
  const double end = warp.is_cut && !pieces.empty() ? pieces.back().time.end : warp.time.end;
  std::map<std::string, double> shares;
  for (const auto& [name, time] : pieces) shares[name] += share(time.length(), end - warp.time.begin);
  return shares;
}

std::vector<const WarpTimeline*> typical_warps(const LaunchTimeline& launch) {
  constexpr int kGroupWarps = 4;
  std::set<std::pair<std::string_view, int>> seen;
  std::vector<const WarpTimeline*> warps;
  for (const WarpTimeline& warp : launch.warps) {
    if (seen.emplace(warp.role, warp.role.empty() ? 0 : warp.index / kGroupWarps).second) warps.push_back(&warp);
  }
  return warps;
}

}  // namespace ridgeline::explain
