// `reference.cublas`: one matrix product, written as in NumPy.
#pragma once

#include "spec/node.hpp"
#include "spec/spec.hpp"

namespace ridgeline::spec {

/// A call of kernels/spec/cublas.cuh. The spec's buffers must have been read.
Step cublas_reference(const Node& formula, const Spec& spec);

}  // namespace ridgeline::spec
