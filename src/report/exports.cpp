// The results of `tune` in T4.
#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "base/names.hpp"
#include "report/params.hpp"
#include "report/report.hpp"

namespace ridgeline::report {
namespace {

using Json = nlohmann::ordered_json;

Json t4_result(const workbench::Trial& trial, const workbench::TuneResult& search) {
  constexpr std::array<std::string_view, 5> kInvalidities{"correct", "compile", "correctness", "runtime", "timeout"};
  constexpr double kMillisecondsPerMicrosecond = 1e-3;
  const bool passed = trial.status == workbench::TrialStatus::timed;
  Json result = {{"configuration", params(trial.tiling)},
                 {"times", {{"runtimes", Json::array()}}},
                 {"invalidity", base::name_in(kInvalidities, trial.status)},
                 {"correctness", passed ? 1 : 0},
                 {"measurements", Json::array()},
                 {"objectives", Json::array({"time"})},
                 {"checked", search.subject.has_reference},
                 {"checked_against", search.checked_against}};
  if (passed) {
    const double time = trial.times_us.front() * kMillisecondsPerMicrosecond;
    result["times"]["runtimes"].push_back(time);
    result["measurements"].push_back({{"name", "time"}, {"value", time}, {"unit", "ms"}});
  } else {
    result["reason"] = trial.failure;
  }
  return result;
}

}  // namespace

std::string to_t4(const workbench::TuneResult& result) {
  Json results = Json::array();
  for (const workbench::Trial& trial : result.trials) {
    const auto finalist = std::ranges::find(result.finalists, trial.tiling, &workbench::Trial::tiling);
    results.push_back(t4_result(finalist == result.finalists.end() ? trial : *finalist, result));
  }
  const Json whole = {{"schema_version", "1.0.0"}, {"metadata", {{"timeunit", "milliseconds"}}}, {"results", results}};
  return whole.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace ridgeline::report
