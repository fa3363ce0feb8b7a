// The tiling of a mixture of experts, and the class of calls that share one.
#pragma once

#include <array>
#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "arch/card.hpp"
#include "compile/variant.hpp"
#include "experts/params.hpp"
#include "plan/tiling.hpp"
#include "ridgeline/experts.hpp"

namespace ridgeline::ops::experts {

/// In the order of their enumerators.
inline constexpr std::array<std::string_view, 4> kFormatNames{"bf16", "fp8", "int4", "mxfp4"};

/// Tiles of fewer tokens use another instruction, whose sums may be rounded otherwise.
inline constexpr int kLeastInvariantTokens = 32;

/// The routed experts or the shared one, as the kernels read them.
struct Kind {
  moe::Weights weights = moe::Weights::plain;
  int group = 0;
  std::int32_t width = 0;  ///< 0 if there is no shared expert

  auto operator<=>(const Kind&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
  [[nodiscard]] bool is_quantised() const { return weights == moe::Weights::fp8_by_fp8; }
};

struct ExpertsClass {
  Kind routed;
  Kind shared;
  std::int32_t tokens = 0;  ///< rounded up to a power of two
  std::int32_t hidden = 0;
  std::int32_t top_k = 0;
  std::int32_t experts = 0;
  std::int32_t all_experts = 0;
  bool batch_invariant = false;

  static ExpertsClass of(const Experts& call);
  auto operator<=>(const ExpertsClass&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
  [[nodiscard]] std::string to_string() const;

  /// Whether the shared expert needs launches of its own once tokens are sorted. Otherwise it is one more expert.
  [[nodiscard]] bool has_shared_apart() const { return shared.width > 0 && shared != routed; }
  /// The threads of few.cuh's down that the routed experts take.
  [[nodiscard]] int routed_threads() const;
  /// Whether the kernels of few.cuh can serve.
  [[nodiscard]] bool allows_few() const;
};

enum class Product : std::uint8_t { up, down };

/// Both products have the same tiles.
struct ExpertsTiling {
  int tokens = 1;    ///< in a tile. With 1 they are not sorted, and the kernels are those of few.cuh
  int features = 0;  ///< rows of the weights in a tile
  int panels = 1;
  int slabs = 1;
  int stages = 1;
  bool swapped = true;
  int run = 1;  ///< A block takes this many tiles of down at a time.

  bool operator==(const ExpertsTiling&) const = default;

  static ExpertsTiling of(const plan::Tiling& named);
  static std::optional<std::string> refusal(const ExpertsClass& problem, const plan::Tiling& named,
                                            const arch::Architecture& architecture);
  /// The part of that which does not depend on the architecture, for values that are in range.
  [[nodiscard]] std::optional<std::string> refusal(const ExpertsClass& problem) const;
  [[nodiscard]] plan::Tiling named() const;

  [[nodiscard]] bool is_few() const { return tokens == 1; }
  [[nodiscard]] moe::Tiling kernel(const Kind& kind, Product product = Product::down) const;
  /// For sorted tokens: one kernel for both products, or one for each if h is quantised between them.
  [[nodiscard]] std::vector<compile::Variant> grouped_variants(const Kind& kind) const;
  [[nodiscard]] compile::Variant few_variant(const ExpertsClass& problem, Product product) const;
  [[nodiscard]] std::int64_t few_shared_bytes(const ExpertsClass& problem, Product product) const;
  [[nodiscard]] int few_threads(const ExpertsClass& problem, Product product) const;
};

moe::Preparation preparation_for(const Kind& kind);
compile::Variant sort_variant(moe::Preparation preparation);
compile::Variant combine_variant();

}  // namespace ridgeline::ops::experts
