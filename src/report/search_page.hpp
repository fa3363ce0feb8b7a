// What the page for `tune` says of its search.
#pragma once

#include <vector>

#include "report/record.hpp"

namespace ridgeline::report {

/// Why the winner won, each parameter's effect, and every tiling tried.
std::vector<Section> search_sections(const workbench::TuneResult& result);

}  // namespace ridgeline::report
