// A stand-in for the NVIDIA driver that counts launches and runs none. Host code then shows, at any size, which kernels
// it would load on the card that IDLE_CARD_NAME and IDLE_CARD_SMS describe.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>

namespace {

int launches = 0;

CUresult succeed() { return CUDA_SUCCESS; }

template <class Value, int Given>
CUresult give(Value* value) {
  *value = Given;
  return CUDA_SUCCESS;
}

CUresult give_handle(void** handle) {
  *handle = &launches;
  return CUDA_SUCCESS;
}

CUresult give_name(char* name, int length) {
  std::snprintf(name, length, "%s", std::getenv("IDLE_CARD_NAME"));
  return CUDA_SUCCESS;
}

CUresult give_attribute(int* value, CUdevice_attribute attribute) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT       ? std::stoi(std::getenv("IDLE_CARD_SMS"))
           : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9
                                                                       : 0;
  return CUDA_SUCCESS;
}

CUresult launch() {
  ++launches;
  return CUDA_SUCCESS;
}

template <class Function>
void* erased(Function* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace

extern "C" {

[[gnu::visibility("default")]] int idle_launches() { return launches; }

[[gnu::visibility("default")]] CUresult cuDriverGetVersion(int* driverVersion) {
  return give<int, CUDA_VERSION>(driverVersion);
}

// Each function ignores the arguments after those that it names.
[[gnu::visibility("default")]] CUresult cuGetProcAddress(const char* symbol, void** pfn, int /*cudaVersion*/,
                                                         cuuint64_t /*flags*/,
                                                         CUdriverProcAddressQueryResult* /*symbolStatus*/) {
  static const std::map<std::string_view, void*> functions{{"cuDeviceGetCount", erased(give<int, 1>)},
                                                           {"cuDeviceGetName", erased(give_name)},
                                                           {"cuDeviceGetAttribute", erased(give_attribute)},
                                                           {"cuCtxGetCurrent", erased(give_handle)},
                                                           {"cuCtxGetDevice", erased(give<CUdevice, 0>)},
                                                           {"cuLibraryGetKernel", erased(give_handle)},
                                                           {"cuLaunchKernelEx", erased(launch)}};
  *pfn = functions.contains(symbol) ? functions.at(symbol) : erased(succeed);
  return CUDA_SUCCESS;
}

}  // extern "C"
