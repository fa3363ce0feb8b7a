// A tensor map, and its form in a CUtensorMap.
#pragma once

#include <optional>

#include "emulator/basics.hpp"

namespace ridgeline::emulator {

struct TensorMap {
  static constexpr u32 kMostDimensions = 5;
  enum class Element : u8 { unsigned_int, signed_int, ieee, bfloat };
  /// With its bytes. `kTypes` is in the order of their codes in a map, where 8 is an fp32 that flushes denormals.
  using Type = std::pair<Element, u8>;
  using enum Element;
  static constexpr auto kTypes = std::to_array<Type>({{unsigned_int, 1},
                                                      {unsigned_int, 2},
                                                      {unsigned_int, 4},
                                                      {signed_int, 4},
                                                      {unsigned_int, 8},
                                                      {signed_int, 8},
                                                      {ieee, 2},
                                                      {ieee, 4},
                                                      {ieee, 4},
                                                      {ieee, 8},
                                                      {bfloat, 2}});
  /// The first half of a CUtensorMap; the rest means nothing.
  using Encoded = std::array<u32, 16>;

  u64 base = 0;
  std::array<u64, kMostDimensions> extents{1, 1, 1, 1, 1};
  std::array<u64, kMostDimensions> stride_bytes{};
  std::array<u16, kMostDimensions> box{1, 1, 1, 1, 1};
  u8 rank = 0;
  u8 element_bytes = 0;
  u8 swizzle_bytes = 16;
  Element element = Element::unsigned_int;
  bool fills_with_nan = false;

  [[nodiscard]] Encoded encode() const;
  /// Nothing if the bytes are no map.
  static std::optional<TensorMap> decode(const Encoded& encoded);

  enum class Field : u8 { base, last_axis, box, extent, stride, step, type, interleave, swizzle, fill };
  /// As `tensormap.replace` does. A map may start as zeros. The strides' `axis` counts from the second.
  static Encoded replaced(const Encoded& encoded, Field field, u64 axis, u64 value);
};

}  // namespace ridgeline::emulator
