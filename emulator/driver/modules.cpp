// The older interface of modules and functions, which Triton's launcher uses.
#include "emulator/driver/state.hpp"
#include "emulator/machine/heap.hpp"

namespace ridgeline::emulator {

extern "C" {

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return cuLibraryLoadData(reinterpret_cast<CUlibrary*>(module), image, nullptr, nullptr, 0, nullptr, nullptr, 0);
}

CUresult cuModuleUnload(CUmodule hmod) { return cuLibraryUnload(reinterpret_cast<CUlibrary>(hmod)); }

CUresult cuModuleGetFunction(CUfunction* hfunc, CUmodule hmod, const char* name) {
  return cuLibraryGetKernel(reinterpret_cast<CUkernel*>(hfunc), reinterpret_cast<CUlibrary>(hmod), name);
}

CUresult cuFuncGetAttribute(int* pi, CUfunction_attribute attrib, CUfunction hfunc) {
  return cuKernelGetAttribute(pi, attrib, reinterpret_cast<CUkernel>(hfunc), 0);
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
  return cuKernelSetAttribute(attrib, value, reinterpret_cast<CUkernel>(hfunc), 0);
}

CUresult cuFuncSetCacheConfig(CUfunction /*hfunc*/, CUfunc_cache /*config*/) { return CUDA_SUCCESS; }

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr ptr) {
  const auto lock = lock_driver();
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER) return CUDA_ERROR_NOT_SUPPORTED;
  if (find_allocation(ptr) == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *static_cast<CUdeviceptr*>(data) = ptr;
  return CUDA_SUCCESS;
}

}  // extern "C"
}  // namespace ridgeline::emulator
