// A timeline as sections of a report, as lines of text, and as a trace for Perfetto.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "explain/timeline.hpp"
#include "report/record.hpp"

namespace ridgeline::report {

/// One for the call, and one for each launch.
std::vector<Section> timeline_sections(std::span<const explain::LaunchTimeline> timeline);

/// What fills most of each of `count` equal cells: an index in `Lanes::legend`, or `kNothing`.
std::vector<int> cells_of(const Lanes::Lane& lane, int count);
inline constexpr int kNothing = -1;

/// Empty if there are no lanes.
std::string lanes_text(const Lanes& lanes);

inline constexpr std::string_view kPerfettoStart = R"({"generator":"Ridgeline",)";

/// In Chrome's trace format, with every recorded block, warp and span.
std::string to_perfetto(std::span<const explain::LaunchTimeline> timeline);

}  // namespace ridgeline::report
