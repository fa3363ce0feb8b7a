// plan: the roofline of a problem on a card, and what each tiling takes. Needs no GPU.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "workbench/builds.hpp"
#include "workbench/subject.hpp"

namespace ridgeline::workbench {

inline constexpr std::size_t kMaxListed = 20'000;

struct PlannedTiling {
  plan::Tiling tiling;
  std::optional<std::string> refusal{};
  std::optional<plan::Plan> plan{};         ///< unless the op refuses it
  std::optional<Resources> resources{};     ///< of the first launch, if that is compiled and is a kernel
  std::optional<compile::Report> report{};  ///< the same; for a host function, of its kernel with the most registers
  std::vector<std::string> more_errors{};   ///< the compiler's, after the one in `refusal`
};

struct PlanResult {
  Subject subject;
  Status status = Status::ok;  ///< or `no_tiling`
  std::optional<Choice> choice{};
  std::vector<PlannedTiling> tilings{};  ///< the first `kMaxListed`, the chosen one and the default
  std::size_t all_tilings = 0;           ///< listed or not
  std::size_t valid_tilings = 0;
};

struct PlanOptions {
  plan::Tiling changes{};    ///< to the default tiling
  bool compile_all = false;  ///< else only the chosen tiling and the default are compiled
  bool list_all = true;      ///< else only those two are listed and counted
};

PlanResult plan_op(const plan::Op& op, const arch::Card& card, const PlanOptions& options, const Log& log);

}  // namespace ridgeline::workbench
