#include "gpu/kernel.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include <fmt/format.h>

#include "gpu/device.hpp"
#include "gpu/driver.hpp"
#include "gpu/handles.hpp"

namespace ridgeline::gpu {
namespace {

CUfunction function_of(Kernel kernel) {
  CUfunction function = nullptr;
  check(driver_in_context().kernel_get_function(&function, kernel.handle), "load a kernel on this device");
  return function;
}

CUlaunchAttribute cluster_attribute(const Dim3& cluster) {
  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  attribute.value.clusterDim = {cluster.x, cluster.y, cluster.z};
  return attribute;
}

CUlaunchAttribute dependent_launch_attribute() {
  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attribute.value.programmaticStreamSerializationAllowed = 1;
  return attribute;
}

CUlaunchAttribute most_shared_memory_attribute() {
  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
  attribute.value.sharedMemCarveout = CU_SHAREDMEM_CARVEOUT_MAX_SHARED;
  return attribute;
}

CUlaunchConfig make_config(const LaunchShape& shape, Stream stream, std::span<CUlaunchAttribute> attributes) {
  // Saturated, so that the driver refuses a size that would wrap round to a legal one.
  const std::size_t shared_bytes = std::min<std::size_t>(shape.shared_bytes, std::numeric_limits<int>::max());
  return {.gridDimX = shape.grid.x,
          .gridDimY = shape.grid.y,
          .gridDimZ = shape.grid.z,
          .blockDimX = shape.block.x,
          .blockDimY = shape.block.y,
          .blockDimZ = shape.block.z,
          .sharedMemBytes = static_cast<unsigned>(shared_bytes),
          .hStream = stream,
          .attrs = attributes.empty() ? nullptr : attributes.data(),
          .numAttrs = static_cast<unsigned>(attributes.size())};
}

std::string to_string(const Dim3& dim) { return fmt::format("{}x{}x{}", dim.x, dim.y, dim.z); }

}  // namespace

Module::Module(std::span<const std::byte> cubin) {
  const RelaxedCapture relaxed;
  CUlibrary library = nullptr;
  check(driver().library_load_data(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0), "load a cubin");
  library_.reset(library);
}

Kernel Module::kernel(const std::string& mangled_name) const {
  const RelaxedCapture relaxed;
  const Driver& api = driver();
  const Device& device = current_device();
  const arch::Architecture& architecture = *device.card.architecture;

  Kernel kernel;
  check(api.library_get_kernel(&kernel.handle, library_.get(), mangled_name.c_str()), "find " + mangled_name);
  function_of(kernel);  // Loading is lazy, and the first launch should not pay for it.

  int static_bytes = 0;
  check(api.kernel_get_attribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel.handle, device.ordinal),
        "read a kernel's shared memory");
  const int dynamic_bytes = static_cast<int>(architecture.shared_bytes_per_block) - static_bytes;
  check(api.kernel_set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic_bytes, kernel.handle,
                                 device.ordinal),
        "raise a kernel's limit of shared memory");
  if (architecture.has(arch::Feature::clusters)) {
    check(
        api.kernel_set_attribute(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1, kernel.handle, device.ordinal),
        "allow a kernel large clusters");
  }
  return kernel;
}

DeviceSymbol Module::symbol(const std::string& mangled_name) const {
  const RelaxedCapture relaxed;
  CUdeviceptr address = 0;
  std::size_t bytes = 0;
  check(driver().library_get_global(&address, &bytes, library_.get(), mangled_name.c_str()), "find " + mangled_name);
  return {std::bit_cast<void*>(address), bytes};
}

void Module::Unload::operator()(CUlib_st* library) const { driver().library_unload(library); }

void launch_packed(Kernel kernel, const LaunchShape& shape, Stream stream, std::span<const void* const> arguments) {
  std::array<CUlaunchAttribute, 3> attributes{};
  std::size_t used = 0;
  if (shape.leaves_room) attributes[used++] = most_shared_memory_attribute();
  if (shape.cluster != Dim3{}) attributes[used++] = cluster_attribute(shape.cluster);
  if (shape.dependent_launch) attributes[used++] = dependent_launch_attribute();
  const CUlaunchConfig config = make_config(shape, stream, std::span(attributes).first(used));

  // The driver takes a CUkernel in place of a CUfunction, and finds the one of the stream's context.
  const CUresult result = driver_in_context().launch_kernel(&config, reinterpret_cast<CUfunction>(kernel.handle),
                                                            const_cast<void**>(arguments.data()), nullptr);
  if (result != CUDA_SUCCESS) {
    fail(result,
         fmt::format("launch a grid of {} with blocks of {}, clusters of {} and {} bytes of shared memory",
                     to_string(shape.grid), to_string(shape.block), to_string(shape.cluster), shape.shared_bytes));
  }
}

int max_active_clusters(Kernel kernel, const LaunchShape& shape) {
  const RelaxedCapture relaxed;
  LaunchShape one_cluster = shape;
  one_cluster.grid = shape.cluster;
  std::array attributes{cluster_attribute(shape.cluster)};
  const CUlaunchConfig config = make_config(one_cluster, nullptr, attributes);
  int clusters = 0;
  check(driver().max_active_clusters(&clusters, function_of(kernel), &config), "count the clusters that fit");
  return clusters;
}

int max_active_blocks(Kernel kernel, const LaunchShape& shape) {
  const RelaxedCapture relaxed;
  const int threads = static_cast<int>(shape.block.count());
  int blocks = 0;
  check(driver().max_active_blocks(&blocks, function_of(kernel), threads, shape.shared_bytes),
        "count the blocks that fit");
  return blocks;
}

std::vector<std::size_t> parameter_bytes(Kernel kernel) {
  const Driver& api = driver_in_context();
  std::vector<std::size_t> sizes;
  while (true) {
    std::size_t offset = 0;
    std::size_t bytes = 0;
    const CUresult result = api.kernel_get_param_info(kernel.handle, sizes.size(), &offset, &bytes);
    if (result == CUDA_ERROR_INVALID_VALUE) return sizes;  // The driver has no other way to tell the count.
    check(result, "read a kernel's parameters");
    sizes.push_back(bytes);
  }
}

}  // namespace ridgeline::gpu
