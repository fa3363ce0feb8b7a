#include "workbench/layer.hpp"

namespace ridgeline::workbench {

double LayerResult::floor_us() const {
  double sum = 0;
  for (const LayerPartResult& part : parts) sum += part.subject.roofline.floor_us;
  return sum;
}

std::optional<double> LayerResult::time_us() const {
  double sum = 0;
  for (const LayerPartResult& part : parts) {
    if (!part.time_us) return std::nullopt;
    sum += *part.time_us;
  }
  return sum;
}

LayerResult plan_layer(const targets::Layer& layer, const arch::Card& card) {
  LayerResult result{layer.description, card};
  for (const targets::LayerPart& part : layer.parts)
    result.parts.push_back({part.name, part.problem, subject_of(*part.op, card)});
  return result;
}

LayerResult run_layer(const targets::Layer& layer, const RunOptions& options, bool explains, const Log& log) {
  const DeviceChoice device = choose_device(*layer.parts.front().op);
  LayerResult result = plan_layer(layer, device.card);
  result.status = device.status;
  result.reason = device.reason;
  for (std::size_t index = 0; index < layer.parts.size() && result.status == Status::ok; ++index) {
    const plan::Op& op = *layer.parts[index].op;
    LayerPartResult& part = result.parts[index];
    const OpExplanation outcome = explains ? explain_op(op, {options}, log) : OpExplanation{run_op(op, options, log)};
    result.status = outcome.run.status;
    if (result.status != Status::ok) result.reason = part.name + ": " + outcome.run.reason;
    if (!outcome.no_counters.empty()) result.reason = outcome.no_counters;
    if (outcome.run.timing) part.time_us = outcome.run.timing->median_us;
    if (outcome.counted && !outcome.kernels.empty()) part.diagnosis = outcome.kernels.front().diagnosis;
  }
  return result;
}

}  // namespace ridgeline::workbench
