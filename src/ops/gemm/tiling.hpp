// A GEMM's tiling as the workbench names it, and the class of problems that share one.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "arch/architecture.hpp"
#include "compile/variant.hpp"
#include "gemm/schedule.hpp"
#include "gpu/kernel.hpp"
#include "ops/gemm/call.hpp"
#include "plan/tiling.hpp"

namespace ridgeline::ops::gemm {

/// A kernel, whatever its types.
struct Shape {
  int block_n;
  int block_m;
  int m64_tiles = 1;
  int k_blocks = 1;
  int multicast = 1;
  int blocks = 1;  ///< that share an SM
};

/// What a tiling is chosen from. The extents are rounded up: n and k by less than a tile, and m by up to an eighth.
struct GemmClass {
  device::Weights weights = device::Weights::plain;
  bool bf16 = true;
  device::Activation activation = device::Activation::none;
  int group = 0;
  std::int32_t m = 0;
  std::int32_t n = 0;
  std::int32_t k_blocks = 0;  ///< of K
  bool straddles = false;     ///< 16-bit rows that are read where they lie, across lines of L2

  static GemmClass of(const Call& call);
  auto operator<=>(const GemmClass&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
  [[nodiscard]] std::string to_string() const;

  /// With as many stages as fit.
  [[nodiscard]] device::Tiling kernel(const Shape& shape) const;
};

struct GemmTiling {
  static constexpr int kDefaultRasterRows = 8;

  device::Tiling kernel;
  int block_m = kernel.block_m;  ///< of a tile, for which the kernel has room
  int split = 1;
  int raster_rows = kDefaultRasterRows;

  bool operator==(const GemmTiling&) const = default;

  /// `named` is not refused.
  static GemmTiling of(const GemmClass& problem, const plan::Tiling& named);
  static std::optional<std::string> refusal(const GemmClass& problem, const plan::Tiling& named,
                                            const arch::Architecture& architecture);
  /// The part of `refusal` that does not depend on the architecture, for values that are in range.
  [[nodiscard]] std::optional<std::string> refusal(const GemmClass& problem) const;

  [[nodiscard]] plan::Tiling named() const;
  /// `last` names the type that ends the epilogue, if it is not the built-in one.
  [[nodiscard]] compile::Variant variant(std::string_view last = {}) const;
  [[nodiscard]] int cluster() const { return split * kernel.multicast; }
  [[nodiscard]] device::Schedule schedule(std::int32_t m, std::int32_t n, std::int32_t k_blocks, int sm_count) const;
  [[nodiscard]] gpu::LaunchShape shape(const device::Schedule& schedule) const;
};

}  // namespace ridgeline::ops::gemm
