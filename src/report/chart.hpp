// The drawings of a report, as inline SVG. html.cpp has their styles.
#pragma once

#include <span>
#include <string>

#include "report/record.hpp"

namespace ridgeline::report {

/// Empty if there are none.
std::string bars_svg(std::span<const Bar> bars);

/// The same.
std::string lanes_svg(const Lanes& lanes);

/// The plot must have a point or an intensity.
std::string roofline_svg(const Plot& plot);

}  // namespace ridgeline::report
