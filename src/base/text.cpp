#include "base/text.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <iconv.h>
#include <unistd.h>

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <vector>

#include "base/files.hpp"
#include "base/process.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::base {
namespace {

constexpr std::size_t kMebibyte = std::size_t{1} << 20U;

std::string from_utf16(std::string text, const std::string& path) {
  std::string converted(text.size() * 2, '\0');
  char* in = text.data();
  char* out = converted.data();
  std::size_t in_left = text.size();
  std::size_t out_left = converted.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left != 0) {
    throw InputError(fmt::format("{} starts as UTF-16 but is not; save it as UTF-8.", in_quotes(path)));
  }
  converted.resize(converted.size() - out_left);
  return converted;
}

/// The letters to insert, delete, change or swap with a neighbour, whatever their case.
std::size_t edit_distance(std::string_view given, std::string_view right) {
  constexpr std::size_t kLongest = 64;
  const std::string a = lowercase(given.substr(0, kLongest));
  const std::string b = lowercase(right.substr(0, kLongest));
  std::vector<std::vector<std::size_t>> cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      cost[i][j] =
          i == 0 || j == 0
              ? i + j
              : std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost.back().back();
}

[[noreturn]] void throw_unreadable(const std::string& path) {
  const std::string cause = std::generic_category().message(errno);
  throw InputError(fmt::format("cannot read {}: {}.", in_quotes(path), cause));
}

using OpenFile = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

std::string read_text(std::FILE* file, const std::string& path, std::size_t max_mebibytes) {
  std::string text;
  std::array<char, BUFSIZ> chunk{};
  while (const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file)) {
    text.append(chunk.data(), count);
    if (text.size() > max_mebibytes * kMebibyte) {
      throw InputError(fmt::format("{} is larger than the limit of {} MiB.", in_quotes(path), max_mebibytes));
    }
  }
  if (std::ferror(file) != 0) {
    throw_unreadable(path);
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return from_utf16(std::move(text), path);
  }
  constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
  return text.starts_with(kUtf8Mark) ? text.substr(kUtf8Mark.size()) : text;
}

}  // namespace

std::string read_text_file(const std::string& path, std::size_t max_mebibytes) {
  check_file_size(path, max_mebibytes);
  const OpenFile file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) throw_unreadable(path);
  return read_text(file.get(), path, max_mebibytes);
}

std::string read_gzip_file(const std::string& path, std::size_t max_mebibytes) {
  const Descriptor packed(path, O_RDONLY);
  std::array<int, 2> ends{};
  if (packed.get() < 0 || pipe2(ends.data(), O_CLOEXEC) != 0) throw_unreadable(path);
  Descriptor writing(ends[1]);
  const OpenFile reading(fdopen(ends[0], "rb"), std::fclose);
  const MemoryFile errors;
  Process gzip({"gzip", "--decompress", "--stdout", "--force"},
               {{STDIN_FILENO, packed.get()}, {STDOUT_FILENO, writing.get()}, {STDERR_FILENO, errors.descriptor()}});
  writing.reset(-1);
  std::string text = read_text(reading.get(), path, max_mebibytes);
  if (!gzip.wait().succeeded())
    throw InputError(fmt::format("cannot unpack {}: {}.", in_quotes(path), trim(errors.contents())));
  return text;
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return lower;
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t kLongest = 200;
  std::string shown(text.substr(0, kLongest));
  std::ranges::replace_if(
      shown, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, '?');
  return fmt::format("'{}{}'", shown, text.size() > kLongest ? "..." : "");
}

bool is_misspelling(std::string_view given, std::string_view right) {
  return edit_distance(given, right) <= (right.size() + 1) / 3;
}

std::string unknown_name(std::string_view kind, std::string_view given, std::span<const std::string_view> names) {
  std::string complaint = fmt::format("unknown {} {}", kind, in_quotes(given));
  const auto nearest =
      std::ranges::min_element(names, {}, [&](std::string_view name) { return edit_distance(given, name); });
  if (nearest == names.end()) return complaint;
  if (is_misspelling(given, *nearest)) return fmt::format("{}; did you mean '{}'?", complaint, *nearest);
  return fmt::format("{}; use one of {}", complaint, fmt::join(names, ", "));
}

std::string grouped(std::int64_t number) { return fmt::format("{}", fmt::group_digits(number)); }

std::string counted(std::int64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", grouped(number), noun, number == 1 ? "" : "s");
}

std::string function_name(const std::string& symbol) {
  const std::unique_ptr<char, decltype(&std::free)> plain(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  if (plain == nullptr || !symbol.starts_with("_Z")) return symbol;
  std::string_view words = plain.get();
  if (words.starts_with("void ")) words.remove_prefix(std::string_view("void ").size());
  return std::string(words.substr(0, words.rfind('(')));
}

}  // namespace ridgeline::base
