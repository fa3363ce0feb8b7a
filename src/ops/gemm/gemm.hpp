// The op of matrix products.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "compile/lookups.hpp"
#include "ops/gemm/rows.hpp"
#include "ops/gemm/tiling.hpp"
#include "runtime/runtime.hpp"

namespace ridgeline::ops::gemm {

/// A tiling with its kernel loaded.
struct Ready {
  GemmTiling tiling;
  gpu::Kernel kernel;
  int sm_count = 0;
  PreparedPasses passes{};
  std::shared_ptr<const compile::Watch> includes{};  ///< of a user's epilogue

  [[nodiscard]] bool is_stale() const { return includes && includes->has_changed(); }
};

struct GemmOp {
  using Call = gemm::Call;
  static constexpr std::string_view kName = "gemm";
  static constexpr std::string_view kStoredAs = "gemm";

  static void operands(Call& c, runtime::Operands& v);
  static void check(const Call& c, const runtime::Refuser& refuse);
  static void check_tensors(const Call& c, const runtime::Refuser& refuse);
  static bool is_empty(const Call& c) { return c.empty(); }

  static std::pair<GemmClass, std::string> class_of(const Call& c);
  static std::string class_name(const Call& c) { return GemmClass::of(c).to_string(); }
  static std::vector<plan::Tiling> tilings(const Call& c);
  static plan::Tiling default_tiling(const Call& c, const arch::Card& card);
  static runtime::Refusal refusal(const Call& c, const plan::Tiling& tiling, const arch::Architecture& architecture) {
    return GemmTiling::refusal(GemmClass::of(c), tiling, architecture);
  }
  static std::vector<compile::Variant> shipped();

  /// The product, then the passes that come before it.
  static plan::Plan plan(const Call& call, const plan::Tiling& named, const arch::Card& card);
  static Ready ready(const Call& call, const plan::Prepared& prepared);
  static void launch(const Call& call, const Ready& ready, const runtime::Allocator& allocate, Stream stream);
};

/// The operator for calls with scales, a norm or a batch. `gemm` keeps its shorter list, which exported programs hold.
struct ExtendedGemmOp : GemmOp {
  static constexpr std::string_view kName = "gemm_extended";

  static void operands(Call& c, runtime::Operands& v);
  static void check(const Call& c, const runtime::Refuser& refuse);
  static void check_tensors(const Call& c, const runtime::Refuser& refuse);
  static std::vector<compile::Variant> shipped() { return {}; }
};

void check_apart(std::string_view written, const Rows& out, std::string_view name, const Rows& rows,
                 const runtime::Refuser& refuse);

std::size_t workspace_bytes(const Call& call);

}  // namespace ridgeline::ops::gemm
