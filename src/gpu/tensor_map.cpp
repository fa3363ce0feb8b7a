#include "gpu/tensor_map.hpp"

#include <bit>
#include <span>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/data_type.hpp"
#include "gpu/driver.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::gpu {
namespace {

/// A type that TMA does not know moves as unsigned integers of its size.
CUtensorMapDataType tma_type(DataType type) {
  switch (type) {
    case DataType::bf16:
      return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    case DataType::fp16:
      return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    case DataType::fp32:
      return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    case DataType::fp64:
      return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
    case DataType::int32:
      return CU_TENSOR_MAP_DATA_TYPE_INT32;
    case DataType::int64:
      return CU_TENSOR_MAP_DATA_TYPE_INT64;
    case DataType::uint32:
      return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    case DataType::uint64:
      return CU_TENSOR_MAP_DATA_TYPE_UINT64;
    default:
      return base::bytes_of(type) == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
  }
}

// Each is in the order of our enumeration.
constexpr std::array kSwizzles{CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_32B, CU_TENSOR_MAP_SWIZZLE_64B,
                               CU_TENSOR_MAP_SWIZZLE_128B};
constexpr std::array kPromotions{CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_L2_PROMOTION_L2_64B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B};

constexpr std::array<cuuint32_t, kMaxTensorRank> kEveryElement{1, 1, 1, 1, 1};

[[noreturn]] void refuse(const TensorMapSpec& spec) {
  throw InputError(fmt::format(
      "TMA refuses a tensor at {} with extents [{}], outer strides of [{}] bytes and a box of [{}]; the base, the "
      "strides and a row of the box are multiples of 16 bytes, the row fits the swizzle, and a box is 1 to 256 a side",
      spec.base, fmt::join(std::span(spec.extents).first(spec.rank), ", "),
      fmt::join(std::span(spec.stride_bytes).subspan(1, spec.rank - 1), ", "),
      fmt::join(std::span(spec.box).first(spec.rank), ", ")));
}

}  // namespace

TensorMap encode_tensor_map(const TensorMapSpec& spec) {
  if (spec.rank < 1 || spec.rank > kMaxTensorRank) {
    throw InputError(fmt::format("a tensor map has rank {}; TMA allows 1 to {}", spec.rank, kMaxTensorRank));
  }
  CUtensorMap map{};
  const CUresult result = driver_in_context().tensor_map_encode_tiled(
      &map, tma_type(spec.element), spec.rank, const_cast<void*>(spec.base), spec.extents.data(), &spec.stride_bytes[1],
      spec.box.data(), kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
      kSwizzles.at(static_cast<std::size_t>(spec.swizzle)), kPromotions.at(static_cast<std::size_t>(spec.l2_promotion)),
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result == CUDA_ERROR_INVALID_VALUE) refuse(spec);
  check(result, "encode a tensor map");
  return std::bit_cast<TensorMap>(map);
}

}  // namespace ridgeline::gpu
