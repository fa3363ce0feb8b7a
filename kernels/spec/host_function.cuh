// What nvcc compiles beside a user's host function, so that Ridgeline can call it without knowing its type.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "spec/host_calls.cuh"

namespace ridgeline::spec {

/// Chooses a function by its parameters, whatever it returns.
template <class Signature>
struct Overload;
template <class... Parameters>
struct Overload<void(Parameters...)> {
  template <class Result>
  static auto of(Result (*function)(Parameters...)) {
    return function;
  }
};

/// Has `later` wait for what `earlier` holds now. That also takes `later` into a capture, and out of it again.
inline void order(cudaStream_t earlier, cudaStream_t later) {
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  cudaEventRecord(event, earlier);
  cudaStreamWaitEvent(later, event, 0);
  cudaEventDestroy(event);
}

template <class Result, class... Parameters>
class HostFunction {
 public:
  explicit HostFunction(Result (*function)(Parameters...)) : function_(function) {}

  /// Null, or what went wrong.
  const char* call(const void* const* arguments, cudaStream_t stream) const {
    ending = nullptr;
    // A launch is compiled with a default stream for each thread, which unlike the legacy one can be captured.
    if (!kTakesStream) order(stream, nullptr);
    const bool succeeded = run_guarded(arguments, stream);
    const cudaError_t own = cudaGetLastError();
    if (!kTakesStream) order(nullptr, stream);
    if (ending != nullptr) return ending;
    if (const cudaError_t error = own != cudaSuccess ? own : cudaGetLastError(); error != cudaSuccess)
      return cudaGetErrorString(error);
    return succeeded ? nullptr : "it returned a status that is not 0";
  }

 private:
  static constexpr std::size_t kCount = sizeof...(Parameters);
  using Last = std::tuple_element_t<kCount, std::tuple<int, std::decay_t<Parameters>...>>;
  static constexpr bool kTakesStream = std::is_same_v<Last, cudaStream_t>;

  bool run_guarded(const void* const* arguments, cudaStream_t stream) const {
    struct Reset {
      ~Reset() { running = {}; }
    } const reset{};
    std::jmp_buf way_out;
    running = {&way_out, is_capturing(stream)};
    if (setjmp(way_out) != 0) return false;
    return unpack(arguments, stream, std::index_sequence_for<Parameters...>{});
  }

  template <std::size_t... kIndex>
  bool unpack(const void* const* arguments, cudaStream_t stream, std::index_sequence<kIndex...>) const {
    const auto address = [&](std::size_t index) -> const void* {
      return kTakesStream && index + 1 == kCount ? &stream : arguments[index];
    };
    const auto run = [&] { return function_(*static_cast<const std::decay_t<Parameters>*>(address(kIndex))...); };
    if constexpr (std::is_void_v<Result> || std::is_floating_point_v<Result>) {
      return run(), true;  // A launcher may return the time that it took.
    } else {
      return static_cast<int>(run()) == 0;
    }
  }

  Result (*function_)(Parameters...);
};

/// Null, or what went wrong.
inline const char* find_symbol(const void* symbol, void** address, std::size_t* bytes) {
  cudaError_t error = cudaGetSymbolAddress(address, symbol);
  if (error == cudaSuccess) error = cudaGetSymbolSize(bytes, symbol);
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace ridgeline::spec

#define RIDGELINE_EXPORT extern "C" __attribute__((visibility("default")))
#define RIDGELINE_HOST_FUNCTION(...)                                                               \
  RIDGELINE_EXPORT const char* ridgeline_call(const void* const* arguments, cudaStream_t stream) { \
    return ridgeline::spec::HostFunction(__VA_ARGS__).call(arguments, stream);                     \
  }
#define RIDGELINE_SYMBOLS(...)                                                                                \
  RIDGELINE_EXPORT const char* ridgeline_find_symbol(std::size_t index, void** address, std::size_t* bytes) { \
    const void* const symbols[] = {__VA_ARGS__};                                                              \
    return ridgeline::spec::find_symbol(symbols[index], address, bytes);                                      \
  }
