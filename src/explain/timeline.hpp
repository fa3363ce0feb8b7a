// When the launches of one call ran, and what the warps of each one's first block did meanwhile.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "sm90/recording.hpp"

namespace ridgeline::explain {

/// In microseconds since the call's first warp started.
struct Interval {
  double begin = 0;
  double end = 0;

  [[nodiscard]] double length() const { return end - begin; }
  bool operator==(const Interval&) const = default;
};

struct NamedSpan {
  std::string name;
  Interval time;

  bool operator==(const NamedSpan&) const = default;
};

struct WarpTimeline {
  int index = 0;
  std::string role;
  Interval time;
  std::vector<NamedSpan> spans{};  ///< by their starts, an outer one before those in it
  bool is_cut = false;             ///< It had more spans than there was room for.
};

struct BlockTimeline {
  std::uint32_t index = 0;
  std::uint32_t sm = 0;
  Interval time;
};

struct LaunchTimeline {
  std::string name;
  Interval time{};
  std::vector<BlockTimeline> blocks{};
  std::vector<WarpTimeline> warps{};
};

struct RecordedLaunch {
  std::string name;
  const Recording* recording = nullptr;
};

/// The launches that left marks, by their starts. `name_at` reads a name from the device.
std::vector<LaunchTimeline> read_timeline(std::span<const RecordedLaunch> launches,
                                          const std::function<std::string(std::uint64_t)>& name_at);

/// The same spans with no overlap: each moment goes to the innermost.
std::vector<NamedSpan> innermost(const WarpTimeline& warp);

/// The share of the warp's life under each name. A warp that is cut is judged up to its last span.
std::map<std::string, double> shares_of(const WarpTimeline& warp);

/// The first warp of each role in each warpgroup.
std::vector<const WarpTimeline*> typical_warps(const LaunchTimeline& launch);

}  // namespace ridgeline::explain
