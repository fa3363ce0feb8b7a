#include "spec/toml_maps.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "gpu/tensor_map.hpp"

namespace ridgeline::spec {
namespace {

std::vector<std::int64_t> whole_numbers(const Node& node, const Scope& problem) {
  std::vector<std::int64_t> all;
  for (const Node& item : node.items()) all.push_back(item.expression(problem).integer());
  return all;
}

void read_view(const Node& node, const Scope& problem, const plan::Buffer& buffer, TensorMap& map) {
  constexpr std::int64_t kMaxExtent = std::int64_t{1} << 32U;
  const Node* const shape = node.find("shape");
  map.shape = shape != nullptr ? whole_numbers(*shape, problem) : buffer.shape;
  if (map.box.empty() || map.box.size() != map.shape.size() || map.box.size() > gpu::kMaxTensorRank) {
    node.fail(fmt::format("the box has {} extents and {} has {}; they must agree, and be 1 to {}", map.box.size(),
                          shape != nullptr ? "the shape" : buffer.name, map.shape.size(), gpu::kMaxTensorRank));
  }
  if (std::ranges::min(map.shape) < 1 || std::ranges::max(map.shape) > kMaxExtent)
    node.fail(fmt::format("the shape is [{}]; TMA allows extents of 1 to 2**32", fmt::join(map.shape, ", ")));

  if (const Node* const strides = node.find("strides")) {
    map.strides = whole_numbers(*strides, problem);
    if (map.strides.size() != map.shape.size() || map.strides.back() != 1 || std::ranges::min(map.strides) < 0)
      strides->fail("give one stride for each extent, in elements: none negative, and the last 1");
    return;
  }
  // No stride of a view that fits is larger, and the cap keeps the products of one that does not from overflowing.
  const auto cap = static_cast<double>(plan::element_count(buffer));
  map.strides.assign(map.shape.size(), 1);
  for (std::size_t axis = map.shape.size() - 1; axis > 0; --axis) {
    const double packed = static_cast<double>(map.strides[axis]) * static_cast<double>(map.shape[axis]);
    map.strides[axis - 1] = static_cast<std::int64_t>(std::min(packed, cap));
  }
}

void check_view(const Node& node, const plan::Buffer& buffer, const TensorMap& map) {
  constexpr std::size_t kRowAlignment = 16;
  double last = 0;
  for (std::size_t axis = 0; axis < map.shape.size(); ++axis) {
    last += static_cast<double>(map.shape[axis] - 1) * static_cast<double>(map.strides[axis]);
  }
  if (last >= static_cast<double>(plan::element_count(buffer))) {
    node.fail(fmt::format("the map reaches past the {} elements of {}", plan::element_count(buffer), buffer.name));
  }
  for (std::size_t axis = map.shape.size() - 1; axis-- > 0;) {
    const std::size_t bytes = static_cast<std::size_t>(map.strides[axis]) * base::bytes_of(buffer.type);
    if (bytes % kRowAlignment != 0)
      node.fail(fmt::format("a row of {} has {} bytes; TMA needs a multiple of {}", buffer.name, bytes, kRowAlignment));
  }
}

}  // namespace

TensorMap read_toml_map(const Node& node, const Scope& problem, const Spec& spec) {
  node.allow_keys({"buffer", "box", "swizzle", "shape", "strides"});
  const std::size_t array = node.at("buffer").choice(spec.array_names());
  const Node* const swizzle = node.find("swizzle");
  TensorMap map{array, {}, swizzle != nullptr ? swizzle->expression(spec.scope) : Expression("0", node.place, {})};
  for (const Node& side : node.at("box").items()) map.box.push_back(side.expression(spec.scope));
  read_view(node, problem, spec.arrays[array].buffer, map);
  check_view(node, spec.arrays[array].buffer, map);
  return map;
}

}  // namespace ridgeline::spec
