// The size and name of each element type.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "ridgeline/types.hpp"

namespace ridgeline::base {

inline constexpr auto kDataTypeNames =
    std::to_array<std::string_view>({"bf16", "fp16", "e4m3", "fp32", "fp64", "e5m2", "int8", "int16", "int32", "int64",
                                     "uint8", "uint16", "uint32", "uint64"});
inline constexpr std::array<int, kDataTypeNames.size()> kDataTypeBytes{2, 2, 1, 4, 8, 1, 1, 2, 4, 8, 1, 2, 4, 8};

constexpr int bytes_of(DataType type) { return kDataTypeBytes.at(static_cast<std::size_t>(type)); }
constexpr std::string_view name_of(DataType type) { return kDataTypeNames.at(static_cast<std::size_t>(type)); }
constexpr bool is_float(DataType type) { return type < DataType::int8; }

}  // namespace ridgeline::base
