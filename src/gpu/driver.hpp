// The CUDA driver, loaded at run time so that Ridgeline starts on a machine without one.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <string_view>

// The member, the driver's name for it, and the CUDA version whose signature and behaviour we ask for.
#define RIDGELINE_DRIVER_FUNCTIONS(X)                                     \
  X(init, cuInit, 2000)                                                   \
  X(get_error_name, cuGetErrorName, 6000)                                 \
  X(get_error_string, cuGetErrorString, 6000)                             \
  X(device_get, cuDeviceGet, 2000)                                        \
  X(device_get_count, cuDeviceGetCount, 2000)                             \
  X(device_get_name, cuDeviceGetName, 2000)                               \
  X(device_get_attribute, cuDeviceGetAttribute, 2000)                     \
  X(device_get_pci_bus_id, cuDeviceGetPCIBusId, 4010)                     \
  X(device_total_mem, cuDeviceTotalMem, 3020)                             \
  X(primary_ctx_retain, cuDevicePrimaryCtxRetain, 7000)                   \
  X(ctx_get_current, cuCtxGetCurrent, 4000)                               \
  X(ctx_set_current, cuCtxSetCurrent, 4000)                               \
  X(ctx_get_device, cuCtxGetDevice, 2000)                                 \
  X(ctx_synchronize, cuCtxSynchronize, 2000)                              \
  X(ctx_get_limit, cuCtxGetLimit, 3010)                                   \
  X(ctx_set_limit, cuCtxSetLimit, 3010)                                   \
  X(ctx_reset_persisting_l2, cuCtxResetPersistingL2Cache, 11000)          \
  X(mem_get_info, cuMemGetInfo, 3020)                                     \
  X(mem_alloc, cuMemAlloc, 3020)                                          \
  X(mem_free, cuMemFree, 3020)                                            \
  X(memcpy_async, cuMemcpyAsync, 4000)                                    \
  X(memset_async, cuMemsetD8Async, 3020)                                  \
  X(stream_create, cuStreamCreate, 2000)                                  \
  X(stream_destroy, cuStreamDestroy, 4000)                                \
  X(stream_synchronize, cuStreamSynchronize, 2000)                        \
  X(stream_get_attribute, cuStreamGetAttribute, 11000)                    \
  X(stream_set_attribute, cuStreamSetAttribute, 11000)                    \
  X(stream_begin_capture, cuStreamBeginCapture, 10010)                    \
  X(stream_end_capture, cuStreamEndCapture, 10000)                        \
  X(stream_is_capturing, cuStreamIsCapturing, 10000)                      \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 10010)      \
  X(event_create, cuEventCreate, 2000)                                    \
  X(event_destroy, cuEventDestroy, 4000)                                  \
  X(event_record, cuEventRecord, 2000)                                    \
  X(event_query, cuEventQuery, 2000)                                      \
  X(event_synchronize, cuEventSynchronize, 2000)                          \
  X(event_elapsed_time, cuEventElapsedTime, 2000)                         \
  X(graph_instantiate, cuGraphInstantiateWithFlags, 11040)                \
  X(graph_launch, cuGraphLaunch, 10000)                                   \
  X(graph_destroy, cuGraphDestroy, 10000)                                 \
  X(graph_exec_destroy, cuGraphExecDestroy, 10000)                        \
  X(graph_get_nodes, cuGraphGetNodes, 10000)                              \
  X(graph_node_get_type, cuGraphNodeGetType, 10000)                       \
  X(kernel_node_get_params, cuGraphKernelNodeGetParams, 12000)            \
  X(function_get_name, cuFuncGetName, 12030)                              \
  X(function_get_attribute, cuFuncGetAttribute, 2020)                     \
  X(library_load_data, cuLibraryLoadData, 12000)                          \
  X(library_unload, cuLibraryUnload, 12000)                               \
  X(library_get_kernel, cuLibraryGetKernel, 12000)                        \
  X(library_get_global, cuLibraryGetGlobal, 12000)                        \
  X(kernel_get_function, cuKernelGetFunction, 12000)                      \
  X(kernel_get_attribute, cuKernelGetAttribute, 12000)                    \
  X(kernel_set_attribute, cuKernelSetAttribute, 12000)                    \
  X(kernel_get_param_info, cuKernelGetParamInfo, 12040)                   \
  X(launch_kernel, cuLaunchKernelEx, 11060)                               \
  X(max_active_clusters, cuOccupancyMaxActiveClusters, 11070)             \
  X(max_active_blocks, cuOccupancyMaxActiveBlocksPerMultiprocessor, 6050) \
  X(tensor_map_encode_tiled, cuTensorMapEncodeTiled, 12000)

namespace ridgeline::gpu {

struct Driver {
#define RIDGELINE_DECLARE(member, name, version) PFN_##name##_v##version member = nullptr;
  RIDGELINE_DRIVER_FUNCTIONS(RIDGELINE_DECLARE)
#undef RIDGELINE_DECLARE
  int version = 0;
};

/// The initialised driver. Throws a NoDeviceError with the reason if there is none.
const Driver& driver();

/// `driver`, once this thread has a context: device 0's primary one if it had none.
const Driver& driver_in_context();

[[noreturn]] void fail(CUresult result, std::string_view action);

/// Throws an Error such as "cannot create a stream: out of memory (CUDA_ERROR_OUT_OF_MEMORY)".
inline void check(CUresult result, std::string_view action) {
  if (result != CUDA_SUCCESS) fail(result, action);
}

}  // namespace ridgeline::gpu
