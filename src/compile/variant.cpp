#include "compile/variant.hpp"

#include <algorithm>
#include <string_view>

namespace ridgeline::compile {
namespace {

// Spaces separate the fields, so those within a field are escaped.
void append(std::string& line, std::string_view prefix, std::string_view field) {
  line += prefix;
  for (const char letter : field) {
    if (letter == ' ' || letter == '\\' || letter == '\n') line += '\\';
    line += letter == '\n' ? 'n' : letter;
  }
}

}  // namespace

bool is_built_in(const Variant& variant) { return !variant.header.starts_with('/') && variant.include_dirs.empty(); }

bool names_standard(const Variant& variant) {
  return std::ranges::any_of(
      variant.flags, [](const std::string& flag) { return flag.starts_with("-std") || flag.starts_with("--std"); });
}

std::string address_of(const Variant& variant) {
  const std::string& kernel = variant.kernel;
  if (!kernel.ends_with(')')) return kernel;
  std::size_t open = kernel.size() - 1;
  for (int depth = 1; depth > 0 && open > 0;) {
    const char letter = kernel[--open];
    depth += letter == ')' ? 1 : letter == '(' ? -1 : 0;
  }
  const std::string name = kernel.substr(0, open);
  const std::string types = kernel.substr(open);
  return variant.is_host_function ? "ridgeline::spec::Overload<void" + types + ">::of(" + name + ")"
                                  : "static_cast<void (*)" + types + ">(" + name + ")";
}

bool is_for_emulator(const Variant& variant) {
  return variant.is_host_function && std::ranges::count(variant.defines, kForEmulator) > 0;
}

std::string to_string(const Variant& variant) {
  std::string line;
  append(line, "", variant.header);
  for (const std::string& define : variant.defines) append(line, " -D", define);
  for (const std::string& folder : variant.include_dirs) append(line, " -I", folder);
  for (const std::string& flag : variant.flags) append(line, " flag=", flag);
  for (const std::string& symbol : variant.symbols) append(line, " symbol=", symbol);
  if (variant.is_host_function) line += " host";
  if (variant.is_from_spec) line += " spec";
  if (!variant.folder.empty()) append(line, " folder=", variant.folder);
  return line + " : " + variant.kernel;
}

}  // namespace ridgeline::compile
