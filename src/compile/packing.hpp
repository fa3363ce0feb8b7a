// The container of the cache's files: a zstd frame that holds each field after a line with its length.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::compile {

std::string pack(std::span<const std::string_view> fields);

/// No fields if `packed` is not what `pack` makes.
std::vector<std::string> unpack(std::string_view packed);

}  // namespace ridgeline::compile
