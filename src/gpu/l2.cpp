#include "gpu/l2.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <map>
#include <mutex>
#include <optional>

#include "gpu/device.hpp"
#include "gpu/driver.hpp"
#include "gpu/handles.hpp"
#include "ridgeline/l2_window.hpp"

namespace ridgeline {
namespace {

using gpu::check;
using gpu::driver;

std::atomic<int> open_windows = 0;

std::size_t attribute_of(CUdevice_attribute attribute, int ordinal) {
  int value = 0;
  check(driver().device_get_attribute(&value, attribute, ordinal), "read the limits of persisting L2");
  return static_cast<std::size_t>(value);
}

CUaccessPolicyWindow window_of(Stream stream) {
  CUstreamAttrValue value{};
  check(driver().stream_get_attribute(stream, CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW, &value),
        "read a stream's L2 window");
  return value.accessPolicyWindow;
}

CUresult set_window(Stream stream, const CUaccessPolicyWindow& window) {
  CUstreamAttrValue value{};
  value.accessPolicyWindow = window;
  return driver().stream_set_attribute(stream, CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW, &value);
}

}  // namespace

namespace gpu {

/// A window's part of the current device's set-aside. Windows on several streams may end in any order.
class SetAside {
 public:
  SetAside(int ordinal, std::size_t bytes, std::size_t most) : ordinal_(ordinal), bytes_(bytes), most_(most) {
    const std::lock_guard lock(mutex());
    Claims& all = claims()[ordinal_];
    if (all.bytes == 0) check(driver().ctx_get_limit(&all.before, kLimit), "read the size of persisting L2");
    check(resize(all.before, all.bytes + bytes_), "set L2 aside");
    all.bytes += bytes_;
  }

  ~SetAside() {
    const std::lock_guard lock(mutex());
    Claims& all = claims()[ordinal_];
    all.bytes -= bytes_;
    if (all.bytes == 0) driver().ctx_reset_persisting_l2();
    resize(all.before, all.bytes);
  }

  SetAside(const SetAside&) = delete;
  SetAside& operator=(const SetAside&) = delete;

 private:
  static constexpr CUlimit kLimit = CU_LIMIT_PERSISTING_L2_CACHE_SIZE;

  struct Claims {
    std::size_t before = 0;
    std::size_t bytes = 0;
  };

  static std::mutex& mutex() {
    static std::mutex mutex;
    return mutex;
  }
  static std::map<int, Claims>& claims() {
    static std::map<int, Claims> by_device;
    return by_device;
  }

  CUresult resize(std::size_t before, std::size_t claimed) const {
    return driver().ctx_set_limit(kLimit, std::max(before, std::min(claimed, most_)));
  }

  int ordinal_;
  std::size_t bytes_;
  std::size_t most_;
};

}  // namespace gpu

struct L2Window::State {
  int ordinal = 0;
  Stream stream = nullptr;
  CUaccessPolicyWindow before{};
  std::optional<gpu::SetAside> set_aside;
};

L2Window::L2Window(const void* data, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  if (data == nullptr) throw InputError("L2Window: data is null; it must point to device memory.");
  const gpu::Device& device = gpu::current_device();
  const std::size_t most = attribute_of(CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE, device.ordinal);
  if (most == 0) {
    throw NoDeviceError(fmt::format("L2Window: {} has no persisting L2, as under MIG.", device.card.full_name));
  }
  bytes = std::min(bytes, attribute_of(CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE, device.ordinal));

  auto state = std::make_unique<State>();
  state->ordinal = device.ordinal;
  state->stream = stream;
  state->before = window_of(stream);
  // A capture allows no change to the device, and would not record one.
  if (!gpu::is_capturing(stream)) state->set_aside.emplace(device.ordinal, bytes, most);
  check(set_window(stream, {.base_ptr = const_cast<void*>(data),
                            .num_bytes = bytes,
                            .hitRatio = std::min(1.0F, static_cast<float>(most) / static_cast<float>(bytes)),
                            .hitProp = CU_ACCESS_PROPERTY_PERSISTING,
                            .missProp = CU_ACCESS_PROPERTY_STREAMING}),
        "give a stream an L2 window");
  state_ = std::move(state);
  ++open_windows;
}

L2Window::~L2Window() {
  if (!state_) return;
  --open_windows;
  try {
    const gpu::DeviceScope scope(state_->ordinal);
    const std::unique_ptr<State> state = std::move(state_);
    check(set_window(state->stream, state->before), "restore a stream's L2 window");
    // Kernels that are still to run need the set-aside, and would leave persisting lines behind.
    if (state->set_aside && !gpu::is_capturing(state->stream)) gpu::synchronize(state->stream);
  } catch (const Error& error) {
    std::fprintf(stderr, "ridgeline: %s\n", error.what());
  }
}

float gpu::persisting_share(const void* data, Stream stream) {
  if (open_windows.load(std::memory_order_relaxed) == 0) return 0;
  const CUaccessPolicyWindow window = window_of(stream);
  const std::size_t distance = std::bit_cast<std::uintptr_t>(data) - std::bit_cast<std::uintptr_t>(window.base_ptr);
  return window.hitProp == CU_ACCESS_PROPERTY_PERSISTING && distance < window.num_bytes ? window.hitRatio : 0;
}

}  // namespace ridgeline
