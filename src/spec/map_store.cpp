#include "spec/map_store.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "ridgeline/error.hpp"

namespace ridgeline::spec {

const void* MapStore::address_of(const gpu::TensorMap& map) {
  constexpr std::size_t kMapsPerChunk = 1024;
  constexpr std::size_t kMaxMaps = std::size_t{1} << 20U;
  const std::scoped_lock lock(mutex_);
  if (const auto known = addresses_.find(map.opaque); known != addresses_.end()) return known->second;
  const std::size_t count = addresses_.size();
  if (count == kMaxMaps) {
    throw Error(fmt::format("more than the limit of {} maps were passed by address; use the same buffers again",
                            base::grouped(kMaxMaps)));
  }
  const gpu::RelaxedCapture relaxed;
  if (!stream_) stream_.emplace();
  if (count == chunks_.size() * kMapsPerChunk) chunks_.emplace_back(kMapsPerChunk * sizeof map);
  gpu::TensorMap* const address = chunks_.back().as<gpu::TensorMap>() + count % kMapsPerChunk;
  gpu::upload(address, &map, sizeof map, stream_->get());
  return addresses_[map.opaque] = address;
}

}  // namespace ridgeline::spec
