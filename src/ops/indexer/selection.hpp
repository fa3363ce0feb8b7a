// The selection kernel's tilings and launch, which `select_topk` and `index_topk` share.
#pragma once

#include <array>

#include "indexer/params.hpp"
#include "runtime/runtime.hpp"

namespace ridgeline::ops::indexer {

namespace kernels = ridgeline::indexer;

inline constexpr std::int32_t kMaxWidth = 1 << 24;

/// Both are rounded up to a power of two.
struct SelectClass {
  std::uint32_t rows = 0;
  std::uint32_t width = 0;

  static SelectClass of(std::int32_t rows, std::int32_t width);
  [[nodiscard]] std::string to_string() const;
  auto operator<=>(const SelectClass&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
};

struct SelectTiling {
  int threads = 0;
  int blocks = 0;   ///< for each row
  int kept_kb = 0;  ///< A block keeps up to so many KiB of its scores in shared memory.

  static constexpr auto kRanges = std::to_array<runtime::Range>(
      {{"select_threads", 256, 1024, 256}, {"select_blocks", 1, kernels::kMaxSelectBlocks, 1}, {"kept_kb", 0, 190, 1}});

  /// `named` may have other names too.
  static SelectTiling of(const plan::Tiling& named);
  static SelectTiling choose(SelectClass kind, const arch::Card& card);
  static std::vector<SelectTiling> all();
  static std::vector<compile::Variant> shipped();

  [[nodiscard]] plan::Tiling added_to(plan::Tiling named) const;
  [[nodiscard]] runtime::Refusal refusal(const arch::Architecture& architecture) const;
  [[nodiscard]] compile::Variant variant() const;
  [[nodiscard]] gpu::LaunchShape shape(std::int32_t rows, std::int32_t width) const;
};

struct Selection {
  SelectTiling tiling;
  gpu::Kernel kernel;

  /// It sets the members of `params` that follow from the tiling.
  void launch(kernels::SelectParams params, Stream stream) const;
};

void check_topk(std::int32_t topk, const runtime::Refuser& refuse);

}  // namespace ridgeline::ops::indexer
