// What each remedy would change in a launch's time model.
#pragma once

#include <string>
#include <vector>

#include "explain/model.hpp"
#include "explain/remedy.hpp"

namespace ridgeline::explain {

struct Proposal {
  Remedy remedy;
  std::string evidence;
  std::string cost;
  Change change{};
  bool changes_result = false;  ///< by more than another order of summing would
};

/// Every remedy that has something to work on, however little it would gain. Those that remove counted waste come
/// first, so that they win a tie.
std::vector<Proposal> propose(const Counters& counters, const Model& model);

}  // namespace ridgeline::explain
