#include "report/format.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "base/names.hpp"

namespace ridgeline::report {
namespace {

std::string three_digits(double value) {
  constexpr double kRoundsToTen = 9.995;
  constexpr double kRoundsToHundred = 99.95;
  const int decimals = (value < kRoundsToTen ? 1 : 0) + (value < kRoundsToHundred ? 1 : 0);
  return fmt::format("{:.{}f}", value, decimals);
}

/// `value` in the first of `units` that leaves it under `step`.
std::string in_units(double value, double step, std::initializer_list<std::string_view> units) {
  const auto* unit = units.begin();
  for (; std::round(value) >= step && std::next(unit) != units.end(); ++unit) {
    value /= step;
  }
  return fmt::format("{} {}", three_digits(value), *unit);
}

constexpr double kKilo = 1000;
constexpr std::size_t kKibi = 1024;

}  // namespace

std::string scaled(double value, std::string_view unit) {
  if (value < kKilo) {
    return fmt::format("{:.0f} {}", value, unit);
  }
  return in_units(value / kKilo, kKilo, {"k", "M", "G", "T", "P", "E"}).append(unit);
}

std::string duration(double microseconds) { return in_units(microseconds, kKilo, {"us", "ms", "s"}); }

std::string binary_size(std::size_t bytes) {
  if (bytes < kKibi) {
    return fmt::format("{} B", bytes);
  }
  return in_units(static_cast<double>(bytes) / kKibi, kKibi, {"KiB", "MiB", "GiB"});
}

std::string scientific(double value) {
  std::string text = value == 0 ? "0" : fmt::format("{:.1e}", value);
  if (const std::size_t padding = text.find("e-0"); padding != std::string::npos) {
    text.erase(padding + 2, 1);
  }
  return text;
}

std::string_view to_string(workbench::Origin origin) {
  constexpr std::array<std::string_view, 3> kNames = {"default", "tuned", "given"};
  return base::name_in(kNames, origin);
}

std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }

std::string one_line(std::string_view text, std::size_t longest) {
  const auto continues_a_letter = [](unsigned char byte) { return (byte & 0xC0U) == 0x80U; };
  while (longest > 0 && longest < text.size() && continues_a_letter(text[longest])) --longest;
  std::string line(text.substr(0, longest));
  std::ranges::replace_if(
      line, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, ' ');
  return text.size() > longest ? line + "..." : line;
}

std::string html_text(std::string_view text) {
  constexpr std::string_view kMarks = "&<>\"'";
  std::string html;
  for (const char letter : one_line(text)) {
    html += kMarks.find(letter) == std::string_view::npos ? std::string(1, letter) : fmt::format("&#{};", int{letter});
  }
  return html;
}

std::string table(std::span<const Row> rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column + 1 < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      line += fmt::format("  {:{}}", row[column], widths[column]);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace ridgeline::report
