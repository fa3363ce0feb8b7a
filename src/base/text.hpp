// Reading the text that users give, and showing it back to them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace ridgeline::base {

/// A text file as UTF-8 without a byte-order mark; UTF-16 with one is converted. Throws an InputError if the file
/// cannot be read or is larger than `max_mebibytes`. Such a file is not read at all, and a pipe only up to the limit.
std::string read_text_file(const std::string& path, std::size_t max_mebibytes);
/// The same through the gzip program. The limit is on the unpacked text.
std::string read_gzip_file(const std::string& path, std::size_t max_mebibytes);

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

inline std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

/// Removes and returns the text up to the next `separator`, which is removed too.
inline std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

std::string lowercase(std::string_view text);

/// `text` in quotes, fit for a one-line message: control characters are replaced, and a long text is cut.
std::string in_quotes(std::string_view text);

/// Whether a few slips of the hand turn `right` into `given`.
bool is_misspelling(std::string_view given, std::string_view right);

/// "unknown key 'gird'; did you mean 'grid'?", or with all the names if none is near.
std::string unknown_name(std::string_view kind, std::string_view given, std::span<const std::string_view> names);

/// 4096 as "4,096".
std::string grouped(std::int64_t number);

/// "1 head", "4,096 heads".
std::string counted(std::int64_t number, std::string_view noun);

/// A function's symbol, demangled and without its parameters.
std::string function_name(const std::string& symbol);

}  // namespace ridgeline::base
