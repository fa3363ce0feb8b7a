// The driver's entry point, its errors, and the one device with its one context.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>

#include "arch/architecture.hpp"
#include "emulator/driver/state.hpp"
#include "emulator/machine/heap.hpp"

namespace ridgeline::emulator {
namespace {

constexpr u64 kMemoryBytes = u64{16} << 30;
constexpr int kL2Bytes = 2 << 20;
constexpr int kMostPersistingBytes = kL2Bytes / 8 * 5;

int the_context = 0;
thread_local CUcontext current_context = nullptr;
std::size_t persisting_bytes = 0;

std::map<CUresult, std::string>& fault_texts() {
  static auto& texts = *new std::map<CUresult, std::string>;
  return texts;
}

const char* error_name(CUresult code) {
#define RIDGELINE_NAMED(name) \
  { name, #name }
  static const std::map<CUresult, const char*> names = {RIDGELINE_NAMED(CUDA_SUCCESS),
                                                        RIDGELINE_NAMED(CUDA_ERROR_INVALID_VALUE),
                                                        RIDGELINE_NAMED(CUDA_ERROR_OUT_OF_MEMORY),
                                                        RIDGELINE_NAMED(CUDA_ERROR_INVALID_DEVICE),
                                                        RIDGELINE_NAMED(CUDA_ERROR_INVALID_IMAGE),
                                                        RIDGELINE_NAMED(CUDA_ERROR_NOT_FOUND),
                                                        RIDGELINE_NAMED(CUDA_ERROR_LAUNCH_FAILED),
                                                        RIDGELINE_NAMED(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES),
                                                        RIDGELINE_NAMED(CUDA_ERROR_INVALID_CLUSTER_SIZE),
                                                        RIDGELINE_NAMED(CUDA_ERROR_NOT_SUPPORTED),
                                                        RIDGELINE_NAMED(CUDA_ERROR_ILLEGAL_STATE),
                                                        RIDGELINE_NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)};
#undef RIDGELINE_NAMED
  const auto found = names.find(code);
  return found == names.end() ? nullptr : found->second;
}

CUresult not_supported() { return CUDA_ERROR_NOT_SUPPORTED; }

}  // namespace

std::unique_lock<std::mutex> lock_driver() {
  static std::mutex mutex;
  return std::unique_lock(mutex);
}

u64 setting(const char* name, u64 otherwise) {
  const char* const value = std::getenv(name);
  return value == nullptr || *value == '\0' ? otherwise : std::strtoull(value, nullptr, 10);
}

u32 sm_count() {
  static const u32 count = std::max<u64>(1, setting("RIDGELINE_EMULATOR_SMS", 8));
  return count;
}

gpu::EmulatorWatcher*& watcher() {
  static gpu::EmulatorWatcher* current = nullptr;
  return current;
}

extern "C" void ridgeline_watch_emulator(gpu::EmulatorWatcher* next) {
  const auto lock = lock_driver();
  watcher() = next;
}

CUresult report(const Fault& fault, CUresult code) {
  if (watcher() != nullptr) {
    watcher()->note_fault(fault.what());
  } else {
    std::fprintf(stderr, "emulator: %s\n", fault.what());
  }
  fault_texts()[code] = fault.what();
  return code;
}

extern "C" {

// A function that is missing here fails when it is called, and not when it is looked up.
CUresult cuGetProcAddress(const char* symbol, void** pfn, int /*cudaVersion*/, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* symbolStatus) {
  static void* const self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *pfn = dlsym(self, (std::string(symbol) + "_v2").c_str());
  if (*pfn == nullptr) *pfn = dlsym(self, symbol);
  if (*pfn == nullptr) *pfn = reinterpret_cast<void*>(not_supported);
  if (symbolStatus != nullptr) *symbolStatus = CU_GET_PROC_ADDRESS_SUCCESS;
  return CUDA_SUCCESS;
}

// NVIDIA's driver does not survive a fork either.
CUresult cuInit(unsigned /*Flags*/) {
  static const pid_t first = getpid();
  return getpid() == first ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDriverGetVersion(int* driverVersion) {
  *driverVersion = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** pStr) {
  *pStr = error_name(error);
  return *pStr == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** pStr) {
  const auto lock = lock_driver();
  thread_local std::string told;
  told = fault_texts().contains(error) ? fault_texts()[error] : "the emulator refuses";
  *pStr = told.c_str();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = 1;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = 0;
  return ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int len, CUdevice /*dev*/) {
  std::snprintf(name, len, "%s", gpu::kEmulatorName);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* pciBusId, int len, CUdevice /*dev*/) {
  std::snprintf(pciBusId, len, "emulated");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* pi, CUdevice_attribute attrib, CUdevice /*dev*/) {
  const arch::Architecture& hopper = arch::find_architecture(90);
  const std::map<CUdevice_attribute, std::size_t> attributes = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, sm_count()},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, kLanes},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, hopper.registers_per_sm},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, kL2Bytes},
      {CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE, kMostPersistingBytes},
      {CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE, 128 << 20},
      {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1'980'000},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 2'619'000},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 40 * sm_count()},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, hopper.shared_bytes_per_sm},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, hopper.shared_bytes_per_block},
      {CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK, hopper.reserved_shared_bytes},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, hopper.warps_per_sm * kLanes},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, hopper.blocks_per_sm}};
  if (!attributes.contains(attrib)) return CUDA_ERROR_NOT_SUPPORTED;
  *pi = static_cast<int>(attributes.at(attrib));
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice /*dev*/) {
  *bytes = kMemoryBytes;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* pctx, CUdevice /*dev*/) {
  *pctx = reinterpret_cast<CUcontext>(&the_context);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* pctx) {
  *pctx = current_context;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
  current_context = ctx;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) { return cuDeviceGet(device, 0); }

CUresult cuCtxGetLimit(std::size_t* pvalue, CUlimit limit) {
  const auto lock = lock_driver();
  *pvalue = persisting_bytes;
  return limit == CU_LIMIT_PERSISTING_L2_CACHE_SIZE ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuCtxSetLimit(CUlimit limit, std::size_t value) {
  const auto lock = lock_driver();
  if (limit != CU_LIMIT_PERSISTING_L2_CACHE_SIZE) return CUDA_ERROR_NOT_SUPPORTED;
  if (value > kMostPersistingBytes) return CUDA_ERROR_INVALID_VALUE;
  persisting_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuCtxResetPersistingL2Cache() { return CUDA_SUCCESS; }

CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  const auto lock = lock_driver();
  *free = kMemoryBytes - std::min(kMemoryBytes, allocated_bytes());
  *total = kMemoryBytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* dptr, std::size_t bytesize) {
  const auto lock = lock_driver();
  if (bytesize == 0) return CUDA_ERROR_INVALID_VALUE;
  if (capture_forbids()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (bytesize > kMemoryBytes || allocated_bytes() > kMemoryBytes - bytesize) return CUDA_ERROR_OUT_OF_MEMORY;
  *dptr = std::bit_cast<CUdeviceptr>(allocate(bytesize));
  return *dptr == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr dptr) {
  const auto lock = lock_driver();
  return release(std::bit_cast<void*>(dptr)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostRegister(void* p, std::size_t bytesize, unsigned /*Flags*/) {
  const auto lock = lock_driver();
  return bytesize != 0 && borrow(p, bytesize) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostUnregister(void* p) { return cuMemFree(std::bit_cast<CUdeviceptr>(p)); }

}  // extern "C"
}  // namespace ridgeline::emulator
