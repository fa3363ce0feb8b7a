// The tilings of a spec. Needs no GPU.
#pragma once

#include "plan/op.hpp"
#include "spec/spec.hpp"

namespace ridgeline::spec {

/// Those that meet the conditions, the last parameter changing fastest. A small space also gives those that do not, so
/// that a report can say why, and so does the first of a space in which none does.
void visit_tilings(const Spec& spec, const plan::TilingVisitor& visit);

/// The valid tiling that shares the most values with the preferred one; the first if several do. If none is valid, one
/// that is not.
plan::Tiling default_tiling(const Spec& spec, const arch::Architecture& architecture);

}  // namespace ridgeline::spec
