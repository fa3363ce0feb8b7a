// How many blocks of a kernel an SM holds at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "arch/architecture.hpp"

namespace ridgeline::arch {

struct BlockResources {
  int threads = 0;
  int registers = 0;             ///< per thread; 0 if not known yet
  std::size_t shared_bytes = 0;  ///< static and dynamic together
  int barriers = 1;
};

enum class Limiter : std::uint8_t { warps, registers, shared_memory, blocks, barriers };

struct Occupancy {
  int blocks_per_sm = 0;  ///< 0 if the block cannot be launched
  int warps_per_sm = 0;
  double fraction = 0;               ///< resident warps over the SM's maximum
  Limiter limiter = Limiter::warps;  ///< If several limits tie, this is the first.
};

Occupancy occupancy(const Architecture& architecture, const BlockResources& block);

/// Whether an SM can hold one such block.
bool block_fits(const Architecture& architecture, const BlockResources& block);
/// Why not even one such block fits, such as "a block needs 450 KiB of shared memory; sm_90 allows 227 KiB".
std::optional<std::string> block_refusal(const Architecture& architecture, const BlockResources& block);

std::string_view to_string(Limiter limiter);

}  // namespace ridgeline::arch
