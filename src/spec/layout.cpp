#include "spec/layout.hpp"

#include <cuda.h>

#include <algorithm>

namespace ridgeline::spec {

Layout layout_of(const Argument& argument) {
  if (const auto* const scalar = std::get_if<Scalar>(&argument)) {
    const std::size_t bytes = base::bytes_of(scalar->type);
    return {bytes, bytes};
  }
  if (const auto* const map = std::get_if<TensorMap>(&argument); map != nullptr && !map->is_by_address)
    return {sizeof(CUtensorMap), alignof(CUtensorMap)};
  const auto* const record = std::get_if<Struct>(&argument);
  if (record == nullptr) return {sizeof(void*), alignof(void*)};

  Layout layout;
  const auto pad_to = [&](std::size_t unit) { layout.bytes = (layout.bytes + unit - 1) / unit * unit; };
  for (const Argument& field : record->fields) {
    const Layout inner = layout_of(field);
    pad_to(inner.alignment);
    layout.offsets.push_back(layout.bytes);
    layout.bytes += inner.bytes;
    layout.alignment = std::max(layout.alignment, inner.alignment);
  }
  pad_to(layout.alignment);
  return layout;
}

}  // namespace ridgeline::spec
