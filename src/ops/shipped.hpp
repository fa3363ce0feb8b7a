// The manifest of variants that the build compiles and ships.
#pragma once

#include <cstddef>
#include <vector>

#include "compile/variant.hpp"

namespace ridgeline::ops {

inline constexpr std::size_t kMaxShippedVariants = 120;
inline constexpr int kShippedSm = 90;

/// A variant may be listed more than once.
std::vector<compile::Variant> shipped_variants();

}  // namespace ridgeline::ops
