#include "compile/linking.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include <fmt/format.h>

#include "base/text.hpp"

namespace ridgeline::compile {
namespace {

/// NVIDIA's libraries name a function by their own name and then a capital, as in cublasSgemm.
bool has_library_prefix(std::string_view symbol, std::string_view prefix) {
  return symbol.size() > prefix.size() && symbol.starts_with(prefix) &&
         std::isupper(static_cast<unsigned char>(symbol[prefix.size()])) != 0;
}

}  // namespace

std::vector<std::string> unresolved_symbols(std::string_view log) {
  constexpr std::string_view kLead = "undefined reference to ";
  std::vector<std::string> symbols;
  while (!log.empty()) {
    const std::string_view line = base::take_until(log, '\n');
    const std::size_t at = line.find(kLead);
    if (at == std::string_view::npos || at + kLead.size() >= line.size()) continue;
    const std::string_view quoted = line.substr(at + kLead.size() + 1);
    const std::string_view symbol = quoted.substr(0, quoted.find_first_of("('"));
    if (!has_library_prefix(symbol, "cu")) symbols.emplace_back(symbol);
  }
  return symbols;
}

std::string_view library_of(std::string_view symbol) {
  // A name comes before any that it starts with.
  constexpr auto kLibraries = std::to_array<std::string_view>(
      {"cublasLt", "cublas", "cudnn", "cufft", "curand", "cusolver", "cusparseLt", "cusparse", "nccl", "nvrtc"});
  const auto* const found =
      std::ranges::find_if(kLibraries, [&](std::string_view name) { return has_library_prefix(symbol, name); });
  return found == kLibraries.end() ? "" : *found;
}

std::string undefined_message(std::string_view what) {
  return fmt::format(
      "the host function needs {}, which its source does not define. In the spec's flags, name the file that does "
      "after -include, or the library after -l",
      what);
}

}  // namespace ridgeline::compile
