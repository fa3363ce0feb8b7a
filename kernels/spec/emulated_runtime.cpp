// The part of the CUDA runtime that launchers use, over the emulator's driver, on which NVIDIA's runtime cannot start.
// A host function is linked with this in place of that. The two APIs share their handles, attributes and error codes.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <map>
#include <utility>
#include <vector>

namespace {

struct Symbol {
  CUlibrary library;
  const char* name;
};

thread_local cudaError_t last_error = cudaSuccess;
thread_local std::vector<cudaLaunchConfig_t> configurations;

/// By their addresses on the host. Kernels and variables are registered while globals are constructed.
std::map<const void*, Symbol>& symbols() {
  static std::map<const void*, Symbol> all;
  return all;
}

void* driver_function(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = nullptr;
  reinterpret_cast<decltype(&cuGetProcAddress)>(dlsym(driver, "cuGetProcAddress_v2"))(name, &function, 0, 0, nullptr);
  return function;
}

cudaError_t noted(int status) {
  if (status != 0) last_error = static_cast<cudaError_t>(status);
  return static_cast<cudaError_t>(status);
}

#define RIDGELINE_DRIVER(name, ...) noted(reinterpret_cast<decltype(&name)>(driver_function(#name))(__VA_ARGS__))

template <class Call>
cudaError_t with_kernel(const void* host, const Call& call) {
  const auto found = symbols().find(host);
  if (found == symbols().end() || found->second.library == nullptr) return noted(cudaErrorInvalidDeviceFunction);
  CUkernel kernel = nullptr;
  const cudaError_t error = RIDGELINE_DRIVER(cuLibraryGetKernel, &kernel, found->second.library, found->second.name);
  return error != cudaSuccess ? error : call(reinterpret_cast<CUfunction>(kernel));
}

cudaError_t find_variable(const void* host, void** address, size_t* bytes) {
  const auto found = symbols().find(host);
  if (found == symbols().end() || found->second.library == nullptr) return noted(cudaErrorInvalidSymbol);
  return RIDGELINE_DRIVER(cuLibraryGetGlobal, reinterpret_cast<CUdeviceptr*>(address), bytes, found->second.library,
                          found->second.name);
}

CUlaunchConfig for_driver(const cudaLaunchConfig_t& config) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  const auto shared_bytes = static_cast<unsigned>(config.dynamicSmemBytes);
  auto* const attributes = reinterpret_cast<CUlaunchAttribute*>(config.attrs);
  return {grid.x, grid.y, grid.z, block.x, block.y, block.z, shared_bytes, config.stream, attributes, config.numAttrs};
}

CUdeviceptr on_device(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }

}  // namespace

extern "C" {

// What nvcc's own code calls. crt/host_runtime.h declares it.

void** __cudaRegisterFatBinary(void* wrapper) {
  CUlibrary library = nullptr;
  const void* const fatbin = static_cast<void**>(wrapper)[1];
  RIDGELINE_DRIVER(cuLibraryLoadData, &library, fatbin, nullptr, nullptr, 0, nullptr, nullptr, 0);
  return reinterpret_cast<void**>(library);
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }

void __cudaRegisterFunction(void** library, const char* host, char*, const char* name) {
  symbols()[host] = {reinterpret_cast<CUlibrary>(library), name};
}
void __cudaRegisterVar(void** library, char* host, char* address, const char* name) {
  __cudaRegisterFunction(library, host, address, name);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream, nullptr, 0});
  return 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  *grid = configurations.back().gridDim;
  *block = configurations.back().blockDim;
  *shared_bytes = configurations.back().dynamicSmemBytes;
  *stream = configurations.back().stream;
  configurations.pop_back();
  return cudaSuccess;
}
cudaError_t __cudaGetKernel(const void** handle, const void* host) { return *handle = host, cudaSuccess; }
cudaError_t __cudaLaunchKernel(const void* host, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                               cudaStream_t stream) {
  return cudaLaunchKernel(host, grid, block, arguments, shared_bytes, stream);
}
[[gnu::alias("__cudaLaunchKernel")]] decltype(__cudaLaunchKernel) __cudaLaunchKernel_ptsz;

// Kernels.

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* host, void** arguments) {
  const CUlaunchConfig launch = for_driver(*config);
  return with_kernel(host,
                     [&](CUfunction f) { return RIDGELINE_DRIVER(cuLaunchKernelEx, &launch, f, arguments, nullptr); });
}
cudaError_t cudaLaunchKernel(const void* host, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                             cudaStream_t stream) {
  const cudaLaunchConfig_t config{grid, block, shared_bytes, stream, nullptr, 0};
  return cudaLaunchKernelExC(&config, host, arguments);
}
cudaError_t cudaFuncSetAttribute(const void* host, cudaFuncAttribute attribute, int value) {
  const auto same = static_cast<CUfunction_attribute>(attribute);
  return with_kernel(host, [&](CUfunction f) { return RIDGELINE_DRIVER(cuFuncSetAttribute, f, same, value); });
}
cudaError_t cudaFuncSetCacheConfig(const void* host, cudaFuncCache) {
  return with_kernel(host, [](CUfunction) { return cudaSuccess; });
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* host, int threads,
                                                                   size_t shared_bytes, unsigned) {
  return with_kernel(host, [&](CUfunction f) {
    return RIDGELINE_DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, blocks, f, threads, shared_bytes);
  });
}

// Memory.

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return RIDGELINE_DRIVER(cuMemAlloc, reinterpret_cast<CUdeviceptr*>(address), bytes);
}
cudaError_t cudaFree(void* address) {
  return address == nullptr ? cudaSuccess : RIDGELINE_DRIVER(cuMemFree, on_device(address));
}
cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t stream) {
  return RIDGELINE_DRIVER(cuMemsetD8Async, on_device(address), value, bytes, stream);
}
cudaError_t cudaMemset(void* address, int value, size_t bytes) {
  return cudaMemsetAsync(address, value, bytes, nullptr);
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  return RIDGELINE_DRIVER(cuMemcpyAsync, on_device(to), on_device(from), bytes, stream);
}
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  const cudaError_t error = cudaStreamSynchronize(nullptr);
  return error != cudaSuccess ? error : cudaMemcpyAsync(to, from, bytes, kind, nullptr);
}
cudaError_t cudaGetSymbolAddress(void** address, const void* host) {
  size_t bytes = 0;
  return find_variable(host, address, &bytes);
}
cudaError_t cudaGetSymbolSize(size_t* bytes, const void* host) {
  void* address = nullptr;
  return find_variable(host, &address, bytes);
}

// Order.

cudaError_t cudaDeviceSynchronize() { return RIDGELINE_DRIVER(cuCtxSynchronize); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return RIDGELINE_DRIVER(cuStreamSynchronize, stream); }
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return RIDGELINE_DRIVER(cuStreamIsCapturing, stream, reinterpret_cast<CUstreamCaptureStatus*>(status));
}
cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return RIDGELINE_DRIVER(cuEventSynchronize, event); }
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return RIDGELINE_DRIVER(cuEventElapsedTime, milliseconds, start, end);
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return RIDGELINE_DRIVER(cuEventCreate, event, flags);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return RIDGELINE_DRIVER(cuEventDestroy, event); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return RIDGELINE_DRIVER(cuEventRecord, event, stream);
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return RIDGELINE_DRIVER(cuStreamWaitEvent, stream, event, flags);
}

// The device, and errors.

cudaError_t cudaGetDevice(int* device) { return RIDGELINE_DRIVER(cuCtxGetDevice, device); }
cudaError_t cudaGetDeviceCount(int* count) { return RIDGELINE_DRIVER(cuDeviceGetCount, count); }
cudaError_t cudaSetDevice(int device) { return noted(device == 0 ? cudaSuccess : cudaErrorInvalidDevice); }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return RIDGELINE_DRIVER(cuDeviceGetAttribute, value, static_cast<CUdevice_attribute>(attribute), device);
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    cudaDeviceGetAttribute(&value, which, device);
    return value;
  };
  *properties = {};
  properties->major = attribute(cudaDevAttrComputeCapabilityMajor);
  properties->minor = attribute(cudaDevAttrComputeCapabilityMinor);
  properties->warpSize = attribute(cudaDevAttrWarpSize);
  properties->multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount);
  properties->maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
  properties->maxThreadsPerBlock = 1024;
  properties->sharedMemPerBlock = 48 << 10;
  properties->sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  properties->sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  properties->l2CacheSize = attribute(cudaDevAttrL2CacheSize);
  return RIDGELINE_DRIVER(cuDeviceGetName, properties->name, sizeof properties->name, device);
}
cudaError_t cudaDriverGetVersion(int* version) { return RIDGELINE_DRIVER(cuDriverGetVersion, version); }
cudaError_t cudaRuntimeGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  if (status != nullptr) *status = cudaDriverEntryPointSuccess;
  return *function = driver_function(name), cudaSuccess;
}
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorName(cudaError_t error) {
  const char* name = nullptr;
  reinterpret_cast<decltype(&cuGetErrorName)>(driver_function("cuGetErrorName"))(static_cast<CUresult>(error), &name);
  return name != nullptr ? name : "an unknown error";
}
const char* cudaGetErrorString(cudaError_t error) { return cudaGetErrorName(error); }

}  // extern "C"
