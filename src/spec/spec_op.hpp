// A user's kernel as an op.
#pragma once

#include <memory>

#include "plan/op.hpp"
#include "spec/spec.hpp"

namespace ridgeline::spec {

/// Its class changes with the spec, its settings, its data files and all the source that it includes.
std::unique_ptr<plan::Op> make_op(Spec spec);

}  // namespace ridgeline::spec
