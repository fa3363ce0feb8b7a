// Descriptors of tiled TMA copies.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ridgeline/types.hpp"

namespace ridgeline::gpu {

inline constexpr std::size_t kMaxTensorRank = 5;

/// The bits of a `CUtensorMap`. A kernel takes it in a `const __grid_constant__` parameter.
struct alignas(64) TensorMap {
  std::array<std::uint64_t, 16> opaque;
};

enum class Swizzle : std::uint8_t { none, bytes_32, bytes_64, bytes_128 };
enum class L2Promotion : std::uint8_t { none, bytes_64, bytes_128, bytes_256 };

/// Dimension 0 is the contiguous one. Loads beyond an extent give zeros.
struct TensorMapSpec {
  const void* base = nullptr;           ///< a multiple of 16
  DataType element = DataType::uint16;  ///< only reductions care about more than its size
  std::uint32_t rank = 0;
  std::array<std::uint64_t, kMaxTensorRank> extents{};       ///< elements, 1 to 2^32
  std::array<std::uint64_t, kMaxTensorRank> stride_bytes{};  ///< Entry 0 is ignored.
  std::array<std::uint32_t, kMaxTensorRank> box{};           ///< elements that one copy moves, 1 to 256
  Swizzle swizzle = Swizzle::none;
  /// With 256 bytes, an H200 reads its memory 4% to 8% more slowly.
  L2Promotion l2_promotion = L2Promotion::bytes_128;
};

/// Allocates nothing. Throws an InputError that shows the spec if the driver refuses it.
TensorMap encode_tensor_map(const TensorMapSpec& spec);

}  // namespace ridgeline::gpu
