#include "bound_calls.hpp"

#include <xxhash.h>

#include <unordered_map>

namespace ridgeline::binding {
namespace {

struct HashOfKey {
  std::size_t operator()(std::string_view key) const { return XXH3_64bits(key.data(), key.size()); }
};

/// Each key refers to its value's own.
auto& bound_calls() {
  thread_local std::unordered_map<std::string_view, std::shared_ptr<const BoundCall>, HashOfKey> calls;
  return calls;
}

}  // namespace

std::shared_ptr<const BoundCall> find_bound_call(std::string_view key) {
  const auto& calls = bound_calls();
  const auto found = calls.find(key);
  return found == calls.end() ? nullptr : found->second;
}

void keep_bound_call(const std::shared_ptr<const BoundCall>& call) {
  constexpr std::size_t kMost = 512;  // About a megabyte.
  auto& calls = bound_calls();
  if (calls.size() == kMost) calls.clear();
  calls.try_emplace(call->key, call);
}

}  // namespace ridgeline::binding
