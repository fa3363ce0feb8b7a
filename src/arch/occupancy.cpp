#include "arch/occupancy.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include <fmt/format.h>

#include "base/names.hpp"

namespace ridgeline::arch {
namespace {

constexpr int kUnlimited = std::numeric_limits<int>::max();
constexpr int kSchedulers = 4;  // each has its own quarter of the register file
constexpr int kRegisterGranule = 8;
constexpr std::size_t kSharedGranule = 128;

template <class T>
T round_up(T value, T multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

int warps_of(const BlockResources& block) { return round_up(block.threads, kWarpThreads) / kWarpThreads; }

bool has_valid_threads(const Architecture& architecture, const BlockResources& block) {
  return block.threads >= 1 && block.threads <= architecture.threads_per_block;
}

int blocks_by_registers(const Architecture& architecture, const BlockResources& block) {
  if (block.registers <= 0) return kUnlimited;
  if (block.registers > architecture.registers_per_thread) return 0;
  const int per_warp = round_up(block.registers, kRegisterGranule) * kWarpThreads;
  return architecture.registers_per_sm / kSchedulers / per_warp * kSchedulers / warps_of(block);
}

int blocks_by_shared_memory(const Architecture& architecture, const BlockResources& block) {
  if (block.shared_bytes > architecture.shared_bytes_per_block) return 0;
  const std::size_t taken = round_up(block.shared_bytes + architecture.reserved_shared_bytes, kSharedGranule);
  return taken == 0 ? kUnlimited : static_cast<int>(architecture.shared_bytes_per_sm / taken);
}

int blocks_by_barriers(const Architecture& architecture, const BlockResources& block) {
  if (architecture.barriers_per_sm == 0 || block.barriers <= 0) return kUnlimited;
  return architecture.barriers_per_sm / block.barriers;
}

std::size_t whole_kib(std::size_t bytes) {
  constexpr std::size_t kKiB = 1024;
  return bytes / kKiB + (bytes % kKiB != 0 ? 1 : 0);
}

}  // namespace

Occupancy occupancy(const Architecture& architecture, const BlockResources& block) {
  if (!has_valid_threads(architecture, block)) return {};
  const std::array by_limiter{architecture.warps_per_sm / warps_of(block), blocks_by_registers(architecture, block),
                              blocks_by_shared_memory(architecture, block), architecture.blocks_per_sm,
                              blocks_by_barriers(architecture, block)};
  const auto* const least = std::min_element(by_limiter.begin(), by_limiter.end());
  const int warps = *least * warps_of(block);
  return {.blocks_per_sm = *least,
          .warps_per_sm = warps,
          .fraction = static_cast<double>(warps) / architecture.warps_per_sm,
          .limiter = static_cast<Limiter>(least - by_limiter.begin())};
}

bool block_fits(const Architecture& architecture, const BlockResources& block) {
  return has_valid_threads(architecture, block) && blocks_by_shared_memory(architecture, block) > 0 &&
         blocks_by_registers(architecture, block) > 0;
}

std::optional<std::string> block_refusal(const Architecture& architecture, const BlockResources& block) {
  if (!has_valid_threads(architecture, block)) {
    return fmt::format("a block has {} threads; {} allows 1 to {}", block.threads, architecture.name(),
                       architecture.threads_per_block);
  }
  if (blocks_by_shared_memory(architecture, block) == 0) {
    return fmt::format("a block needs {} KiB of shared memory; {} allows {} KiB", whole_kib(block.shared_bytes),
                       architecture.name(), whole_kib(architecture.shared_bytes_per_block));
  }
  if (blocks_by_registers(architecture, block) == 0) {
    const int thread_slots = round_up(warps_of(block), kSchedulers) * kWarpThreads;
    const int most = architecture.registers_per_sm / thread_slots / kRegisterGranule * kRegisterGranule;
    return fmt::format("a block needs {} registers for each of {} threads; {} allows {}", block.registers,
                       block.threads, architecture.name(), std::min(most, architecture.registers_per_thread));
  }
  return std::nullopt;
}

std::string_view to_string(Limiter limiter) {
  constexpr std::array kNames{"warps", "registers", "shared memory", "blocks", "barriers"};
  return base::name_in(kNames, limiter);
}

}  // namespace ridgeline::arch
