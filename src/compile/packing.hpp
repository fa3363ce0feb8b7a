// The container of the cache's files: a zstd frame that holds each field after a line with its length.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::compile {

/// What the fields have in common with `prefix` takes next to no room.
std::string pack(std::span<const std::string_view> fields, std::string_view prefix = {});

/// No fields if `packed` is not what `pack` makes with that prefix.
std::vector<std::string> unpack(std::string_view packed, std::string_view prefix = {});

}  // namespace ridgeline::compile
