#include "ops/gemm/rows.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>

#include "runtime/loading.hpp"

namespace ridgeline::ops::gemm {
namespace {

compile::Variant variant_of(std::string_view kernel) {
  const bool is_prologue = kernel.starts_with("quantise") || kernel.starts_with("normalise");
  return {is_prologue ? "gemm/prologue.cuh" : "gemm/rows.cuh", fmt::format("ridgeline::matmul::{}", kernel)};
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

void enqueue_with(gpu::Kernel kernel, const Pass& pass, Stream stream) {
  std::visit([&](const auto& own) { gpu::launch(kernel, pass.shape, stream, own); }, pass.params);
}

}  // namespace

plan::Launch Pass::launch() const { return {variant_of(kernel), shape}; }

void Pass::enqueue(Stream stream) const {
  const auto load = [&](const arch::Card& /*card*/) { return plan::load(variant_of(kernel)); };
  enqueue_with(runtime::once_per_device(kernel, load), *this, stream);
}

PreparedPasses::PreparedPasses(const plan::Prepared& prepared, std::size_t first) {
  for (std::size_t index = first; index < prepared.kernels.size(); ++index)
    kernels_.emplace_back(prepared.plan.launches[index].variant.kernel, prepared.kernels[index]);
}

void PreparedPasses::enqueue(std::size_t index, const Pass& pass, Stream stream) const {
  if (index >= kernels_.size() || !kernels_[index].first.ends_with(pass.kernel)) return pass.enqueue(stream);
  enqueue_with(kernels_[index].second, pass, stream);
}

compile::Variant restage_variant(int element_bytes) { return variant_of(restage_kernel(element_bytes)); }

Pass restage_pass(const Rows& from, std::int32_t width, const std::int32_t* order, void* to) {
  Pass pass{restage_kernel(from.element_bytes), shape_for(from.count, from.padded_bytes() / device::kChunkBytes),
            params_for(from, width, to, from.staged_bytes() / from.element_bytes)};
  std::get<device::RowPass>(pass.params).order = order;
  return pass;
}

Pass count_pass(const Rows& from, std::int32_t width, void* counts) {
  return {"count_bits", shape_for(from.count, device::kWarp), params_for(from, width, counts, 1)};
}

Pass scales_pass(const Scales& scales, std::int32_t rows, std::int32_t blocks, void* to) {
  return {"transpose_scales", shape_for(blocks, rows),
          device::RowPass{scales.data, scales.k_stride, to, rows, blocks, rows, nullptr, scales.row_stride}};
}

Pass pack_pass(const PackBits& call) {
  return {pack_kernel(call.type), shape_for(call.rows, bits_of(call).width),
          params_for(values_of(call), call.k, call.bits.data, call.bits.stride)};
}

device::Prologue prologue_from(const Rows& from) {
  device::Prologue prologue{};
  prologue.from = static_cast<const device::u16*>(from.data);
  prologue.from_stride = from.stride_bytes() / from.element_bytes;
  prologue.rows = static_cast<std::int32_t>(from.count);
  prologue.k = static_cast<std::int32_t>(from.width);
  prologue.row_blocks = sm90::Divisor::of(sm90::ceil_div(prologue.k, device::kScaleBlock));
  return prologue;
}

Pass prologue_pass(const device::Prologue& prologue, DataType dtype) {
  const auto size = [](std::int64_t value) { return static_cast<std::uint32_t>(value); };
  const bool bf16 = dtype == DataType::bf16;
  if (prologue.norm.weight != nullptr) {
    const auto threads =
        sm90::round_up<std::int64_t>(sm90::ceil_div(prologue.k / device::kChunkValues, 2), device::kWarp);
    return {bf16 ? "normalise<true>" : "normalise<false>",
            {.grid = {size(prologue.rows)},
             .block = {size(std::min<std::int64_t>(threads, device::kMaxNormThreads))},
             .shared_bytes = 2 * std::size_t{size(prologue.k)},
             .dependent_launch = true},
            prologue};
  }
  // A small pass is quickest with the shortest code, and a large one with many loads in flight.
  constexpr std::int64_t kMostChunksOfOneTurn = 1 << 18;
  constexpr std::array<std::array<std::string_view, 2>, 2> kKernels{
      {{"quantise<false, 1>", "quantise<true, 1>"}, {"quantise<false, 4>", "quantise<true, 4>"}}};
  static_assert(device::kQuantisedAtOnce == 4);
  const std::int64_t chunks = std::int64_t{prologue.rows} * prologue.row_blocks.value * device::kBlockLanes;
  const bool is_large = chunks > kMostChunksOfOneTurn;
  const int each = device::kRowThreads * (is_large ? device::kQuantisedAtOnce : 1);
  return {kKernels.at(is_large ? 1 : 0).at(bf16 ? 1 : 0),
          {.grid = {size(sm90::ceil_div<std::int64_t>(chunks, each))},
           .block = {device::kRowThreads},
           .dependent_launch = true},
          prologue};
}

std::vector<compile::Variant> prologue_variants() {
  return {variant_of("quantise<true, 1>"), variant_of("quantise<true, 4>"), variant_of("normalise<true>"),
          variant_of("transpose_scales")};
}

}  // namespace ridgeline::ops::gemm
