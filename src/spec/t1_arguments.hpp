// The arguments of a T1 file's kernel, their data, and what the outputs should hold.
#pragma once

#include "spec/reading.hpp"

namespace ridgeline::spec {

/// Adds the arrays to `draft`, and the arguments to `step`. `sizes` is the scope of a buffer's size and data.
void read_t1_arguments(const Node& kernel, const Scope& sizes, Draft& draft, Step& step);

}  // namespace ridgeline::spec
