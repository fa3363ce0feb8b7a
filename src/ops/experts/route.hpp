// The op `route`: the router's product if it has one, and then the choice.
#pragma once

#include "experts/params.hpp"
#include "ops/gemm/gemm.hpp"
#include "ridgeline/experts.hpp"

namespace ridgeline::ops::experts {

/// The kernels hold this many experts in a lane.
inline constexpr std::array kLaneCounts{8, 12, 32, 2 * moe::kMaxExperts / moe::kWarp};

struct RouteOp {
  /// Only a layer gives these two.
  struct Call : Route {
    RmsNorm norm{};  ///< It has an `out`, so the product needs no workspace.
    const std::uint8_t* padding = nullptr;
  };
  static constexpr std::string_view kName = "route";
  static constexpr std::string_view kStoredAs = "route";

  struct Ready {
    gemm::Ready product;
    gpu::Kernel choice;
  };

  static void operands(Call& c, runtime::Operands& v);
  static void check(const Call& c, const runtime::Refuser& refuse);
  static void check_tensors(const Call& c, const runtime::Refuser& refuse);
  static bool is_empty(const Call& c) { return c.tokens == 0; }

  static std::pair<int, gemm::GemmClass> class_of(const Call& c);
  static std::string class_name(const Call& c);
  static std::vector<plan::Tiling> tilings(const Call& c);
  static plan::Tiling default_tiling(const Call& c, const arch::Card& card);
  static runtime::Refusal refusal(const Call& c, const plan::Tiling& tiling, const arch::Architecture& architecture);
  static std::vector<compile::Variant> shipped();

  static plan::Plan plan(const Call& c, const plan::Tiling& tiling, const arch::Card& card);
  static Ready ready(const Call& c, const plan::Prepared& prepared);
  static void launch(const Call& c, const Ready& ready, const runtime::Allocator& allocate, Stream stream);
  /// Launches only the product, if there is one, and returns what the choice needs.
  static moe::RouteParams launch_logits(const Call& c, const Ready& ready, const runtime::Allocator& allocate,
                                        Stream stream);
};

/// The scalars that say how to choose.
void list_choice(Route& c, runtime::Operands& v);

/// The least of `kLaneCounts` that holds the experts.
int lane_count(const Route& c);
std::size_t logits_bytes(const Route& c);

}  // namespace ridgeline::ops::experts
