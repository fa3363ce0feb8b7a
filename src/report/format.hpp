// Figures, words and tables as reports show them.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "workbench/subject.hpp"

namespace ridgeline::report {

/// Three digits and a decimal prefix: (2.757e12, "B/s") is "2.76 TB/s".
std::string scaled(double value, std::string_view unit);
/// "3.10 us", "55.1 us", "410 us", "1.02 ms".
std::string duration(double microseconds);
/// "512 B", "45.5 KiB", "79.6 GiB".
std::string binary_size(std::size_t bytes);
/// "1.8e-3"
std::string scientific(double value);

/// "default", "tuned" or "given".
std::string_view to_string(workbench::Origin origin);

/// "73%"
std::string percent(double share);
/// `text` without control characters, and cut to about `longest` bytes.
std::string one_line(std::string_view text, std::size_t longest = std::string_view::npos);

/// One line, in which nothing is markup.
std::string html_text(std::string_view text);

using Row = std::vector<std::string>;

/// Indented lines with the cells in columns. A row's last cell may be of any length, and widens no column.
std::string table(std::span<const Row> rows);

}  // namespace ridgeline::report
