// The command-line flags that describe a problem, as an op sees them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ridgeline::targets {

struct Flag {
  std::string_view name;   ///< with its dashes
  std::string_view value;  ///< what the help calls its value; empty for a switch
  std::string_view help;
  bool repeats = false;  ///< the values of all its uses are joined by commas; else the last counts
};

/// The text of each flag that was given, by name. A switch has empty text.
using FlagValues = std::map<std::string, std::string, std::less<>>;

/// `text` as a whole number from `least` to `most`. Throws an InputError that calls it `what`.
std::int64_t parse_integer(std::string_view what, std::string_view text, std::int64_t least, std::int64_t most);

/// The value of a flag that takes a whole number, if it was given.
std::optional<std::int32_t> integer_flag(const FlagValues& flags, std::string_view name, std::int32_t least,
                                         std::int32_t most);

/// Which of `choices` a flag names, if it was given.
std::optional<std::size_t> choice_flag(const FlagValues& flags, std::string_view name,
                                       std::span<const std::string_view> choices);

}  // namespace ridgeline::targets
