// Tells the parameters of a recording from the results that tuners write beside the time. A search that saw a result
// would know each row's time without measuring it.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace ridgeline::tune {

struct RecordedColumn {
  std::string_view name;
  std::vector<double> values{};  ///< in each row; words are numbered
  bool is_numeric = true;
  bool has_gaps = false;  ///< some cell is empty
  bool is_right_of_time = false;
};

/// The indices of the columns that are parameters, ascending.
std::vector<std::size_t> parameter_columns(std::span<const RecordedColumn> columns,
                                           std::span<const std::optional<double>> times);

/// Rows with equal values in the columns that were added form a group.
class RowGroups {
 public:
  explicit RowGroups(std::size_t rows) : first_rows_(rows) {}

  void add_column(std::span<const double> values);
  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] std::size_t first_row_like(std::size_t row) const { return first_rows_[row]; }

 private:
  std::vector<std::size_t> first_rows_;
  std::size_t count_ = 1;
};

}  // namespace ridgeline::tune
