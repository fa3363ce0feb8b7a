#include <algorithm>
#include <utility>

#include <fmt/format.h>
#define TOML_ENABLE_FORMATTERS 0
// It asserts on some malformed table headers, just before it would report them.
#define TOML_ASSERT(condition) static_cast<void>(0)
#include <toml++/toml.h>

#include "base/text.hpp"
#include "ridgeline/error.hpp"
#include "spec/node.hpp"

namespace ridgeline::spec {
namespace {

/// toml++ bounds the nesting of values, but follows a dotted key as deep as it goes.
constexpr std::ptrdiff_t kMaxDots = 4096;

// toml++ 3.3 has undefined behaviour when it asks whether some letters, such as those with accents, are spaces. So it
// is shown each byte that is not ASCII as a character of the private use area, U+E080 to U+E0FF.
constexpr char kMaskLead = '\xEE';
constexpr unsigned kTrailBits = 6;
constexpr unsigned kTrailMask = 0x3F;
constexpr unsigned kTrailMark = 0x80;

bool is_ascii(char letter) { return static_cast<signed char>(letter) >= 0; }

std::string masked(std::string_view text) {
  std::string shown;
  for (const char letter : text) {
    const unsigned byte = static_cast<unsigned char>(letter);
    if (is_ascii(letter)) {
      shown += letter;
    } else {
      shown += {kMaskLead, static_cast<char>(kTrailMark | byte >> kTrailBits),
                static_cast<char>(kTrailMark | (byte & kTrailMask))};
    }
  }
  return shown;
}

std::string unmasked(std::string_view shown) {
  std::string text;
  while (!shown.empty()) {
    const bool is_mask = shown.size() > 2 && shown[0] == kMaskLead && (shown[1] == '\x82' || shown[1] == '\x83');
    const auto trail = [&](std::size_t index) { return static_cast<unsigned char>(shown[index]) & kTrailMask; };
    text += is_mask ? static_cast<char>(trail(1) << kTrailBits | trail(2)) : shown[0];
    shown.remove_prefix(is_mask ? 3 : 1);
  }
  return text;
}

/// The library would name a masked byte by its mask. Its columns count the bytes of `text`.
std::string cause_of(const toml::parse_error& error, std::string_view text) {
  const std::string_view cause = error.description();
  const auto [line, column] = error.source().begin;
  for (unsigned skipped = 1; skipped < line; ++skipped) base::take_until(text, '\n');
  const bool is_at_mask = column > 0 && column <= text.size() && !is_ascii(text[column - 1]);
  const bool names_mask = base::contains(cause, "\\uE0") || !std::ranges::all_of(cause, is_ascii);
  if (base::contains(cause, "redefine") || !(is_at_mask || names_mask)) return unmasked(cause);
  return "a character that is not ASCII, such as a curly quote or a no-break space, stands outside quotes";
}

Node convert(const toml::node& source, std::string_view key, const std::string& file, int depth) {
  Node node{.key = unmasked(key), .place = fmt::format("{}:{}", file, std::max(1U, source.source().begin.line))};
  if (depth > kMaxNesting) node.fail(fmt::format("the file nests deeper than the limit of {}", kMaxNesting));
  if (const toml::table* const table = source.as_table()) {
    node.kind = Node::Kind::table;
    std::vector<std::pair<std::string_view, const toml::node*>> entries;
    for (const auto& [name, value] : *table) entries.emplace_back(name.str(), &value);
    std::ranges::sort(entries,
                      [](const auto& a, const auto& b) { return a.second->source().begin < b.second->source().begin; });
    for (const auto& [name, value] : entries) node.children.push_back(convert(*value, name, file, depth + 1));
  } else if (const toml::array* const array = source.as_array()) {
    node.kind = Node::Kind::list;
    for (const toml::node& item : *array) node.children.push_back(convert(item, key, file, depth + 1));
  } else if (source.is_string()) {
    node.content = unmasked(source.as_string()->get());
  } else if (source.is_boolean()) {
    node.content = source.as_boolean()->get() ? "true" : "false";
  } else if (source.is_floating_point()) {
    node.content = fmt::format("{:#}", source.as_floating_point()->get());
  } else if (const auto integer = source.value<std::int64_t>()) {
    node.content = std::to_string(*integer);
  } else {
    node.fail(base::in_quotes(node.key) + " is a date or a time, which a spec has no use for");
  }
  return node;
}

}  // namespace

Node parse_toml(std::string_view text, const std::string& file) {
  if (std::ranges::count(text, '.') > kMaxDots) {
    throw InputError(
        fmt::format("{} has more than the limit of {} dots, which nest keys", file, base::grouped(kMaxDots)));
  }
  try {
    return convert(toml::parse(masked(text)), "", file, 0);
  } catch (const toml::parse_error& error) {
    throw InputError(
        fmt::format("{}:{}: this is not TOML: {}", file, error.source().begin.line, cause_of(error, text)));
  }
}

}  // namespace ridgeline::spec
