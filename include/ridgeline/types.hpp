// Vocabulary that the public calls share.
#pragma once

#include <cstddef>
#include <cstdint>

struct CUstream_st;

namespace ridgeline {

/// The same type as `cudaStream_t` and `CUstream`.
using Stream = CUstream_st*;

/// The type of a tensor's elements. Each call says which of them it takes. e4m3 and e5m2 are the two 8-bit floats.
enum class DataType : std::uint8_t {
  bf16,
  fp16,
  e4m3,
  fp32,
  fp64,
  e5m2,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64
};

/// Device memory that the caller lends to one call: 16-byte aligned, with any contents on entry.
struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;
};

}  // namespace ridgeline
