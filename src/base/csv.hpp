// Lines and cells of CSV, as programs and spreadsheets write it.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::base {

inline constexpr std::array kSeparators = {',', ';', '\t', '|'};
inline constexpr std::size_t kNoColumn = std::string_view::npos;

/// Removes and returns the first line, which may end in LF, CR or both.
std::string_view take_line(std::string_view& text);

/// The cells of one row, as views of its text without their quotes and outer spaces.
class Row {
 public:
  /// Cells past this many are dropped.
  static constexpr std::size_t kMaxCells = 100'000;

  void split(std::string_view line, char separator);
  /// A quoted cell may hold line breaks. Completes the row from `rest`, which must follow it in memory, and returns how
  /// many lines that took.
  std::size_t complete(std::string_view& rest);

  [[nodiscard]] std::size_t size() const { return cells_.size(); }
  [[nodiscard]] bool has_open_quote() const { return has_open_quote_; }
  [[nodiscard]] bool is_blank() const;
  /// Empty past the end. A quote within it is still doubled.
  std::string_view operator[](std::size_t column) const { return column < size() ? cells_[column] : ""; }
  /// With each doubled quote as one.
  [[nodiscard]] std::string text(std::size_t column) const;
  /// The first cell that is `name` in any case, or `kNoColumn`.
  [[nodiscard]] std::size_t column_of(std::string_view name) const;

  bool operator==(const Row& other) const { return cells_ == other.cells_; }

 private:
  std::string_view line_;
  char separator_ = ',';
  std::vector<std::string_view> cells_;
  bool has_open_quote_ = false;
};

}  // namespace ridgeline::base
