#include "ops/mla/decode_plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <utility>

#include "ops/mla/cache_layouts.hpp"
#include "ops/mla/decode_model.hpp"
#include "ops/mla/decode_tiling.hpp"
#include "ops/mla/united.hpp"

namespace ridgeline::ops::mla {
namespace {

compile::Variant merge_variant(int latent, bool fixed_splits, bool sparse, bool wide) {
  return {"mla/merge.cuh",
          fmt::format("ridgeline::mla::merge<{}, {}, {}, {}>", latent, fixed_splits, sparse, wide && !fixed_splits)};
}

// Whether so many rows a block could win: a block is at least a quarter full, and a narrow team is at most four.
bool suits(const DecodeClass& problem, int rows) {
  constexpr int kRatio = 4;
  const bool too_many = rows > 16 && rows >= kRatio * problem.rows();
  const bool too_few = rows < device::kMmaRows && problem.rows() > (rows == device::kAtomRows ? 1 : kRatio) * rows;
  return !too_many && !too_few;
}

// The defaults, and their neighbours in each value that a measurement could favour. Some do not fit.
std::vector<device::Tiling> candidate_kernels(const DecodeClass& problem) {
  std::vector<device::Tiling> kernels;
  const auto add = [&](const device::Tiling& kernel) {
    if (suits(problem, kernel.rows) && std::ranges::find(kernels, kernel) == kernels.end()) kernels.push_back(kernel);
  };
  for (const device::Tiling& kernel : default_kernels(problem)) {
    add(kernel);
    device::Tiling other = kernel;
    if (kernel.wide()) {
      for (const auto& [tokens, stages] :
           {std::pair{32, kernel.staged() ? 4 : 5}, std::pair{64, 2}, std::pair{64, 3}}) {
        other.tokens = tokens;
        other.stages = stages;
        add(with_most_q_atoms(other));
      }
    } else if (kernel.rows < device::kMmaRows) {
      other.rows = device::kAtomRows;
      if (kernel.rows == 2 * device::kAtomRows) add(other);
      other = kernel;
      other.source = kernel_for(problem, false).source;
      add(other);
    }
  }
  return kernels;
}

int teams_on(const arch::Card& card, const DecodeTiling& tiling) {
  return std::clamp(card.sm_count / tiling.team, 1, device::kMaxSplits);
}

// The decode kernel and its merge.
void add_launches(plan::Plan& plan, const DecodeClass& problem, const DecodeTiling& tiling,
                  const DecodeLayout& layout) {
  const auto size = [](int value) { return static_cast<std::uint32_t>(value); };
  const gpu::LaunchShape decode{.grid = {size(tiling.team), size(layout.schedule.team_count.value)},
                                .block = {size(tiling.kernel.threads())},
                                .cluster = {size(tiling.kernel.cluster)},
                                .shared_bytes = size(tiling.kernel.shared_bytes()),
                                .dependent_launch = true};
  const gpu::LaunchShape merge{
      .grid = {layout.merge_jobs(layout.wave), size(sm90::ceil_div(tiling.kernel.rows, device::kMergeRows)),
               size(tiling.team)},
      .block = {device::kMergeThreads},
      .dependent_launch = true};
  const bool has_64_rows = tiling.kernel.rows == device::kMmaRows;
  plan.launches.push_back({.variant = tiling.variant(), .shape = decode, .has_loaders = true});
  plan.launches.push_back(
      {merge_variant(problem.latent, problem.batch_invariant(), problem.sparse(), has_64_rows), merge});
}

}  // namespace

std::vector<plan::Tiling> decode_tilings(const DecodeShape& shape) {
  constexpr std::size_t kLargestTeams = 2;
  const DecodeClass& problem = shape.kind;
  std::vector<plan::Tiling> tilings;
  for (const device::Tiling& kernel : candidate_kernels(problem)) {
    const std::vector<int> teams = useful_teams(problem, kernel);
    for (const int team : std::span(teams).last(std::min(teams.size(), kLargestTeams))) {
      for (const int overhead : {default_overhead(kernel), 2 * default_overhead(kernel)}) {
        tilings.push_back(DecodeTiling{kernel, team, overhead}.named());
        if (!kernel.wide() && !kernel.quantised() && team == 1)
          tilings.push_back(DecodeTiling{kernel, team, overhead, true}.named());
      }
    }
  }
  if (const int group = largest_group(problem); group > 1) {
    for (std::size_t index = 0, count = tilings.size(); index < count; ++index) {
      tilings.push_back(tilings[index]);
      tilings.back().set("group", group);
    }
  }
  return tilings;
}

plan::Tiling default_decode_tiling(const DecodeShape& shape, const arch::Card& card) {
  DecodeTiling tiling = choose_tiling(shape.kind, card);
  tiling.group = default_group(shape.kind);
  return tiling.named();
}

std::optional<std::string> decode_refusal(const DecodeShape& shape, const plan::Tiling& tiling,
                                          const arch::Architecture& architecture) {
  return DecodeTiling::refusal(shape.kind, tiling, architecture);
}

plan::Plan plan_decode(const DecodeShape& shape, const plan::Tiling& named, const arch::Card& card) {
  const DecodeTiling tiling = DecodeTiling::of(shape.kind, named).for_common_q_len(shape.kind, card.sm_count);
  const int team_count = teams_on(card, tiling);
  const DecodeLayout layout = DecodeLayout::of(shape, tiling, team_count);
  plan::Plan plan{named, {}, layout.bytes};
  add_launches(plan, shape.kind, tiling, layout);
  if (tiling.group == 1) return plan;
  const DecodeTiling united = united_tiling(shape.kind);
  const UnitedLayout united_layout = UnitedLayout::of(shape, tiling.group, layout, teams_on(card, united));
  add_launches(plan, shape.kind, united, united_layout.attention);
  plan.launches.push_back(unite_launch(card));
  plan.workspace_bytes = united_layout.bytes;
  return plan;
}

std::string decode_class(const DecodeShape& shape) { return shape.kind.to_string(); }

std::vector<compile::Variant> default_decode_variants() {
  std::vector<compile::Variant> variants;
  for (const auto& [latent, sparse] : {std::pair{512, false}, {256, false}, {512, true}}) {
    for (const auto& [fixed_splits, wide] : {std::pair{false, false}, {false, true}, {true, false}})
      variants.push_back(merge_variant(latent, fixed_splits, sparse, wide));
  }
  const auto add = [&](DecodeClass problem) {
    for (const device::Tiling& kernel : default_kernels(problem)) variants.push_back(DecodeTiling{kernel}.variant());
  };
  for (const auto& [latent, rope] : {std::pair{512, 64}, std::pair{256, 64}, std::pair{256, 32}, std::pair{512, 0}}) {
    for (const DataType dtype : {DataType::bf16, DataType::fp16}) {
      add({.dtype = dtype, .latent = latent, .rope = rope});
      if (rope % device::kAtomColumns == 0) add({.dtype = dtype, .latent = latent, .rope = rope, .fits_tma = true});
      add({.dtype = dtype, .layout = CacheLayout::fp8, .latent = latent, .rope = rope});
    }
  }
  add({.layout = CacheLayout::deepseek_v32, .latent = 512, .rope = 64});
  for (const int rope : {64, 0}) {
    const DecodeClass prefill{.latent = 512, .rope = rope, .topk = 1, .rereads = true};
    add(prefill);
    variants.push_back(united_tiling(prefill).variant());
  }
  variants.push_back(unite_launch(arch::find_card("h100")).variant);
  for (const LayoutInfo& info : kLayouts) {
    if (info.scaled() && info.family == layout_of(info)) {
      add({.layout = info.family, .latent = 512, .rope = info.width - 512, .topk = 1});
    }
  }
  return variants;
}

}  // namespace ridgeline::ops::mla
