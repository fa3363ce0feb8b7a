// Loading kernels, and launching them within Hopper's limits.
#include <algorithm>
#include <map>
#include <span>

#include "arch/occupancy.hpp"
#include "emulator/driver/library.hpp"
#include "emulator/driver/state.hpp"

namespace ridgeline::emulator {
namespace {

constexpr u32 kPortableCluster = 8;
constexpr u32 kLargestCluster = 16;

const arch::Architecture& hopper() { return arch::find_architecture(90); }

// A CUfunction and a CUkernel are the same here.
Kernel& kernel_of(void* handle) { return *static_cast<Kernel*>(handle); }

std::optional<Dim3> directive(const Kernel& kernel, std::string_view name) {
  const auto found = kernel.function->directives.find(name);
  if (found == kernel.function->directives.end()) return std::nullopt;
  Dim3 values{1, 1, 1};
  std::ranges::copy(found->second, values.begin());
  return values;
}

Dim3 largest_block(const Kernel& kernel) { return directive(kernel, ".maxntid").value_or(Dim3{1024, 1, 1}); }

u32 blocks_per_sm(const Kernel& kernel, u64 threads, u64 dynamic_shared_bytes) {
  if (dynamic_shared_bytes > kernel.most_dynamic_shared_bytes) return 0;
  const u64 static_bytes = round_up(kernel.program.static_shared_bytes, kernel.program.dynamic_shared_alignment);
  return arch::occupancy(hopper(), {static_cast<int>(threads), static_cast<int>(kernel.registers),
                                    static_bytes + dynamic_shared_bytes})
      .blocks_per_sm;
}

const CUlaunchAttributeValue* attribute(const CUlaunchConfig& config, CUlaunchAttributeID id) {
  for (const CUlaunchAttribute& each : std::span(config.attrs, config.numAttrs)) {
    if (each.id == id) return &each.value;
  }
  return nullptr;
}

CUresult plan_clusters(const Kernel& kernel, const CUlaunchConfig& config, Launch& launch) {
  const std::optional<Dim3> required = directive(kernel, ".reqnctapercluster");
  launch.cluster = required.value_or(launch.cluster);
  if (const auto* const value = attribute(config, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)) {
    launch.cluster = {value->clusterDim.x, value->clusterDim.y, value->clusterDim.z};
  }
  const u64 size = volume(launch.cluster);
  const u64 most = directive(kernel, ".maxclusterrank").value_or(Dim3{kLargestCluster})[0];
  if (size == 0 || size > most || (size > kPortableCluster && !kernel.allows_large_clusters) ||
      launch.cluster != required.value_or(launch.cluster)) {
    return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  }
  for (u32 axis = 0; axis < 3; ++axis) {
    if (launch.grid[axis] % launch.cluster[axis] != 0) return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  }
  launch.resident_clusters =
      blocks_per_sm(kernel, volume(launch.block), launch.dynamic_shared_bytes) * sm_count() / size;
  return CUDA_SUCCESS;
}

CUresult plan_launch(const Kernel& kernel, const CUlaunchConfig& config, Launch& launch) {
  launch = {.program = &kernel.program,
            .grid = {config.gridDimX, config.gridDimY, config.gridDimZ},
            .block = {config.blockDimX, config.blockDimY, config.blockDimZ},
            .dynamic_shared_bytes = config.sharedMemBytes,
            .registers = static_cast<u32>(round_up(kernel.registers, 8)),
            .sm_count = sm_count()};
  constexpr Dim3 kLargestGrid{0x7fffffff, 65535, 65535};
  constexpr Dim3 kLargestBlock{1024, 1024, 64};
  for (u32 axis = 0; axis < 3; ++axis) {
    if (launch.grid[axis] - 1 >= kLargestGrid[axis] || launch.block[axis] - 1 >= kLargestBlock[axis])
      return CUDA_ERROR_INVALID_VALUE;
  }
  if (volume(launch.block) > volume(largest_block(kernel)) ||
      launch.block != directive(kernel, ".reqntid").value_or(launch.block) ||
      launch.dynamic_shared_bytes > kernel.most_dynamic_shared_bytes) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (blocks_per_sm(kernel, volume(launch.block), launch.dynamic_shared_bytes) == 0)
    return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  return plan_clusters(kernel, config, launch);
}

// Returns the launch's number.
u64 run(Launch launch, const std::vector<std::byte>& arguments) {
  static u64 launches = 0;
  launch.watcher = watcher();
  const u64 seed = watcher() != nullptr ? watcher()->seed() : setting("RIDGELINE_EMULATOR_SEED", 0);
  launch.number = ++launches;
  launch.seed = seed << 32 | launch.number;
  std::ranges::copy(arguments, launch.program->parameter_memory);
  try {
    Grid(launch).run();
  } catch (const Fault& error) {
    throw Fault(error.what() + text("\n  in %.200s, with seed %lu", launch.program->title.c_str(), seed));
  }
  return launch.number;
}

}  // namespace

extern "C" {

CUresult cuLibraryLoadData(CUlibrary* library, const void* code, CUjit_option* /*jitOptions*/,
                           void** /*jitOptionsValues*/, unsigned /*numJitOptions*/, CUlibraryOption* /*libraryOptions*/,
                           void** /*libraryOptionValues*/, unsigned /*numLibraryOptions*/) {
  const auto lock = lock_driver();
  if (capture_forbids()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  try {
    *library = reinterpret_cast<CUlibrary>(new Library(code));
    return CUDA_SUCCESS;
  } catch (const Fault& fault) {
    return report(fault, CUDA_ERROR_INVALID_IMAGE);
  }
}

CUresult cuLibraryUnload(CUlibrary library) {
  const auto lock = lock_driver();
  delete reinterpret_cast<Library*>(library);
  return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel* pKernel, CUlibrary library, const char* name) {
  const auto lock = lock_driver();
  *pKernel = reinterpret_cast<CUkernel>(reinterpret_cast<Library*>(library)->kernel(name));
  return *pKernel == nullptr ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}

CUresult cuLibraryGetGlobal(CUdeviceptr* dptr, std::size_t* bytes, CUlibrary library, const char* name) {
  const auto [address, size] = reinterpret_cast<Library*>(library)->variable(name);
  *dptr = std::bit_cast<CUdeviceptr>(address);
  *bytes = size;
  return address == nullptr ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction* pFunc, CUkernel kernel) {
  *pFunc = reinterpret_cast<CUfunction>(kernel);
  return CUDA_SUCCESS;
}

CUresult cuFuncGetName(const char** name, CUfunction hfunc) {
  *name = kernel_of(hfunc).symbol.c_str();
  return CUDA_SUCCESS;
}

CUresult cuKernelGetAttribute(int* pi, CUfunction_attribute attrib, CUkernel kernel, CUdevice /*dev*/) {
  const Kernel& state = kernel_of(kernel);
  const std::map<CUfunction_attribute, u64> attributes = {
      {CU_FUNC_ATTRIBUTE_NUM_REGS, state.registers},
      {CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
       round_up(state.program.static_shared_bytes, state.program.dynamic_shared_alignment)},
      {CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, 0},  // PTX has no spills.
      {CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, volume(largest_block(state))}};
  if (!attributes.contains(attrib)) return CUDA_ERROR_NOT_SUPPORTED;
  *pi = static_cast<int>(attributes.at(attrib));
  return CUDA_SUCCESS;
}

CUresult cuKernelSetAttribute(CUfunction_attribute attrib, int val, CUkernel kernel, CUdevice /*dev*/) {
  const auto lock = lock_driver();
  Kernel& state = kernel_of(kernel);
  if (attrib == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
    state.allows_large_clusters = val != 0;
  } else if (attrib == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
    if (val < 0 || val + state.program.static_shared_bytes > hopper().shared_bytes_per_block)
      return CUDA_ERROR_INVALID_VALUE;
    state.most_dynamic_shared_bytes = val;
  } else if (attrib != CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  return CUDA_SUCCESS;
}

CUresult cuKernelGetParamInfo(CUkernel kernel, std::size_t paramIndex, std::size_t* paramOffset,
                              std::size_t* paramSize) {
  const std::vector<Parameter>& parameters = kernel_of(kernel).program.parameters;
  if (paramIndex >= parameters.size()) return CUDA_ERROR_INVALID_VALUE;
  *paramOffset = parameters[paramIndex].offset;
  *paramSize = parameters[paramIndex].bytes;
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* numBlocks, CUfunction func, int blockSize,
                                                     std::size_t dynamicSMemSize) {
  const auto lock = lock_driver();
  *numBlocks = static_cast<int>(blocks_per_sm(kernel_of(func), blockSize, dynamicSMemSize));
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveClusters(int* numClusters, CUfunction func, const CUlaunchConfig* config) {
  const auto lock = lock_driver();
  Launch launch;
  const CUresult result = plan_launch(kernel_of(func), *config, launch);
  *numClusters = static_cast<int>(launch.resident_clusters);
  return result;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction f, void** kernelParams, void** /*extra*/) {
  const auto lock = lock_driver();
  Launch launch;
  if (const CUresult result = plan_launch(kernel_of(f), *config, launch); result != CUDA_SUCCESS) return result;
  launch.resident_clusters = std::max(launch.resident_clusters, 1U);  // A real device has SMs for any one cluster.
  std::vector<std::byte> arguments;
  for (const Parameter& parameter : launch.program->parameters) {
    arguments.resize(parameter.offset + parameter.bytes);
    std::memcpy(&arguments[parameter.offset], *kernelParams++, parameter.bytes);
  }
  const auto* const value = attribute(*config, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
  const bool dependent = value != nullptr && value->programmaticStreamSerializationAllowed != 0;
  const auto work = [=](u64 previous_launch) mutable {
    launch.overlaps_launch = dependent ? previous_launch : 0;
    return run(launch, arguments);
  };
  return enqueue(config->hStream, work,
                 {f, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX, config->blockDimY,
                  config->blockDimZ, config->sharedMemBytes, nullptr, nullptr, nullptr, nullptr});
}

}  // extern "C"
}  // namespace ridgeline::emulator
