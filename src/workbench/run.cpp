#include "workbench/run.hpp"

#include <algorithm>

#include "measure/check.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::workbench {
namespace {

/// A card limits its power only after about 50 ms of load, so a shorter one would flatter a compute-bound kernel.
constexpr measure::Rounds kSustained{.count = 10, .each_us = 20'000};

/// A reference is free to do what a graph cannot hold.
std::optional<double> time_reference(const plan::Op& op, const measure::Timer& timer, const arch::Card& card,
                                     const Log& log) {
  try {
    const plan::Prepared reference = plan::prepare({.tiling = {}, .launches = {}, .is_reference = true});
    const double time_us = timer.time(reference, kSustained).median_us;
    if (const auto refusal = measure::floor_refusal(time_us, op.least_work(), card)) throw Error(*refusal);
    return time_us;
  } catch (const Error& error) {
    log(std::string("warning: the reference is not timed: ") + error.what());
    return std::nullopt;
  }
}

void measure_plan(const plan::Op& op, const plan::Plan& plan, const RunOptions& options, const Log& log,
                  RunResult& result) {
  const plan::Prepared prepared = plan::prepare(plan);
  const Subject& subject = result.plan.subject;
  if (options.check) {
    const measure::Verdict verdict = measure::Checker(op).check(prepared);
    // That the default agrees with itself says nothing of its values.
    if (op.has_reference() || plan.tiling != op.default_tiling(subject.card)) {
      result.checked_against = measure::checked_against(op, subject.card);
      result.error = verdict.error;
    }
    if (!verdict.passed()) {
      throw Error(verdict.failure);
    }
  }
  const measure::Timer timer(op);
  const measure::Timing timing = timer.time(prepared, kSustained);
  if (const auto refusal = measure::floor_refusal(timing.median_us, op.least_work(), subject.card))
    throw Error(*refusal);
  result.timing = timing;
  result.copies = timer.copies();
  if (options.times_reference && op.foreign() != nullptr && op.has_reference())
    result.reference_us = time_reference(op, timer, subject.card, log);
}

}  // namespace

RunResult run_op(const plan::Op& op, const RunOptions& options, const Log& log) {
  const DeviceChoice chosen_device = choose_device(op);
  RunResult result{.plan = plan_op(op, chosen_device.card, {.changes = options.changes, .list_all = false}, log),
                   .status = chosen_device.status,
                   .reason = chosen_device.reason};
  if (!result.plan.choice) {
    return result;
  }
  const PlannedTiling& chosen =
      *std::ranges::find(result.plan.tilings, result.plan.choice->tiling, &PlannedTiling::tiling);
  try {
    if (chosen.refusal) {
      throw Error(*chosen.refusal);
    }
    if (chosen.plan && chosen_device.status == Status::ok) {
      measure_plan(op, *chosen.plan, options, log, result);
    }
  } catch (const InputError&) {
    throw;
  } catch (const NoDeviceError& error) {
    result.status = Status::skipped;
    result.reason = error.what();
  } catch (const Error& error) {
    result.status = Status::wrong;
    result.reason = error.what();
  }
  return result;
}

}  // namespace ridgeline::workbench
