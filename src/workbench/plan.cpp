#include "workbench/plan.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/text.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::workbench {
namespace {

/// Looking in the cache reads all of a kernel's source, so only this many tilings are looked up.
constexpr std::size_t kMaxLookedUp = 500;
/// If the chosen tiling cannot be built, this many others tell whether the source is at fault.
constexpr std::size_t kSecondOpinions = 8;

bool among(std::span<const plan::Tiling> some, const plan::Tiling& tiling) {
  return std::ranges::find(some, tiling) != some.end();
}

/// Fills in the choice, the list and the counts, and returns the chosen tiling and the default if any is valid.
std::vector<plan::Tiling> list_tilings(const plan::Op& op, const arch::Card& card, const PlanOptions& options,
                                       const Log& log, PlanResult& result) {
  std::vector<plan::Tiling> wanted;
  const auto choose = [&] {
    result.choice = choose_tiling(op, card, options.changes, log);
    wanted = {result.choice->tiling, op.default_tiling(card)};
  };
  const auto add = [&](const plan::Tiling& tiling) {
    const bool is_valid = op.accepts(tiling, *card.architecture);
    // Choosing waits for a valid tiling, so that a space without one is walked only once.
    if (is_valid && !result.choice) choose();
    ++result.all_tilings;
    result.valid_tilings += is_valid ? 1 : 0;
    if (result.tilings.size() < kMaxListed || among(wanted, tiling))
      result.tilings.push_back({tiling, is_valid ? std::nullopt : op.refusal(tiling, *card.architecture)});
    return true;
  };
  if (options.list_all) {
    op.visit_tilings(add);
  } else if (!card_refusal(op, card)) {
    choose();
  }
  for (const plan::Tiling& tiling : wanted) {
    if (std::ranges::find(result.tilings, tiling, &PlannedTiling::tiling) == result.tilings.end()) add(tiling);
  }
  return wanted;
}

void read_build(const Builds& builds, const plan::Plan& plan, PlannedTiling& planned) {
  planned.refusal = builds.refusal(plan);
  planned.more_errors = builds.more_errors(plan);
  planned.resources = builds.resources(plan.launches.front());
  const compile::Cubin* const cubin = builds.cubin(plan.launches.front().variant);
  if (cubin != nullptr && !cubin->mangled_name.empty()) planned.report = cubin->report;
}

/// Replaces the plans of the tilings that are `wanted`, or of all, by those that have launches. True if any is valid.
bool build_foreign(const plan::Op& op, const PlanOptions& options, std::span<const plan::Tiling> wanted, const Log& log,
                   PlanResult& result) {
  const arch::Card& card = result.subject.card;
  std::vector<plan::Tiling> tilings;
  for (const PlannedTiling& planned : result.tilings) {
    if (!planned.refusal && (options.compile_all || among(wanted, planned.tiling))) tilings.push_back(planned.tiling);
  }
  op.foreign()->expect(tilings, card);
  const Builds builds(*card.architecture);
  bool any_valid = false;
  for (std::size_t done = 0; const plan::Tiling& tiling : tilings) {
    PlannedTiling& planned = *std::ranges::find(result.tilings, tiling, &PlannedTiling::tiling);
    const std::optional<plan::BuildFailure> failure = op.foreign()->build(tiling, card);
    if (options.compile_all) log(fmt::format("  [{}/{}] {}", ++done, tilings.size(), tiling.to_string()));
    planned.plan = op.plan(tiling, card);
    if (failure) {
      planned.refusal = failure->reason;
      planned.more_errors = failure->details;
    } else if (!planned.plan->launches.empty()) {
      read_build(builds, *planned.plan, planned);
      planned.report = planned.plan->launches.front().foreign->report;
    }
    result.valid_tilings -= planned.refusal ? 1 : 0;
    any_valid = any_valid || !planned.refusal;
  }
  return any_valid;
}

/// Arguments that fit no tiling are a mistake in the spec.
void throw_if_mismatched(const Builds& builds, std::span<const plan::Plan> refused) {
  for (const plan::Plan& plan : refused) {
    if (const auto why = builds.argument_mismatch(plan)) throw InputError(*why);
  }
}

}  // namespace

PlanResult plan_op(const plan::Op& op, const arch::Card& card, const PlanOptions& options, const Log& log) {
  PlanResult result{.subject = subject_of(op, card)};
  const std::vector<plan::Tiling> wanted = list_tilings(op, card, options, log, result);
  if (options.compile_all && result.all_tilings > kMaxListed) {
    throw InputError(fmt::format("--all would compile {} tilings; the limit is {}. Pin some values with --set.",
                                 base::grouped(static_cast<std::int64_t>(result.all_tilings)),
                                 base::grouped(kMaxListed)));
  }

  if (op.foreign() != nullptr) {
    result.status = build_foreign(op, options, wanted, log, result) ? Status::ok : Status::no_tiling;
    return result;
  }

  Builds builds(*card.architecture);
  std::vector<plan::Plan> to_compile;
  for (PlannedTiling& planned : result.tilings) {
    if (planned.refusal) continue;
    planned.plan = op.plan(planned.tiling, card);
    if (options.compile_all || among(wanted, planned.tiling)) {
      to_compile.push_back(*planned.plan);
    } else if (result.valid_tilings <= kMaxLookedUp) {
      builds.find(*planned.plan);
    }
  }
  builds.compile(to_compile, log);
  const auto is_refused = [&](const plan::Plan& plan) { return builds.refusal(plan).has_value(); };
  if (options.list_all && result.valid_tilings > 0 && std::ranges::all_of(to_compile, is_refused)) {
    for (const plan::Tiling& tiling : plan::sample_valid_tilings(op, *card.architecture, kSecondOpinions)) {
      to_compile.push_back(op.plan(tiling, card));
    }
    builds.compile(to_compile, log);
  }

  if (std::ranges::all_of(to_compile, is_refused)) throw_if_mismatched(builds, to_compile);

  for (PlannedTiling& planned : result.tilings) {
    if (planned.plan && !planned.plan->launches.empty()) {
      read_build(builds, *planned.plan, planned);
      result.valid_tilings -= planned.refusal ? 1 : 0;
    }
  }
  result.status = std::ranges::all_of(to_compile, is_refused) ? Status::no_tiling : Status::ok;
  return result;
}

}  // namespace ridgeline::workbench
