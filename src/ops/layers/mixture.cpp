// The op `mixture`: a norm, `route` and `experts`. With one or two tokens, the norm takes no launch.
#include <bit>
#include <cmath>

#include "experts/params.hpp"
#include "ops/experts/experts.hpp"
#include "ops/experts/route.hpp"

namespace ridgeline::ops::layers {
namespace {

using experts::ExpertsOp, experts::RouteOp;

struct MixtureCall {
  RouteOp::Call route;
  Experts experts;
  float* routing = nullptr;  ///< Scratch for the logits, the weights and the ids.
};

constexpr std::size_t kAlignment = 256;

/// The calls of the two ops. The workspace holds the norm's result, and then that of `experts`.
struct Parts : MixtureCall {
  std::size_t norm_bytes;

  Parts(const MixtureCall& call, void* workspace)
      : MixtureCall(call), norm_bytes(sm90::round_up(std::size_t{2} * experts.tokens * experts.hidden, kAlignment)) {
    route.tokens = experts.tokens;
    route.hidden = experts.hidden;
    route.norm.out = {workspace, route.hidden};
    experts.top_k = route.top_k;
    experts.x = {workspace, route.hidden};
  }

  void place_choice() {
    route.weights = {routing + std::int64_t{route.tokens} * route.experts, route.top_k};
    route.ids = {std::bit_cast<std::int32_t*>(route.weights.data + std::int64_t{route.tokens} * route.top_k),
                 route.top_k};
    experts.ids = {route.ids.data, route.top_k};
    experts.weights = {route.weights.data, route.top_k};
  }

  /// Before there is a workspace. Any address but null will do.
  static Parts unplaced(const MixtureCall& call) { return {call, runtime::writable_bytes(&runtime::kPlaceholder)}; }
};

struct MixtureOp : runtime::OneKernel<arch::Feature::wgmma> {
  using Call = MixtureCall;
  static constexpr std::string_view kName = "mixture";

  static void operands(Call& c, runtime::Operands& v) {
    using enum DataType;
    using runtime::Axis, runtime::kOptional, runtime::kVectors;
    RouteOp::Call& route = c.route;
    const auto tokens = [&](std::int64_t* stride) { return Axis{"tokens", c.experts.tokens, stride}; };
    const auto width = [&] { return Axis{"hidden", c.experts.hidden}; };
    v.in("hidden", route.x.data, bf16, {tokens(&route.x.stride), width()}, kVectors);
    v.in("residual", route.norm.residual.data, bf16, {tokens(&route.norm.residual.stride), width()},
         kVectors | kOptional);
    v.in("norm", route.norm.weight, bf16, {width()}, kVectors);
    v.in("router", route.router.data, bf16, {{"all_experts", route.experts}, width()}, kVectors);
    route.router.stride = c.experts.hidden;
    v.in("bias", route.bias, fp32, {{"all_experts", route.experts}}, kOptional);
    v.in("padding", route.padding, uint8, {tokens(nullptr)}, kOptional);
    v.out("residual_out", route.norm.residual_out.data, bf16, {tokens(&route.norm.residual_out.stride), width()},
          kVectors | kOptional);
    v.out(
        "routing", c.routing, fp32,
        {tokens(nullptr), {"all_experts + 2 * top_k", {route.experts, 2 * std::clamp(route.top_k, 0, moe::kMaxTopK)}}});
    experts::list_experts(c.experts, v);
    v.scalar("epsilon", route.norm.epsilon);
    experts::list_choice(route, v);
  }

  static void check(const Call& c, const runtime::Refuser& refuse) {
    const Parts parts = Parts::unplaced(c);
    RouteOp::check(parts.route, refuse);
    ExpertsOp::check(parts.experts, refuse);
    if (const float epsilon = c.route.norm.epsilon; !std::isfinite(epsilon) || epsilon <= 0)
      refuse("the norm's epsilon is {}; it must be above 0.", epsilon);
    if (const std::int32_t known = c.experts.expert_map != nullptr ? c.experts.all_experts : c.experts.experts;
        known != c.route.experts && !is_empty(c)) {
      refuse("router has {} rows, and there are {} experts.", c.route.experts, known);
    }
  }

  static void check_tensors(const Call& c, const runtime::Refuser& refuse) {
    RouteOp::check_tensors(Parts::unplaced(c).route, refuse);
  }

  static bool is_empty(const Call& c) { return c.experts.tokens == 0; }

  // The two ops choose, ship and load the kernels.
  static std::vector<compile::Variant> shipped() { return {}; }
  static plan::Plan plan(const Call& /*c*/, const plan::Tiling& /*tiling*/, const arch::Card& /*card*/) { return {}; }
  static bool ready(const Call& /*c*/, const plan::Prepared& /*prepared*/) { return true; }

  static void launch(const Call& c, bool /*ready*/, const runtime::Allocator& allocate, Stream stream) {
    const Parts sized = Parts::unplaced(c);
    auto* const workspace =
        static_cast<char*>(allocate(sized.norm_bytes + experts::workspace_bytes(sized.experts)).data);
    Parts parts(c, workspace);
    parts.place_choice();
    const auto lend = [](void* memory) { return [memory](std::size_t bytes) { return Workspace{memory, bytes}; }; };
    RouteOp::launch(parts.route, runtime::Runtime<RouteOp>::ready_for(parts.route), lend(c.routing), stream);
    ExpertsOp::launch(parts.experts, runtime::Runtime<ExpertsOp>::ready_for(parts.experts),
                      lend(workspace + parts.norm_bytes), stream);
  }
};

const runtime::Runtime<MixtureOp> kMixture;

}  // namespace
}  // namespace ridgeline::ops::layers
