// Enqueues the steps of a spec, once they are compiled and loaded.
#pragma once

#include <span>

#include "plan/op.hpp"
#include "spec/map_store.hpp"
#include "spec/spec.hpp"

namespace ridgeline::spec {

/// Copies the constants. Throws an InputError if one is larger than its symbol.
void set_up_steps(const Spec& spec, std::span<const Step> steps, const plan::Prepared& prepared,
                  plan::Addresses buffers, Stream stream);

void launch_steps(const Spec& spec, std::span<const Step> steps, const plan::Prepared& prepared,
                  plan::Addresses buffers, MapStore& maps, Stream stream);

}  // namespace ridgeline::spec
