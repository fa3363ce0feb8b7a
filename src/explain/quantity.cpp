#include "explain/quantity.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>
#include <utility>

#include "base/text.hpp"

namespace ridgeline::explain {
namespace {

constexpr std::size_t kLongestNumber = 64;
constexpr double kLargestNumber = 1e30;
constexpr std::size_t kGroupDigits = 3;

// A space, an apostrophe, and in UTF-8 the no-break, narrow and thin spaces and the curly apostrophe. The last is the
// no-break space of Windows-1252.
constexpr std::array<std::string_view, 7> kGroupMarks = {" ", "'", "\u00A0", "\u202F", "\u2009", "\u2019", "\xA0"};

std::string without_group_marks(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const auto* mark = std::ranges::find_if(kGroupMarks, [text](std::string_view it) { return text.starts_with(it); });
    if (mark == kGroupMarks.end()) plain += text.front();
    text.remove_prefix(mark == kGroupMarks.end() ? 1 : mark->size());
  }
  return plain;
}

char other_mark(char mark) { return mark == '.' ? ',' : '.'; }

char shown_decimal_mark(std::string_view digits) {
  const std::size_t last = digits.find_last_of(".,");
  if (last == std::string_view::npos) return 0;
  const char mark = digits[last];
  if (digits.find(other_mark(mark)) != std::string_view::npos) return mark;
  if (digits.find(mark) != last) return other_mark(mark);
  const bool may_group =
      last > 0 && last <= kGroupDigits && digits[0] != '0' && digits.size() - last == kGroupDigits + 1;
  return may_group ? '\0' : mark;
}

std::optional<double> read_with(std::string digits, char decimal_mark) {
  std::erase(digits, other_mark(decimal_mark));
  std::ranges::replace(digits, ',', '.');
  double value = 0;
  const char* const end = digits.data() + digits.size();
  const auto [stop, failure] = std::from_chars(digits.data(), end, value);
  const bool fits = failure == std::errc() && stop == end && value >= 0 && value <= kLargestNumber;
  return fits ? std::optional(value) : std::nullopt;
}

double word_scale(std::string_view word) {
  if (const auto time = microseconds_in(word)) return *time;
  constexpr std::string_view kPrefixes = "KMGTP";
  constexpr double kKilo = 1000;
  constexpr double kKibi = 1024;
  const std::size_t power = word.size() < 2 ? std::string_view::npos : kPrefixes.find(word[0] == 'k' ? 'K' : word[0]);
  if (power == std::string_view::npos) return 1;
  return std::pow(word.substr(1) == "iB" ? kKibi : kKilo, static_cast<double>(power + 1));
}

}  // namespace

std::optional<Number> parse_number(std::string_view text) {
  if (text.size() > kLongestNumber) return std::nullopt;
  std::string digits = without_group_marks(text);
  if (digits.ends_with('%')) digits.pop_back();
  const char mark = shown_decimal_mark(digits);
  const auto with_point = read_with(digits, mark == 0 ? '.' : mark);
  const auto with_comma = read_with(digits, mark == 0 ? ',' : mark);
  if (!with_point || !with_comma) return std::nullopt;
  return Number{*with_point, *with_comma, mark};
}

std::optional<double> microseconds_in(std::string_view unit) {
  constexpr std::array<std::pair<std::string_view, double>, 6> kPrefixes = {
      {{"n", 1e-3}, {"u", 1}, {"\u00B5", 1}, {"\u03BC", 1}, {"m", 1e3}, {"", 1e6}}};
  for (const auto& [prefix, scale] : kPrefixes) {
    if (!unit.starts_with(prefix)) continue;
    if (const std::string_view rest = unit.substr(prefix.size()); rest == "s" || rest == "second") return scale;
  }
  return std::nullopt;
}

double unit_scale(std::string_view unit) {
  const double numerator = word_scale(base::take_until(unit, '/'));
  return numerator / word_scale(unit);
}

}  // namespace ridgeline::explain
