// What the workbench needs, beyond `Op`, for kernels that another language compiles and launches.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "arch/card.hpp"
#include "plan/tiling.hpp"

namespace ridgeline::plan {

struct BuildFailure {
  std::string reason;
  std::vector<std::string> details{};
  bool would_fail_again = true;
};

class Foreign {
 public:
  enum class Copy : std::uint8_t { to_launch, from_launch };

  virtual ~Foreign() = default;

  /// Compiles these in the background, in order, in place of those that were expected before.
  virtual void expect(std::span<const Tiling> tilings, const arch::Card& card) const = 0;
  /// Waits for the tiling's kernels. Until then its plan has no launches, and it may have none afterwards.
  [[nodiscard]] virtual std::optional<BuildFailure> build(const Tiling& tiling, const arch::Card& card) const = 0;
  /// A launch may allocate its own outputs. This copies between `buffers` and those of the last launch on them, which
  /// may have been captured. The device must be idle, and is idle afterwards.
  virtual void copy_outputs(std::span<void* const> buffers, Copy direction) const = 0;
};

}  // namespace ridgeline::plan
