// The results of the commands, as text for people and as one JSON object for programs. Each ends with a newline.
#pragma once

#include <string>
#include <string_view>

#include "workbench/check.hpp"
#include "workbench/devices.hpp"
#include "workbench/layer.hpp"
#include "workbench/plan.hpp"
#include "workbench/replay.hpp"
#include "workbench/run.hpp"
#include "workbench/tune.hpp"

namespace ridgeline::report {

std::string to_text(const workbench::PlanResult& result);
std::string to_text(const workbench::CheckResult& result);
std::string to_text(const workbench::RunResult& result);
std::string to_text(const workbench::TuneResult& result);
std::string to_text(const workbench::ReplayResult& result);
std::string to_text(const workbench::DevicesResult& result);
std::string to_text(const workbench::LayerResult& result);

std::string to_json(const workbench::PlanResult& result);
std::string to_json(const workbench::CheckResult& result);
std::string to_json(const workbench::RunResult& result);
std::string to_json(const workbench::TuneResult& result);
std::string to_json(const workbench::ReplayResult& result);
std::string to_json(const workbench::DevicesResult& result);
std::string to_json(const workbench::LayerResult& result);

/// The first bytes of `to_header` and `to_t4`, by which an earlier output is recognised.
inline constexpr std::string_view kHeaderStart = "// Tuned by Ridgeline";
inline constexpr std::string_view kT4Start = "{\n  \"schema_version\"";

/// A C++ header with the values and launch shapes of the winner. The result must have a winner.
std::string to_header(const workbench::TuneResult& result);
/// Every trial in T4, the results format that Kernel Tuner and KTT share.
std::string to_t4(const workbench::TuneResult& result);

std::string new_spec_json(std::string_view path);

/// For a command that ended without a result.
std::string error_json(std::string_view reason);

}  // namespace ridgeline::report
