// What is done once for each device and class of call: choosing a tiling, and loading its kernels.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <utility>

#include "gpu/device.hpp"
#include "plan/tiling.hpp"
#include "runtime/registry.hpp"

namespace ridgeline::runtime {

using Refusal = std::optional<std::string>;

/// `tuned` if there is one and it is not refused, and otherwise `fallback`. Throws a NoDeviceError that says why `what`
/// cannot run if that is refused too.
plan::Tiling choose_tiling(std::string_view what, const arch::Card& card, std::optional<plan::Tiling> tuned,
                           const std::function<plan::Tiling()>& fallback,
                           const std::function<Refusal(const plan::Tiling&)>& refusal);

/// The value that `make` gave for `key` on the current device, at this place in the source. It is made again if it says
/// that it `is_stale`. Values live as long as the process, since another thread may still be launching when that ends.
template <class Key, class Make>
const auto& once_per_device(const Key& key, Make make) {
  using Value = decltype(make(gpu::current_device().card));
  static std::shared_mutex mutex;
  static auto& values = *new std::map<std::pair<int, Key>, const Value*>;

  const gpu::Device& device = gpu::current_device();
  const std::pair place{device.ordinal, key};
  {
    const std::shared_lock lock(mutex);
    if (const auto found = values.find(place); found != values.end()) {
      const Value& value = *found->second;
      if constexpr (requires { value.is_stale(); }) {
        if (!value.is_stale()) return value;
      } else {
        return value;
      }
    }
  }
  // Outside the lock, since it may compile.
  const Value* const value = new Value(make(device.card));
  const std::unique_lock lock(mutex);
  values[place] = value;
  return *value;
}

/// Lends the caller's workspace, and refuses if that is too small or misaligned.
class Lender {
 public:
  Lender(std::string_view call, Workspace workspace) : call_(call), workspace_(workspace) {}
  Workspace operator()(std::size_t bytes) const;

 private:
  std::string_view call_;
  Workspace workspace_;
};

}  // namespace ridgeline::runtime
