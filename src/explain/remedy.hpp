// The remedies, and the page of each.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace ridgeline::explain {

enum class Remedy : std::uint8_t {
  occupancy,
  coalescing,
  divergence,
  tiling,
  privatization,
  coarsening,
  bank_conflicts,
  local_memory,
  grid_size,
  async_copy,
  warp_specialization,
  tensor_cores,
  l2_persistence,
  fusion,
  vectorization
};

std::span<const std::string_view> remedy_names();
std::string_view to_string(Remedy remedy);
/// Ignores case. Throws an InputError that lists the remedies if `name` is none of them.
Remedy parse_remedy(std::string_view name);

/// Its section of docs/remedies.md.
std::string_view page(Remedy remedy);

}  // namespace ridgeline::explain
