// Reads a TOML spec's [maps].
#pragma once

#include "spec/node.hpp"
#include "spec/spec.hpp"

namespace ridgeline::spec {

/// `problem` is the scope without the tiling's names.
TensorMap read_toml_map(const Node& node, const Scope& problem, const Spec& spec);

}  // namespace ridgeline::spec
