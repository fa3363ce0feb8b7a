// What a tiling turns into, and the same once it is compiled and loaded.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "compile/variant.hpp"
#include "gpu/kernel.hpp"
#include "plan/arguments.hpp"
#include "plan/tiling.hpp"

namespace ridgeline::compile {
class HostFunction;
}

namespace ridgeline::plan {

struct Launch {
  compile::Variant variant;
  gpu::LaunchShape shape;
  bool has_loaders = false;              ///< some warps are known to do nothing but feed the others
  std::optional<Arguments> arguments{};  ///< if a user chose them, so that they may not fit
};

/// Why the launch's arguments do not fit the parameters of its `cubin`; nothing if they do.
std::optional<std::string> misfit(const Launch& launch, const compile::Cubin& cubin);

/// The first launch is the one that does the work; reports show its resources.
struct Plan {
  Tiling tiling;
  std::vector<Launch> launches;
  std::size_t workspace_bytes = 0;
};

/// What is loaded with a user's variant.
struct Companions {
  std::vector<gpu::DeviceSymbol> symbols;           ///< one for each of `Variant::symbols`
  const compile::HostFunction* function = nullptr;  ///< in place of the kernel
};

/// A plan with one loaded kernel, and its companions, for each launch.
struct Prepared {
  Plan plan;
  std::vector<gpu::Kernel> kernels;
  std::vector<Companions> companions{};
};

/// What `load` really loads: with RIDGELINE_DEBUG=1 in the environment, the variant with that macro and line numbers.
compile::Variant with_debug_setting(compile::Variant variant);

/// The variant's kernel on the current device, allowed all the shared memory that a block can have. It is found among
/// the shipped cubins or compiled, and stays loaded. Thread-safe, and safe during graph capture.
gpu::Kernel load(const compile::Variant& variant);

/// Throws an InputError if a launch's arguments do not fit its kernel.
Prepared prepare(Plan plan);

}  // namespace ridgeline::plan
