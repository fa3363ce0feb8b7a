// What the tracing library and its reader agree on.
#pragma once

#include <cstddef>

namespace ridgeline::compile {

/// On standard error, each path follows this and ends in a zero byte.
inline constexpr char kTraceMark = '\x01';

/// The size limit of a source file or a header.
inline constexpr std::size_t kMaxSourceMebibytes = 64;

}  // namespace ridgeline::compile
