// The buffers of an op, and how close to the reference each output must be.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/data_type.hpp"

namespace ridgeline::plan {

/// What specs call each `DataType`, in its order.
inline constexpr auto kSpecTypeNames = std::to_array<std::string_view>(
    {"bf16", "f16", "e4m3", "f32", "f64", "e5m2", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"});

enum class Role : std::uint8_t { in, out, inout, scratch };

/// An output passes when it meets every bound that is not 0. An infinite or NaN reference must be met exactly, and a
/// row whose reference is all zero must be zero.
struct Tolerance {
  double relative_l2 = 0;      ///< |out - reference| / |reference| over the whole buffer
  double row_relative_l2 = 0;  ///< the same for each row, which is the last dimension
  double absolute = 0;         ///< each element: |out - reference| <= absolute + relative * |reference|
  double relative = 0;
  double of_rms = 0;  ///< adds this share of the reference's root mean square to `absolute`; see measure/scales.hpp
  double summed = 0;  ///< the sum of |out - reference| over the whole buffer
};

/// A packed, row-major array in device memory.
struct Buffer {
  std::string name;
  DataType type = DataType::fp32;
  std::vector<std::int64_t> shape;
  Role role = Role::in;
  Tolerance tolerance;
  bool is_preset = false;  ///< scratch that does not start as garbage, such as a counter
};

inline bool is_output(const Buffer& buffer) { return buffer.role == Role::out || buffer.role == Role::inout; }
/// Whether a launch spoils what the next one would read.
inline bool is_consumed(const Buffer& buffer) { return buffer.role == Role::inout || buffer.is_preset; }

std::size_t element_count(const Buffer& buffer);
std::size_t byte_count(const Buffer& buffer);
/// The bytes of the `out` buffers. A kernel must write those whole, and may touch little of the rest, as a gather does.
double written_bytes(std::span<const Buffer> buffers);

}  // namespace ridgeline::plan
