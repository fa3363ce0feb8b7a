#include "explain/stalls.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <utility>

#include "base/csv.hpp"
#include "base/text.hpp"
#include "explain/quantity.hpp"

namespace ridgeline::explain {
namespace {

/// The prefix that CUPTI's and ncu's names of a stall share, and what the warp waits for. A warp that issues, or could,
/// is not stalled.
constexpr std::array<std::pair<std::string_view, std::string_view>, 16> kReasons = {{
    {"long_s", "global or local memory"},
    {"lg", "room in the queue of global and local accesses"},
    {"drain", "its last stores"},
    {"membar", "a memory fence"},
    {"short_s", "shared memory or a special function"},
    {"mio", "room in the queue of shared memory and special functions"},
    {"tex", "the texture unit"},
    {"barrier", "a barrier"},
    {"math", "a busy arithmetic pipe"},
    {"wait", "the result of an earlier instruction"},
    {"gmma", "wgmma"},
    {"branch", "a branch"},
    {"no_inst", "its next instruction"},
    {"imc", "a constant"},
    {"dispatch", "dispatch"},
    {"sleep", "the end of a sleep"},
}};

std::string_view describe(std::string_view reason) {
  const auto* found =
      std::ranges::find_if(kReasons, [&](const auto& entry) { return reason.starts_with(entry.first); });
  return found == kReasons.end() ? "" : found->second;
}

}  // namespace

std::optional<TopStall> top_stall(std::span<const StallSamples> samples) {
  constexpr double kFewestSamples = 30;
  constexpr double kLeastShare = 0.05;
  constexpr std::size_t kMostLines = 3;

  double total = 0;
  std::map<std::string_view, double> by_reason;
  for (const StallSamples& some : samples) {
    total += some.count;
    if (const std::string_view reason = describe(some.reason); !reason.empty()) by_reason[reason] += some.count;
  }
  const auto top = std::ranges::max_element(by_reason, {}, [](const auto& entry) { return entry.second; });
  if (top == by_reason.end() || top->second < kFewestSamples) return std::nullopt;

  std::map<std::pair<std::string_view, int>, SourceLine> by_line;
  for (const StallSamples& some : samples) {
    if (some.file.empty() || describe(some.reason) != top->first) continue;
    const auto entry = by_line.try_emplace({some.file, some.line}, SourceLine{some.file, some.line, some.text}).first;
    entry->second.share += some.count / top->second;
  }
  std::vector<SourceLine> lines;
  for (auto& [place, line] : by_line) {
    if (line.share >= kLeastShare) lines.push_back(std::move(line));
  }
  if (lines.empty()) return std::nullopt;
  std::ranges::stable_sort(lines, std::greater(), &SourceLine::share);
  lines.resize(std::min(lines.size(), kMostLines));
  return TopStall{std::string(top->first), top->second / total, std::move(lines)};
}

// Each file has a row with its path and a header. A source line's row has the sums of the instructions' rows below it.
std::vector<StallSamples> read_source_page(std::string_view text) {
  constexpr std::string_view kStall = "stall_";
  std::vector<StallSamples> samples;
  std::string file;
  base::Row header;
  base::Row row;
  while (!text.empty()) {
    // A source file's carriage returns stay in its lines' text.
    row.split(base::take_until(text, '\n'), ',');
    if (row[0] == "File Path" || row[0] == "File Name") file = row.text(1);
    if (row[0] == "Line No") header = row;
    int line = 0;
    if (std::from_chars(row[0].begin(), row[0].end(), line).ec != std::errc() || row.size() < header.size()) continue;
    // Counted from the end, the columns stay right whatever a line's text holds.
    const std::size_t shift = row.size() - header.size();
    const std::string source = row[1].starts_with("<Unable to open") ? "" : row.text(1);
    for (std::size_t column = 2; column < header.size(); ++column) {
      const std::string_view name = header[column];
      if (!name.starts_with(kStall) || base::contains(name, "(")) continue;
      const std::optional<Number> count = parse_number(row[column + shift]);
      if (!count || count->with_point == 0) continue;
      samples.push_back({std::string(name.substr(kStall.size())), file, line, source, count->with_point});
    }
  }
  return samples;
}

}  // namespace ridgeline::explain
