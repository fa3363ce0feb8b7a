// Tensor maps in device memory, for kernels that take their addresses.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "gpu/handles.hpp"
#include "gpu/tensor_map.hpp"

namespace ridgeline::spec {

/// Each map is written once and never replaced. A graph may still hold its address, and a kernel that does not expect
/// a map to change lacks the fence for it.
class MapStore {
 public:
  /// Thread-safe, and safe during graph capture. It waits only for the copy of a new map. Throws an Error past the
  /// limit.
  const void* address_of(const gpu::TensorMap& map);

 private:
  std::mutex mutex_;
  std::map<decltype(gpu::TensorMap::opaque), const void*> addresses_;
  std::vector<gpu::DeviceBuffer> chunks_;
  std::optional<gpu::OwnedStream> stream_;
};

}  // namespace ridgeline::spec
