#include "spec/instances.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "compile/report.hpp"

namespace ridgeline::spec {
namespace {

/// The demangler writes 4u, and (short)4 for the types that have no suffix.
std::string without_integer_type(std::string_view argument) {
  std::string_view number = argument;
  for (const std::string_view cast : {"(short)", "(unsigned short)", "(signed char)", "(unsigned char)"}) {
    if (number.starts_with(cast)) number.remove_prefix(cast.size());
  }
  number = number.substr(0, number.find_last_not_of("ul") + 1);
  return std::string(is_tunable(number) ? number : argument);
}

std::string without_anonymous_namespaces(std::string name) {
  constexpr std::string_view kWords = "(anonymous namespace)::";
  for (std::size_t at = name.find(kWords); at != std::string::npos; at = name.find(kWords, at))
    name.erase(at, kWords.size());
  return name;
}

}  // namespace

TemplateArguments template_arguments(std::string_view instance) {
  TemplateArguments arguments;
  std::size_t start = instance.find('<') + 1;
  int depth = 1;
  for (std::size_t at = start; start > 0 && depth > 0 && at < instance.size(); ++at) {
    const std::string_view letter = instance.substr(at, 1);
    depth += static_cast<int>(base::contains("<({", letter)) - static_cast<int>(base::contains(">)}", letter));
    if (depth > (letter == "," ? 1 : 0)) continue;
    const std::string_view argument = base::trim(instance.substr(start, at - start));
    if (!argument.empty()) arguments.push_back(without_integer_type(argument));
    start = at + 1;
  }
  return arguments;
}

std::vector<TemplateArguments> instances_in(std::string_view log, std::string_view kernel) {
  std::vector<TemplateArguments> instances;
  for (const std::string_view symbol : compile::kernels_in(log)) {
    const std::string name = without_anonymous_namespaces(base::function_name(std::string(symbol)));
    if (name.starts_with(std::string(kernel) + '<')) instances.push_back(template_arguments(name));
  }
  std::ranges::sort(instances, [](const TemplateArguments& one, const TemplateArguments& other) {
    const auto as_number = [](const std::string& text) { return std::pair(text.size(), text); };
    return std::ranges::lexicographical_compare(one, other, {}, as_number, as_number);
  });
  return instances;
}

bool is_tunable(std::string_view argument) {
  const std::string_view digits = argument.substr(argument.starts_with('-') ? 1 : 0);
  constexpr std::size_t kLongest = 18;  // So it fits in 64 bits.
  return argument == "true" || argument == "false" ||
         (!digits.empty() && digits.size() <= kLongest && digits.find_first_not_of("0123456789") == std::string::npos);
}

}  // namespace ridgeline::spec
