// A reference in NumPy or PyTorch. It runs on the CPU, in a Python of its own.
#pragma once

#include "plan/op.hpp"
#include "spec/spec.hpp"

namespace ridgeline::spec {

/// Writes the outputs into their buffers. Throws an InputError that gives the spec's line and Python's message.
void run_python_reference(const Spec& spec, const PythonReference& reference, plan::Addresses buffers, Stream stream);

}  // namespace ridgeline::spec
