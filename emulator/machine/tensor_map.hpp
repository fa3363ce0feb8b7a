// What the emulator keeps in the 128 bytes of a CUtensorMap.
#pragma once

#include "emulator/basics.hpp"

namespace ridgeline::emulator {

struct TensorMap {
  static constexpr u32 kMark = 0x70616d74;
  static constexpr u32 kMostDimensions = 5;
  enum class Element : u8 { unsigned_int, signed_int, ieee, bfloat };

  u64 base = 0;
  std::array<u64, kMostDimensions> extents{1, 1, 1, 1, 1};
  std::array<u64, kMostDimensions> stride_bytes{};
  std::array<u16, kMostDimensions> box{1, 1, 1, 1, 1};
  u8 rank = 0;
  u8 element_bytes = 0;
  u8 swizzle_bytes = 16;
  Element element = Element::unsigned_int;
  bool fills_with_nan = false;
  u32 mark = kMark;
};

}  // namespace ridgeline::emulator
