#include "ops/mla/united.hpp"

#include <algorithm>

#include "mla/params.hpp"
#include "ops/mla/decode_model.hpp"

namespace ridgeline::ops::mla {

int largest_group(const DecodeClass& problem) {
  if (!problem.rereads || problem.layout != CacheLayout::plain) return 1;
  const int fit = std::min(device::kMmaRows / problem.heads_per_kv, device::kMaxUnitedEntries / problem.topk);
  return std::clamp(fit, 1, device::kMaxGroupQueries);
}

int default_group(const DecodeClass& problem) {
  constexpr std::int64_t kLeastEntries = 1 << 22;
  return std::int64_t{problem.batch} * problem.topk >= kLeastEntries ? largest_group(problem) : 1;
}

DecodeTiling united_tiling(const DecodeClass& problem) {
  device::Tiling kernel = kernel_for(problem, false);
  kernel.united = true;
  kernel = wide_kernel(kernel, 1);
  return {kernel, 1, default_overhead(kernel)};
}

float most_united_share(const DecodeTiling& apart) {
  constexpr float kWithNoRows = 0.55F;
  constexpr float kPerRow = 0.006F;
  return kWithNoRows + kPerRow * static_cast<float>(apart.kernel.rows);
}

plan::Launch unite_launch(const arch::Card& card) {
  return {{"mla/unite.cuh", "ridgeline::mla::unite"},
          {.grid = {static_cast<std::uint32_t>(card.sm_count)},
           .block = {device::kUniteThreads},
           .shared_bytes = device::kUniteTableEntries * sizeof(std::uint32_t),
           .dependent_launch = true}};
}

UnitedLayout UnitedLayout::of(const DecodeShape& shape, int group, const DecodeLayout& apart, int team_count) {
  constexpr std::int32_t kMostEntries = 1 << 24;  // of one launch, which bounds the workspace
  constexpr std::int32_t kMostGroups = 1 << 18;
  constexpr std::size_t kAlignment = 256;
  UnitedLayout layout;
  layout.request_groups = sm90::ceil_div(shape.q_len, group);
  layout.groups = shape.requests / std::max(shape.q_len, 1) * layout.request_groups;
  layout.capacity = group * std::max(shape.max_length, 1);

  DecodeShape united = shape;
  united.requests = std::min({layout.groups, kMostEntries / layout.capacity, kMostGroups});
  united.most_rows = group * shape.most_rows;
  united.max_length = layout.capacity;
  layout.attention = DecodeLayout::of(united, united_tiling(shape.kind), team_count);

  const auto wave = static_cast<std::size_t>(layout.attention.wave);
  layout.choice_offset = sm90::round_up(std::max(apart.bytes, layout.attention.bytes), kAlignment);
  layout.lengths_offset = layout.choice_offset + kAlignment;
  layout.lists_offset = layout.lengths_offset + sm90::round_up(wave * sizeof(std::int32_t), kAlignment);
  layout.bytes = layout.lists_offset + wave * layout.capacity * sizeof(std::uint32_t);
  return layout;
}

}  // namespace ridgeline::ops::mla
