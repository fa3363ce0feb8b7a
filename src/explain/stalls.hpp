// Where in the source a kernel's warps stall.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::explain {

/// How often the sampler found a warp stalled at one line for one reason.
struct StallSamples {
  std::string reason;  ///< as CUPTI or the source page names it: "long_scoreboard" or "long_sb"
  std::string file;    ///< empty if the instruction has no line
  int line = 0;
  std::string text{};  ///< the line's source text, if it is known
  double count = 0;
};

struct SourceLine {
  std::string file;
  int line = 0;
  std::string text;
  double share = 0;  ///< this line's fraction of the stall's samples
};

struct TopStall {
  std::string reason;  ///< "global or local memory"
  double share = 0;    ///< this stall's fraction of all samples
  std::vector<SourceLine> lines;
};

/// The most frequent stall and up to three lines, most frequent first. Nothing if there are too few samples or no
/// lines.
std::optional<TopStall> top_stall(std::span<const StallSamples> samples);

/// Reads `ncu --page source --print-source cuda,sass --csv` of one launch, and skips what it does not understand.
std::vector<StallSamples> read_source_page(std::string_view text);

}  // namespace ridgeline::explain
