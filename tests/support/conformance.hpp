// What the conformance tests run over: each small problem of each registered target.
#pragma once

#include <algorithm>
#include <memory>
#include <string_view>
#include <vector>

#include "targets/op_target.hpp"
#include "targets/registry.hpp"

namespace ridgeline::testing {

inline std::unique_ptr<plan::Op> make_target(std::string_view name, const targets::FlagValues& flags) {
  return std::ranges::find(targets::built_in_targets(), name, &targets::Target::name)->make(flags);
}

inline std::vector<std::unique_ptr<targets::AnyOpTarget>> small_problems() {
  std::vector<std::unique_ptr<targets::AnyOpTarget>> all;
  for (const targets::Target& target : targets::built_in_targets()) {
    for (const targets::FlagValues& flags : target.small_problems) {
      all.emplace_back(&dynamic_cast<targets::AnyOpTarget&>(*target.make(flags).release()));
    }
  }
  return all;
}

}  // namespace ridgeline::testing
