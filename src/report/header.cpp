// The winner of `tune` as a C++ header, which must compile whatever names and words the spec has.
#include <algorithm>
#include <cctype>
#include <set>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "plan/literal.hpp"
#include "report/format.hpp"
#include "report/report.hpp"

namespace ridgeline::report {
namespace {

/// The keywords of C++23 and GNU C++, and the macros that GNU C++ predefines.
constexpr std::string_view kKeywords =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class "
    "co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype "
    "default defined delete do double dynamic_cast else enum explicit export extern false float for friend goto if "
    "inline int linux long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected "
    "public register reinterpret_cast requires return short signed sizeof static static_assert static_cast struct "
    "switch template this thread_local throw true try typedef typeid typename typeof union unix unsigned using virtual "
    "void volatile wchar_t while xor xor_eq ";

/// A compiler may give a meaning to any name that starts with an underscore.
bool is_reserved(const std::string& name) {
  return name.starts_with('_') || base::contains(kKeywords, " " + name + " ");
}

/// Text that cannot end a line comment, or continue it.
std::string comment(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return std::iscntrl(letter) != 0 || letter == '\\' || letter == '?'; }, ' ');
  return "// " + text + "\n";
}

/// JSON's escapes are C++'s too, and the question marks could form a trigraph.
std::string string_literal(const std::string& text) {
  std::string literal;
  for (const char letter : nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) {
    if (letter == '?' && literal.ends_with('?')) literal += '\\';
    literal += letter;
  }
  return literal;
}

/// Whether a #define with this text is well formed, and ends with its line.
bool fits_a_macro(std::string_view text) {
  text = base::trim(text);
  const std::size_t opened = text.rfind("/*");
  return std::ranges::none_of(text, [](unsigned char letter) { return std::iscntrl(letter) != 0; }) &&
         (opened == std::string_view::npos || base::contains(text.substr(opened + 2), "*/")) &&
         std::ranges::count(text, '"') % 2 == 0 && !text.ends_with('\\') && !base::contains(text, "?\?/") &&
         !text.starts_with("##") && !text.ends_with("##");
}

/// The constants of the namespace, each under a name that is free.
class Constants {
 public:
  void reserve(const std::string& name) { taken_.insert(name); }

  /// A word becomes a string, since only the kernel knows what kind of thing it names.
  [[nodiscard]] std::string declare_word(const std::string& name, const std::string& word) {
    return declare("char", name, "[] = " + string_literal(word));
  }

  [[nodiscard]] std::string declare_value(const std::string& name, std::int64_t code) {
    const plan::Literal literal = plan::literal_of(code);
    if (const auto* const word = std::get_if<std::string>(&literal)) return declare_word(name, *word);
    std::string_view type = code == static_cast<int>(code) ? "int" : "long long";
    if (!plan::is_integer(code)) type = std::holds_alternative<bool>(literal) ? "bool" : "double";
    return declare(type, name, " = " + plan::source_text(code));
  }

  [[nodiscard]] std::string declare_shape(const gpu::LaunchShape& shape, const std::string& prefix) {
    std::string text;
    for (const auto& [name, dim] :
         {std::pair("Grid", shape.grid), {"Block", shape.block}, {"Cluster", shape.cluster}}) {
      text += fmt::format("constexpr unsigned {}[3] = {{{}, {}, {}}};\n", claim(prefix + name), dim.x, dim.y, dim.z);
    }
    return text + fmt::format("constexpr unsigned {} = {};\n", claim(prefix + "SharedBytes"), shape.shared_bytes);
  }

 private:
  std::string claim(std::string name) {
    while (is_reserved(name) || !taken_.insert(name).second) name.insert(0, "tuned_");
    return name;
  }

  /// The includer's headers have macros of all kinds of names, such as EOF and errno, and nvcc includes some unasked.
  std::string declare(std::string_view type, const std::string& name, std::string_view rest) {
    return fmt::format("#ifndef {0}\nconstexpr {1} {0}{2};\n#endif\n", claim(name), type, rest);
  }

  std::set<std::string> taken_;
};

std::string namespace_of(std::string name) {
  std::ranges::replace_if(
      name, [](unsigned char letter) { return isascii(letter) == 0 || std::isalnum(letter) == 0; }, '_');
  return "tuned_" + name;
}

}  // namespace

std::string to_header(const workbench::TuneResult& result) {
  const workbench::Subject& subject = result.subject;
  const plan::Plan& plan = result.best_plan;
  const std::vector<std::string> defines =
      plan.launches.empty() ? std::vector<std::string>{} : plan.launches.front().variant.defines;

  Constants constants;
  std::string macros;
  std::vector<std::pair<std::string, std::string>> unfit;
  for (std::string_view text : defines) {
    const std::string name(base::take_until(text, '='));
    if (fits_a_macro(text)) {
      constants.reserve(name);
      macros += fmt::format("#define {} {}\n", name, text);
    } else {
      unfit.emplace_back(name, text);
    }
  }
  // The shapes take their names first, so that those are the same for every spec.
  std::string shapes;
  for (std::size_t index = 0; index < plan.launches.size(); ++index) {
    const plan::Launch& launch = plan.launches[index];
    shapes += "\n" + comment(launch.variant.kernel);
    if (launch.variant.is_host_function) continue;
    shapes +=
        constants.declare_shape(launch.shape, plan.launches.size() == 1 ? "k" : fmt::format("kLaunch{}", index + 1));
  }
  std::string values;
  for (const auto& [name, code] : plan.tiling.entries()) {
    if (std::ranges::count(defines, name + "=" + plan::source_text(code)) == 0)
      values += constants.declare_value(name, code);
  }
  for (const auto& [name, text] : unfit) values += constants.declare_word(name, text);

  // The macros come last, so that they cannot change the lines above.
  return std::string(kHeaderStart) + ".\n" +
         comment(fmt::format("{} on the {}: {}", subject.problem, subject.card.full_name,
                             duration(result.finalists.front().times_us.front()))) +
         comment(fmt::format("Checked against the {}{}.", result.checked_against,
                             subject.has_reference ? "" : ", since there is no reference")) +
         fmt::format("#pragma once\n\nnamespace {0} {{\n\n{1}{2}\n}}  // namespace {0}\n", namespace_of(subject.op),
                     values, shapes) +
         (macros.empty() ? "" : "\n" + macros);
}

}  // namespace ridgeline::report
