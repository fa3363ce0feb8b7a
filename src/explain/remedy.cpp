#include "explain/remedy.hpp"

#include <algorithm>
#include <array>
#include <string>

#include <fmt/format.h>

#include "base/names.hpp"
#include "base/text.hpp"

namespace ridgeline::explain {
namespace {

constexpr std::array<std::string_view, 15> kNames = {
    "occupancy",           "coalescing",     "divergence",     "tiling",    "privatization",
    "coarsening",          "bank-conflicts", "local-memory",   "grid-size", "async-copy",
    "warp-specialization", "tensor-cores",   "l2-persistence", "fusion",    "vectorization"};

constexpr std::string_view kPages =
#include "remedies.md.inc"
    ;

}  // namespace

std::span<const std::string_view> remedy_names() { return kNames; }

std::string_view to_string(Remedy remedy) { return base::name_in(kNames, remedy); }

Remedy parse_remedy(std::string_view name) {
  std::string plain = base::lowercase(name);
  std::ranges::replace(plain, '_', '-');
  return base::parse_name<Remedy>("remedy", plain, kNames);
}

std::string_view page(Remedy remedy) {
  const std::string_view rest = kPages.substr(kPages.find(fmt::format("## {}\n", to_string(remedy))));
  return rest.substr(0, rest.find("\n## "));
}

}  // namespace ridgeline::explain
