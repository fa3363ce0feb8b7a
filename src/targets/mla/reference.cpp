#include "targets/mla/reference.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "gpu/kernel.hpp"
#include "ops/mla/cache_layouts.hpp"
#include "ops/mla/decode.hpp"
#include "plan/plan.hpp"

namespace ridgeline::targets::mla {

using namespace ops::mla;  // NOLINT(google-build-using-namespace): the target is made of the op's parts

namespace {

namespace reference = ridgeline::mla::reference;
using reference::Format;

constexpr std::int64_t kSparePages = 2;

compile::Variant attend_variant() { return {"mla/reference.cuh", "ridgeline::mla::reference::attend"}; }
compile::Variant fill_variant() { return {"mla/reference.cuh", "ridgeline::mla::reference::fill"}; }

std::int64_t pages_of(std::int32_t length, int page_size) { return (std::int64_t{length} + page_size - 1) / page_size; }

Format q_format(DataType dtype) {
  if (dtype == DataType::e4m3) {
    return Format::e4m3;
  }
  return dtype == DataType::bf16 ? Format::bf16 : Format::fp16;
}

Format cache_format(const MlaDecode& call) {
  if (call.cache.layout == CacheLayout::plain) {
    return q_format(call.dtype);
  }
  return call.cache.layout == CacheLayout::fp8 ? Format::e4m3 : Format::deepseek_v32;
}

/// The generator writes what a call only reads.
std::uint8_t* writable(const void* data) { return static_cast<std::uint8_t*>(const_cast<void*>(data)); }

reference::Vectors query_vectors(const MlaDecode& call, const QueryTensor<const void>& q, int first_column) {
  const std::int64_t bytes = q_element_bytes(call.dtype);
  return {.data = q.data == nullptr ? nullptr : writable(q.data) + first_column * bytes,
          .outer_bytes = call.q_starts == nullptr ? q.request_stride * bytes : 0,
          .token_bytes = q.token_stride * bytes,
          .head_bytes = q.head_stride * bytes};
}

reference::Vectors cache_vectors(const PagedCache& cache) {
  const std::int64_t bytes = cache_element_bytes(cache.layout);
  return {writable(cache.data), cache.page_stride * bytes, cache.token_stride * bytes, cache.head_stride * bytes};
}

}  // namespace

std::int64_t pool_pages(std::span<const std::int32_t> lengths, int page_size) {
  std::int64_t pages = kSparePages;
  for (const std::int32_t length : lengths) {
    pages += pages_of(length, page_size);
  }
  return pages;
}

std::vector<std::int32_t> shuffled_table(std::span<const std::int32_t> lengths, int page_size, std::int64_t width,
                                         std::uint64_t seed) {
  constexpr std::array<std::int32_t, 2> kUnused = {-1, 2147480000};
  std::vector<std::int32_t> pages(pool_pages(lengths, page_size) - kSparePages);
  std::iota(pages.begin(), pages.end(), 1);
  std::ranges::shuffle(pages, std::mt19937_64(seed));
  std::vector<std::int32_t> table;
  table.reserve(lengths.size() * width);
  auto next = pages.begin();
  for (const std::int32_t length : lengths) {
    const std::int64_t used = pages_of(length, page_size);
    for (std::int64_t column = 0; column < width; ++column) {
      table.push_back(column < used ? *next++ : kUnused.at(table.size() % kUnused.size()));
    }
  }
  return table;
}

reference::View reference_view(const MlaDecode& call) {
  return {.batch = call.batch,
          .q_len = call.q_len,
          .heads = call.heads,
          .kv_heads = call.kv_heads,
          .latent = call.latent,
          .rope = call.rope,
          .q_format = q_format(call.dtype),
          .q_latent = query_vectors(call, call.q, 0),
          .q_rope = call.q_rope.data == nullptr ? query_vectors(call, call.q, call.latent)
                                                : query_vectors(call, call.q_rope, 0),
          .q_scale = call.dtype == DataType::e4m3 ? call.q_scale : nullptr,
          .q_starts = call.q_starts,
          .q_tokens = call.q_tokens,
          .cache_format = cache_format(call),
          .cache = cache_vectors(call.cache),
          .cache_scale = call.cache.layout == CacheLayout::fp8 ? call.cache.scale : nullptr,
          .pages = call.cache.pages,
          .page_size = call.cache.page_size,
          .table = call.table.data,
          .table_stride = call.table.stride,
          .lengths = call.lengths,
          .max_length = max_length(call),
          .causal = call.causal == true,
          .rank = call.shard.rank,
          .world_size = call.shard.world_size,
          .total_lengths = call.shard.world_size > 1 ? call.shard.total_lengths : nullptr,
          .softmax_scale = call.softmax_scale ? *call.softmax_scale : 1 / std::sqrt(call.latent + call.rope)};
}

void fill_inputs(const MlaDecode& call, const Inputs& inputs, Stream stream) {
  constexpr std::uint32_t kBlocks = 2048;
  if (call.batch == 0) {
    return;
  }
  const auto requests = static_cast<std::uint32_t>(call.batch);
  const gpu::LaunchShape shape{.grid = {requests, kBlocks / requests + 1}, .block = {reference::kThreads}};
  gpu::launch(plan::load(fill_variant()), shape, stream, reference_view(call), inputs);
}

void reference_decode(const MlaDecode& call, double* out, double* lse, Stream stream) {
  constexpr std::int64_t kMaxBlocks = 65536;
  const std::int64_t rows = std::int64_t{call.batch} * call.q_len * call.heads;
  if (rows == 0) {
    return;
  }
  const gpu::LaunchShape shape{.grid = {static_cast<std::uint32_t>(std::min(rows, kMaxBlocks))},
                               .block = {reference::kThreads}};
  gpu::launch(plan::load(attend_variant()), shape, stream, reference_view(call), out, lse);
}

std::vector<compile::Variant> reference_variants() { return {attend_variant(), fill_variant()}; }

plan::Tolerance out_tolerance(DataType dtype) {
  // A row may be off by three roundings at their worst: of the probabilities, of a partial and of the output.
  constexpr plan::Tolerance kBf16{.relative_l2 = 2.5e-3, .row_relative_l2 = 3 * 0x1p-8};
  constexpr plan::Tolerance kFp16{.relative_l2 = 5e-4, .row_relative_l2 = 3 * 0x1p-11};
  return dtype == DataType::fp16 ? kFp16 : kBf16;
}

}  // namespace ridgeline::targets::mla
