// The persisting part of L2. ridgeline/l2_window.hpp opens windows on it.
#pragma once

#include "ridgeline/types.hpp"

namespace ridgeline::gpu {

/// The hit ratio of the stream's L2 window if `data` is in it, and else 0. It costs nothing while no L2Window exists.
float persisting_share(const void* data, Stream stream);

}  // namespace ridgeline::gpu
