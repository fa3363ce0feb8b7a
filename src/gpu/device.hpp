// The GPUs of this machine.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "arch/card.hpp"

struct CUctx_st;

namespace ridgeline::gpu {

/// Lives as long as the process. An architecture that is not in the table has the driver's limits and no features.
struct Device {
  int ordinal = 0;
  const arch::Card& card;
  std::size_t memory_bytes = 0;
  std::string pci_bus_id;  ///< "0000:18:00.0"
};

/// Never empty: throws a NoDeviceError with the reason if there is no driver or no GPU. Creates no context.
std::span<const Device> devices();

/// The device of this thread's context. A thread without one gets device 0's primary context, as with the CUDA
/// runtime. Takes no lock and allocates nothing after the first call. Throws like `devices`.
const Device& current_device();

/// Makes the primary context of a device current on this thread.
void select_device(int ordinal);

/// Makes a device current on this thread, and then restores what was. If the thread's context is on that device
/// already, it stays.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  CUctx_st* before_ = nullptr;
  bool switched_ = false;
};

/// The newest CUDA that the driver supports: 13000 for 13.0.
int driver_version();

/// The free memory of the current device.
std::size_t free_memory_bytes();

/// Waits for every stream of the current device, and throws an Error if a kernel faulted.
void synchronize_device();

}  // namespace ridgeline::gpu
