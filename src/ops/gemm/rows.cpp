#include "ops/gemm/rows.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <string_view>

#include "runtime/loading.hpp"

namespace ridgeline::ops::gemm {
namespace {

compile::Variant variant_of(std::string_view kernel) {
  return {"gemm/rows.cuh", fmt::format("ridgeline::matmul::{}", kernel)};
}

std::string_view restage_kernel(int element_bytes) {
  return element_bytes == 1 ? "restage<unsigned char>" : "restage<unsigned short>";
}

/// Each has the bits of its type's largest value.
std::string_view pack_kernel(DataType type) {
  if (type == DataType::bf16) return "pack_bits<unsigned short, 0x7f80>";
  if (type == DataType::fp16) return "pack_bits<unsigned short, 0x7c00>";
  if (type == DataType::fp32) return "pack_bits<unsigned, 0x7f800000>";
  return type == DataType::int8 ? "pack_bits<unsigned char, 0x7f>" : "pack_bits<unsigned char, 0xff>";
}

// A block is as wide as a row's items, and takes as many rows as that leaves room for. The kernels loop over the rest.
gpu::LaunchShape shape_for(std::int64_t rows, std::int64_t items) {
  constexpr std::int64_t kMaxBlocks = 65535;
  const auto width = std::bit_ceil(static_cast<std::uint32_t>(std::min<std::int64_t>(items, device::kRowThreads)));
  const std::uint32_t height = device::kRowThreads / width;
  const auto blocks = [&](std::int64_t count, std::int64_t each) {
    return static_cast<std::uint32_t>(std::min(sm90::ceil_div(count, each), kMaxBlocks));
  };
  return {.grid = {blocks(items, width), blocks(rows, height)}, .block = {width, height}, .dependent_launch = true};
}

device::RowPass params_for(const Rows& from, std::int32_t width, void* to, std::int64_t to_stride) {
  return {from.data, from.stride, to, to_stride, static_cast<std::int32_t>(from.count), width, nullptr};
}

}  // namespace

plan::Launch Pass::launch() const { return {variant_of(kernel), shape}; }

void Pass::enqueue(Stream stream) const {
  const auto load = [&](const arch::Card& /*card*/) { return plan::load(variant_of(kernel)); };
  gpu::launch(runtime::once_per_device(kernel, load), shape, stream, params);
}

compile::Variant restage_variant(int element_bytes) { return variant_of(restage_kernel(element_bytes)); }

Pass restage_pass(const Rows& from, std::int32_t width, const std::int32_t* order, void* to) {
  Pass pass{restage_kernel(from.element_bytes), shape_for(from.count, from.padded_bytes() / device::kChunkBytes),
            params_for(from, width, to, from.staged_bytes() / from.element_bytes)};
  pass.params.order = order;
  return pass;
}

Pass count_pass(const Rows& from, std::int32_t width, void* counts) {
  return {"count_bits", shape_for(from.count, device::kWarp), params_for(from, width, counts, 1)};
}

Pass pack_pass(const PackBits& call) {
  return {pack_kernel(call.type), shape_for(call.rows, bits_of(call).width),
          params_for(values_of(call), call.k, call.bits.data, call.bits.stride)};
}

}  // namespace ridgeline::ops::gemm
