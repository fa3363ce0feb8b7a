// Converts between an enumeration and its names, which are listed in the enumeration's order.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "base/text.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::base {

template <class Enum, class Names>
constexpr std::string_view name_in(const Names& names, Enum value) {
  return names.at(static_cast<std::size_t>(value));
}

/// Throws an InputError that calls `name` an unknown `kind`, and offers the nearest name or all of them.
template <class Enum>
Enum parse_name(std::string_view kind, std::string_view name, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw InputError(unknown_name(kind, name, names));
  return static_cast<Enum>(found - names.begin());
}

}  // namespace ridgeline::base
