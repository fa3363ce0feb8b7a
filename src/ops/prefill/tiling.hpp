// The tilings of `mla_prefill`, and the classes of calls that share one.
#pragma once

#include <compare>
#include <string>
#include <vector>

#include "prefill/tiling.hpp"
#include "ridgeline/mla_prefill.hpp"
#include "runtime/runtime.hpp"

namespace ridgeline::ops::prefill {

using ridgeline::prefill::Tiling;

/// Lengths are a request's mean, rounded up to a power of two.
struct PrefillClass {
  std::int32_t qk_width = 0;
  std::int32_t v_width = 0;
  bool bf16 = true;
  std::int32_t heads = 0;
  std::uint32_t q_len = 0;
  std::uint32_t k_len = 0;
  bool causal = true;
  bool masked = false;

  static PrefillClass of(const MlaPrefill& call);
  [[nodiscard]] std::string to_string() const;
  auto operator<=>(const PrefillClass&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
};

Tiling tiling_of(const PrefillClass& kind, const plan::Tiling& named);
plan::Tiling default_tiling(const PrefillClass& kind);
std::vector<plan::Tiling> all_tilings(const PrefillClass& kind);
runtime::Refusal refusal(const PrefillClass& kind, const plan::Tiling& named, const arch::Architecture& architecture);

compile::Variant attend_variant(const Tiling& tiling);
compile::Variant prepare_variant(bool masked);
std::vector<compile::Variant> shipped_variants();

}  // namespace ridgeline::ops::prefill
