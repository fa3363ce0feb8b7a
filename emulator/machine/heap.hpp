// Global memory. A device address is a host address, and each allocation knows its bounds.
#pragma once

#include <vector>

#include "emulator/basics.hpp"

namespace ridgeline::emulator {

struct AddressRange {
  u64 start = 0;
  u64 bytes = 0;

  [[nodiscard]] bool holds(u64 address, u64 size) const {
    return address - start < bytes && size <= bytes - (address - start);
  }
};

struct Allocation {
  u64 start = 0;
  u64 bytes = 0;
  bool read_only = false;  ///< to kernels
  bool borrowed = false;   ///< the host's own memory
  u64 last_writer = 0;     ///< the number of the last launch that wrote to it
  /// What that launch wrote and fenced before it admitted the next, which may therefore read it without waiting.
  std::vector<AddressRange> published{};

  [[nodiscard]] bool holds(u64 address, u64 size) const { return AddressRange{start, bytes}.holds(address, size); }
};

/// Poisoned memory, or null if there is no room.
std::byte* allocate(u64 bytes, bool read_only = false);
/// Lets kernels use the host's memory. False if it overlaps an allocation.
bool borrow(void* start, u64 bytes);
/// False if no allocation starts there.
bool release(const void* start);
u64 allocated_bytes();

/// The allocation that holds `address`, or null.
Allocation* find_allocation(u64 address);
/// The allocation that holds all these bytes, or a fault that says how far off they are.
Allocation& require_allocation(u64 address, u64 bytes);

}  // namespace ridgeline::emulator
