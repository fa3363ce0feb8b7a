// The results of explain and compare, as text and as JSON. Each ends with a newline.
#pragma once

#include <string>

#include "workbench/comparison.hpp"
#include "workbench/explain.hpp"

namespace ridgeline::report {

std::string to_text(const workbench::ExplainResult& result);
std::string to_text(const workbench::OpExplanation& result);
std::string to_text(const workbench::TraceResult& result);
std::string to_text(explain::Remedy remedy);
std::string to_text(const workbench::Comparison& comparison);

std::string to_json(const workbench::ExplainResult& result);
std::string to_json(const workbench::OpExplanation& result);
std::string to_json(const workbench::TraceResult& result);
std::string to_json(explain::Remedy remedy);
std::string to_json(const workbench::Comparison& comparison);

}  // namespace ridgeline::report
