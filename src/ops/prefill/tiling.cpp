#include "ops/prefill/tiling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

namespace ridgeline::ops::prefill {
namespace {

constexpr auto kRanges = std::to_array<runtime::Range>(
    {{"block_n", 64, 128, 16}, {"q_registers", 0, 256, 64}, {"k_stages", 2, 4, 1}, {"v_stages", 2, 4, 1}});

/// A consumer has 240 registers, and needs the others for addresses and the softmax.
constexpr int kMaxMatrixRegisters = 208;

}  // namespace

PrefillClass PrefillClass::of(const MlaPrefill& call) {
  const auto mean = [&](std::int32_t tokens) {
    return std::bit_ceil(static_cast<std::uint32_t>(tokens / std::max(call.batch, 1)));
  };
  return {call.qk_width,       call.v_width, call.dtype == DataType::bf16, call.heads, mean(call.tokens),
          mean(call.k_tokens), call.causal,  call.indices != nullptr};
}

std::string PrefillClass::to_string() const {
  return fmt::format("{}/{} {} heads={} q<={} k<={}{}{}", qk_width, v_width, bf16 ? "bf16" : "fp16", heads, q_len,
                     k_len, causal ? " causal" : "", masked ? " masked" : "");
}

Tiling tiling_of(const PrefillClass& kind, const plan::Tiling& named) {
  const auto at = [&](std::string_view name) { return static_cast<int>(named.at(name)); };
  return {kind.qk_width, kind.v_width, kind.bf16, at("block_n"), at("q_registers"), at("k_stages"), at("v_stages")};
}

plan::Tiling default_tiling(const PrefillClass& kind) {
  const bool is_wide = kind.v_width > 128;
  return {
      {"block_n", is_wide ? 64 : 128}, {"q_registers", is_wide ? 0 : kind.qk_width}, {"k_stages", 2}, {"v_stages", 2}};
}

std::vector<plan::Tiling> all_tilings(const PrefillClass& /*kind*/) { return runtime::all_within(kRanges); }

runtime::Refusal refusal(const PrefillClass& kind, const plan::Tiling& named, const arch::Architecture& architecture) {
  using enum arch::Feature;
  if (auto why = arch::feature_refusal(architecture, {wgmma, tma})) return why;
  if (auto why = runtime::range_refusal(kRanges, named)) return why;
  const Tiling tiling = tiling_of(kind, named);
  if (tiling.q_registers > tiling.qk_width)
    return fmt::format("q_registers={} is more than q's {} columns.", tiling.q_registers, tiling.qk_width);
  if (tiling.matrix_registers() > kMaxMatrixRegisters) {
    return fmt::format("its matrices need {} registers per thread, and {} fit. Lower block_n or q_registers.",
                       tiling.matrix_registers(), kMaxMatrixRegisters);
  }
  if (std::cmp_greater(tiling.shared_bytes(), architecture.shared_bytes_per_block)) {
    return fmt::format("it needs {} bytes of shared memory, and a block has {}. Lower block_n or the stages.",
                       tiling.shared_bytes(), architecture.shared_bytes_per_block);
  }
  return std::nullopt;
}

compile::Variant attend_variant(const Tiling& t) {
  compile::Variant variant{
      "prefill/prefill.cuh",
      fmt::format("ridgeline::prefill::attend<ridgeline::prefill::Tiling{{{}, {}, {}, {}, {}, {}, {}}}>", t.qk_width,
                  t.v_width, t.bf16, t.block_n, t.q_registers, t.k_stages, t.v_stages)};
  if (t.block_n % 32 != 0) variant.defines.emplace_back("CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED");
  return variant;
}

compile::Variant prepare_variant(bool masked) {
  return {"prefill/prepare.cuh", masked ? "ridgeline::prefill::make_mask" : "ridgeline::prefill::clear_counters"};
}

std::vector<compile::Variant> shipped_variants() {
  std::vector variants{prepare_variant(false), prepare_variant(true)};
  for (const auto& [qk_width, v_width] : {std::pair{192, 128}, {256, 256}}) {
    for (const bool bf16 : {true, false}) {
      const PrefillClass kind{qk_width, v_width, bf16};
      variants.push_back(attend_variant(tiling_of(kind, default_tiling(kind))));
    }
  }
  return variants;
}

}  // namespace ridgeline::ops::prefill
