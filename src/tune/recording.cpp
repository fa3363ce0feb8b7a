#include "tune/recording.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>
#include <utility>

#include "base/csv.hpp"
#include "base/text.hpp"
#include "ridgeline/error.hpp"
#include "tune/parameter_columns.hpp"

namespace ridgeline::tune {
namespace {

constexpr std::size_t kMaxMebibytes = 64;
constexpr std::size_t kMaxRows = 1'000'000;
constexpr std::size_t kMaxColumns = 64;
constexpr std::size_t kMaxLinesAboveHeader = 100;
constexpr std::string_view kTimeColumn = "time_ms";
constexpr std::array<std::string_view, 3> kUnitCells = {"ms", "(ms)", "[ms]"};  // mark a row of units
constexpr double kMicrosecondsPerMillisecond = 1000;

class Parser {
 public:
  Parser(std::string_view text, std::string_view file) : text_(text), file_(file) {}

  Recording parse() {
    read_header();
    base::Row row;
    while (!text_.empty()) {
      row.split(next_line(), separator_);
      line_ += row.complete(text_);
      if (row != header_ && !row.is_blank()) read_row(row);
    }
    if (lines_.empty()) {
      fail("no row follows the header");
    }
    choose_parameters();
    refuse_repeats();
    return std::move(recording_);
  }

 private:
  /// A column's place in a row, and the distinct texts seen there, numbered as they came.
  struct Source {
    std::size_t cell = 0;
    std::map<std::string_view, std::size_t> texts{};
    std::size_t first_gap = 0;  ///< the first line on which it is empty, if any
  };

  [[noreturn]] void fail(const std::string& cause) const {
    throw InputError(fmt::format("{}, line {}: {}.", base::in_quotes(file_), line_, cause));
  }

  std::string_view next_line() {
    ++line_;
    return base::take_line(text_);
  }

  /// Where the separator is not a comma, a comma is the decimal mark.
  [[nodiscard]] std::optional<double> number(std::string_view cell) const {
    std::string text(cell.starts_with('+') ? cell.substr(1) : cell);
    if (separator_ != ',') {
      std::ranges::replace(text, ',', '.');
    }
    double value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    const bool whole = error == std::errc{} && end == text.data() + text.size();
    return whole && std::isfinite(value) ? std::optional(value) : std::nullopt;
  }

  void read_header() {
    while (!text_.empty() && line_ <= kMaxLinesAboveHeader) {
      const std::string_view line = next_line();
      for (const char separator : base::kSeparators) {
        header_.split(line, separator);
        if (header_.size() > kMaxColumns) {
          fail(fmt::format("there are more than the limit of {} columns", kMaxColumns));
        }
        time_cell_ = header_.column_of(kTimeColumn);
        if (time_cell_ != base::kNoColumn) {
          separator_ = separator;
          name_columns();
          return;
        }
      }
    }
    throw InputError(fmt::format("{} has no header with a column for each parameter and one named {}.",
                                 base::in_quotes(file_), kTimeColumn));
  }

  /// A column without a name is a row number or padding.
  void name_columns() {
    for (std::size_t cell = 0; cell < header_.size(); ++cell) {
      const std::string_view name = header_[cell];
      if (cell == time_cell_ || name.empty()) continue;
      if (name == header_[time_cell_] || std::ranges::count(columns_, name, &RecordedColumn::name) > 0) {
        fail(fmt::format("two columns are named {}", base::in_quotes(name)));
      }
      sources_.push_back({cell});
      columns_.push_back({.name = name, .is_right_of_time = cell > time_cell_});
    }
    if (sources_.empty()) {
      fail("the header names no parameter");
    }
  }

  void read_row(const base::Row& row) {
    if (lines_.size() == kMaxRows) {
      fail(fmt::format("there are more than the limit of {} rows", base::grouped(kMaxRows)));
    }
    if (row.has_open_quote()) fail("a quote is not closed");
    for (std::size_t cell = header_.size(); cell < row.size(); ++cell) {
      if (!row[cell].empty()) fail(fmt::format("there are more cells than the header's {}", header_.size()));
    }
    if (std::ranges::find(kUnitCells, row[time_cell_]) != kUnitCells.end()) return;
    for (std::size_t index = 0; index < sources_.size(); ++index) {
      auto& [cell, texts, first_gap] = sources_[index];
      if (row[cell].empty() && !std::exchange(columns_[index].has_gaps, true)) first_gap = line_;
      const std::size_t text = texts.try_emplace(row[cell], texts.size()).first->second;
      columns_[index].values.push_back(static_cast<double>(text));
    }
    recording_.times_us.push_back(time_us(row[time_cell_]));
    lines_.push_back(line_);
  }

  /// An ASCII cell without a digit, such as "NaN" or "failed", marks a failure as an empty one does.
  [[nodiscard]] std::optional<double> time_us(std::string_view cell) const {
    if (std::ranges::all_of(cell,
                            [](unsigned char letter) { return isascii(letter) != 0 && std::isdigit(letter) == 0; })) {
      return std::nullopt;
    }
    const double time = number(cell).value_or(0) * kMicrosecondsPerMillisecond;
    if (time <= 0 || std::isinf(time)) {
      fail(fmt::format("{} is {}; give a positive number, or nothing for a failure", kTimeColumn,
                       base::in_quotes(cell)));
    }
    return time;
  }

  /// Turns the numbers of a column's texts into their values, and returns its words.
  std::vector<std::string> finish_column(std::size_t index) {
    const auto& texts = sources_[index].texts;
    RecordedColumn& column = columns_[index];
    column.is_numeric = std::ranges::all_of(texts, [this](const auto& text) { return number(text.first).has_value(); });
    std::vector<std::string> words;
    std::vector<double> values(texts.size());
    for (const auto& [text, order] : texts) {
      values[order] = column.is_numeric ? number(text).value_or(0) : static_cast<double>(words.size());
      if (!column.is_numeric) {
        words.emplace_back(text);
      }
    }
    for (double& entry : column.values) {
      entry = values[static_cast<std::size_t>(entry)];
    }
    return words;
  }

  void choose_parameters() {
    std::vector<std::vector<std::string>> words(columns_.size());
    for (std::size_t index = 0; index < columns_.size(); ++index) words[index] = finish_column(index);
    const std::vector<std::size_t> chosen = parameter_columns(columns_, recording_.times_us);
    for (std::size_t index = 0; index < columns_.size(); ++index) {
      RecordedColumn& column = columns_[index];
      if (!std::ranges::binary_search(chosen, index)) {
        recording_.left_out.emplace_back(column.name);
        continue;
      }
      if (column.has_gaps) {
        line_ = sources_[index].first_gap;
        fail(fmt::format("{} has no value", base::in_quotes(column.name)));
      }
      recording_.parameters.push_back({std::string(column.name), std::move(words[index])});
      recording_.columns.push_back(std::move(column.values));
    }
    if (chosen.empty()) {
      throw InputError(fmt::format("{} has no parameter: every column holds results.", base::in_quotes(file_)));
    }
  }

  void refuse_repeats() {
    RowGroups groups(lines_.size());
    for (const std::vector<double>& column : recording_.columns) groups.add_column(column);
    for (std::size_t row = 0; row < lines_.size(); ++row) {
      if (groups.first_row_like(row) == row) continue;
      line_ = lines_[row];
      const std::string left_out = fmt::format("{}", fmt::join(recording_.left_out, ", "));
      fail(fmt::format("this tiling is on line {} too; keep one of them{}", lines_[groups.first_row_like(row)],
                       left_out.empty() ? "" : ". Left out as results: " + base::in_quotes(left_out)));
    }
  }

  std::string_view text_;
  std::string_view file_;
  std::size_t line_ = 0;
  char separator_ = ',';
  base::Row header_;
  std::size_t time_cell_ = 0;
  std::vector<Source> sources_;
  std::vector<RecordedColumn> columns_;  ///< one for each source
  std::vector<std::size_t> lines_;       ///< of each row
  Recording recording_;
};

}  // namespace

Recording parse_recording(std::string_view text, std::string_view file) { return Parser(text, file).parse(); }

Recording read_recording(const std::string& path) {
  return parse_recording(base::read_text_file(path, kMaxMebibytes), path);
}

}  // namespace ridgeline::tune
