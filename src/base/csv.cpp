#include "base/csv.hpp"

#include <algorithm>
#include <cctype>

#include "base/text.hpp"

namespace ridgeline::base {
namespace {

constexpr std::size_t kNotFound = std::string_view::npos;
constexpr std::string_view kDoubledQuote = "\"\"";
/// Each further line splits the row again, so a stray quote must not reach far.
constexpr std::size_t kMaxLinesInRow = 16;

std::size_t closing_quote(std::string_view line) {
  std::size_t at = line.find('"', 1);
  while (at != kNotFound && line.substr(at).starts_with(kDoubledQuote)) at = line.find('"', at + 2);
  return at;
}

}  // namespace

std::string_view take_line(std::string_view& text) {
  const auto* end = std::ranges::find_if(text, [](char letter) { return letter == '\n' || letter == '\r'; });
  const std::string_view line(text.begin(), end);
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(1, text.size()));
  return line;
}

void Row::split(std::string_view line, char separator) {
  line_ = line;
  separator_ = separator;
  cells_.clear();
  has_open_quote_ = false;
  for (bool more = true; more && cells_.size() < kMaxCells;) {
    while (line.starts_with(' ')) line.remove_prefix(1);
    const bool quoted = line.starts_with('"');
    const std::size_t close = quoted ? closing_quote(line) : 0;
    const std::size_t end = line.find(separator, close);
    // A quote with more text after it is the start of the next row, not the end of this cell.
    has_open_quote_ |= close == kNotFound || (quoted && trim(line.substr(close, end - close)).size() > 1);
    cells_.push_back(trim(quoted ? line.substr(1, close - 1) : line.substr(0, end)));
    more = end != kNotFound;
    line.remove_prefix(more ? end + 1 : 0);
  }
}

std::size_t Row::complete(std::string_view& rest) {
  std::size_t taken = 0;
  for (; has_open_quote_ && taken + 1 < kMaxLinesInRow && !rest.empty(); ++taken)
    split({line_.begin(), take_line(rest).end()}, separator_);
  return taken;
}

bool Row::is_blank() const { return std::ranges::all_of(cells_, &std::string_view::empty); }

std::string Row::text(std::size_t column) const {
  const std::string_view cell = (*this)[column];
  std::string text;
  for (std::size_t at = 0; at < cell.size(); at += cell.substr(at).starts_with(kDoubledQuote) ? 2 : 1) text += cell[at];
  return text;
}

std::size_t Row::column_of(std::string_view name) const {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  const auto found = std::ranges::find_if(
      cells_, [&](std::string_view cell) { return std::ranges::equal(cell, name, {}, lower, lower); });
  return found == cells_.end() ? kNoColumn : static_cast<std::size_t>(found - cells_.begin());
}

}  // namespace ridgeline::base
