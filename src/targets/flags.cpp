#include "targets/flags.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/text.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::targets {

std::int64_t parse_integer(std::string_view what, std::string_view text, std::int64_t least, std::int64_t most) {
  text = base::trim(text);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || value < least || value > most) {
    throw InputError(fmt::format("{} is {}; give a whole number from {} to {}.", what, base::in_quotes(text),
                                 base::grouped(least), base::grouped(most)));
  }
  return value;
}

std::optional<std::int32_t> integer_flag(const FlagValues& flags, std::string_view name, std::int32_t least,
                                         std::int32_t most) {
  const auto given = flags.find(name);
  if (given == flags.end()) {
    return std::nullopt;
  }
  return static_cast<std::int32_t>(parse_integer(name, given->second, least, most));
}

std::optional<std::size_t> choice_flag(const FlagValues& flags, std::string_view name,
                                       std::span<const std::string_view> choices) {
  const auto given = flags.find(name);
  if (given == flags.end()) {
    return std::nullopt;
  }
  const auto choice = std::ranges::find(choices, base::lowercase(given->second));
  if (choice == choices.end()) {
    throw InputError(
        fmt::format("{} is {}; give one of {}.", name, base::in_quotes(given->second), fmt::join(choices, ", ")));
  }
  return choice - choices.begin();
}

}  // namespace ridgeline::targets
