#include "compile/defines.hpp"

#include <algorithm>
#include <optional>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/text.hpp"
#include "compile/compiler.hpp"
#include "compile/source_text.hpp"

namespace ridgeline::compile {
namespace {

/// Removes the text up to the end of the next `name` that is a whole word, and returns whether there is one.
bool skip_past_word(std::string_view& text, std::string_view name) {
  for (std::size_t at = text.find(name); at != std::string_view::npos; at = text.find(name, at + 1)) {
    const std::size_t end = at + name.size();
    if ((at > 0 && is_in_name(text[at - 1])) || (end < text.size() && is_in_name(text[end]))) continue;
    text.remove_prefix(end);
    return true;
  }
  return false;
}

struct Undefinition {
  std::string place;
  bool is_last_mention = false;  ///< If so, the directive only tidies up after the macro's last use.
};

std::optional<Undefinition> find_undefinition(std::string_view name, std::span<const std::string> files) {
  for (const std::string& file : files) {
    const std::string text = base::read_file(file).value_or("");
    for (std::string_view rest = text; skip_past_word(rest, "undef");) {
      const std::string_view before = std::string_view(text).substr(0, text.size() - rest.size());
      const bool is_directive = base::trim(before.substr(before.rfind('\n') + 1)).starts_with('#');
      if (!is_directive || !base::trim(rest).starts_with(name)) continue;
      std::string_view after = base::trim(rest).substr(name.size());
      if (!after.empty() && is_in_name(after.front())) continue;
      return Undefinition{fmt::format("{}({})", file, std::ranges::count(before, '\n') + 1),
                          !skip_past_word(after, name)};
    }
  }
  return std::nullopt;
}

/// "a.cu(3)", from the first line in which NVRTC or GCC tells that `name` is redefined.
std::optional<std::string> find_redefinition(std::string_view name, std::string_view log) {
  while (!log.empty()) {
    const std::string_view line = base::take_until(log, '\n');
    const std::string_view place = line.substr(0, std::min(line.find(": warning"), line.find(": error")));
    if (base::contains(line, fmt::format("redefinition of macro \"{}\"", name))) return std::string(place);
    if (base::contains(line, fmt::format("\"{}\" redefined", name)) ||
        base::contains(line, fmt::format("'{}' redefined", name))) {
      std::string_view number = place;
      const std::string_view file = base::take_until(number, ':');
      return fmt::format("{}({})", file, base::take_until(number, ':'));
    }
  }
  return std::nullopt;
}

}  // namespace

std::string define_line(std::string_view define) {
  const bool has_value = base::contains(define, "=");
  const std::string_view name = base::take_until(define, '=');
  return fmt::format("#define {} {}\n", name, has_value ? define : "1");
}

std::string define_guards(const Variant& variant, std::span<const std::string> files) {
  std::string guards = "#pragma nv_diag_warning 47\n";  // That is NVRTC's "incompatible redefinition".
  for (const std::string_view define : variant.defines) {
    if (!base::contains(define, "=")) continue;
    const std::string_view name = define.substr(0, define.find('='));
    const std::optional<Undefinition> undefinition = find_undefinition(name, files);
    if (!undefinition || !undefinition->is_last_mention) {
      guards += fmt::format("#ifndef {0}\n#define {0} ridgeline_undefined\n#endif\n", name);
    }
    guards += define_line(define);
  }
  return guards;
}

void check_defines(const Variant& variant, std::span<const std::string> files, std::string_view log) {
  for (const std::string_view define : variant.defines) {
    const std::string_view name = define.substr(0, define.find('='));
    std::optional<std::string> place = base::contains(define, "=") ? find_redefinition(name, log) : std::nullopt;
    if (!place) continue;
    std::string cause =
        fmt::format("this defines {0} anew, in place of the spec's {1}; put it inside #ifndef {0}", name, define);
    if (std::ranges::none_of(files, [&](const std::string& file) { return place->starts_with(file + "("); })) {
      const std::optional<Undefinition> undefinition = find_undefinition(name, files);
      place = undefinition ? undefinition->place : variant.header + "(1)";
      cause = undefinition
                  ? fmt::format("this undefines the spec's {}; remove it", define)
                  : fmt::format("a flag or a header replaces the spec's {}; remove it, or rename {}", define, name);
    }
    const std::string message = fmt::format("{}: error: {}", *place, cause);
    throw CompileError(message, message + "\n");
  }
}

}  // namespace ridgeline::compile
