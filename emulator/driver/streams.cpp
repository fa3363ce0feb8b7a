// Streams, events, graphs, and the copies that go into them.
#include <chrono>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "emulator/driver/state.hpp"
#include "emulator/machine/heap.hpp"

namespace ridgeline::emulator {
namespace {

struct GraphNode {
  Work work;
  CUDA_KERNEL_NODE_PARAMS kernel;  ///< zeros for other work
};
using Graph = std::vector<GraphNode>;

struct Event {
  std::chrono::steady_clock::time_point time;
  std::shared_ptr<Graph> capture;  ///< that of the stream that recorded it
};

struct Stream {
  std::shared_ptr<Graph> capture;  ///< A stream that has waited for a captured event shares it.
  bool capture_is_relaxed = false;
  u64 last_launch = 0;
  CUaccessPolicyWindow window{};
};

CUresult pending_fault = CUDA_SUCCESS;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
thread_local int strict_captures = 0;

std::map<CUstream, Stream>& streams() {
  static auto& all = *new std::map<CUstream, Stream>;
  return all;
}

CUresult take_fault() { return std::exchange(pending_fault, CUDA_SUCCESS); }

// An address outside every allocation is the host's.
bool fits(CUdeviceptr address, std::size_t bytes) {
  const Allocation* const allocation = find_allocation(address);
  return allocation == nullptr || allocation->holds(address, bytes);
}

}  // namespace

CUresult enqueue(CUstream stream, Work work, const CUDA_KERNEL_NODE_PARAMS& kernel) {
  Stream& state = streams()[stream];
  if (state.capture) {
    state.capture->push_back({std::move(work), kernel});
  } else if (pending_fault == CUDA_SUCCESS) {
    try {
      state.last_launch = work(state.last_launch);
    } catch (const Fault& fault) {
      pending_fault = report(fault, CUDA_ERROR_LAUNCH_FAILED);
    }
  }
  return CUDA_SUCCESS;
}

bool capture_forbids() { return strict_captures > 0 && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED; }

extern "C" {

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, std::size_t ByteCount, CUstream hStream) {
  const auto lock = lock_driver();
  if (!fits(dst, ByteCount) || !fits(src, ByteCount)) return CUDA_ERROR_INVALID_VALUE;
  return enqueue(hStream, [=](u64) {
    std::memmove(std::bit_cast<void*>(dst), std::bit_cast<void*>(src), ByteCount);
    return 0;
  });
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, std::size_t N, CUstream hStream) {
  const auto lock = lock_driver();
  if (find_allocation(dstDevice) == nullptr || !fits(dstDevice, N)) return CUDA_ERROR_INVALID_VALUE;
  return enqueue(hStream, [=](u64) {
    std::memset(std::bit_cast<void*>(dstDevice), uc, N);
    return 0;
  });
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void* userData) {
  const auto lock = lock_driver();
  return enqueue(hStream, [=](u64) {
    fn(userData);
    return 0;
  });
}

CUresult cuStreamCreate(CUstream* phStream, unsigned /*Flags*/) {
  const auto lock = lock_driver();
  static std::uintptr_t last_handle = 0x100;
  *phStream = std::bit_cast<CUstream>(++last_handle);
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream hStream) {
  const auto lock = lock_driver();
  streams().erase(hStream);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream hStream) {
  const auto lock = lock_driver();
  if (streams()[hStream].capture) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  streams()[hStream].last_launch = 0;
  return take_fault();
}

CUresult cuCtxSynchronize() {
  const auto lock = lock_driver();
  for (auto& [handle, stream] : streams()) {
    if (stream.capture) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    stream.last_launch = 0;
  }
  return take_fault();
}

CUresult cuStreamGetAttribute(CUstream hStream, CUstreamAttrID attr, CUstreamAttrValue* value_out) {
  const auto lock = lock_driver();
  value_out->accessPolicyWindow = streams()[hStream].window;
  return attr == CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuStreamSetAttribute(CUstream hStream, CUstreamAttrID attr, const CUstreamAttrValue* value) {
  const auto lock = lock_driver();
  if (attr != CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW) return CUDA_ERROR_NOT_SUPPORTED;
  const CUaccessPolicyWindow& window = value->accessPolicyWindow;
  int most_bytes = 0;
  cuDeviceGetAttribute(&most_bytes, CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE, 0);
  if (std::cmp_greater(window.num_bytes, most_bytes) || !(window.hitRatio >= 0 && window.hitRatio <= 1) ||
      window.missProp == CU_ACCESS_PROPERTY_PERSISTING) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  streams()[hStream].window = window;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
  const auto lock = lock_driver();
  if (hStream == nullptr || hStream == CU_STREAM_LEGACY) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  Stream& stream = streams()[hStream];
  if (stream.capture) return CUDA_ERROR_ILLEGAL_STATE;
  stream.capture = std::make_shared<Graph>();
  stream.capture_is_relaxed = mode == CU_STREAM_CAPTURE_MODE_RELAXED;
  strict_captures += stream.capture_is_relaxed ? 0 : 1;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph* phGraph) {
  const auto lock = lock_driver();
  Stream& stream = streams()[hStream];
  if (!stream.capture) return CUDA_ERROR_ILLEGAL_STATE;
  strict_captures -= stream.capture_is_relaxed ? 0 : 1;
  const std::shared_ptr<Graph> capture = stream.capture;
  for (auto& [handle, each] : streams()) {
    if (each.capture == capture) each.capture.reset();
  }
  *phGraph = reinterpret_cast<CUgraph>(new Graph(*capture));
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus* captureStatus) {
  const auto lock = lock_driver();
  *captureStatus = streams()[hStream].capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* phGraphExec, CUgraph hGraph, unsigned long long /*flags*/) {
  *phGraphExec = reinterpret_cast<CUgraphExec>(new Graph(*reinterpret_cast<Graph*>(hGraph)));
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
  const auto lock = lock_driver();
  streams()[hStream].last_launch = 0;
  for (const auto& [work, kernel] : *reinterpret_cast<Graph*>(hGraphExec)) enqueue(hStream, work, kernel);
  return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph hGraph, CUgraphNode* nodes, std::size_t* numNodes) {
  Graph& graph = *reinterpret_cast<Graph*>(hGraph);
  *numNodes = nodes == nullptr ? graph.size() : std::min(*numNodes, graph.size());
  for (std::size_t index = 0; nodes != nullptr && index < *numNodes; ++index)
    nodes[index] = reinterpret_cast<CUgraphNode>(&graph[index]);
  return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode hNode, CUgraphNodeType* type) {
  const bool is_kernel = reinterpret_cast<GraphNode*>(hNode)->kernel.func != nullptr;
  *type = is_kernel ? CU_GRAPH_NODE_TYPE_KERNEL : CU_GRAPH_NODE_TYPE_HOST;
  return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode hNode, CUDA_KERNEL_NODE_PARAMS* nodeParams) {
  *nodeParams = reinterpret_cast<GraphNode*>(hNode)->kernel;
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph) {
  delete reinterpret_cast<Graph*>(hGraph);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) { return cuGraphDestroy(reinterpret_cast<CUgraph>(hGraphExec)); }

CUresult cuEventCreate(CUevent* phEvent, unsigned /*Flags*/) {
  *phEvent = reinterpret_cast<CUevent>(new Event);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent) {
  delete reinterpret_cast<Event*>(hEvent);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
  const auto lock = lock_driver();
  Event& event = *reinterpret_cast<Event*>(hEvent);
  event.capture = streams()[hStream].capture;
  if (!event.capture) event.time = std::chrono::steady_clock::now();
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned /*Flags*/) {
  const auto lock = lock_driver();
  if (const auto& capture = reinterpret_cast<Event*>(hEvent)->capture) streams()[hStream].capture = capture;
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent /*hEvent*/) {
  const auto lock = lock_driver();
  return take_fault();
}

CUresult cuEventSynchronize(CUevent hEvent) { return cuEventQuery(hEvent); }

CUresult cuEventElapsedTime(float* pMilliseconds, CUevent hStart, CUevent hEnd) {
  static std::once_flag warned;
  std::call_once(warned,
                 [] { std::fputs("emulator: these times are the CPU's, and say nothing about a GPU\n", stderr); });
  const auto elapsed = reinterpret_cast<Event*>(hEnd)->time - reinterpret_cast<Event*>(hStart)->time;
  *pMilliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
  return CUDA_SUCCESS;
}

}  // extern "C"
}  // namespace ridgeline::emulator
