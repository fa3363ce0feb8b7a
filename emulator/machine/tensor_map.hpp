// A tensor map, and its form in a CUtensorMap.
#pragma once

#include <optional>

#include "emulator/basics.hpp"

namespace ridgeline::emulator {

struct TensorMap {
  static constexpr u32 kMostDimensions = 5;
  enum class Element : u8 { unsigned_int, signed_int, ieee, bfloat };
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
};

}  // namespace ridgeline::emulator
