#include "targets/registry.hpp"

#include <algorithm>
#include <utility>

#include "runtime/registry.hpp"

namespace ridgeline::targets {
namespace {

std::vector<Target>& registered_targets() {
  static std::vector<Target> all;
  return all;
}

}  // namespace

Registration::Registration(Target target) {
  std::vector<Target>& all = registered_targets();
  all.insert(std::ranges::lower_bound(all, target.name, {}, &Target::name), std::move(target));
}

std::span<const Target> built_in_targets() { return registered_targets(); }

std::vector<compile::Variant> shipped_variants() {
  std::vector<compile::Variant> all;
  const auto add = [&](const std::vector<compile::Variant>& variants) {
    for (const compile::Variant& variant : variants) {
      if (std::find(all.begin(), all.end(), variant) == all.end()) all.push_back(variant);
    }
  };
  for (const Target& target : built_in_targets()) add(target.shipped);
  for (const runtime::AnyOp* op : runtime::ops()) add(op->shipped());
  return all;
}

}  // namespace ridgeline::targets
