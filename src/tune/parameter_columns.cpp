#include "tune/parameter_columns.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "base/text.hpp"
#include "tune/space.hpp"

namespace ridgeline::tune {
namespace {

using Times = std::span<const std::optional<double>>;

/// In fewer rows than this, a parameter too may by chance tell which of them failed.
constexpr std::size_t kEnoughRows = 8;
/// Few parameters have more values than this.
constexpr std::size_t kManyValues = 32;

constexpr auto kRateMarks = std::to_array<std::string_view>({"flop", "/s", "%", "per_sec", "__"});
constexpr auto kTimeEndings = std::to_array<std::string_view>(
    {"ms", "us", "ns", "sec", "seconds", "time", "times", "runtime", "duration", "timestamp"});
constexpr auto kResultWords = std::to_array<std::string_view>(
    {"bandwidth", "correct",     "correctness", "cycles",     "date",        "efficiency", "energy",  "error",
     "gbps",      "id",          "index",       "invalidity", "latency",     "mean",       "median",  "occupancy",
     "perf",      "performance", "power",       "rank",       "registers",   "regs",       "score",   "speedup",
     "spills",    "status",      "std",         "stddev",     "temperature", "throughput", "unnamed", "valid"});
/// A name with one of these sets a quantity, and does not measure it.
constexpr auto kSettingWords =
    std::to_array<std::string_view>({"block", "limit", "max", "target", "tile", "type", "use"});

std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words(1);
  for (const char letter : base::lowercase(name)) {
    if (std::isalnum(static_cast<unsigned char>(letter)) != 0) {
      words.back() += letter;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  if (words.size() > 1 && words.back().empty()) words.pop_back();
  return words;
}

bool is_named_as_time_or_rate(std::string_view name) {
  const std::vector<std::string> words = words_of(name);
  const std::string lower = base::lowercase(name);
  return std::ranges::any_of(kRateMarks, [&](std::string_view mark) { return base::contains(lower, mark); }) ||
         std::ranges::count(kTimeEndings, words.back()) > 0;
}

bool has_word(std::string_view name, std::span<const std::string_view> wanted) {
  const std::vector<std::string> words = words_of(name);
  return std::ranges::find_first_of(words, wanted) != words.end();
}

bool varies(const RecordedColumn& column) {
  return std::ranges::adjacent_find(column.values, std::not_equal_to()) != column.values.end();
}

/// Whether the values only rise, or only fall, as the time grows.
bool moves_with_time(const RecordedColumn& column, Times times) {
  constexpr std::size_t kFewestRows = 4;
  std::vector<std::pair<double, double>> rows;
  for (std::size_t row = 0; row < times.size(); ++row) {
    if (times[row]) rows.emplace_back(*times[row], column.values[row]);
  }
  std::ranges::sort(rows);
  constexpr auto kValue = &std::pair<double, double>::second;
  return column.is_numeric && rows.size() >= kFewestRows && rows.front().second != rows.back().second &&
         (std::ranges::is_sorted(rows, {}, kValue) || std::ranges::is_sorted(rows, std::greater(), kValue));
}

/// Whether the value alone says if a row failed.
bool tells_failures(const RecordedColumn& column, Times times) {
  std::set<double> failed;
  for (std::size_t row = 0; row < times.size(); ++row) {
    if (!times[row]) failed.insert(column.values[row]);
  }
  for (std::size_t row = 0; row < times.size(); ++row) {
    if (times[row] && failed.contains(column.values[row])) return false;
  }
  return !failed.empty();
}

struct Suspect {
  bool is_named_as_result;
  std::size_t distinct_values;
  std::size_t column;
  bool is_measured;  ///< fractions that differ in most rows
};

/// Nothing if the column shows no sign of being a result.
std::optional<Suspect> suspect(std::span<const RecordedColumn> columns, std::size_t index, Times times) {
  const RecordedColumn& column = columns[index];
  const std::size_t distinct = std::set(column.values.begin(), column.values.end()).size();
  const auto timed = static_cast<std::size_t>(std::ranges::count_if(times, &std::optional<double>::has_value));
  const bool mostly_differs = distinct > 2 && 2 * distinct > timed;
  const bool is_measured =
      mostly_differs && std::ranges::any_of(column.values, [](double value) { return value != std::floor(value); });
  const bool by_values =
      is_measured || (mostly_differs && distinct > kManyValues) || moves_with_time(column, times) ||
      ((times.size() >= kEnoughRows || column.has_gaps) && distinct > 1 && tells_failures(column, times));
  const bool is_named_as_setting = has_word(column.name, kSettingWords);
  const bool is_tile_size =
      !is_measured &&
      (is_named_as_setting || (column.is_numeric && std::ranges::all_of(column.values, is_power_of_two)));
  const bool by_name = has_word(column.name, kResultWords) && !is_named_as_setting;
  const auto leads_time = [](const RecordedColumn& other) { return !other.is_right_of_time && varies(other); };
  const bool by_place = column.is_right_of_time && std::ranges::any_of(columns, leads_time);
  if (!by_name && !by_place && (!by_values || is_tile_size)) return std::nullopt;
  return Suspect{by_name, distinct, index, is_measured};
}

}  // namespace

void RowGroups::add_column(std::span<const double> values) {
  std::map<std::pair<std::size_t, double>, std::size_t> firsts;
  for (std::size_t row = 0; row < values.size(); ++row)
    first_rows_[row] = firsts.try_emplace({first_rows_[row], values[row]}, row).first->second;
  count_ = firsts.size();
}

// A column that looks like a result is still a parameter if the rows cannot be told apart without it.
std::vector<std::size_t> parameter_columns(std::span<const RecordedColumn> columns, Times times) {
  std::vector<std::size_t> parameters;
  std::vector<Suspect> suspects;
  RowGroups groups(times.size());
  for (std::size_t index = 0; index < columns.size(); ++index) {
    if (is_named_as_time_or_rate(columns[index].name)) continue;
    if (const std::optional<Suspect> found = suspect(columns, index, times)) {
      suspects.push_back(*found);
    } else {
      parameters.push_back(index);
      groups.add_column(columns[index].values);
    }
  }
  // Those most like a parameter come first.
  std::ranges::stable_sort(suspects, {},
                           [](const Suspect& one) { return std::pair(one.is_named_as_result, one.distinct_values); });
  for (const auto& [is_named_as_result, distinct_values, column, is_measured] : suspects) {
    const std::size_t before = groups.count();
    // Two measurements of one tiling differ too, and that must not make them two tilings.
    if (before == times.size() || (is_measured && before > 1)) continue;
    groups.add_column(columns[column].values);
    if (groups.count() > before) parameters.push_back(column);
  }
  std::ranges::sort(parameters);
  return parameters;
}

}  // namespace ridgeline::tune
