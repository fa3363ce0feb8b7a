// cuTensorMapEncodeTiled, with the checks that cuda.h lists.
#include <algorithm>

#include "emulator/driver/state.hpp"
#include "emulator/machine/tensor_map.hpp"

namespace ridgeline::emulator {

extern "C" CUresult cuTensorMapEncodeTiled(CUtensorMap* tensorMap, CUtensorMapDataType tensorDataType,
                                           cuuint32_t tensorRank, void* globalAddress, const cuuint64_t* globalDim,
                                           const cuuint64_t* globalStrides, const cuuint32_t* boxDim,
                                           const cuuint32_t* elementStrides, CUtensorMapInterleave interleave,
                                           CUtensorMapSwizzle swizzle, CUtensorMapL2promotion /*l2Promotion*/,
                                           CUtensorMapFloatOOBfill oobFill) {
  if (tensorRank < 1 || tensorRank > TensorMap::kMostDimensions) return CUDA_ERROR_INVALID_VALUE;
  if (tensorDataType > CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
      swizzle > CU_TENSOR_MAP_SWIZZLE_128B ||
      std::any_of(elementStrides + 1, elementStrides + tensorRank, [](u32 stride) { return stride != 1; })) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }

  const auto [element, bytes] =
      TensorMap::kTypes.at(tensorDataType + (tensorDataType > CU_TENSOR_MAP_DATA_TYPE_FLOAT32 ? 1 : 0));
  TensorMap map{.base = std::bit_cast<u64>(globalAddress),
                .rank = static_cast<u8>(tensorRank),
                .element_bytes = bytes,
                .swizzle_bytes = static_cast<u8>(16 << swizzle),
                .element = element,
                .fills_with_nan = oobFill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE};
  const u32 row_bytes = boxDim[0] * map.element_bytes;
  bool valid = std::bit_cast<u64>(tensorMap) % 64 == 0 && map.base % 16 == 0 && row_bytes % 16 == 0 &&
               (swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || row_bytes <= map.swizzle_bytes) &&
               (!map.fills_with_nan || map.element >= TensorMap::ieee);
  for (u32 axis = 0; axis < tensorRank; ++axis) {
    map.extents[axis] = globalDim[axis];
    map.stride_bytes[axis] = axis == 0 ? 0 : globalStrides[axis - 1];
    map.box[axis] = boxDim[axis];
    valid = valid && globalDim[axis] - 1 < u64{1} << 32 && boxDim[axis] - 1 < 256 && map.stride_bytes[axis] % 16 == 0 &&
            map.stride_bytes[axis] < u64{1} << 40;
  }
  if (!valid) return CUDA_ERROR_INVALID_VALUE;
  store(tensorMap, map.encode());
  return CUDA_SUCCESS;
}

}  // namespace ridgeline::emulator
