// What the driver's functions share. Work is done when it is enqueued, one call at a time.
#pragma once

#include <cuda.h>

#include <functional>
#include <mutex>

#include "emulator/basics.hpp"
#include "gpu/emulator_watcher.hpp"

namespace ridgeline::emulator {

/// Held by every function that touches shared state.
[[nodiscard]] std::unique_lock<std::mutex> lock_driver();

/// A whole number from the environment.
u64 setting(const char* name, u64 otherwise);
u32 sm_count();
/// Null unless the program has set one.
gpu::EmulatorWatcher*& watcher();

/// Prints the fault, or tells the watcher. `cuGetErrorString` then gives its text for the code that this returns.
CUresult report(const Fault& fault, CUresult code);

/// Gets the number of the kernel launch just before it in its stream, or 0, and returns its own.
using Work = std::function<u64(u64 previous_launch)>;

/// Does the work, or records it in a capture. A fault is kept for the next call that waits, and no work is done
/// until then.
CUresult enqueue(CUstream stream, Work work, const CUDA_KERNEL_NODE_PARAMS& kernel = {});

/// Whether a capture forbids this thread to allocate and to load code.
bool capture_forbids();

}  // namespace ridgeline::emulator
