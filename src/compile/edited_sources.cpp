#include "compile/edited_sources.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include <fmt/format.h>

#include "base/text.hpp"
#include "compile/search.hpp"
#include "compile/source_text.hpp"

namespace ridgeline::compile {
namespace {

namespace fs = std::filesystem;

using MacroValues = std::map<std::string_view, std::string_view>;

/// Removes and returns the name that follows any spaces.
std::string_view take_name(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  const std::string_view name(text.begin(), std::ranges::find_if_not(text, is_in_name));
  text.remove_prefix(name.size());
  return name;
}

bool mentions_any(std::string_view condition, const MacroValues& values) {
  while (!condition.empty()) {
    if (values.contains(take_name(condition))) return true;
    if (!condition.empty() && condition.front() != ' ') condition.remove_prefix(1);
  }
  return false;
}

struct Definition {
  std::string_view name;
  std::size_t start;  ///< of its value in the file
  std::size_t length;
  bool is_certain;  ///< No condition but an include guard encloses it.
};

/// Leaves out the defaults: those under a condition that asks about one of the macros.
std::vector<Definition> find_definitions(std::string_view text, const MacroValues& values) {
  struct Condition {
    std::string_view guard;  ///< the name after #ifndef
    bool makes_defaults = false;
    bool is_include_guard = false;
  };
  std::vector<Condition> open;
  std::vector<Definition> found;
  const std::string code = code_only(text);
  for (std::string_view rest = code; !rest.empty();) {
    std::string_view line = base::trim(take_logical_line(rest));
    if (!line.starts_with('#')) continue;
    line.remove_prefix(1);
    const std::string_view directive = take_name(line);
    if (directive.starts_with("if")) {
      open.push_back({directive == "ifndef" ? base::trim(line) : "", mentions_any(line, values)});
    } else if (directive == "endif" && !open.empty()) {
      open.pop_back();
    } else if (directive == "define") {
      const std::string_view name = take_name(line);
      if (open.size() == 1 && open[0].guard == name && line.empty()) open[0].is_include_guard = true;
      const auto value = values.find(name);
      if (value == values.end() || line.starts_with('(') || std::ranges::any_of(open, &Condition::makes_defaults))
        continue;
      found.push_back({value->first, static_cast<std::size_t>(line.data() - code.data()), line.size(),
                       std::ranges::all_of(open, &Condition::is_include_guard)});
    }
  }
  return found;
}

std::string edited(const fs::path& file, std::string text, const MacroValues& values) {
  std::vector<Definition> definitions = find_definitions(text, values);
  std::ranges::reverse(definitions);
  for (const Definition& definition : definitions) {
    std::string value = fmt::format(" {} ", values.at(definition.name));
    for (const char letter : text.substr(definition.start, definition.length)) value += letter == '\n' ? "\\\n " : "";
    text.replace(definition.start, definition.length, value);
  }
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return fmt::format("#line 1 {:?}\n{}", file.string(), text);
}

}  // namespace

EditedSources::EditedSources(const Variant& original, std::span<const std::string> files) : variant_(original) {
  MacroValues values;
  for (std::string_view define : original.defines) {
    if (!base::contains(define, "=")) continue;
    const std::string_view name = base::take_until(define, '=');
    values[name] = define;
  }
  if (values.empty()) return;

  std::vector<Definition> definitions;
  for (const std::string& file : files) {
    std::ranges::copy(find_definitions(base::read_file(file).value_or(""), values), std::back_inserter(definitions));
  }
  if (definitions.empty()) return;

  // A macro such as N would break the headers above its line, so it starts where the source starts it.
  std::erase_if(variant_.defines, [&](std::string_view define) {
    const std::string_view name = base::take_until(define, '=');
    return std::ranges::any_of(definitions, [&](const Definition& one) { return one.is_certain && one.name == name; });
  });

  const fs::path root = folder_.emplace() / "copy";
  const auto copy_of = [&](const fs::path& path) {
    return root / fs::absolute(path).lexically_normal().relative_path();
  };
  std::set<fs::path> all = includes_of(original).files;  // Another value may choose another include.
  all.insert(files.begin(), files.end());
  std::erase_if(all, is_ridgelines);
  for (const fs::path& file : all) {
    base::write_file_atomically(copy_of(file), edited(file, base::read_file(file).value_or(""), values));
  }
  variant_.header = copy_of(original.header);
  variant_.include_dirs.clear();
  for (const fs::path& folder : search_path(original).editable) {
    if (is_ridgelines(folder)) continue;
    fs::create_directories(copy_of(folder));
    variant_.include_dirs.push_back(copy_of(folder));
  }
  std::ranges::copy(original.include_dirs, std::back_inserter(variant_.include_dirs));
}

}  // namespace ridgeline::compile
