// The kernels that someone else's code launches, read from a graph of it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "arch/occupancy.hpp"
#include "gpu/handles.hpp"

namespace ridgeline::gpu {

struct CapturedKernel {
  std::string name;  ///< demangled, without its parameters
  std::uint64_t blocks = 0;
  arch::BlockResources block;
  std::size_t stack_bytes = 0;  ///< with its spills
};

/// What `enqueue` puts on `stream`, none of which runs.
std::vector<CapturedKernel> captured_kernels(Stream stream, const std::function<void()>& enqueue);

}  // namespace ridgeline::gpu
