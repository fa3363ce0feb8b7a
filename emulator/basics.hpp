// The words that all of the emulator uses.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "emulator/fault.hpp"

namespace ridgeline::emulator {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i8 = std::int8_t;
using i16 = std::int16_t;
using i32 = std::int32_t;
using i64 = std::int64_t;

inline constexpr u32 kLanes = 32;
/// A bit for each lane of a warp.
using Mask = u32;
inline constexpr Mask kAllLanes = ~Mask{0};

/// What fresh memory holds: NaN in every floating type, and -1.
inline constexpr u8 kPoison = 0xff;

/// The lanes of a mask, for a range-based loop.
class Each {
 public:
  explicit Each(Mask mask) : mask_(mask) {}
  [[nodiscard]] Each begin() const { return *this; }
  [[nodiscard]] static Each end() { return Each(0); }
  u32 operator*() const { return std::countr_zero(mask_); }
  void operator++() { mask_ &= mask_ - 1; }
  bool operator==(const Each&) const = default;

 private:
  Mask mask_;
};

inline u32 first_lane(Mask mask) { return std::countr_zero(mask); }

template <class T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(void* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

constexpr u64 round_up(u64 value, u64 multiple) { return (value + multiple - 1) / multiple * multiple; }
constexpr u64 low_bits(u32 count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }
constexpr i64 sign_extend(u64 value, u32 bits) { return static_cast<i64>(value << (64 - bits)) >> (64 - bits); }

/// Where TMA and wgmma find the byte at `address` of shared memory, in rows of `span` bytes; 16 is no swizzle.
constexpr u32 swizzled(u32 address, u32 span) { return address ^ ((address >> 3) & (span - 16)); }

}  // namespace ridgeline::emulator
