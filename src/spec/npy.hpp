// NumPy's .npy files.
#pragma once

#include <string>
#include <string_view>

#include "plan/buffer.hpp"

namespace ridgeline::spec {

/// The array as the packed, row-major, little-endian elements of `buffer`, whose shape it must have unless the buffer
/// has one dimension. Other number types are converted. Throws an InputError that gives the cause alone.
std::string parse_npy(std::string_view file, const plan::Buffer& buffer);

}  // namespace ridgeline::spec
