// What the conformance tests run over: each small problem of each registered target.
#pragma once

#include <memory>
#include <vector>

#include "targets/op_target.hpp"
#include "targets/registry.hpp"

namespace ridgeline::testing {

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
