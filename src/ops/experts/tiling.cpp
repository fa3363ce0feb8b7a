#include "ops/experts/tiling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "gemm/int4.hpp"
#include "ops/gemm/tiling.hpp"
#include "runtime/ranges.hpp"

namespace ridgeline::ops::experts {
namespace {

using moe::Weights;
using runtime::Range;
using Refusal = std::optional<std::string>;

constexpr std::array kTokens{1, 8, 16, 32, 48, 64, 96, 128};
constexpr std::array kRanges{Range{"tokens", 1, kTokens.back(), 1},
                             Range{"features", moe::kArrivalRows, 256, moe::kArrivalRows},
                             Range{"panels", 1, 2, 1},
                             Range{"slabs", 1, 4, 1},
                             Range{"stages", 1, moe::kMaxStages, 1},
                             Range{"swap", 0, 1, 1},
                             Range{"run", 1, 64, 1}};

Kind kind_of(const ExpertWeights& weights, bool quantises) {
  switch (weights.format) {
    case ExpertFormat::fp8:
      return {quantises ? Weights::fp8_by_fp8 : Weights::fp8, 0, weights.width};
    case ExpertFormat::int4:
      return {Weights::int4_rows, weights.group_size, weights.width};
    case ExpertFormat::mxfp4:
      return {Weights::mxfp4, moe::kBlockValues, weights.width};
    default:
      return {Weights::plain, 0, weights.width};
  }
}

std::string describe(const Kind& kind) {
  const std::string name = kind.is_quantised()                  ? "fp8 by fp8"
                           : kind.weights == Weights::fp8       ? "fp8"
                           : kind.weights == Weights::int4_rows ? fmt::format("int4 in groups of {}", kind.group)
                           : kind.weights == Weights::mxfp4     ? "mxfp4"
                                                                : "bf16";
  return fmt::format("{}, {} wide", name, kind.width);
}

Refusal few_refusal(const ExpertsTiling& tiling, const ExpertsClass& problem) {
  if (!problem.allows_few())
    return "tokens=1 serves up to 64 tokens that are neither quantised nor batch-invariant. Use tokens=8 or more.";
  if (tiling.features > moe::kMaxGemvFeatures || !std::has_single_bit(static_cast<unsigned>(tiling.features)) ||
      tiling != ExpertsTiling{1, tiling.features}) {
    return "with tokens=1, use 4, 8 or 16 features, and 1 for the rest.";
  }
  for (const Product product : {Product::up, Product::down}) {
    if (tiling.few_threads(problem, product) > max_gemv_threads(tiling.kernel(problem.routed)) ||
        tiling.few_shared_bytes(problem, product) > moe::kMaxSharedBytes) {
      return "a token's experts are too wide for one block. Use fewer features, or tokens=8 or more.";
    }
  }
  return std::nullopt;
}

Refusal grouped_refusal(const ExpertsTiling& tiling, const ExpertsClass& problem) {
  const Kind& kind = problem.routed;
  const moe::Tiling kernel = tiling.kernel(kind);
  if (tiling.features % (tiling.panels * moe::kWgmmaM) != 0) return "each panel needs a multiple of 64 features.";
  if (tiling.panels > 1 && kind.weights == Weights::fp8 && kernel.uses_wgmma())
    return "above 16 tokens, fp8 weights are widened with panels=1.";
  if (!tiling.swapped && (!kind.is_quantised() || tiling.tokens % moe::kWgmmaM != 0))
    return "swap=0 needs quantised activations, and 64 or 128 tokens.";
  if (problem.batch_invariant && (!tiling.swapped || tiling.tokens < kLeastInvariantTokens)) {
    return "a batch-invariant call keeps to one kind of instruction. Use swap=1, and 32 tokens or more.";
  }
  const bool widens = kind.weights == Weights::fp8 || is_nibble_rows(kind.weights);
  const int least = std::max(widens ? 2 : 1, 2 * kind.group / moe::kBlockK);
  if (tiling.slabs < least || tiling.slabs == 3)
    return fmt::format("slabs must be a power of two, and at least {} for these weights.", least);
  if (tiling.stages < 2) return "sorted tokens need 2 stages or more.";
  return gemm::resource_refusal(kernel, kernel.block_n, tiling.tokens);
}

}  // namespace

ExpertsClass ExpertsClass::of(const Experts& call) {
  constexpr std::int64_t kMaxUnquantisedRows = 16;
  const std::int32_t all_experts = call.expert_map != nullptr ? call.all_experts : call.experts;
  const bool quantises = call.routed.format == ExpertFormat::fp8 &&
                         call.quantise.value_or(call.batch_invariant || std::int64_t{call.tokens} * call.top_k >
                                                                            kMaxUnquantisedRows * all_experts);
  return {.routed = kind_of(call.routed, quantises),
          .shared = call.shared.w1 != nullptr ? kind_of(call.shared, quantises) : Kind{},
          .tokens = static_cast<std::int32_t>(std::bit_ceil(static_cast<std::uint32_t>(call.tokens))),
          .hidden = call.hidden,
          .top_k = call.top_k,
          .experts = call.experts,
          .all_experts = all_experts,
          .batch_invariant = call.batch_invariant};
}

std::string ExpertsClass::to_string() const {
  return fmt::format("up to {} tokens of {}, top {} of {}, {} here in {}{}{}", tokens, hidden, top_k, all_experts,
                     experts, describe(routed), shared.width > 0 ? ", one shared in " + describe(shared) : "",
                     batch_invariant ? ", batch-invariant" : "");
}

int ExpertsClass::routed_threads() const {
  return sm90::round_up(top_k * routed.width / chunk_values(routed.weights), moe::kWarp);
}

bool ExpertsClass::allows_few() const {
  constexpr std::int32_t kMaxTokens = 64;
  return tokens <= kMaxTokens && !batch_invariant && !routed.is_quantised();
}

ExpertsTiling ExpertsTiling::of(const plan::Tiling& named) {
  const auto value = [&](std::string_view name) { return static_cast<int>(named.at(name)); };
  return {value("tokens"), value("features"),  value("panels"), value("slabs"),
          value("stages"), value("swap") != 0, value("run")};
}

plan::Tiling ExpertsTiling::named() const {
  return {{"tokens", tokens}, {"features", features},    {"panels", panels}, {"slabs", slabs},
          {"stages", stages}, {"swap", swapped ? 1 : 0}, {"run", run}};
}

Refusal ExpertsTiling::refusal(const ExpertsClass& problem, const plan::Tiling& named,
                               const arch::Architecture& architecture) {
  using arch::Feature;
  if (Refusal why = arch::feature_refusal(architecture, {Feature::wgmma, Feature::tma, Feature::dependent_launch}))
    return why;
  if (Refusal why = runtime::range_refusal(kRanges, named)) return why;
  return of(named).refusal(problem);
}

Refusal ExpertsTiling::refusal(const ExpertsClass& problem) const {
  if (std::ranges::find(kTokens, tokens) == kTokens.end())
    return fmt::format("tokens={} has no kernel. Use 1, 8, 16, 32, 48, 64, 96 or 128.", tokens);
  return is_few() ? few_refusal(*this, problem) : grouped_refusal(*this, problem);
}

moe::Tiling ExpertsTiling::kernel(const Kind& kind, Product product) const {
  return {.weights = kind.weights,
          .activation = product == Product::up ? matmul::Activation::swiglu : matmul::Activation::none,
          .group = kind.group,
          .block_n = features,
          .block_m = tokens,
          .m64_tiles = panels,
          .k_blocks = slabs,
          .stages = stages,
          .swapped = swapped,
          .grouped = !is_few()};
}

std::vector<compile::Variant> ExpertsTiling::grouped_variants(const Kind& kind) const {
  const auto variant_for = [&](std::string_view products) {
    compile::Variant variant{"experts/grouped.cuh",
                             fmt::format("ridgeline::moe::grouped<{}, ridgeline::moe::Products::{}>",
                                         gemm::spelled_out(kernel(kind)), products)};
    gemm::enable_atoms(variant, kernel(kind));
    return variant;
  };
  return kind.is_quantised() ? std::vector{variant_for("up"), variant_for("down")} : std::vector{variant_for("both")};
}

compile::Variant ExpertsTiling::few_variant(const ExpertsClass& problem, Product product) const {
  return {"experts/few.cuh",
          fmt::format("ridgeline::moe::few_{}<{}, {}>", product == Product::up ? "up" : "down",
                      gemm::spelled_out(kernel(problem.routed, product)),
                      gemm::spelled_out(kernel(problem.shared.width > 0 ? problem.shared : problem.routed, product)))};
}

int ExpertsTiling::few_threads(const ExpertsClass& problem, Product product) const {
  if (product == Product::up) return gemm::gemv_threads(kernel(problem.routed, product), problem.hidden);
  return problem.routed_threads() +
         sm90::round_up(problem.shared.width / chunk_values(problem.shared.weights), moe::kWarp);
}

std::int64_t ExpertsTiling::few_shared_bytes(const ExpertsClass& problem, Product product) const {
  const auto row = [&](const Kind& kind) {
    return kind.width == 0
               ? 0
               : std::int64_t{product == Product::up ? problem.hidden : kind.width} * weight_bits(kind.weights) / 8;
  };
  return gemm::gemv_shared_bytes(kernel(problem.routed, product), few_threads(problem, product),
                                 product == Product::up ? std::max(row(problem.routed), row(problem.shared))
                                                        : problem.top_k * row(problem.routed) + row(problem.shared));
}

moe::Preparation preparation_for(const Kind& kind) {
  if (kind.is_quantised()) return moe::Preparation::quantise;
  return is_nibble_rows(kind.weights) ? moe::Preparation::permute : moe::Preparation::none;
}

compile::Variant sort_variant(moe::Preparation preparation) {
  constexpr std::array kNames{"none", "quantise", "permute"};
  return {"experts/sort.cuh", fmt::format("ridgeline::moe::sort<ridgeline::moe::Preparation::{}>",
                                          kNames.at(static_cast<std::size_t>(preparation)))};
}

compile::Variant combine_variant() { return {"experts/combine.cuh", "ridgeline::moe::combine"}; }

}  // namespace ridgeline::ops::experts
