// One call from Python, over the C ABI of tvm-ffi, which unlike its C++ layer is the same in every 0.1 release.
#pragma once

#include <tvm/ffi/c_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string_view>

#include "gpu/device.hpp"
#include "tensor.hpp"
#include "workspace.hpp"

namespace ridgeline::binding {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

class Call {
 public:
  explicit Call(std::span<const TVMFFIAny> arguments) : arguments_(arguments) {}

  /// Each of these takes the next argument, and refuses one of another kind by `name`.
  Tensor tensor(std::string_view name);
  Tensor optional_tensor(std::string_view name);
  std::int32_t integer(std::string_view name);
  std::optional<std::int32_t> optional_integer(std::string_view name);
  std::optional<float> optional_number(std::string_view name);
  bool flag(std::string_view name);
  std::optional<bool> optional_flag(std::string_view name);
  std::string_view text(std::string_view name);
  LayoutName layout(std::string_view name);

  /// Refuses tensors that are not all on one GPU. That GPU is then current until the call ends, and the result is the
  /// framework's current stream on it.
  Stream enter_device();

  /// Lasts until the call ends.
  Workspace workspace(std::size_t bytes);

  /// What the call returns, if not None.
  std::optional<std::int64_t> result;

 private:
  static constexpr std::size_t kMaxTensors = 16;

  const TVMFFIAny& next();
  bool skip_none();

  std::span<const TVMFFIAny> arguments_;
  std::array<Tensor, kMaxTensors> tensors_;
  std::size_t tensor_count_ = 0;
  std::optional<gpu::DeviceScope> scope_;
  Allocation workspace_;
};

/// Runs `body`, and turns what it throws into a Python exception.
int serve(void (*body)(Call&), const TVMFFIAny* arguments, std::int32_t count, TVMFFIAny* result = nullptr) noexcept;

}  // namespace ridgeline::binding

/// Makes `ridgeline::binding::name` a function of the loaded module.
#define RIDGELINE_EXPORT(name)                                                                              \
  extern "C" TVM_FFI_DLL_EXPORT int __tvm_ffi_##name(void*, const TVMFFIAny* arguments, std::int32_t count, \
                                                     TVMFFIAny* result) {                                   \
    return ridgeline::binding::serve(ridgeline::binding::name, arguments, count, result);                   \
  }
