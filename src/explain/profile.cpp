#include "explain/profile.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <optional>
#include <utility>

#include "base/csv.hpp"
#include "base/text.hpp"
#include "explain/collector.hpp"

namespace ridgeline::explain {
namespace {

using base::contains;
using base::kNoColumn;
using base::trim;

constexpr std::size_t kNowhere = std::string_view::npos;

/// The raw page has a row of units and then a row for each launch. The details page has a row for each metric or note,
/// and so has a summary, whose rows have a number of invocations in place of an ID.
class CsvTable {
 public:
  /// Nothing unless `line` is a table's header.
  static std::optional<CsvTable> start(std::string_view line) {
    if (!contains(line, "Kernel Name") && !contains(line, "kernel name") && !contains(line, "KERNEL NAME")) return {};
    // A program's last output may lack its newline.
    if (const std::size_t first = line.find(R"("ID","Process ID")"); first != kNowhere) line.remove_prefix(first);
    for (const char separator : base::kSeparators) {
      base::Row header;
      header.split(line, separator);
      const auto has = [&header](std::string_view name) { return header.column_of(name) != kNoColumn; };
      if (has("kernel name") && (has("id") || (has("invocations") && has("metric name") && has("average"))))
        return CsvTable(header, separator);
    }
    return {};
  }

  /// Takes more lines from `rest` if a cell holds a line break.
  void read(std::string_view line, std::string_view& rest, Collector& collector) {
    row_.split(line, separator_);
    if (row_[id_].empty() && units_.size() == 0 && row_.size() > name_ && !row_.is_blank()) units_ = row_;
    const std::string_view cell = row_[id_ == kNoColumn ? invocations_ : id_];
    std::int64_t id = 0;
    const auto [stop, failure] = std::from_chars(cell.begin(), cell.end(), id);
    if (failure != std::errc() || row_[name_].empty() || (stop != cell.end() && !parse_number(cell))) return;
    // A short line that starts with a number is the program's.
    if (!line.starts_with('"') && row_.size() <= width_ / 2) return;
    collector.skip_lines(row_.complete(rest));
    if (row_.has_open_quote() || row_.size() < width_)
      collector.fail("the row is cut short; export the profile again.");
    if (metric_ == kNoColumn) {
      read_launch(id, collector);
    } else {
      read_detail(id_ == kNoColumn ? std::nullopt : std::optional(id), collector);
    }
  }

 private:
  CsvTable(const base::Row& header, char separator)
      : separator_(separator),
        id_(header.column_of("id")),
        process_(header.column_of("process id")),
        name_(header.column_of("kernel name")),
        grid_(header.column_of("grid size")),
        block_(header.column_of("block size")),
        capability_(header.column_of("cc")),
        device_(header.column_of("device__attribute_display_name")),
        invocations_(header.column_of("invocations")),
        metric_(header.column_of("metric name")),
        unit_(header.column_of("metric unit")),
        value_(header.column_of(id_ == kNoColumn ? "average" : "metric value")),
        minimum_(header.column_of("minimum")),
        maximum_(header.column_of("maximum")),
        note_(header.column_of("rule description")),
        width_(value_ == kNoColumn ? 0 : value_ + 1) {
    for (std::size_t column = 0; metric_ == kNoColumn && column < header.size(); ++column) {
      // Labels do not count here: "Grid Size" is a column of every table, and holds three numbers.
      if (const Metric* metric = contains(header[column], "_") ? find_metric(header[column]) : nullptr) {
        columns_.emplace_back(column, metric);
        width_ = column + 1;
      }
    }
    identity_ = {process_, id_};
    if (id_ == kNoColumn) identity_ = {process_, name_, grid_, block_, header.column_of("device"), invocations_};
  }

  std::size_t add_launch(std::optional<std::int64_t> id, Collector& collector) const {
    return collector.add_launch(
        {id, row_.text(name_), row_[capability_], row_[grid_], row_[block_], row_[invocations_]});
  }

  void read_launch(std::int64_t id, Collector& collector) const {
    if (units_.size() == 0) collector.fail("the row of units under the header is missing; export the profile again.");
    const std::size_t launch = add_launch(id, collector);
    collector.set_device(launch, row_[device_]);
    for (const auto& [column, metric] : columns_) collector.add_value(launch, *metric, units_[column], row_[column]);
  }

  void read_detail(std::optional<std::int64_t> id, Collector& collector) {
    Identity identity;
    std::ranges::transform(identity_, identity.begin(), [this](std::size_t column) { return row_[column]; });
    const auto [entry, is_new] = launches_.try_emplace(identity);
    if (is_new) entry->second = add_launch(id, collector);
    if (const Metric* metric = find_metric(row_[metric_])) {
      collector.add_value(entry->second, *metric, row_[unit_], row_[value_]);
      if (!id) collector.add_range(entry->second, *metric, row_[unit_], row_[minimum_], row_[maximum_]);
    }
    collector.add_note(entry->second, row_[note_]);
  }

  using Identity = std::array<std::string_view, 6>;

  char separator_;
  std::size_t id_, process_, name_, grid_, block_, capability_, device_, invocations_;
  std::size_t metric_, unit_, value_, minimum_, maximum_, note_;
  std::size_t width_;                  ///< the cells that a row must have
  std::vector<std::size_t> identity_;  ///< the columns that the rows of one launch share
  std::vector<std::pair<std::size_t, const Metric*>> columns_;
  std::map<Identity, std::size_t> launches_;
  base::Row units_;
  base::Row row_;
};

/// The text between the last `label` and the next comma.
std::string_view field_after(std::string_view line, std::string_view label) {
  const std::size_t at = line.rfind(label);
  if (at == kNowhere) return {};
  line.remove_prefix(at + label.size());
  return base::take_until(line, ',');
}

/// Nothing unless `line` has one of these forms. The second and the fourth are those of 2022 and before.
///   NAME (grid)x(block), Context 1, Stream 7, Device 0, CC 9.0
///   NAME, 2022-Mar-01 10:00:01, Context 1, Stream 7
///   NAME (grid)x(block), Device 0, CC 9.0, Invocations 14
///   NAME, Block Size 256, Grid Size 32, Device 0, 14 invocations
std::optional<Collector::Heading> read_heading(std::string_view line) {
  const auto before = [line](std::string_view label) { return line.substr(0, line.rfind(label)); };
  Collector::Heading heading;
  if (contains(line, ", Context ") && contains(line, ", Stream ")) {
    heading.name = before(", Context ");
    constexpr std::size_t kYearDigits = 4;
    const std::string_view date = field_after(heading.name, ", ");
    if (date.find_first_not_of("0123456789") == kYearDigits && date[kYearDigits] == '-' && contains(date, ":"))
      heading.name = heading.name.substr(0, heading.name.rfind(", "));
  } else if (contains(line, ", Device ") && contains(line, ", Invocations ")) {
    heading = {.name = before(", Device "), .invocations = field_after(line, ", Invocations ")};
  } else if (contains(line, ", Block Size ") && line.ends_with(" invocations")) {
    heading = {.name = before(", Block Size "),
               .grid = field_after(line, ", Grid Size "),
               .block = field_after(line, ", Block Size "),
               .invocations = field_after(before(" invocations"), ", ")};
  } else {
    return std::nullopt;
  }
  heading.capability = field_after(line, ", CC ");
  const std::size_t block = heading.name.rfind(")x(");
  if (const std::size_t grid = block == kNowhere ? kNowhere : heading.name.rfind(" (", block); grid != kNowhere) {
    heading.block = heading.name.substr(block + 2);
    heading.grid = heading.name.substr(grid + 1);
    heading.name = heading.name.substr(0, grid);
  }
  return heading;
}

/// Removes and returns the last word.
std::string_view take_last_word(std::string_view& text) {
  const std::string_view word = text.substr(text.find_last_of(" \t") + 1);
  text = trim(text.substr(0, text.size() - word.size()));
  return word;
}

/// A heading for each launch, then lines of "label unit value" and wrapped notes. A summary's lines have three values.
class TextPage {
 public:
  void start(const Collector::Heading& heading, Collector& collector) {
    end_note(collector);
    launch_ = collector.add_launch(heading);
    is_summary_ = !heading.invocations.empty();
  }

  void read(std::string_view line, Collector& collector) {
    const bool starts_note = line.starts_with("OPT ") || line.starts_with("INF ") || line.starts_with("WRN ");
    if (line.empty() || starts_note || line.starts_with("---") || line.starts_with("Section:")) end_note(collector);
    if (launch_ && starts_note) {
      note_ = trim(line.substr(line.find(' ')));
      if (note_->starts_with("Est. ")) note_->clear();
    } else if (note_ && !line.starts_with("==")) {
      note_->append(note_->empty() ? "" : " ").append(line);
    } else if (launch_) {
      read_metric(line, collector);
    }
  }

  void end_note(Collector& collector) {
    if (note_) collector.add_note(*launch_, *note_);
    note_.reset();
  }

 private:
  void read_metric(std::string_view line, Collector& collector) const {
    std::string value(take_last_word(line));
    if (!parse_number(value)) return;
    const std::string_view maximum = is_summary_ ? take_last_word(line) : "";
    const std::string_view minimum = is_summary_ ? take_last_word(line) : "";
    // Spaces may group the digits.
    const int max_groups = is_summary_ ? 0 : 6;
    for (int group = 0; group < max_groups && !line.empty() && line.back() >= '0' && line.back() <= '9'; ++group) {
      value.insert(0, take_last_word(line));
    }
    const std::string_view unit = find_metric(line) != nullptr ? "" : take_last_word(line);
    const Metric* metric = find_metric(line);
    if (metric == nullptr) return;
    collector.add_value(*launch_, *metric, unit, value);
    if (is_summary_) collector.add_range(*launch_, *metric, unit, minimum, maximum);
  }

  std::optional<std::size_t> launch_;
  bool is_summary_ = false;
  std::optional<std::string> note_;
};

}  // namespace

std::vector<Launch> read_profile(std::string_view text, std::string_view origin) {
  Collector collector(origin);
  std::optional<CsvTable> table;
  TextPage page;
  while (!text.empty()) {
    const std::string_view line = base::take_line(text);
    collector.skip_lines(1);
    if (std::optional<CsvTable> next = CsvTable::start(line)) {
      table = std::move(next);
    } else if (const auto heading = line.starts_with('"') ? std::nullopt : read_heading(trim(line))) {
      table.reset();
      page.start(*heading, collector);
    } else if (table) {
      table->read(line, text, collector);
    } else {
      page.read(trim(line), collector);
    }
  }
  page.end_note(collector);
  return std::move(collector).finish();
}

}  // namespace ridgeline::explain
