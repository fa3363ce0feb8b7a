#include "plan/tiling.hpp"

#include <algorithm>
#include <cctype>

#include <fmt/format.h>

#include "base/text.hpp"
#include "plan/literal.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::plan {
namespace {

bool is_identifier(std::string_view name) {
  const auto is_word_letter = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name.front())) == 0 &&
         std::all_of(name.begin(), name.end(), is_word_letter);
}

Tiling::Entry parse_entry(std::string_view part) {
  std::string_view rest = part;
  const std::string_view name = base::trim(base::take_until(rest, '='));
  const std::string_view value = base::trim(rest);
  if (!base::contains(part, "=") || !is_identifier(name)) {
    throw InputError(fmt::format("the tiling has '{}'; write NAME=VALUE, with commas between", part));
  }
  try {
    return {std::string(name), parse_spelling(value)};
  } catch (const InputError& error) {
    throw InputError(fmt::format("the tiling sets {} to '{}'; {}", name, value, error.what()));
  }
}

}  // namespace

Tiling::Tiling(std::initializer_list<Entry> entries) {
  for (const Entry& entry : entries) set(entry.name, entry.value);
}

Tiling Tiling::parse(std::string_view text) {
  Tiling tiling;
  for (text = base::trim(text); !text.empty();) {
    const Entry entry = parse_entry(base::trim(take_item(text)));
    if (tiling.find(entry.name)) throw InputError(fmt::format("the tiling sets {} twice; keep one", entry.name));
    tiling.entries_.push_back(entry);
  }
  return tiling;
}

std::optional<std::int64_t> Tiling::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.name == name) return entry.value;
  }
  return std::nullopt;
}

std::int64_t Tiling::at(std::string_view name) const {
  if (const std::optional<std::int64_t> value = find(name)) return *value;
  std::string names;
  for (const Entry& entry : entries_) names.append(names.empty() ? "" : ", ").append(entry.name);
  throw InputError(fmt::format("the tiling has no value named {}; it has {}", name, empty() ? "none" : names));
}

void Tiling::set(std::string_view name, std::int64_t value) {
  for (Entry& entry : entries_) {
    if (entry.name != name) continue;
    entry.value = value;
    return;
  }
  entries_.push_back({std::string(name), value});
}

Tiling Tiling::overridden_by(const Tiling& changes) const {
  Tiling result = *this;
  for (const Entry& change : changes.entries_) {
    if (at(change.name) != change.value) result.set(change.name, change.value);
  }
  return result;
}

std::string Tiling::to_string() const {
  std::string text;
  for (const Entry& entry : entries_) {
    text += fmt::format("{}{}={}", text.empty() ? "" : ",", entry.name, spelling(entry.value));
  }
  return text;
}

bool Tiling::operator==(const Tiling& other) const {
  return entries_.size() == other.entries_.size() &&
         std::all_of(entries_.begin(), entries_.end(),
                     [&](const Entry& entry) { return other.find(entry.name) == entry.value; });
}

}  // namespace ridgeline::plan
