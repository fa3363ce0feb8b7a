#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/names.hpp"
#include "plan/literal.hpp"
#include "report/explain.hpp"
#include "report/format.hpp"
#include "report/params.hpp"
#include "report/report.hpp"
#include "workbench/roofs.hpp"

namespace ridgeline::report {
namespace {

using Json = nlohmann::ordered_json;
using workbench::Status;
using workbench::Trial;

constexpr int kFormat = 1;

std::string dump(Json object) {
  object["format"] = kFormat;
  return object.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

/// A problem without a valid tiling is skipped too; the exit status tells the two apart.
Json status_json(Status status, const std::string& reason) {
  constexpr std::array<std::string_view, 4> kNames = {"ok", "wrong", "skipped", "skipped"};
  return {{"status", base::name_in(kNames, status)}, {"reason", or_null(reason)}};
}

Json subject_json(const workbench::Subject& subject) {
  const auto if_known = [&](const auto& value) { return subject.work.knows_flops ? Json(value) : Json(); };
  return {{"op", subject.op},
          {"problem", subject.problem},
          {"device", subject.card.name},
          {"flops", if_known(subject.work.flops)},
          {"bytes", subject.work.bytes},
          {"intensity", if_known(subject.roofline.intensity)},
          {"bound", arch::to_string(subject.roofline.bound)},
          {"floor_us", subject.roofline.floor_us},
          {"roofs", arch::to_string(subject.card.source)},
          {"has_reference", subject.has_reference}};
}

Json timeline_json(const explain::LaunchTimeline& launch) {
  Json warps = Json::array();
  for (const explain::WarpTimeline* const warp : typical_warps(launch)) {
    warps.push_back({{"warp", warp->index},
                     {"role", warp->role},
                     {"begin_us", warp->time.begin},
                     {"end_us", warp->time.end},
                     {"shares", shares_of(*warp)}});
  }
  return {{"name", launch.name}, {"begin_us", launch.time.begin}, {"end_us", launch.time.end}, {"warps", warps}};
}

Json tiling_json(const workbench::PlannedTiling& planned) {
  Json object = {{"params", params(planned.tiling)}, {"valid", !planned.refusal}, {"reason", or_null(planned.refusal)}};
  if (planned.plan) {
    object["workspace_bytes"] = planned.plan->workspace_bytes;
  }
  if (planned.resources) {
    const auto& [block, occupancy, report] = *planned.resources;
    object.update({{"threads", block.threads},
                   {"registers", block.registers},
                   {"shared_bytes", block.shared_bytes},
                   {"spill_bytes", report.hides_spills ? Json() : Json(report.spill_bytes())},
                   {"blocks_per_sm", occupancy.blocks_per_sm},
                   {"limited_by", arch::to_string(occupancy.limiter)},
                   {"flaws", compile::flaws(report)}});
  } else if (const auto& report = planned.report) {
    object.update(
        {{"registers", report->registers}, {"spill_bytes", report->spill_bytes()}, {"flaws", compile::flaws(*report)}});
  }
  return object;
}

Json choice_json(const workbench::PlanResult& result) {
  if (!result.choice) {
    return nullptr;
  }
  Json object =
      tiling_json(*std::ranges::find(result.tilings, result.choice->tiling, &workbench::PlannedTiling::tiling));
  object["origin"] = to_string(result.choice->origin);
  return object;
}

Json run_json(const workbench::RunResult& result) {
  Json object = status_json(result.status, result.reason);
  object["time_us"] = result.timing ? Json(result.timing->median_us) : Json();
  object["error"] = or_null(result.error);
  object["checked_against"] = or_null(result.checked_against);
  object.update(subject_json(result.plan.subject));
  object["tiling"] = choice_json(result.plan);
  if (result.timing) {
    object.update({{"min_us", result.timing->min_us},
                   {"max_us", result.timing->max_us},
                   {"copies", result.copies.count},
                   {"cold_l2", result.copies.cold}});
  }
  if (result.reference_us) object["reference_us"] = *result.reference_us;
  return object;
}

Json trial_json(const Trial& trial) {
  const bool passed = trial.failure.empty();
  return {{"params", params(trial.tiling)},
          {"time_us", passed ? Json(trial.times_us.front()) : Json()},
          {"score_us", passed ? Json(trial.score_us()) : Json()},
          {"times_us", trial.times_us},
          {"reason", or_null(trial.failure)}};
}

Json row_json(const tune::Recording& recording, std::size_t row) {
  constexpr double kLargestExactInteger = 0x1p53;
  Json values = Json::object();
  for (std::size_t index = 0; index < recording.parameters.size(); ++index) {
    const auto& [name, words] = recording.parameters[index];
    const double value = recording.columns[index][row];
    if (!words.empty()) {
      values[name] = words[static_cast<std::size_t>(value)];
    } else if (value == std::floor(value) && std::abs(value) <= kLargestExactInteger) {
      values[name] = static_cast<std::int64_t>(value);
    } else {
      values[name] = value;
    }
  }
  return {{"params", values}, {"time_us", or_null(recording.times_us[row])}};
}

Json roofs_json(const std::optional<measure::Roofs>& roofs) {
  if (!roofs) return nullptr;
  return {{"dram_bytes_per_second", roofs->dram_bytes},
          {"l2_bytes_per_second", roofs->l2_bytes},
          {"shared_bytes_per_second", roofs->shared_bytes},
          {"fp32_flops", roofs->fp32_flops},
          {"tensor_16_flops", roofs->tensor_16_flops > 0 ? Json(roofs->tensor_16_flops) : Json()},
          {"launch_us", roofs->launch_us}};
}

Json card_json(const arch::Card& listed) {
  const arch::Card card = workbench::with_stored_roofs(listed);
  Json features = Json::array();
  for (const arch::Feature feature : arch::all_features()) {
    if (card.architecture->has(feature)) {
      features.push_back(arch::to_string(feature));
    }
  }
  return {{"name", card.name},
          {"full_name", card.full_name},
          {"architecture", card.architecture->name()},
          {"features", features},
          {"sm_count", card.sm_count},
          {"l2_bytes", card.l2_bytes},
          {"bytes_per_second", card.attainable.memory_bytes},
          {"tensor_16_flops", card.attainable.tensor_16},
          {"roofs", arch::to_string(card.source)},
          {"probed", roofs_json(workbench::stored_roofs(card))}};
}

Json device_json(const gpu::Device& device) {
  Json object = card_json(device.card);
  object.update(
      {{"ordinal", device.ordinal}, {"memory_bytes", device.memory_bytes}, {"pci_bus_id", device.pci_bus_id}});
  return object;
}

template <class Range, class Convert>
Json array_of(const Range& items, Convert convert) {
  Json array = Json::array();
  for (const auto& item : items) {
    array.push_back(convert(item));
  }
  return array;
}

Json advice_json(const explain::Advice& advice) {
  return {{"remedy", to_string(advice.remedy)},
          {"speedup", advice.speedup},
          {"evidence", advice.evidence},
          {"cost", advice.cost},
          {"capped_by", advice.capped_by ? Json(to_string(*advice.capped_by)) : Json()}};
}

Json stall_json(const std::optional<explain::TopStall>& stall) {
  if (!stall) return nullptr;
  const auto line_json = [](const explain::SourceLine& line) {
    return Json{{"file", line.file}, {"line", line.line}, {"text", or_null(line.text)}, {"share", line.share}};
  };
  return {{"reason", stall->reason}, {"share", stall->share}, {"lines", array_of(stall->lines, line_json)}};
}

Json kernel_json(const explain::Kernel& kernel) {
  const explain::Counters& counters = kernel.typical.counters;
  const explain::Diagnosis& diagnosis = kernel.diagnosis;
  const auto time = [&](double us) { return counters.has(explain::Counter::duration_us) ? Json(us) : Json(); };
  const auto count = [&](explain::Counter it) { return counters.has(it) ? Json(std::llround(counters[it])) : Json(); };
  Json busy = Json::object();
  for (const explain::Unit unit : explain::kUnits) {
    if (diagnosis.busy[unit] > 0) busy[std::string(to_string(unit))] = diagnosis.busy[unit];
  }
  const auto& [requested, l2, dram, algorithmic] = diagnosis.intensity;
  return {{"name", kernel.typical.name},
          {"bottleneck", to_string(diagnosis.bottleneck)},
          {"verdict", diagnosis.verdict},
          {"at_roof", diagnosis.at_roof},
          {"advice", array_of(diagnosis.advice, advice_json)},
          {"findings", diagnosis.findings},
          {"missing", diagnosis.missing},
          {"busy", busy},
          {"flops", or_null(diagnosis.flops)},
          {"intensity",
           {{"requested", or_null(requested)},
            {"l2", or_null(l2)},
            {"dram", or_null(dram)},
            {"algorithmic", or_null(algorithmic)}}},
          {"stall", stall_json(kernel.stall)},
          {"device", or_null(kernel.typical.device)},
          {"blocks", count(explain::Counter::blocks)},
          {"threads", count(explain::Counter::block_threads)},
          {"registers", count(explain::Counter::registers)},
          {"shared_bytes", count(explain::Counter::shared_bytes)},
          {"occupancy", or_null(counters.find(explain::Counter::possible_occupancy))},
          {"launches", kernel.ids.size()},
          {"ids", kernel.ids},
          {"time_us", time(counters[explain::Counter::duration_us])},
          {"min_us", time(kernel.min_us)},
          {"max_us", time(kernel.max_us)},
          {"total_us", time(kernel.total_us)},
          {"share", time(kernel.share)}};
}

Json difference_json(const workbench::Difference& difference) {
  constexpr std::array<std::string_view, 5> kTrends = {"faster", "slower", "within-noise", "noise-unknown", "untimed"};
  const auto& [name, before_us, after_us, trend, changes, blocks, threads] = difference;
  return {{"name", name},
          {"blocks", or_null(blocks)},
          {"threads", or_null(threads)},
          {"before_us", or_null(before_us)},
          {"after_us", or_null(after_us)},
          {"speedup", before_us && after_us ? Json(*before_us / *after_us) : Json()},
          {"trend", kTrends.at(static_cast<std::size_t>(trend))},
          {"changes", changes}};
}

}  // namespace

Json params(const plan::Tiling& tiling) {
  Json object = Json::object();
  for (const auto& [name, code] : tiling.entries()) {
    object[name] = std::visit([](const auto& value) { return Json(value); }, plan::literal_of(code));
  }
  return object;
}

std::string to_json(const workbench::ExplainResult& result) {
  return dump({{"source", result.source}, {"kernels", array_of(result.kernels, kernel_json)}});
}

std::string to_json(const workbench::TraceResult& result) {
  const auto traced_json = [](const explain::TracedKernel& kernel) {
    return Json{{"name", kernel.name},
                {"launches", kernel.launches},
                {"charged_us", kernel.charged_us},
                {"own_us", kernel.own_us}};
  };
  const auto gpu_json = [&](const explain::GpuTime& time) {
    return Json{{"gpu", time.gpu},
                {"span_us", time.span_us},
                {"busy_us", time.busy_us},
                {"kernels", array_of(time.kernels, traced_json)}};
  };
  return dump(
      {{"source", result.source}, {"steps", result.trace.steps}, {"gpus", array_of(result.trace.gpus, gpu_json)}});
}

std::string to_json(const workbench::OpExplanation& result) {
  Json object = run_json(result.run);
  object.update({{"counted", result.counted},
                 {"no_counters", or_null(result.no_counters)},
                 {"probed", roofs_json(result.probed)},
                 {"kernels", array_of(result.kernels, kernel_json)}});
  if (!result.timeline.empty() || !result.no_timeline.empty()) {
    object.update(
        {{"timeline", array_of(result.timeline, timeline_json)}, {"no_timeline", or_null(result.no_timeline)}});
  }
  // The profiler distorts times, so they are left out.
  for (Json& kernel : object["kernels"]) {
    for (const char* key : {"time_us", "min_us", "max_us", "total_us"}) kernel[key] = nullptr;
  }
  return dump(object);
}

std::string to_json(explain::Remedy remedy) { return dump({{"remedy", to_string(remedy)}, {"page", page(remedy)}}); }

std::string to_json(const workbench::Comparison& comparison) {
  return dump({{"differences", array_of(comparison.differences, difference_json)}});
}

std::string to_json(const workbench::PlanResult& result) {
  Json object = subject_json(result.subject);
  object["tiling"] = choice_json(result);
  object["all_tilings"] = result.all_tilings;
  object["valid_tilings"] = result.valid_tilings;
  object["format"] = kFormat;  // A key that is added later would copy all the tilings.
  object["tilings"] = array_of(result.tilings, tiling_json);
  return dump(std::move(object));
}

std::string to_json(const workbench::CheckResult& result) {
  Json object = status_json(result.status, result.reason);
  object.update({{"schedules", result.schedules},
                 {"error", or_null(result.error)},
                 {"checked_against", or_null(result.checked_against)},
                 {"op", result.plan.subject.op},
                 {"problem", result.plan.subject.problem},
                 {"tiling", choice_json(result.plan)}});
  return dump(object);
}

std::string to_json(const workbench::RunResult& result) { return dump(run_json(result)); }

std::string to_json(const workbench::TuneResult& result) {
  Json object = status_json(result.status, result.reason);
  object["best"] = result.status == Status::ok ? trial_json(result.finalists.front()) : Json();
  object["evaluations"] = result.trials.size();
  object["resumed"] = result.resumed;
  object["checked_against"] = or_null(result.checked_against);
  object.update(subject_json(result.subject));
  object.update({{"class", or_null(result.problem_class)},
                 {"problems", result.problems},
                 {"stored_in", or_null(result.stored_in)},
                 {"finalists", array_of(result.finalists, trial_json)},
                 {"trials", array_of(result.trials, trial_json)}});
  return dump(object);
}

std::string to_json(const workbench::ReplayResult& result) {
  Json object = result.best ? status_json(Status::ok, "") : status_json(Status::wrong, "every tiling tried failed");
  object["best"] = result.best ? row_json(result.recording, *result.best) : Json();
  object["evaluations"] = result.evaluations.size();
  object["score"] = result.best ? result.optimum_us / result.best_us : 0;
  object["left_out"] = result.recording.left_out;
  object["trials"] = array_of(result.evaluations, [&result](const tune::Evaluation& evaluation) {
    return row_json(result.recording, evaluation.point);
  });
  return dump(object);
}

std::string to_json(const workbench::DevicesResult& result) {
  return dump({{"devices", array_of(result.devices, device_json)},
               {"driver", or_null(result.driver)},
               {"reason", or_null(result.reason)},
               {"stored_in", or_null(result.stored_in)},
               {"cards", array_of(arch::cards(), card_json)}});
}

std::string new_spec_json(std::string_view path) { return dump({{"status", "ok"}, {"spec", path}}); }

std::string error_json(std::string_view reason) { return dump({{"status", "error"}, {"reason", reason}}); }

std::string to_json(const workbench::LayerResult& result) {
  Json object = status_json(result.status, result.reason);
  object.update({{"op", targets::kLayerTarget},
                 {"problem", result.description},
                 {"device", result.card.name},
                 {"floor_us", result.floor_us()},
                 {"time_us", or_null(result.time_us())}});
  for (const workbench::LayerPartResult& part : result.parts) {
    Json own = {{"name", part.name}, {"target", part.problem}, {"time_us", or_null(part.time_us)}};
    own["verdict"] = part.diagnosis ? Json(part.diagnosis->verdict) : Json();
    own.update(subject_json(part.subject));
    object["parts"].push_back(own);
  }
  return dump(object);
}

}  // namespace ridgeline::report
