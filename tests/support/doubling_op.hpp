// The least op that the workbench can work on, with flaws that a tiling can switch on.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "plan/op.hpp"

namespace ridgeline::testing {

enum class Flaw : std::uint8_t {
  none,
  wrong_value,
  skips_last,
  writes_past_end,
  writes_before_start,
  changes_input,
  overruns_workspace,
  needs_zeroed_workspace,
  wrong_on_negatives,
  wrong_when_launched_again,
  does_not_compile,
  faults,
  takes_three_seconds
};

/// out = 2 * in, for Hopper alone. A tiling is `threads` and `flaw`: 256 (the default), 32 or 2048 (refused) threads
/// without a flaw, and 256 with each of `flaws`. The one other op of its class has twice the elements.
std::unique_ptr<plan::Op> make_doubling_op(std::int64_t elements, std::vector<Flaw> flaws = {});

plan::Tiling doubling_tiling(int threads, Flaw flaw = Flaw::none);

}  // namespace ridgeline::testing
