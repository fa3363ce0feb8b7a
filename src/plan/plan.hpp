// What a tiling turns into, and the same once it is compiled and loaded.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compile/cubin.hpp"
#include "compile/variant.hpp"
#include "gpu/kernel.hpp"
#include "plan/arguments.hpp"
#include "plan/tiling.hpp"

namespace ridgeline::compile {
class HostFunction;
}

namespace ridgeline::plan {

/// A setting with which a tile language's compiler may schedule a kernel better.
struct TileHint {
  std::string name;  ///< as a tiling would have it
  std::string advice;
};

struct Launch {
  compile::Variant variant;
  gpu::LaunchShape shape;
  bool has_loaders = false;              ///< The kernel is known to have producer warps.
  std::optional<Arguments> arguments{};  ///< Set if a user chose them, so they must be checked.
  /// Set if another language compiles and launches the kernel. `variant` then has only its name.
  std::shared_ptr<const compile::Cubin> foreign{};
  /// Set if its language schedules it: the hints that the kernel does not use.
  std::optional<std::vector<TileHint>> tile_hints{};
};

/// Why the launch's arguments do not fit the parameters of its `cubin`; nothing if they do.
std::optional<std::string> argument_mismatch(const Launch& launch, const compile::Cubin& cubin);

/// The first launch is the one that does the work; reports show its resources.
struct Plan {
  Tiling tiling;
  std::vector<Launch> launches;
  std::size_t workspace_bytes = 0;
  bool is_reference = false;  ///< A foreign op launches its reference in place of a tiling, to be timed.
};

/// The variables and the host function that are loaded with a user's variant.
struct UserSymbols {
  std::vector<gpu::DeviceSymbol> symbols;           ///< one for each of `Variant::symbols`
  const compile::HostFunction* function = nullptr;  ///< in place of the kernel
};

/// A plan with one loaded kernel, and the user's symbols, for each launch that is not foreign.
struct Prepared {
  Plan plan;
  std::vector<gpu::Kernel> kernels;
  std::vector<UserSymbols> user_symbols{};
};

/// What `load` really loads: with RIDGELINE_DEBUG=1 in the environment, the variant with that macro and line numbers.
/// With RIDGELINE_DEBUG=lines, it has only the numbers.
compile::Variant with_debug_setting(compile::Variant variant);

/// The variant's kernel on the current device, allowed all the shared memory that a block can have. It is found among
/// the shipped cubins or compiled, and stays loaded. Thread-safe, and safe during graph capture.
gpu::Kernel load(const compile::Variant& variant);

/// Throws an InputError if a launch's arguments do not fit its kernel.
Prepared prepare(Plan plan);

}  // namespace ridgeline::plan
