#include "gpu/device.hpp"

#include <array>
#include <deque>
#include <vector>

#include <fmt/format.h>

#include "gpu/driver.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::gpu {
namespace {

int attribute(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  check(driver().device_get_attribute(&value, which, device), "read a device attribute");
  return value;
}

std::size_t size_attribute(CUdevice device, CUdevice_attribute which) {
  return static_cast<std::size_t>(attribute(device, which));
}

std::string text_attribute(CUdevice device, PFN_cuDeviceGetName_v2000 read) {
  constexpr int kLongest = 255;
  std::array<char, kLongest + 1> text{};
  check(read(text.data(), kLongest, device), "read a device's name");
  return text.data();
}

CUdevice handle_of(int ordinal) {
  CUdevice device = 0;
  check(driver().device_get(&device, ordinal), "find a device");
  return device;
}

class Inventory {
 public:
  Inventory() {
    int count = 0;
    check(driver().device_get_count(&count), "count the GPUs");
    if (count == 0) throw NoDeviceError("no GPU: the NVIDIA driver lists none");
    for (int ordinal = 0; ordinal < count; ++ordinal) add(ordinal);
  }

  [[nodiscard]] std::span<const Device> devices() const { return devices_; }

 private:
  void add(int ordinal) {
    const CUdevice device = handle_of(ordinal);
    const arch::Card& card = cards_.emplace_back(arch::identify_card({
        .name = text_attribute(device, driver().device_get_name),
        .architecture = &architecture_of(device),
        .sm_count = attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        .l2_bytes = size_attribute(device, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
        .clock_khz = attribute(device, CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
        .memory_clock_khz = attribute(device, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE),
        .memory_bus_bits = attribute(device, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH),
    }));
    std::size_t memory_bytes = 0;
    check(driver().device_total_mem(&memory_bytes, device), "read a device's memory size");
    devices_.push_back({ordinal, card, memory_bytes, text_attribute(device, driver().device_get_pci_bus_id)});
  }

  const arch::Architecture& architecture_of(CUdevice device) {
    const int sm = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                   attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    for (const arch::Architecture& listed : arch::architectures()) {
      if (listed.sm == sm) return listed;
    }
    return unlisted_.emplace_back(arch::Architecture{
        .sm = sm,
        .shared_bytes_per_sm = size_attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        .shared_bytes_per_block = size_attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .warps_per_sm = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / arch::kWarpThreads,
        .blocks_per_sm = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR),
        .features = {},
        .reserved_shared_bytes = size_attribute(device, CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK),
    });
  }

  // Deques, since their elements are referred to while they grow.
  std::deque<arch::Architecture> unlisted_;
  std::deque<arch::Card> cards_;
  std::vector<Device> devices_;
};

}  // namespace

std::span<const Device> devices() {
  // Never destroyed: other threads may still launch while the process exits.
  static const Inventory& inventory = *new Inventory;
  return inventory.devices();
}

const Device& current_device() {
  const std::span<const Device> all = devices();
  CUdevice ordinal = 0;
  check(driver_in_context().ctx_get_device(&ordinal), "find the current device");
  return all[static_cast<std::size_t>(ordinal)];
}

void select_device(int ordinal) {
  const int count = static_cast<int>(devices().size());
  if (ordinal < 0 || ordinal >= count) {
    throw InputError(fmt::format("there is no device {}; use 0 to {}", ordinal, count - 1));
  }
  CUcontext context = nullptr;
  check(driver().primary_ctx_retain(&context, handle_of(ordinal)), "create a context");
  check(driver().ctx_set_current(context), "make a context current");
}

DeviceScope::DeviceScope(int ordinal) {
  check(driver().ctx_get_current(&before_), "find the current context");
  if (before_ != nullptr && current_device().ordinal == ordinal) return;
  select_device(ordinal);
  switched_ = true;
}

DeviceScope::~DeviceScope() {
  if (switched_) driver().ctx_set_current(before_);
}

int driver_version() { return driver().version; }

std::size_t free_memory_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(driver_in_context().mem_get_info(&free, &total), "read the free memory");
  return free;
}

void synchronize_device() { check(driver_in_context().ctx_synchronize(), "finish the device's work"); }

}  // namespace ridgeline::gpu
