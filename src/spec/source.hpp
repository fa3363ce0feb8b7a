// Finds mistakes in a step by scanning its source. The compiler would find them later, and without the spec's line.
#pragma once

#include "spec/node.hpp"
#include "spec/spec.hpp"

namespace ridgeline::spec {

/// The text of `node`, which names a kernel, a function or a variable.
const std::string& name_in_source(const Node& node);

/// Throws an InputError at `flags` if the step's compiler may not be given one of the spec's flags.
void check_flags(const Spec& spec, const Step& step, const Node& flags);

/// Throws an InputError at `source` unless the step's file can be compiled, and at `kernel` if its name is misspelt.
void check_source(const Spec& spec, const Step& step, const Node& source, const Node& kernel);

/// Throws an InputError at the tiling's entry if the step's source has its own macro of that name, which no value of
/// the tiling would reach.
void check_macro_use(const Spec& spec, const Step& step, const Node& entry);

/// Fills in `Step::constants`. The first launch's source must have every symbol; another gets those that it declares.
void assign_constants(Spec& spec);

/// The name of the step's kernel, with its parameters' types if its source has a host function of that name too.
std::string with_overload(const Step& step);

}  // namespace ridgeline::spec
