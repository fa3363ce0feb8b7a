// The op `experts`.
#pragma once

#include "ops/experts/choice.hpp"
#include "ops/gemm/rows.hpp"
#include "runtime/runtime.hpp"

namespace ridgeline::ops::experts {

/// How one expert's matrix [n, k] is stored: the types and shapes of its values and scales.
struct Storage {
  DataType type = DataType::bf16;
  std::int64_t columns = 0;
  DataType scale_type = DataType::fp32;
  std::int64_t scale_rows = 0;
  std::int64_t scale_columns = 0;

  static Storage of(const ExpertWeights& weights, std::int64_t n, std::int64_t k);
};

/// A tiling with its kernels loaded, in the order of `variants_of`.
struct Ready {
  ExpertsTiling tiling;
  ExpertsTiling shared;
  std::vector<gpu::Kernel> kernels;
  int sm_count = 0;
  gemm::PreparedPasses passes{};
};

/// Launches a kernel that takes the place of sort.cuh.
using OwnSort = std::function<void(const moe::SortParams&)>;

struct ExpertsOp {
  using Call = Experts;
  static constexpr std::string_view kName = "experts";
  static constexpr std::string_view kStoredAs = "experts";

  static void operands(Call& c, runtime::Operands& v);
  static void check(const Call& c, const runtime::Refuser& refuse);
  static bool is_empty(const Call& c) { return c.tokens == 0; }

  static ExpertsClass class_of(const Call& c) { return ExpertsClass::of(c); }
  static std::string class_name(const Call& c) { return class_of(c).to_string(); }
  static std::vector<plan::Tiling> tilings(const Call& c);
  static plan::Tiling default_tiling(const Call& c, const arch::Card& /*card*/) {
    return choose_tiling(class_of(c)).named();
  }
  static runtime::Refusal refusal(const Call& c, const plan::Tiling& tiling, const arch::Architecture& architecture) {
    return ExpertsTiling::refusal(class_of(c), tiling, architecture);
  }
  static std::vector<compile::Variant> shipped() { return shipped_variants(); }

  static plan::Plan plan(const Call& call, const plan::Tiling& named, const arch::Card& card);
  static Ready ready(const Call& call, const plan::Prepared& prepared);
  static void launch(const Call& call, const Ready& ready, const runtime::Allocator& allocate, Stream stream,
                     const OwnSort* sort = nullptr);
};

moe::Routing routing_of(const Experts& call);

/// The operands that follow the tokens and their routing.
void list_experts(Experts& c, runtime::Operands& v);

/// Enough for any tiling.
std::size_t workspace_bytes(const Experts& call);

}  // namespace ridgeline::ops::experts
