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

std::int32_t k_blocks_of(const Call& call);
/// The threads of a kernel that is made of row_product.cuh, for rows of `k` weights.
int gemv_threads(const device::Tiling& kernel, std::int64_t k);
/// Its shared memory, for `row_bytes` of weights in each of its rows.
std::int64_t gemv_shared_bytes(const device::Tiling& kernel, int threads, std::int64_t row_bytes);
/// A tiling as C++, for the name of a kernel.
std::string spelled_out(const device::Tiling& kernel);
/// Defines what the wgmma of `kernel` need of CuTe.
void enable_atoms(compile::Variant& variant, const device::Tiling& kernel);
/// With as many stages as fit in an SM that `blocks` blocks share.
device::Tiling with_most_stages(device::Tiling kernel, int blocks);
/// Why a block of `kernel` does not fit in an SM, if it does not. The message names the tile by the other two.
std::optional<std::string> resource_refusal(const device::Tiling& kernel, int block_n, int block_m);

/// A kernel, whatever its types.
struct Shape {
  int block_n;
  int block_m;
  int m64_tiles = 1;
  int k_blocks = 1;
  int multicast = 1;
  int blocks = 1;  ///< that share an SM
  bool swapped = true;
};

/// What a tiling is chosen from. The extents are rounded up by less than a tile, and m in the class's name by up to
/// an eighth.
struct GemmClass {
  device::Weights weights = device::Weights::plain;
  bool bf16 = true;
  device::Activation activation = device::Activation::none;
  int group = 0;
  std::int32_t m = 0;
  std::int32_t n = 0;
  std::int32_t k_blocks = 0;  ///< of K
  bool straddles = false;     ///< 16-bit rows that are read where they lie, across lines of L2
  bool fp32_out = false;
  bool batch_invariant = false;
  std::int32_t products = 1;        ///< of a batch, up to a power of two
  bool allows_gemv = false;         ///< The kernel of gemv.cuh can serve. m is then exact.
  bool allows_stationary = false;   ///< That of stationary.cuh can.
  std::int32_t int4_gemv_rows = 0;  ///< m up to a power of two if that of int4_gemv.cuh can, or else 0
  bool has_norm = false;            ///< One of the first two would apply a norm itself.
  bool constant_weights = false;    ///< The latter would load its weights early.
  std::int32_t side_n = 0;          ///< of a product that would share its launch
  bool can_unswap = false;
  bool adds_residual = false;  ///< to a 16-bit product, whose unswapped epilogue would wait for each part of it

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
  bool fuses_norm = false;
  int spare_rows = 0;  ///< of B, for which the kernel has room beyond a tile's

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
  [[nodiscard]] int block_n() const { return kernel.block_n - spare_rows; }
  [[nodiscard]] int cluster() const { return split * kernel.multicast; }
  /// Of the work tiles that a GPC takes; see placement.hpp.
  [[nodiscard]] int patch_rows() const;
  /// See `device::Params` for these two.
  [[nodiscard]] int edge_rows(std::int32_t m) const;
  [[nodiscard]] int edge_columns(std::int32_t n) const;
  [[nodiscard]] device::Schedule schedule(std::int32_t m, std::int32_t n, std::int32_t k_blocks, std::int32_t products,
                                          int sm_count) const;
  [[nodiscard]] gpu::LaunchShape shape(const device::Schedule& schedule) const;
};

}  // namespace ridgeline::ops::gemm
