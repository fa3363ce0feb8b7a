// Kernels whose epilogue ends in a user's C++.
#pragma once

#include <memory>
#include <string>

#include "compile/lookups.hpp"
#include "compile/variant.hpp"
#include "ops/gemm/tiling.hpp"

namespace ridgeline::ops::gemm {

/// Changes when the text or the file does, but not with what they include. It costs at most one `stat`.
std::string epilogue_identity(const UserEpilogue& epilogue);

struct CompiledEpilogue {
  compile::Variant variant;
  std::shared_ptr<const compile::Watch> includes;  ///< the user's own
};

/// Writes a header around the user's source into the cache, and compiles it unless that was done before. Throws an
/// InputError with the user's line if it does not compile.
CompiledEpilogue compile_epilogue(const UserEpilogue& epilogue, const GemmTiling& tiling,
                                  const arch::Architecture& architecture);

}  // namespace ridgeline::ops::gemm
