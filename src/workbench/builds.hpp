// The compiled kernels of an op's tilings. Needs no GPU.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "arch/occupancy.hpp"
#include "compile/compiler.hpp"
#include "plan/plan.hpp"
#include "workbench/subject.hpp"

namespace ridgeline::workbench {

/// The resources that one launch uses on an SM.
struct Resources {
  arch::BlockResources block;
  arch::Occupancy occupancy;
  compile::Report report;
};

/// Remembers each variant, since tilings share many of them.
class Builds {
 public:
  explicit Builds(const arch::Architecture& architecture) : architecture_(&architecture) {}

  /// Takes those of the plan's kernels that are stored, shipped or cached, and compiles nothing.
  void find(const plan::Plan& plan);
  /// Compiles on all cores what `find` does not find.
  void compile(std::span<const plan::Plan> plans, const Log& log);
  /// Takes what was compiled elsewhere.
  void keep(const compile::Variant& variant, compile::Outcome outcome);

  /// Null unless the variant has been found or tried.
  [[nodiscard]] const compile::Outcome* outcome(const compile::Variant& variant) const;
  /// Why the plan cannot be launched: a kernel does not compile, a block of it does not fit in an SM, or
  /// `argument_mismatch`.
  [[nodiscard]] std::optional<std::string> refusal(const plan::Plan& plan) const;
  /// The errors that followed the first, of the first kernel that does not compile. There are at most 20.
  [[nodiscard]] std::vector<std::string> more_errors(const plan::Plan& plan) const;
  /// Why the arguments of one of its launches do not fit the compiled kernel.
  [[nodiscard]] std::optional<std::string> argument_mismatch(const plan::Plan& plan) const;
  /// Null unless the variant is compiled.
  [[nodiscard]] const compile::Cubin* cubin(const compile::Variant& variant) const;
  [[nodiscard]] std::optional<Resources> resources(const plan::Launch& launch) const;

 private:
  const arch::Architecture* architecture_;
  std::map<std::string, compile::Outcome> outcomes_;
};

}  // namespace ridgeline::workbench
