#include "workbench/journal.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/text.hpp"

namespace ridgeline::workbench {
namespace {

using nlohmann::json;

constexpr std::string_view kJournalFormat = "1";

}  // namespace

double Trial::score_us() const {
  double sum_of_logs = 0;
  for (const double time : times_us) sum_of_logs += std::log(time);
  return std::exp(sum_of_logs / static_cast<double>(times_us.size()));
}

// A line is the format, the digest of the rest, and a JSON object.
Journal::Journal(std::filesystem::path file, std::chrono::seconds time_limit, std::string checked_against)
    : file_(std::move(file)), time_limit_(time_limit), checked_against_(std::move(checked_against)) {
  const std::string text = base::read_file(file_).value_or("");
  for (std::string_view rest = text; !rest.empty();) {
    std::string_view line = base::take_until(rest, '\n');
    if (base::take_until(line, ' ') != kJournalFormat) continue;
    if (const std::string_view checksum = base::take_until(line, ' '); checksum != base::digest(line)) continue;
    const json entry = json::parse(line);
    Trial trial{{}, entry.at("fate"), entry.at("failure"), entry.at("times_us")};
    const bool was_checked = entry.value("checked_against", "") == checked_against_;
    if (trial.status == TrialStatus::wrong && !was_checked) continue;
    trial.needs_check = trial.status == TrialStatus::timed && !was_checked;
    if (trial.status != TrialStatus::too_slow || entry.at("time_limit") >= time_limit.count())
      known_[entry.at("key")] = trial;
  }
}

std::optional<Trial> Journal::find(const std::string& key, const plan::Tiling& tiling) const {
  const auto found = known_.find(key);
  if (found == known_.end()) return std::nullopt;
  Trial trial = found->second;
  trial.tiling = tiling;
  return trial;
}

void Journal::add(const std::string& key, const Trial& trial) {
  if (!trial.is_repeatable) return;
  const std::string entry = json{
      {"key", key},
      {"tiling", trial.tiling.to_string()},
      {"checked_against", checked_against_},
      {"fate", trial.status},
      {"failure", trial.failure},
      {"times_us", trial.times_us},
      {"time_limit",
       time_limit_.count()}}.dump(-1, ' ', false, json::error_handler_t::replace);
  std::error_code ignored;
  std::filesystem::create_directories(file_.parent_path(), ignored);
  std::ofstream stream(file_, std::ios::app);
  // The line break comes first, to end any line that was cut short.
  stream << fmt::format("\n{} {} {}", kJournalFormat, base::digest(entry), entry) << std::flush;
  if (!stream && !std::exchange(warned_, true)) {
    base::warn(fmt::format("cannot write {}, so this search cannot be resumed", file_.string()));
  }
}

}  // namespace ridgeline::workbench
