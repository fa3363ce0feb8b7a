#include "emulator/machine/heap.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <map>

namespace ridgeline::emulator {
namespace {

constexpr u64 kGapBytes = u64{1} << 20;
constexpr u64 kMostPoisonedBytes = u64{64} << 20;  // so that a huge buffer costs only the pages that are used

std::map<u64, Allocation>& allocations() {
  static auto& all = *new std::map<u64, Allocation>;  // never destroyed: buffers are freed while the process exits
  return all;
}

Allocation* at_or_before(u64 address) {
  auto after = allocations().upper_bound(address);
  return after == allocations().begin() ? nullptr : &(--after)->second;
}

}  // namespace

std::byte* allocate(u64 bytes, bool read_only) {
  void* const memory =
      mmap(nullptr, bytes + kGapBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  std::memset(memory, kPoison, std::min(bytes, kMostPoisonedBytes));
  const auto start = std::bit_cast<u64>(memory);
  allocations()[start] = {.start = start, .bytes = bytes, .read_only = read_only};
  return static_cast<std::byte*>(memory);
}

bool borrow(void* start, u64 bytes) {
  const auto address = std::bit_cast<u64>(start);
  const Allocation* const last = at_or_before(address + bytes - 1);
  if (last != nullptr && last->start + last->bytes > address) return false;
  allocations()[address] = {.start = address, .bytes = bytes, .borrowed = true};
  return true;
}

bool release(const void* start) {
  const auto found = allocations().find(std::bit_cast<u64>(start));
  if (found == allocations().end()) return false;
  if (!found->second.borrowed) munmap(const_cast<void*>(start), found->second.bytes + kGapBytes);
  allocations().erase(found);
  return true;
}

u64 allocated_bytes() {
  u64 total = 0;
  for (const auto& [start, allocation] : allocations()) total += allocation.bytes;
  return total;
}

Allocation* find_allocation(u64 address) {
  Allocation* const allocation = at_or_before(address);
  return allocation != nullptr && allocation->holds(address, 1) ? allocation : nullptr;
}

Allocation& require_allocation(u64 address, u64 bytes) {
  Allocation* const before = at_or_before(address);
  if (before != nullptr && before->holds(address, bytes)) return *before;
  if (before != nullptr && address - before->start < before->bytes + kGapBytes / 2) {
    fault("out of bounds: %lu bytes at offset %lu of a global allocation of %lu", bytes, address - before->start,
          before->bytes);
  }
  const auto after = allocations().upper_bound(address);
  if (after != allocations().end() && after->first - address < kGapBytes) {
    fault("out of bounds: %lu bytes at offset -%lu of a global allocation of %lu", bytes, after->first - address,
          after->second.bytes);
  }
  fault("out of bounds: %lu bytes at global address %#lx, which is in no allocation", bytes, address);
}

}  // namespace ridgeline::emulator
