// The buffers of a TOML spec: their shapes, data and tolerances.
#pragma once

#include "spec/reading.hpp"

namespace ridgeline::spec {

/// Adds one entry of [buffers] to `draft`. `problem` is the scope of its numbers.
void read_toml_buffer(const Node& node, const Scope& problem, Draft& draft);

/// Throws an InputError if there is no output, or if files of expected outputs cannot check them all.
void check_expectations(const Node& buffers, const Spec& spec);

}  // namespace ridgeline::spec
