#include "arch/architecture.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/names.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::arch {
namespace {

using enum Feature;

constexpr std::array kFeatures{cp_async, fp8, tma, clusters, multicast, dependent_launch, wgmma, tcgen05};
constexpr std::array<std::string_view, kFeatures.size()> kFeatureNames{
    "cp_async", "fp8", "tma", "clusters", "multicast", "dependent_launch", "wgmma", "tcgen05"};

constexpr std::size_t kKiB = 1024;

// The figures are those of CCCL's arch_traits.h and of cuda_occupancy.h.
// clang-format off
constexpr std::array kArchitectures{
    //           sm   shared: SM, block       warps, blocks, barriers
    Architecture{80,  164 * kKiB, 163 * kKiB, 64, 32, 0,  {cp_async}},
    Architecture{86,  100 * kKiB, 99 * kKiB,  48, 16, 0,  {cp_async}},
    Architecture{89,  100 * kKiB, 99 * kKiB,  48, 24, 0,  {cp_async, fp8}},
    Architecture{90,  228 * kKiB, 227 * kKiB, 64, 32, 64, {cp_async, fp8, tma, clusters, dependent_launch, multicast, wgmma}},
    Architecture{100, 228 * kKiB, 227 * kKiB, 64, 32, 64, {cp_async, fp8, tma, clusters, dependent_launch, multicast, tcgen05}},
    Architecture{103, 228 * kKiB, 227 * kKiB, 64, 32, 64, {cp_async, fp8, tma, clusters, dependent_launch, multicast, tcgen05}},
    Architecture{120, 100 * kKiB, 99 * kKiB,  48, 24, 24, {cp_async, fp8, tma, clusters, dependent_launch}},
    Architecture{121, 100 * kKiB, 99 * kKiB,  48, 24, 24, {cp_async, fp8, tma, clusters, dependent_launch}},
};
// clang-format on

std::vector<std::string> names_of_those_with(std::span<const Feature> needed) {
  std::vector<std::string> names;
  for (const Architecture& architecture : kArchitectures) {
    if (std::all_of(needed.begin(), needed.end(), [&](Feature feature) { return architecture.has(feature); })) {
      names.push_back(architecture.name());
    }
  }
  return names;
}

}  // namespace

std::string Architecture::name() const { return fmt::format("sm_{}", sm); }

// Every architecture with TMA has instructions that only its own "a" target offers.
std::string Architecture::target() const { return has(tma) ? name() + "a" : name(); }

std::span<const Architecture> architectures() { return kArchitectures; }

const Architecture& find_architecture(int sm) {
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.sm == sm) return architecture;
  }
  throw InputError(
      fmt::format("unknown architecture sm_{}; use one of {}", sm, fmt::join(names_of_those_with({}), ", ")));
}

std::span<const Feature> all_features() { return kFeatures; }

std::string_view to_string(Feature feature) { return base::name_in(kFeatureNames, feature); }

Feature parse_feature(std::string_view name) { return base::parse_name<Feature>("feature", name, kFeatureNames); }

std::optional<std::string> feature_refusal(const Architecture& architecture, std::span<const Feature> needed) {
  std::vector<std::string_view> missing;
  for (const Feature feature : needed) {
    if (!architecture.has(feature)) missing.push_back(to_string(feature));
  }
  if (missing.empty()) return std::nullopt;
  const std::vector<std::string> able = names_of_those_with(needed);
  return fmt::format("needs {}, which {} lacks; it runs on {}", fmt::join(missing, " and "), architecture.name(),
                     able.empty() ? "no architecture" : fmt::format("{}", fmt::join(able, ", ")));
}

std::optional<std::string> feature_refusal(const Architecture& architecture, std::initializer_list<Feature> needed) {
  return feature_refusal(architecture, std::span(needed.begin(), needed.size()));
}

}  // namespace ridgeline::arch
