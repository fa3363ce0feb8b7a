#include "workbench/builds.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "plan/store.hpp"

namespace ridgeline::workbench {

void Builds::find(const plan::Plan& plan) {
  for (const plan::Launch& launch : plan.launches) {
    const std::string key = compile::to_string(launch.variant);
    if (launch.foreign || outcomes_.contains(key)) {
      continue;
    }
    std::optional<compile::Cubin> cubin = plan::Store::shared().cubin(launch.variant, *architecture_);
    if (!cubin) {
      cubin = compile::find(launch.variant, *architecture_);
    }
    if (cubin) {
      outcomes_[key].cubin = std::move(cubin);
    }
  }
}

void Builds::compile(std::span<const plan::Plan> plans, const Log& log) {
  std::vector<compile::Variant> missing;
  for (const plan::Plan& plan : plans) {
    find(plan);
    for (const plan::Launch& launch : plan.launches) {
      if (!launch.foreign && outcomes_.try_emplace(compile::to_string(launch.variant)).second) {
        missing.push_back(launch.variant);
      }
    }
  }
  if (missing.empty()) {
    return;
  }
  log(fmt::format("compiling {} kernel{} for {}", missing.size(), missing.size() == 1 ? "" : "s",
                  architecture_->name()));
  std::size_t done = 0;
  std::vector<compile::Outcome> outcomes =
      compile::obtain_all(missing, *architecture_, [&](std::size_t index, const compile::Outcome& outcome) {
        // A compiler's errors appear in the result, so the cause is shown here only if it never ran.
        const std::string failure = outcome.log.empty() ? ": " + outcome.error : ": failed";
        log(fmt::format("  [{}/{}] {}{}", ++done, missing.size(), missing[index].kernel, outcome.cubin ? "" : failure));
      });
  for (std::size_t index = 0; index < missing.size(); ++index) keep(missing[index], std::move(outcomes[index]));
}

void Builds::keep(const compile::Variant& variant, compile::Outcome outcome) {
  outcomes_[compile::to_string(variant)] = std::move(outcome);
}

const compile::Outcome* Builds::outcome(const compile::Variant& variant) const {
  const auto found = outcomes_.find(compile::to_string(variant));
  return found == outcomes_.end() ? nullptr : &found->second;
}

std::optional<std::string> Builds::refusal(const plan::Plan& plan) const {
  for (const plan::Launch& launch : plan.launches) {
    // Without a log the compiler never ran, which says nothing against the tiling.
    const compile::Outcome* const tried = outcome(launch.variant);
    if (tried != nullptr && !tried->log.empty() && !tried->cubin) {
      return tried->error;
    }
    if (const auto used = resources(launch)) {
      if (auto refusal = arch::block_refusal(*architecture_, used->block)) {
        return refusal;
      }
    }
  }
  return argument_mismatch(plan);
}

std::vector<std::string> Builds::more_errors(const plan::Plan& plan) const {
  constexpr std::size_t kMaxErrors = 21;
  for (const plan::Launch& launch : plan.launches) {
    const compile::Outcome* const tried = outcome(launch.variant);
    if (tried == nullptr || tried->cubin) continue;
    std::vector<std::string_view> errors = compile::error_lines(tried->log);
    errors.resize(std::clamp<std::size_t>(errors.size(), 1, kMaxErrors));
    return {errors.begin() + 1, errors.end()};
  }
  return {};
}

std::optional<std::string> Builds::argument_mismatch(const plan::Plan& plan) const {
  for (const plan::Launch& launch : plan.launches) {
    const compile::Cubin* const compiled = cubin(launch.variant);
    if (auto why = compiled != nullptr ? plan::argument_mismatch(launch, *compiled) : std::nullopt) return why;
  }
  return std::nullopt;
}

const compile::Cubin* Builds::cubin(const compile::Variant& variant) const {
  const compile::Outcome* const tried = outcome(variant);
  return tried != nullptr && tried->cubin ? &*tried->cubin : nullptr;
}

std::optional<Resources> Builds::resources(const plan::Launch& launch) const {
  const compile::Cubin* compiled = launch.foreign ? launch.foreign.get() : cubin(launch.variant);
  if (compiled == nullptr || launch.variant.is_host_function) {
    return std::nullopt;
  }
  const compile::Report& report = compiled->report;
  const arch::BlockResources block{.threads = static_cast<int>(launch.shape.block.count()),
                                   .registers = report.registers,
                                   .shared_bytes = launch.shape.shared_bytes + report.static_shared_bytes,
                                   .barriers = report.barriers};
  return Resources{block, arch::occupancy(*architecture_, block), report};
}

}  // namespace ridgeline::workbench
