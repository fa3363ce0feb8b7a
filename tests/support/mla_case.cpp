#include "support/mla_case.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "ops/mla/cache_layouts.hpp"
#include "targets/mla/problem.hpp"

namespace ridgeline::testing {
namespace {

constexpr int kSpareTokens = 3;
constexpr std::int64_t kNonsenseStride = -1234567;

using Triple = std::array<std::int64_t, 3>;

struct Placement {
  Triple strides{};
  std::int64_t elements = 0;
};

/// Lays out [outer, tokens, heads] vectors, with gaps that are multiples of `gap` elements.
Placement place(const Triple& extents, std::int64_t width, std::int64_t gap, Strides kind) {
  using Order = std::array<std::size_t, 3>;
  Placement placement{.elements = width};
  for (const std::size_t axis : kind == Strides::permuted ? Order{1, 0, 2} : Order{2, 1, 0}) {
    placement.elements += kind == Strides::padded ? gap * static_cast<std::int64_t>(2 * axis + 1) : 0;
    const bool unused = kind == Strides::arbitrary && extents.at(axis) == 1;
    placement.strides.at(axis) = unused ? kNonsenseStride : placement.elements;
    placement.elements *= extents.at(axis);
  }
  return placement;
}

std::string list(const Integers& values) {
  constexpr std::size_t kShown = 24;
  return fmt::format("[{}{}]", fmt::join(std::span(values).first(std::min(values.size(), kShown)), " "),
                     values.size() > kShown ? fmt::format(" ... {} in all", values.size()) : "");
}

}  // namespace

std::string describe(const MlaCase& shape) {
  constexpr std::array kTypes = {"bf16", "fp16", "e4m3"};
  constexpr std::array kLayouts = {"plain", "fp8", "v3.2"};
  constexpr std::array kStrides = {"packed", "padded", "permuted", "reversed", "broadcast", "arbitrary"};
  const MlaCase usual;
  std::string text =
      fmt::format("{} {} {}/{} heads={}/{} q_len={} lengths={} page_size={} causal={} strides={} seed={}",
                  kTypes.at(static_cast<int>(shape.types.dtype)), kLayouts.at(static_cast<int>(shape.types.layout)),
                  shape.widths.latent, shape.widths.rope, shape.heads, shape.kv_heads, shape.q_len, list(shape.lengths),
                  shape.page_size, shape.causal, kStrides.at(static_cast<int>(shape.strides)), shape.seed);
  const auto add_if = [&text](bool unusual, const char* name, const auto& value) {
    text += unusual ? fmt::format(" {}={}", name, value) : "";
  };
  add_if(!shape.q_lens.empty(), "q_lens", list(shape.q_lens));
  add_if(shape.batch_invariant, "batch_invariant", true);
  add_if(shape.softmax_scale.has_value(), "softmax_scale", shape.softmax_scale.value_or(0));
  add_if(shape.world_size > 1, "shard", fmt::format("{}/{}", shape.rank, shape.world_size));
  add_if(shape.two_tensor_q, "two_tensor_q", true);
  add_if(!shape.lse, "lse", false);
  add_if(shape.spare_columns != usual.spare_columns, "spare_columns", shape.spare_columns);
  add_if(shape.first_page != usual.first_page, "first_page", shape.first_page);
  add_if(shape.magnitude != usual.magnitude, "magnitude", shape.magnitude);
  return text;
}

std::string_view to_string(InputKind kind) {
  constexpr std::array kNames = {"random", "needles", "telescope", "rising"};
  return kNames.at(static_cast<int>(kind));
}

MlaLayout::MlaLayout(MlaCase shape) : shape_(std::move(shape)) {
  call_.batch = static_cast<int>(shape_.lengths.size());
  call_.q_len = shape_.q_len;
  call_.heads = shape_.heads;
  call_.kv_heads = shape_.kv_heads;
  call_.latent = shape_.widths.latent;
  call_.rope = shape_.widths.rope;
  call_.dtype = shape_.types.dtype;
  call_.shard = {shape_.rank, shape_.world_size};
  call_.softmax_scale = shape_.softmax_scale.value_or(1 / std::sqrt(call_.latent + call_.rope));
  call_.causal = shape_.causal;
  call_.batch_invariant = shape_.batch_invariant;
  place_indices();
  place_cache();
  const int q_bytes = ops::mla::q_element_bytes(call_.dtype);
  call_.q = place_rows<const void>(kQ, call_.latent + (shape_.two_tensor_q ? 0 : call_.rope), q_bytes);
  if (shape_.two_tensor_q && call_.rope > 0) call_.q_rope = place_rows<const void>(kQRope, call_.rope, q_bytes);
  call_.out = place_rows<void>(kOut, call_.latent, sizeof(std::uint16_t));
  if (shape_.lse) call_.lse = place_rows<float>(kLse, 1, sizeof(float));
  bytes_[kScales] = shape_.types.layout == CacheLayout::fp8 ? 2 * sizeof(float) : 0;
}

void MlaLayout::place_indices() {
  Integers& lengths = integers_[kLengths];
  for (const int total : shape_.lengths) {
    lengths.push_back((total + shape_.world_size - 1 - shape_.rank) / shape_.world_size);
  }
  if (shape_.world_size > 1) integers_[kTotals] = shape_.lengths;
  if (!shape_.q_lens.empty()) {
    Integers& starts = integers_[kStarts];
    starts.resize(lengths.size() + 1);
    std::partial_sum(shape_.q_lens.begin(), shape_.q_lens.end(), starts.begin() + 1);
    call_.q_tokens = starts.back() + kSpareTokens;
  }
  const int longest = lengths.empty() ? 0 : std::ranges::max(lengths);
  call_.table.width = (longest + shape_.page_size - 1) / shape_.page_size + shape_.spare_columns;
  call_.table.stride = call_.table.width + (shape_.strides == Strides::padded ? 3 : 0);
  const std::int64_t pages = targets::mla::pool_pages(lengths, shape_.page_size);
  call_.cache.pages = shape_.first_page + pages;
  integers_[kTable] = targets::mla::shuffled_table(lengths, shape_.page_size, call_.table.stride, shape_.seed);
  for (std::int32_t& page : integers_[kTable]) {
    page += page >= 0 && page < pages ? shape_.first_page : 0;
  }
  if (shape_.strides == Strides::arbitrary && call_.batch == 1) call_.table.stride = kNonsenseStride;
  for (const Region region : {kTable, kLengths, kTotals, kStarts}) {
    bytes_.at(region) = integers_.at(region).size() * sizeof(std::int32_t);
  }
}

void MlaLayout::place_cache() {
  targets::mla::Problem problem;
  problem.latent = call_.latent;
  problem.rope = call_.rope;
  problem.layout = shape_.types.layout;
  const int element_bytes = ops::mla::cache_element_bytes(problem.layout);
  const auto [strides, elements] = place({call_.cache.pages, shape_.page_size, call_.kv_heads},
                                         token_bytes(problem) / element_bytes, 16 / element_bytes, shape_.strides);
  call_.cache = {nullptr, problem.layout, call_.cache.pages, shape_.page_size, strides[0], strides[1], strides[2]};
  bytes_[kCache] = elements * element_bytes;
}

template <class Element>
QueryTensor<Element> MlaLayout::place_rows(Region region, std::int64_t width, int element_bytes) {
  const bool varied = !shape_.q_lens.empty();
  const Triple extents = {varied ? 1 : call_.batch, varied ? call_.q_tokens : call_.q_len, call_.heads};
  auto [strides, elements] = place(extents, width, region == kLse ? 1 : 16 / element_bytes, shape_.strides);
  bytes_.at(region) = elements * element_bytes;
  const bool is_q = region == kQ || region == kQRope;
  if (is_q && shape_.strides == Strides::reversed && elements > 0) {
    origins_.at(region) = (elements - width) * element_bytes;
    strides = {-strides[0], -strides[1], -strides[2]};
  }
  if (is_q && shape_.strides == Strides::broadcast) strides = {0, 0, strides[2]};
  return {nullptr, strides[0], strides[1], strides[2]};
}

MlaDecode MlaLayout::bind(const PerRegion<void*>& bases) const {
  const auto address = [&](Region region) -> void* {
    return bytes(region) == 0 ? nullptr : static_cast<std::byte*>(bases.at(region)) + origins_.at(region);
  };
  const auto indices = [&](Region region) { return static_cast<const std::int32_t*>(address(region)); };
  MlaDecode call = call_;
  call.q.data = address(kQ);
  call.q_rope.data = address(kQRope);
  call.cache.data = address(kCache);
  call.table.data = indices(kTable);
  call.lengths = indices(kLengths);
  call.shard.total_lengths = indices(kTotals);
  call.q_starts = indices(kStarts);
  call.out.data = address(kOut);
  call.lse.data = static_cast<float*>(address(kLse));
  if (const auto* scales = static_cast<const float*>(address(kScales))) {
    call.q_scale = call.dtype == DataType::e4m3 ? scales : nullptr;
    call.cache.scale = scales + 1;
  }
  return call;
}

std::int64_t MlaLayout::tokens() const { return shape_.q_lens.empty() ? first_token(call_.batch) : call_.q_tokens; }

std::int64_t MlaLayout::first_token(int request) const {
  return shape_.q_lens.empty() ? std::int64_t{request} * call_.q_len : integers_[kStarts].at(request);
}

plan::Buffer MlaLayout::out_buffer(std::int64_t tokens) const {
  return {"out",
          call_.dtype == DataType::fp16 ? DataType::fp16 : DataType::bf16,
          {tokens, call_.heads, call_.latent},
          plan::Role::out,
          targets::mla::out_tolerance(call_.dtype)};
}

plan::Buffer MlaLayout::lse_buffer(std::int64_t tokens) const {
  return {"lse", DataType::fp32, {tokens, call_.heads}, plan::Role::out, targets::mla::kLseTolerance};
}

}  // namespace ridgeline::testing
