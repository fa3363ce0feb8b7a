#include "compile/parameters.hpp"

#include <string_view>

#include <fmt/format.h>

#include "compile/includes.hpp"

namespace ridgeline::compile {

std::string parameter_listing(const Variant& variant) {
  if (!variant.is_from_spec) return {};
  return fmt::format("{}{}RIDGELINE_LIST_PARAMETERS({})\n",
                     variant.is_host_function ? "#define RIDGELINE_ON_HOST\n" : "", include_line("spec/parameters.cuh"),
                     address_of(variant));
}

// After the mark, each parameter has four bytes, and four zeros end the list.
std::optional<std::vector<Parameter>> parameters_of(const Variant& variant, const Cubin& cubin) {
  using namespace std::string_view_literals;
  constexpr std::string_view kMark = "Ridgeline's parameters:\0"sv;
  constexpr std::size_t kCodeBytes = 4;
  constexpr unsigned kByteBits = 8;

  std::string_view rest(reinterpret_cast<const char*>(cubin.image.data()), cubin.image.size());
  const std::size_t mark = variant.is_from_spec ? rest.find(kMark) : std::string_view::npos;
  if (mark == std::string_view::npos) return std::nullopt;
  const auto byte = [&](std::size_t index) -> std::size_t { return static_cast<unsigned char>(rest[index]); };
  std::vector<Parameter> parameters;
  for (rest.remove_prefix(mark + kMark.size()); rest.size() >= kCodeBytes && rest[0] != 0;
       rest.remove_prefix(kCodeBytes)) {
    parameters.push_back({Parameter::Kind{rest[0]}, Parameter::Kind{rest[1]}, byte(2) | byte(3) << kByteBits});
  }
  if (variant.is_host_function && !parameters.empty() && parameters.back().pointee == Parameter::Kind::stream)
    parameters.pop_back();
  return parameters;
}

}  // namespace ridgeline::compile
