#include "ops/experts/choice.hpp"

#include <algorithm>
#include <cmath>

#include "ops/gemm/tiling.hpp"

namespace ridgeline::ops::experts {
namespace {

using moe::Weights;

/// With more in a tile, two warpgroups that widen fp8 weights run out of registers.
constexpr int kMostWidenedTokens = 96;

/// `tiling` with as many stages as fit in an SM that `blocks` blocks share, and with runs that move about 144 KiB.
ExpertsTiling completed(ExpertsTiling tiling, const Kind& kind, int blocks = 1) {
  constexpr int kRunBytes = 144 * 1024;
  tiling.slabs = std::max(tiling.slabs, 2 * kind.group / moe::kBlockK);
  tiling.stages = gemm::with_most_stages(tiling.kernel(kind), blocks).stages;
  const int tile_bytes = tiling.features * (kind.width / 8 * weight_bits(kind.weights) + 2 * tiling.tokens);
  tiling.run = std::clamp(kRunBytes / blocks / tile_bytes, 1, 8);
  return tiling;
}

ExpertsTiling default_sorted(const Kind& kind, int tokens, bool may_unswap = false) {
  constexpr int kFeatures = 128;
  if (kind.weights == Weights::plain) return completed({tokens, kFeatures, 1, tokens > 32 ? 1 : 2}, kind);
  if (kind.is_quantised() && tokens > moe::kWgmmaM) {
    return completed(
        may_unswap ? ExpertsTiling{tokens, 2 * kFeatures, 2, 1, 1, false} : ExpertsTiling{tokens, kFeatures}, kind);
  }
  if (kind.weights == Weights::fp8 && tokens <= 32) return completed({tokens, kFeatures, 1, 4}, kind);
  // Widening 4-bit weights needs more warps than one block has to keep an SM busy.
  if (is_nibble_rows(kind.weights) && tokens <= 16) return completed({tokens, kFeatures, 1, 4}, kind, 2);
  return completed({tokens, kFeatures, 1, 2}, kind);
}

/// Room for nearly all experts' tokens in one tile, if the routing is even.
int tile_tokens(const ExpertsClass& problem) {
  const double mean = 1.0 * problem.tokens * problem.top_k / std::max(problem.all_experts, 1);
  const double most = std::min(mean + 2 * std::sqrt(mean), 1.0 * problem.tokens);
  for (const int tokens : {16, 32, 64}) {
    if (most <= tokens && (tokens >= kLeastInvariantTokens || !problem.batch_invariant)) return tokens;
  }
  return problem.routed.weights == Weights::fp8 ? kMostWidenedTokens : 128;
}

}  // namespace

ExpertsTiling choose_tiling(const ExpertsClass& problem) {
  const ExpertsTiling few{1, 8};
  if (problem.tokens <= 4 && !few.refusal(problem)) return few;
  return default_sorted(problem.routed, tile_tokens(problem), !problem.batch_invariant);
}

ExpertsTiling shared_tiling(const ExpertsClass& problem, int tokens) {
  if (problem.shared.weights == Weights::fp8 && tokens > kMostWidenedTokens)
    return completed({tokens, moe::kWgmmaM, 1, 2}, problem.shared);
  // With few tokens, only narrow tiles give one expert more than a few blocks.
  if (tokens > 32) return default_sorted(problem.shared, tokens);
  return completed({tokens, moe::kWgmmaM, 1, 4}, problem.shared);
}

std::vector<ExpertsTiling> candidate_tilings(const ExpertsClass& problem) {
  const ExpertsTiling chosen = choose_tiling(problem);
  std::vector<ExpertsTiling> tilings{chosen};
  const auto add = [&](const ExpertsTiling& tiling) {
    if (!tiling.refusal(problem) && std::ranges::find(tilings, tiling) == tilings.end()) tilings.push_back(tiling);
  };
  for (const int features : {4, 8, 16}) add({1, features});
  const int tokens = tile_tokens(problem);
  for (const int other : {8, 16, 32, 48, 64, 96, 128}) {
    if (other <= 2 * tokens && 2 * other >= tokens) add(default_sorted(problem.routed, other));
  }
  for (const auto& [features, panels] : {std::pair{64, 1}, {128, 1}, {128, 2}, {256, 1}, {256, 2}}) {
    for (const auto& [slabs, blocks] : {std::pair{1, 1}, {2, 1}, {4, 1}, {1, 2}, {2, 2}, {4, 2}}) {
      add(completed({tokens, features, panels, slabs}, problem.routed, blocks));
      if (tokens >= moe::kWgmmaM) add(completed({tokens, features, panels, slabs, 1, false}, problem.routed, blocks));
    }
  }
  for (ExpertsTiling tiling = chosen; const int run : {1, 2, 4, 8, 16}) {
    tiling.run = run;
    add(tiling);
  }
  return tilings;
}

std::vector<compile::Variant> variants_of(const ExpertsClass& problem, const ExpertsTiling& tiling) {
  if (tiling.is_few()) return {tiling.few_variant(problem, Product::up), tiling.few_variant(problem, Product::down)};
  std::vector variants = tiling.grouped_variants(problem.routed);
  if (problem.has_shared_apart()) {
    std::ranges::copy(shared_tiling(problem, tiling.tokens).grouped_variants(problem.shared),
                      std::back_inserter(variants));
  }
  variants.push_back(sort_variant(preparation_for(problem.routed)));
  variants.push_back(combine_variant());
  return variants;
}

std::vector<compile::Variant> shipped_variants() {
  using enum ExpertFormat;
  constexpr std::int32_t kMostTokens = 8192;
  std::vector<compile::Variant> variants;
  for (const auto& [routed, shared] : {std::pair{fp8, fp8}, {bf16, bf16}, {int4, bf16}, {mxfp4, fp8}}) {
    Experts call{.hidden = 7168, .top_k = 8, .experts = 256, .routed = {routed, 256}, .shared = {shared, 256}};
    for (call.tokens = 1; call.tokens <= kMostTokens; call.tokens *= 2) {
      for (const auto& [has_shared, is_invariant] : {std::pair{false, false}, {true, false}, {true, true}}) {
        call.shared.w1 = has_shared ? &call : nullptr;
        call.batch_invariant = is_invariant;
        const ExpertsClass problem = ExpertsClass::of(call);
        std::ranges::copy(variants_of(problem, choose_tiling(problem)), std::back_inserter(variants));
      }
    }
  }
  return variants;
}

}  // namespace ridgeline::ops::experts
