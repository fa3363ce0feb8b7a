// From an address in a state space to the bytes, with every check on the way.
#pragma once

#include "emulator/isa/decoder.hpp"

namespace ridgeline::emulator {

/// A generic address is a global one, or one of these plus a shared or local one.
inline constexpr u64 kSharedWindow = u64{0x5a} << 48;
inline constexpr u64 kLocalWindow = u64{0x6b} << 48;

inline Space space_of(u64 generic) {
  if (generic >> 32 == kSharedWindow >> 32) return Space::cluster;
  return generic >> 32 == kLocalWindow >> 32 ? Space::local : Space::global;
}

inline void check_alignment(u64 address, u64 bytes) {
  if ((address & (bytes - 1)) != 0) fault("misaligned: address %#lx is not a multiple of %lu", address, bytes);
}

inline SharedPlace shared_place(const Warp& warp, Space space, u64 address) {
  if (space == Space::generic && space_of(address) != Space::cluster) fault("%#lx is not in shared memory", address);
  const u32 rank = static_cast<u32>(address) >> kSharedOffsetBits;
  const u32 offset = address & low_bits(kSharedOffsetBits);
  if (rank == warp.block().rank()) return {&warp.block(), offset};
  if (space == Space::shared) fault("out of bounds: %#lx is not an address in the block's own shared memory", address);
  return {&warp.block().cluster().peer(rank), offset};
}

inline SharedPlace shared_place(const Warp& warp, const Address& address, u32 lane, u32 alignment) {
  const u64 value = address.of(warp, lane);
  check_alignment(value, alignment);
  return shared_place(warp, address.space, value);
}

/// For an ordinary access to 1, 2, 4, 8 or 16 bytes.
std::byte* reach(Warp& warp, Space space, u64 address, u32 lane, u32 bytes, bool writes);
/// The same for each of these lanes.
std::array<std::byte*, kLanes> reach(Warp& warp, const Address& address, Mask lanes, u32 bytes, bool writes);

/// Takes the modifiers of caching, ordering and scope: every access here is sequentially consistent.
inline void ignore_hints(Decoder& d) {
  d.ignore({"weak", "relaxed", "acquire", "release", "acq_rel", "sc", "volatile", "cta", "cluster", "gpu", "sys", "nc",
            "ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  while (!d.take_prefixed("L1").empty() || !d.take_prefixed("L2").empty()) continue;
}

}  // namespace ridgeline::emulator
