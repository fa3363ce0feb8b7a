// Stands in for the calls of a published launcher that would spoil a capture, or end the command.
#pragma once

#include <cuda_runtime.h>

#include <cxxabi.h>

#include <csetjmp>
#include <vector>

namespace ridgeline::spec {

/// The state of the host function's call on this thread.
struct Running {
  std::jmp_buf* way_out = nullptr;
  bool is_captured = false;
  std::vector<__cxxabiv1::__guard*> statics{};  ///< the guards of the local statics that it has begun to initialise
};
inline thread_local Running running;
inline thread_local const char* ending = nullptr;  ///< how the last call tried to end the process, if it did

/// Jumps out of the function. No destructor runs, but a static that it was initialising is unlocked for the next call.
inline void leave(const char* why) {
  if (running.way_out == nullptr) return;
  for (__cxxabiv1::__guard* const guard : running.statics) {
    const bool is_initialised = *reinterpret_cast<char*>(guard) != 0;
    if (!is_initialised) __cxxabiv1::__cxa_guard_abort(guard);
  }
  ending = why;
  std::longjmp(*running.way_out, 1);
}

inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream, &status);
  return status != cudaStreamCaptureStatusNone;
}

// A graph has no place for the host's waits. The check of its replay fails a function that needs them.

inline cudaError_t device_synchronize() { return running.is_captured ? cudaSuccess : cudaDeviceSynchronize(); }
inline cudaError_t stream_synchronize(cudaStream_t stream) {
  return is_capturing(stream) ? cudaSuccess : cudaStreamSynchronize(stream);
}
inline cudaError_t event_synchronize(cudaEvent_t event) {
  return running.is_captured ? cudaSuccess : cudaEventSynchronize(event);
}
inline cudaError_t event_elapsed_time(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = 0;
  return running.is_captured ? cudaSuccess : cudaEventElapsedTime(milliseconds, start, end);
}
inline cudaError_t fill_bytes(void* address, int value, size_t bytes) {
  return running.is_captured ? cudaMemsetAsync(address, value, bytes, nullptr) : cudaMemset(address, value, bytes);
}

}  // namespace ridgeline::spec

// With a default stream for each thread, some of these names are macros already.
#undef cudaStreamSynchronize
#undef cudaMemset
#define cudaDeviceSynchronize ridgeline::spec::device_synchronize
#define cudaStreamSynchronize ridgeline::spec::stream_synchronize
#define cudaEventSynchronize ridgeline::spec::event_synchronize
#define cudaEventElapsedTime ridgeline::spec::event_elapsed_time
#define cudaMemset ridgeline::spec::fill_bytes

// The linker sends these calls here; see compile/nvcc.cpp.
extern "C" {
void __real_exit(int status);
void __real_abort();
void __real___assert_fail(const char* condition, const char* file, unsigned line, const char* function);
int __real___cxa_guard_acquire(__cxxabiv1::__guard* guard);

int __wrap___cxa_guard_acquire(__cxxabiv1::__guard* guard) {
  const int is_first = __real___cxa_guard_acquire(guard);
  if (is_first != 0 && ridgeline::spec::running.way_out != nullptr) ridgeline::spec::running.statics.push_back(guard);
  return is_first;
}
void __wrap_exit(int status) {
  ridgeline::spec::leave("it called exit");
  __real_exit(status);
}
void __wrap_abort() {
  ridgeline::spec::leave("it called abort");
  __real_abort();
}
void __wrap___assert_fail(const char* condition, const char* file, unsigned line, const char* function) {
  thread_local char why[512];
  __builtin_snprintf(why, sizeof why, "%s:%u asserts %s", file, line, condition);
  ridgeline::spec::leave(why);
  __real___assert_fail(condition, file, line, function);
}
}
