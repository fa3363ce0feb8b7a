// Owners of streams, device memory, events and graphs, all on the current device. They move and do not copy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "ridgeline/types.hpp"

struct CUevent_st;
struct CUgraph_st;
struct CUgraphExec_st;

namespace ridgeline::gpu {

/// Waits for the stream, and throws an Error if one of its kernels faulted.
void synchronize(Stream stream);

bool is_capturing(Stream stream);

/// These two are ordered in `stream`, and wait for it.
void upload(void* device, const void* host, std::size_t bytes, Stream stream);
void download(void* host, const void* device, std::size_t bytes, Stream stream);

/// These two only enqueue, so they can be captured.
void copy(void* to, const void* from, std::size_t bytes, Stream stream);
void memset(void* device, std::uint8_t value, std::size_t bytes, Stream stream);

template <class T>
std::vector<T> download(const void* device, std::size_t count, Stream stream) {
  std::vector<T> values(count);
  download(values.data(), device, count * sizeof(T), stream);
  return values;
}

/// A stream that does not synchronise with the null stream.
class OwnedStream {
 public:
  OwnedStream();
  [[nodiscard]] Stream get() const { return stream_.get(); }
  void synchronize() const { gpu::synchronize(get()); }

 private:
  struct Destroy {
    void operator()(Stream stream) const;
  };
  std::unique_ptr<CUstream_st, Destroy> stream_;
};

/// Uninitialised device memory, aligned to 256 bytes. An empty buffer has a null address.
class DeviceBuffer {
 public:
  DeviceBuffer() = default;
  explicit DeviceBuffer(std::size_t bytes);

  template <class T>
  static DeviceBuffer from(const std::vector<T>& values, Stream stream) {
    DeviceBuffer buffer(values.size() * sizeof(T));
    buffer.upload(values, stream);
    return buffer;
  }

  [[nodiscard]] void* data() const { return data_.get(); }
  template <class T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data());
  }
  [[nodiscard]] std::size_t bytes() const { return data_ ? bytes_ : 0; }

  /// Writes the start of the buffer. Throws if the source is larger than the buffer.
  void upload(std::span<const std::byte> source, Stream stream) const;
  template <class T>
  void upload(const std::vector<T>& values, Stream stream) const {
    upload(std::as_bytes(std::span(values)), stream);
  }
  void copy_from(const DeviceBuffer& source, Stream stream) const;

  template <class T>
  [[nodiscard]] std::vector<T> download(Stream stream) const {
    return gpu::download<T>(data(), bytes() / sizeof(T), stream);
  }
  void memset(std::uint8_t value, Stream stream) const { gpu::memset(data(), value, bytes(), stream); }

 private:
  struct Free {
    void operator()(void* data) const;
  };
  std::unique_ptr<void, Free> data_;
  std::size_t bytes_ = 0;
};

class Event {
 public:
  Event();
  void record(Stream stream) const;
  void synchronize() const;
  /// Whether the work before the last `record` has finished. Never waits.
  [[nodiscard]] bool done() const;
  /// Waits for this event.
  [[nodiscard]] double microseconds_since(const Event& start) const;

 private:
  struct Destroy {
    void operator()(CUevent_st* event) const;
  };
  std::unique_ptr<CUevent_st, Destroy> event_;
};

/// While it lives, this thread may load, allocate and copy during a graph capture.
class RelaxedCapture {
 public:
  RelaxedCapture();
  ~RelaxedCapture();
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  unsigned earlier_mode_;
};

using RecordedGraph = std::unique_ptr<CUgraph_st, void (*)(CUgraph_st*)>;

/// Records what `enqueue` puts on `stream`, which is not the null stream. If `enqueue` throws, the capture ends.
RecordedGraph record_graph(Stream stream, const std::function<void()>& enqueue);

class Graph {
 public:
  /// `record_graph`, made ready to run.
  static Graph capture(Stream stream, const std::function<void()>& enqueue);
  void replay(Stream stream) const;

 private:
  struct Destroy {
    void operator()(CUgraphExec_st* graph) const;
  };
  explicit Graph(CUgraphExec_st* graph) : graph_(graph) {}
  std::unique_ptr<CUgraphExec_st, Destroy> graph_;
};

}  // namespace ridgeline::gpu
