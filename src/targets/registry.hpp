// The targets that the commands know by name.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "plan/op.hpp"
#include "targets/flags.hpp"

namespace ridgeline::targets {

struct Target {
  std::string_view name;
  std::span<const Flag> flags;
  /// Throws an InputError if the flags describe no problem.
  std::unique_ptr<plan::Op> (*make)(const FlagValues& flags);
  /// Problems that are small enough for the emulator. The conformance tests run each.
  std::vector<FlagValues> small_problems{};
  /// The kernels of its check that the build ships, so that `ridgeline run` needs no compiler.
  std::vector<compile::Variant> shipped{};
};

/// A `Target::make` for a class that is made from the flags.
template <class Made>
std::unique_ptr<plan::Op> make(const FlagValues& flags) {
  return std::make_unique<Made>(flags);
}

/// A static object of this type registers a target.
struct Registration {
  explicit Registration(Target target);
};

/// In the order of their names.
std::span<const Target> built_in_targets();

inline constexpr int kShippedSm = 90;

/// What every op and target ships, each variant once.
std::vector<compile::Variant> shipped_variants();

}  // namespace ridgeline::targets
