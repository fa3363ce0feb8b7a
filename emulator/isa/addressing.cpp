#include "emulator/isa/addressing.hpp"

namespace ridgeline::emulator {
namespace {

using Addresses = std::array<u64, kLanes>;

template <class Lane>
Addresses add_offset(const Lane* bases, Lane offset) {
  Addresses addresses;
  for (u32 lane = 0; lane < kLanes; ++lane) addresses[lane] = static_cast<Lane>(bases[lane] + offset);
  return addresses;
}

// Whether all are aligned, and from `first` to `last`.
bool all_within(const Addresses& addresses, u64 first, u64 last, u64 alignment) {
  u64 signs = 0;
  u64 bits = 0;
  for (const u64 address : addresses) {
    signs |= (address - first) | (last - address);
    bits |= address;
  }
  return signs >> 63 == 0 && (bits & (alignment - 1)) == 0;
}

}  // namespace

std::byte* reach(Warp& warp, Space space, u64 address, u32 lane, u32 bytes, bool writes) {
  check_alignment(address, bytes);
  if (space == Space::generic) {
    space = space_of(address);
    if (space == Space::local) address -= kLocalWindow;
  }
  if (space == Space::local) return warp.local(lane, address, bytes);
  if (space != Space::shared && space != Space::cluster) {
    constexpr std::size_t kMostPublished = 256;
    if (writes && warp.first_writes.size() < kMostPublished) warp.first_writes.push_back({address, bytes});
    return warp.grid().global(warp, address, bytes, writes);
  }
  const auto [block, offset] = shared_place(warp, space, address);
  if (writes) return block->shared().write(offset, bytes, block->cluster().proxy_epoch);
  return const_cast<std::byte*>(block->shared().read(offset, bytes));
}

std::array<std::byte*, kLanes> reach(Warp& warp, const Address& address, Mask lanes, u32 bytes, bool writes) {
  Addresses addresses = address.base.wide ? add_offset(warp.lanes<u64>(address.base), address.offset)
                                          : add_offset<u32>(warp.lanes<u32>(address.base), address.offset);
  const u64 first = addresses[first_lane(lanes)];
  for (const u32 lane : Each(~lanes)) addresses[lane] = first;

  std::array<std::byte*, kLanes> places;
  // Most often the first lane's checks hold for all, as they are in the same allocation or the block's own memory.
  if (std::bit_cast<u64>(reach(warp, address.space, first, first_lane(lanes), bytes, writes)) == first) {
    const Allocation& allocation = warp.grid().last_allocation(writes);
    if (all_within(addresses, allocation.start, allocation.start + allocation.bytes - bytes, bytes)) {
      return std::bit_cast<decltype(places)>(addresses);
    }
  }
  const u64 own = u64{warp.block().rank()} << kSharedOffsetBits;
  if (address.space == Space::shared && !writes &&
      all_within(addresses, own, own + low_bits(kSharedOffsetBits), bytes)) {
    SharedMemory& memory = warp.block().shared();
    for (u32 lane = 0; lane < kLanes; ++lane)
      places[lane] = const_cast<std::byte*>(memory.read(addresses[lane] - own, bytes));
    return places;
  }
  for (const u32 lane : Each(lanes)) places[lane] = reach(warp, address.space, addresses[lane], lane, bytes, writes);
  return places;
}

}  // namespace ridgeline::emulator
