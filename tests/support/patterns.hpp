// The pairs of examples/patterns, and what a recording of their counters must show.
#pragma once

#include <array>
#include <string>
#include <string_view>

namespace ridgeline::testing {

struct Pattern {
  std::string_view name;    ///< of NAME_slow.toml and NAME_fast.toml
  std::string_view remedy;  ///< the change between them; empty for the one in which tiling backfires
  std::string_view small;   ///< settings for a problem of a few blocks, with partial ones where the kernels allow
};

inline constexpr auto kPatterns = std::to_array<Pattern>({
    {"matmul", "tiling", "n=41"},
    {"registers", "coarsening", "n=70"},
    {"convolution", "tiling", "n=37"},
    {"stencil", "occupancy", "n=35,depth=123"},
    {"histogram", "privatization", "n=8500"},
    {"reduction", "divergence", "count=3"},
    {"scan", "bank-conflicts", "count=2"},
    {"merge", "coalescing", "m=2500"},
    {"spmv", "coalescing", "rows=300,width=5"},
    {"transpose", "coalescing", "n=45"},
    {"projection", "async-copy", "bands=10,depth=3"},
    {"backfire", "", "n=70"},
});

/// `side` is "slow" or "fast". The tests run in the root of the source tree.
std::string pattern_path(const Pattern& pattern, std::string_view side);

/// `recording` has one launch for each spec, named as "matmul_slow". Returns a table of the estimates and the gains.
std::string expect_patterns_hold(std::string_view recording);

}  // namespace ridgeline::testing
