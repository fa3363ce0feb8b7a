// How a launch's arguments lie in memory.
#pragma once

#include <cstddef>
#include <vector>

#include "spec/spec.hpp"

namespace ridgeline::spec {

struct Layout {
  std::size_t bytes = 0;
  std::size_t alignment = 1;
  std::vector<std::size_t> offsets{};  ///< of a struct's fields
};

/// A struct follows C's rules: each field at a multiple of its alignment, and the size a multiple of the largest.
Layout layout_of(const Argument& argument);

}  // namespace ridgeline::spec
