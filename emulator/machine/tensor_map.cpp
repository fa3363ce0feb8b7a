// CuTe DSL's host code writes maps without the driver. NVIDIA does not document the fields; they are as it writes them.
#include "emulator/machine/tensor_map.hpp"

#include <algorithm>

#include "emulator/isa/decoder.hpp"

namespace ridgeline::emulator {
namespace {

constexpr u32 kTiled = 2;
constexpr u32 kStrideUnit = 16;

/// Each extent, box and step is one less than its value.
struct Fields {
  u64 base;
  u32 kind : 4;
  u32 last_axis : 3;
  u32 type : 4;
  u32 interleave : 2;
  u32 swizzle : 2;
  u32 fills_with_nan : 1;
  u32 hints : 16;
  std::array<u32, 4> stride_lows;
  u32 stride_highs;  ///< 4 bits for each
  std::array<u32, TensorMap::kMostDimensions> extents;
  u16 first_step : 3;
  u16 other_steps : 13;
  u8 padding;
  std::array<u8, TensorMap::kMostDimensions> box;
  u32 unused;
};

}  // namespace

TensorMap::Encoded TensorMap::encode() const {
  Fields fields{};
  fields.base = base;
  fields.kind = kTiled;
  fields.last_axis = rank - 1;
  fields.type = std::ranges::find(kTypes, Type{element, element_bytes}) - kTypes.begin();
  fields.swizzle = std::countr_zero(swizzle_bytes / kStrideUnit);
  fields.fills_with_nan = fills_with_nan;
  for (u32 axis = 0; axis < rank; ++axis) {
    fields.extents[axis] = extents[axis] - 1;
    fields.box[axis] = box[axis] - 1;
    if (axis == 0) continue;
    const u64 stride = stride_bytes[axis] / kStrideUnit;
    fields.stride_lows[axis - 1] = stride;
    fields.stride_highs |= stride >> 32 << 4 * (axis - 1);
  }
  return std::bit_cast<Encoded>(fields);
}

TensorMap::Encoded TensorMap::replaced(const Encoded& encoded, Field field, u64 axis, u64 value) {
  if (axis >= kMostDimensions - (field == Field::stride ? 1 : 0)) fault("a tensor map has no axis %lu", axis);
  auto fields = std::bit_cast<Fields>(encoded);
  if (fields.kind == 0) fields.kind = kTiled;
  switch (field) {
    case Field::base:
      fields.base = value;
      break;
    case Field::last_axis:
      fields.last_axis = value;
      break;
    case Field::box:
      fields.box[axis] = value - 1;
      break;
    case Field::extent:
      fields.extents[axis] = value - 1;
      break;
    case Field::stride:
      if (value % kStrideUnit != 0) fault("misaligned: a stride of %lu bytes, which is not a multiple of 16", value);
      fields.stride_lows[axis] = value / kStrideUnit;
      fields.stride_highs = (fields.stride_highs & ~(0xfU << 4 * axis)) | (value / kStrideUnit >> 32 & 0xf) << 4 * axis;
      break;
    case Field::step:
      if (axis > 0 && value != 1) Decoder::unsupported("a strided tensor map");
      break;
    case Field::type:
      fields.type = value;
      break;
    case Field::interleave:
      fields.interleave = value;
      break;
    case Field::swizzle:
      fields.swizzle = value;
      break;
    case Field::fill:
      fields.fills_with_nan = value;
      break;
  }
  return std::bit_cast<Encoded>(fields);
}

std::optional<TensorMap> TensorMap::decode(const Encoded& encoded) {
  const auto fields = std::bit_cast<Fields>(encoded);
  if (fields.kind != kTiled || fields.last_axis >= kMostDimensions || fields.type >= kTypes.size()) return std::nullopt;
  if (fields.interleave != 0 || fields.other_steps != 0) Decoder::unsupported("an interleaved or strided tensor map");
  TensorMap map{.base = fields.base,
                .rank = static_cast<u8>(fields.last_axis + 1),
                .element_bytes = kTypes[fields.type].second,
                .swizzle_bytes = static_cast<u8>(kStrideUnit << fields.swizzle),
                .element = kTypes[fields.type].first,
                .fills_with_nan = fields.fills_with_nan != 0};
  for (u32 axis = 0; axis < map.rank; ++axis) {
    map.extents[axis] = u64{fields.extents[axis]} + 1;
    map.box[axis] = fields.box[axis] + 1;
    if (axis == 0) continue;
    const u64 high = fields.stride_highs >> 4 * (axis - 1) & 0xf;
    map.stride_bytes[axis] = (high << 32 | fields.stride_lows[axis - 1]) * kStrideUnit;
  }
  return map;
}

}  // namespace ridgeline::emulator
