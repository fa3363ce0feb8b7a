#include "ops/mla/call_checks.hpp"

#include <fmt/format.h>

#include <cmath>

#include "ops/mla/cache_layouts.hpp"

namespace ridgeline::ops::mla {
namespace {

constexpr std::int64_t kCacheStrideLimit = std::uint64_t{1} << 40U;
constexpr int kVectorAlignment = 16;

}  // namespace

template <class Element>
CallChecks::Dimensions CallChecks::dimensions(const QueryTensor<Element>& tensor, RowExtents extents) {
  return {{{"request_stride", extents.requests, tensor.request_stride},
           {"token_stride", extents.tokens, tensor.token_stride},
           {"head_stride", extents.heads, tensor.head_stride}}};
}

void CallChecks::vectors(std::string_view name, const void* data, const Dimensions& dimensions,
                         int element_bytes) const {
  present(name, data, kVectorAlignment);
  for (const auto& [stride_name, extent, stride] : dimensions) {
    if (extent > 1 && static_cast<std::uint64_t>(stride) * element_bytes % kVectorAlignment != 0) {
      refuse("{}.{} is {}; it must be a multiple of {} elements (16 bytes). Pad the rows, or make {} contiguous.", name,
             stride_name, stride, kVectorAlignment / element_bytes, name);
    }
  }
}

// Catches a stride left unset, with which rows would overwrite each other.
void CallChecks::apart(std::string_view name, const Dimensions& dimensions, std::int64_t width) const {
  for (const auto& [stride_name, extent, stride] : dimensions) {
    if (extent > 1 && stride < width && stride > -width) {
      refuse("{}.{} is {}; it must be at least {}, or rows overlap. Give each row its own memory.", name, stride_name,
             stride, width);
    }
  }
}

void CallChecks::softmax_scale(std::optional<float> scale) const {
  if (scale && !std::isfinite(*scale)) {
    refuse("softmax_scale is {}; it must be finite. Pass the model's.", *scale);
  }
}

void CallChecks::has_softmax_scale(std::optional<float> scale) const {
  if (scale) return;
  refuse(
      "softmax_scale is missing, and no shape tells it. Pass the model's: (qk_nope_head_dim + qk_rope_head_dim)^-0.5, "
      "times YaRN's factor if it has one.");
}

void CallChecks::query(std::string_view name, const QueryTensor<const void>& tensor, RowExtents extents,
                       DataType dtype) const {
  vectors(name, tensor.data, dimensions(tensor, extents), q_element_bytes(dtype));
}

void CallChecks::output(const QueryTensor<void>& out, RowExtents extents, int latent) const {
  vectors("out", out.data, dimensions(out, extents), sizeof(std::uint16_t));
  apart("out", dimensions(out, extents), latent);
}

void CallChecks::statistic(std::string_view name, const QueryTensor<float>& tensor, RowExtents extents) const {
  if (tensor.data == nullptr) return;
  aligned(name, tensor.data, sizeof(float));
  apart(name, dimensions(tensor, extents), 1);
}

void CallChecks::pool(std::string_view name, const PagedCache& cache, std::int64_t kv_heads) const {
  const int element_bytes = cache_element_bytes(cache.layout);
  const Dimensions dimensions = {{{"page_stride", cache.pages, cache.page_stride},
                                  {"token_stride", cache.page_size, row_stride(cache)},
                                  {"head_stride", kv_heads, cache.head_stride}}};
  vectors(name, cache.data, dimensions, element_bytes);
  const std::int64_t limit = kCacheStrideLimit / element_bytes;
  for (const auto& [stride_name, extent, stride] : dimensions) {
    if (extent > 1 && (stride < 0 || stride >= limit)) {
      refuse("{}.{} is {}; it must be from 0 to below 2^40 bytes. Make the cache contiguous.", name, stride_name,
             stride);
    }
  }
}

void CallChecks::workspace(Workspace workspace, std::size_t needed) const {
  if (workspace.data == nullptr || workspace.bytes < needed) {
    refuse("workspace has {} bytes, and this call needs {}. Ask {}_workspace_bytes.",
           workspace.data == nullptr ? 0 : workspace.bytes, needed, call_);
  }
  if (reinterpret_cast<std::uintptr_t>(workspace.data) % kVectorAlignment != 0) {
    refuse("workspace is at {}, which is not a multiple of 16 bytes.", workspace.data);
  }
}

}  // namespace ridgeline::ops::mla
