#include "call.hpp"

#include <fmt/format.h>
#include <tvm/ffi/extra/c_env_api.h>

#include <exception>
#include <string>
#include <utility>

namespace ridgeline::binding {
namespace {

[[noreturn]] void refuse_kind(std::string_view name, std::string_view kind) {
  throw InputError(fmt::format("{} must be {}.", name, kind));
}

std::string shown(DLDevice device) {
  if (device.device_type == kDLCUDA) return fmt::format("cuda:{}", device.device_id);
  return device.device_type == kDLCPU ? "the CPU" : "a device that is not a CUDA GPU";
}

}  // namespace

const TVMFFIAny& Call::next() {
  if (arguments_.empty()) throw InputError("The call has too few arguments.");
  const TVMFFIAny& argument = arguments_.front();
  arguments_ = arguments_.subspan(1);
  return argument;
}

bool Call::skip_none() {
  const bool none = !arguments_.empty() && arguments_.front().type_index == kTVMFFINone;
  if (none) next();
  return none;
}

Tensor Call::tensor(std::string_view name) {
  const TVMFFIAny& argument = next();
  const bool borrowed = argument.type_index == kTVMFFIDLTensorPtr;
  if (!borrowed && argument.type_index != kTVMFFITensor) refuse_kind(name, "a tensor");
  return tensors_.at(tensor_count_++) = Tensor(
             name, borrowed ? static_cast<DLTensor*>(argument.v_ptr) : TVMFFITensorGetDLTensorPtr(argument.v_obj));
}

Tensor Call::optional_tensor(std::string_view name) { return skip_none() ? Tensor(name, nullptr) : tensor(name); }

std::int32_t Call::integer(std::string_view name) {
  const TVMFFIAny& argument = next();
  if (argument.type_index != kTVMFFIInt || !std::in_range<std::int32_t>(argument.v_int64)) {
    refuse_kind(name, "a 32-bit integer");
  }
  return static_cast<std::int32_t>(argument.v_int64);
}

std::optional<std::int32_t> Call::optional_integer(std::string_view name) {
  return skip_none() ? std::nullopt : std::optional(integer(name));
}

std::optional<float> Call::optional_number(std::string_view name) {
  if (skip_none()) return std::nullopt;
  const TVMFFIAny& argument = next();
  if (argument.type_index == kTVMFFIInt) return static_cast<float>(argument.v_int64);
  if (argument.type_index != kTVMFFIFloat) refuse_kind(name, "a number");
  return static_cast<float>(argument.v_float64);
}

bool Call::flag(std::string_view name) {
  const TVMFFIAny& argument = next();
  if (argument.type_index != kTVMFFIBool && argument.type_index != kTVMFFIInt) refuse_kind(name, "True or False");
  return argument.v_int64 != 0;
}

std::optional<bool> Call::optional_flag(std::string_view name) {
  return skip_none() ? std::nullopt : std::optional(flag(name));
}

LayoutName Call::layout(std::string_view name) {
  return {name, arguments_.empty() || skip_none() ? std::nullopt : std::optional(text(name))};
}

std::string_view Call::text(std::string_view name) {
  const TVMFFIAny& argument = next();
  if (argument.type_index == kTVMFFIRawStr) return argument.v_c_str;
  if (argument.type_index != kTVMFFISmallStr && argument.type_index != kTVMFFIStr) refuse_kind(name, "a string");
  const TVMFFIByteArray bytes = argument.type_index == kTVMFFIStr ? *TVMFFIBytesGetByteArrayPtr(argument.v_obj)
                                                                  : TVMFFISmallBytesGetContentByteArray(&argument);
  return {bytes.data, bytes.size};
}

Stream Call::enter_device() {
  const Tensor& first = tensors_.front();
  const DLDevice device = first.device();
  if (device.device_type != kDLCUDA) first.refuse(fmt::format("is on {}; it must be on a CUDA device", shown(device)));
  for (const Tensor& tensor : std::span(tensors_).first(tensor_count_)) {
    if (tensor.device().device_type == kDLCUDA && tensor.device().device_id == device.device_id) continue;
    tensor.refuse(
        fmt::format("is on {}; it must be on {}, like {}", shown(tensor.device()), shown(device), first.name()));
  }
  scope_.emplace(device.device_id);
  return static_cast<Stream>(TVMFFIEnvGetStream(kDLCUDA, device.device_id));
}

Workspace Call::workspace(std::size_t bytes) {
  if (bytes == 0) return {};
  workspace_ = allocate(bytes, tensors_.front().device());
  return {workspace_.data, bytes};
}

int serve(void (*body)(Call&), const TVMFFIAny* arguments, std::int32_t count, TVMFFIAny* result) noexcept {
  try {
    Call call({arguments, static_cast<std::size_t>(count)});
    body(call);
    if (call.result && result != nullptr) {
      result->type_index = kTVMFFIInt;
      result->v_int64 = *call.result;
    }
    return 0;
  } catch (const Raised&) {
    return -1;
  } catch (const InputError& error) {
    TVMFFIErrorSetRaisedFromCStr("ridgeline.InputError", error.what());
  } catch (const NoDeviceError& error) {
    TVMFFIErrorSetRaisedFromCStr("ridgeline.NoDeviceError", error.what());
  } catch (const std::exception& error) {
    TVMFFIErrorSetRaisedFromCStr("ridgeline.Error", error.what());
  }
  return -1;
}

}  // namespace ridgeline::binding
