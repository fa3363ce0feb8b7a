#include "workbench/kernels.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "base/files.hpp"
#include "measure/check.hpp"

namespace ridgeline::workbench {

Kernels::Kernels(const plan::Op& op, const arch::Card& card)
    : op_(op), card_(card), others_of_class_(op.others_of_class()), builds_(*card.architecture) {}

void Kernels::expect(std::span<const plan::Tiling> tilings) {
  if (op_.foreign() != nullptr) return op_.foreign()->expect(tilings, card_);
  std::vector<compile::Variant> variants;
  for (const plan::Tiling& tiling : tilings) std::ranges::move(missing(tiling), std::back_inserter(variants));
  if (!variants.empty()) queue().expect(variants);
}

void Kernels::stop_compiling() {
  expect({});
  queue_.reset();
}

Trial Kernels::build(const plan::Tiling& tiling) {
  for (const auto& other : others_of_class_) {
    if (const auto refusal = other->refusal(tiling, *card_.architecture)) {
      return {tiling, TrialStatus::not_built, fmt::format("refused at {}: {}", other->describe(), *refusal)};
    }
  }
  if (const auto failure = op_.foreign() != nullptr ? op_.foreign()->build(tiling, card_) : std::nullopt)
    return {tiling, TrialStatus::not_built, failure->reason, {}, failure->would_fail_again};
  for (const compile::Variant& variant : missing(tiling)) builds_.keep(variant, queue().take(variant));
  unlisted_sources_.try_emplace(tiling.to_string(), op_.unlisted_sources(tiling, card_));
  const auto is_settled = [this](const plan::Launch& launch) {
    if (launch.foreign) return true;
    const compile::Outcome& outcome = *builds_.outcome(launch.variant);
    return outcome.cubin || outcome.would_fail_again();
  };
  for (const plan::Plan& plan : plans(tiling)) {
    if (const auto refusal = builds_.refusal(plan)) {
      return {tiling, TrialStatus::not_built, *refusal, {}, std::ranges::all_of(plan.launches, is_settled)};
    }
  }
  return {tiling};
}

std::optional<Resources> Kernels::resources(const plan::Tiling& tiling) const {
  const plan::Plan plan = op_.plan(tiling, card_);
  return plan.launches.empty() ? std::nullopt : builds_.resources(plan.launches.front());
}

std::string Kernels::key_of(const plan::Tiling& tiling) const {
  std::string all = tiling.to_string();
  for (const plan::Plan& plan : plans(tiling)) {
    for (const plan::Launch& launch : plan.launches) {
      if (launch.foreign) continue;  // The problem's class covers its source.
      const compile::Variant& variant = launch.variant;
      const gpu::LaunchShape& shape = launch.shape;
      all += fmt::format(" {} {} {} ", shape.grid.count(), shape.block.count(), shape.shared_bytes);
      try {
        all += compile::digest_variant(plan::with_debug_setting(variant), *card_.architecture);
      } catch (const Error&) {
        all += compile::to_string(variant);  // Without a compiler, only what was shipped can run.
      }
    }
  }
  return base::digest(all + op_.unlisted_sources(tiling, card_));
}

std::string Kernels::save(const plan::Tiling& tiling, const std::string& problem_class, plan::Store& store) const {
  const std::string& sources = unlisted_sources_.at(tiling.to_string());
  if (op_.problem_class() != problem_class || op_.unlisted_sources(tiling, card_) != sources) {
    throw Error("the source changed meanwhile. Tune again.");
  }
  plan::Winner winner{op_.name(), problem_class, tiling, {}, measure::checked_against(op_, card_), sources};
  std::vector<compile::Cubin> cubins;
  for (const plan::Plan& plan : plans(tiling)) {
    for (const plan::Launch& launch : plan.launches) {
      const compile::Cubin* cubin = builds_.cubin(launch.variant);
      // A user's source is not stored: the class of its problem changes with it.
      if (cubin != nullptr && is_built_in(launch.variant) &&
          std::ranges::find(winner.variants, launch.variant) == winner.variants.end()) {
        winner.variants.push_back(launch.variant);
        cubins.push_back(*cubin);
      }
    }
  }
  return store.save(card_, winner, cubins);
}

std::vector<plan::Plan> Kernels::plans(const plan::Tiling& tiling) const {
  std::vector<plan::Plan> all = {op_.plan(tiling, card_)};
  for (const auto& other : others_of_class_) {
    if (!other->refusal(tiling, *card_.architecture)) all.push_back(other->plan(tiling, card_));
  }
  return all;
}

// The cubin cache is left to the queue, since looking in it reads all of a kernel's source.
std::vector<compile::Variant> Kernels::missing(const plan::Tiling& tiling) {
  std::vector<compile::Variant> variants;
  for (const plan::Plan& plan : plans(tiling)) {
    for (const plan::Launch& launch : plan.launches) {
      const compile::Variant& variant = launch.variant;
      if (launch.foreign || builds_.outcome(variant) != nullptr ||
          std::ranges::find(variants, variant) != variants.end())
        continue;
      if (auto stored = plan::Store::shared().cubin(variant, *card_.architecture)) {
        builds_.keep(variant, {std::move(stored), "", ""});
      } else {
        variants.push_back(variant);
      }
    }
  }
  return variants;
}

compile::Queue& Kernels::queue() {
  const auto compiler = [&architecture = *card_.architecture](const compile::Variant& variant,
                                                              const std::stop_token& stop) {
    return compile::try_to_obtain(variant, architecture, stop);
  };
  return queue_ ? *queue_ : queue_.emplace(compiler, compile::job_count());
}

}  // namespace ridgeline::workbench
