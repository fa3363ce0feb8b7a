#include "gpu/handles.hpp"

#include <bit>

#include <fmt/format.h>

#include "gpu/driver.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::gpu {
namespace {

CUdeviceptr address_of(const void* pointer) { return std::bit_cast<CUdeviceptr>(pointer); }

void require_room(std::size_t source_bytes, std::size_t buffer_bytes) {
  if (source_bytes > buffer_bytes) {
    throw Error(fmt::format("cannot copy {} bytes into a buffer of {}", source_bytes, buffer_bytes));
  }
}

}  // namespace

void synchronize(Stream stream) { check(driver_in_context().stream_synchronize(stream), "finish the stream's work"); }

bool is_capturing(Stream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver_in_context().stream_is_capturing(stream, &status), "ask whether a stream is being captured");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void copy(void* to, const void* from, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  check(driver_in_context().memcpy_async(address_of(to), address_of(from), bytes, stream), "copy memory");
}

void upload(void* device, const void* host, std::size_t bytes, Stream stream) {
  copy(device, host, bytes, stream);
  synchronize(stream);
}

void download(void* host, const void* device, std::size_t bytes, Stream stream) {
  copy(host, device, bytes, stream);
  synchronize(stream);
}

void memset(void* device, std::uint8_t value, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  check(driver_in_context().memset_async(address_of(device), value, bytes, stream), "fill memory");
}

// The deleters ignore errors: after a kernel's fault every call fails, and the fault has been reported.

OwnedStream::OwnedStream() {
  CUstream stream = nullptr;
  check(driver_in_context().stream_create(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  stream_.reset(stream);
}

void OwnedStream::Destroy::operator()(Stream stream) const { driver().stream_destroy(stream); }

DeviceBuffer::DeviceBuffer(std::size_t bytes) : bytes_(bytes) {
  if (bytes == 0) return;
  CUdeviceptr address = 0;
  if (const CUresult result = driver_in_context().mem_alloc(&address, bytes); result != CUDA_SUCCESS) {
    fail(result, fmt::format("allocate {} bytes of device memory", bytes));
  }
  data_.reset(std::bit_cast<void*>(address));
}

void DeviceBuffer::upload(std::span<const std::byte> source, Stream stream) const {
  require_room(source.size(), bytes());
  gpu::upload(data(), source.data(), source.size(), stream);
}

void DeviceBuffer::copy_from(const DeviceBuffer& source, Stream stream) const {
  require_room(source.bytes(), bytes());
  copy(data(), source.data(), source.bytes(), stream);
}

void DeviceBuffer::Free::operator()(void* data) const { driver().mem_free(address_of(data)); }

Event::Event() {
  CUevent event = nullptr;
  check(driver_in_context().event_create(&event, CU_EVENT_DEFAULT), "create an event");
  event_.reset(event);
}

void Event::record(Stream stream) const {
  check(driver_in_context().event_record(event_.get(), stream), "record an event");
}

void Event::synchronize() const { check(driver().event_synchronize(event_.get()), "finish the work before an event"); }

bool Event::done() const {
  const CUresult result = driver().event_query(event_.get());
  if (result == CUDA_ERROR_NOT_READY) return false;
  check(result, "finish the work before an event");
  return true;
}

double Event::microseconds_since(const Event& start) const {
  constexpr double kMicrosecondsPerMillisecond = 1e3;
  synchronize();
  float milliseconds = 0;
  check(driver().event_elapsed_time(&milliseconds, start.event_.get(), event_.get()), "time two events");
  return milliseconds * kMicrosecondsPerMillisecond;
}

void Event::Destroy::operator()(CUevent_st* event) const { driver().event_destroy(event); }

RelaxedCapture::RelaxedCapture() {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  check(driver_in_context().exchange_capture_mode(&mode), "relax the capture mode");
  earlier_mode_ = mode;
}

RelaxedCapture::~RelaxedCapture() {
  auto mode = static_cast<CUstreamCaptureMode>(earlier_mode_);
  driver().exchange_capture_mode(&mode);
}

RecordedGraph record_graph(Stream stream, const std::function<void()>& enqueue) {
  const Driver& api = driver_in_context();
  check(api.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "begin a graph capture");
  CUgraph recorded = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (api.stream_end_capture(stream, &recorded) == CUDA_SUCCESS) api.graph_destroy(recorded);
    throw;
  }
  check(api.stream_end_capture(stream, &recorded), "end a graph capture");
  return {recorded, [](CUgraph graph) { driver().graph_destroy(graph); }};
}

Graph Graph::capture(Stream stream, const std::function<void()>& enqueue) {
  const RecordedGraph recorded = record_graph(stream, enqueue);
  CUgraphExec executable = nullptr;
  check(driver().graph_instantiate(&executable, recorded.get(), 0), "instantiate a graph");
  return Graph(executable);
}

void Graph::replay(Stream stream) const {
  check(driver_in_context().graph_launch(graph_.get(), stream), "launch a graph");
}

void Graph::Destroy::operator()(CUgraphExec_st* graph) const { driver().graph_exec_destroy(graph); }

}  // namespace ridgeline::gpu
