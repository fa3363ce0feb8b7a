// Records one call with its kernels' markers turned on.
#pragma once

#include <vector>

#include "explain/timeline.hpp"
#include "plan/op.hpp"

namespace ridgeline::measure {

/// From a graph, with a cold L2, and after an ordinary kernel, as the timer makes a call. Throws an Error that says why
/// if no launch leaves a mark.
std::vector<explain::LaunchTimeline> record_timeline(const plan::Op& op, plan::Plan plan);

}  // namespace ridgeline::measure
