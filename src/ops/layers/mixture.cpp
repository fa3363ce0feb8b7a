// The op `mixture`: a norm, `route` and `experts`. In a step of decodes, the norm shares a launch with the router,
// and the choice with sorting.
#include <fmt/format.h>

#include <bit>
#include <cmath>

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

/// The launch of kernels/experts/route_and_sort.cuh.
struct RouteAndSort {
  static constexpr std::array kLaneCounts{experts::kLaneCounts[0], experts::kLaneCounts[1]};

  static compile::Variant variant(int lane_count) {
    return {"experts/route_and_sort.cuh", fmt::format("ridgeline::moe::route_and_sort<{}>", lane_count)};
  }

  static bool can_serve(const Parts& parts, const experts::ExpertsTiling& tiling) {
    constexpr std::int32_t kMostTokens = 256;
    const Experts& call = parts.experts;
    return !tiling.is_few() && call.tokens <= kMostTokens && call.tokens * call.top_k <= moe::kMaxRouteAndSortPairs &&
           call.experts <= moe::kMaxRouteAndSortThreads && experts::lane_count(parts.route) <= kLaneCounts.back() &&
           parts.route.scoring == Scoring::sigmoid &&
           experts::preparation_for(experts::ExpertsClass::of(call).routed) == moe::Preparation::none;
  }

  /// Warps that share a scheduler slow each other, so the tokens are spread over a cluster.
  static gpu::LaunchShape shape(const Parts& parts) {
    const std::int32_t tokens = parts.experts.tokens;
    const int blocks = std::min(sm90::ceil_div(tokens, moe::kRouteWarps), moe::kMaxSorters);
    const std::int32_t threads = std::max(parts.experts.experts, tokens * parts.experts.top_k);
    const int warps = std::min(std::max(sm90::ceil_div(tokens, blocks), sm90::ceil_div(threads, moe::kWarp)),
                               moe::kMaxRouteAndSortThreads / moe::kWarp);
    const auto size = [](int value) { return static_cast<std::uint32_t>(value); };
    return {.grid = {size(blocks)},
            .block = {size(warps * moe::kWarp)},
            .cluster = {size(blocks)},
            .shared_bytes = size(std::min(warps, sm90::ceil_div(tokens, blocks)) *
                                 moe::choice_bytes(experts::lane_count(parts.route))),
            .dependent_launch = true};
  }

  static void launch(const Parts& parts, const moe::RouteParams& route, const moe::SortParams& sort, Stream stream) {
    const int lanes = experts::lane_count(parts.route);
    const auto load = [&](const arch::Card& /*card*/) { return plan::load(variant(lanes)); };
    gpu::launch(runtime::once_per_device(lanes, load), shape(parts), stream, route, sort);
  }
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

  // The two ops choose, ship and load the other kernels.
  static std::vector<compile::Variant> shipped() {
    return {RouteAndSort::variant(RouteAndSort::kLaneCounts[0]), RouteAndSort::variant(RouteAndSort::kLaneCounts[1])};
  }
  static plan::Plan plan(const Call& /*c*/, const plan::Tiling& /*tiling*/, const arch::Card& /*card*/) { return {}; }
  static bool ready(const Call& /*c*/, const plan::Prepared& /*prepared*/) { return true; }

  static void launch(const Call& c, bool /*ready*/, const runtime::Allocator& allocate, Stream stream) {
    const Parts sized = Parts::unplaced(c);
    auto* const workspace =
        static_cast<char*>(allocate(sized.norm_bytes + experts::workspace_bytes(sized.experts)).data);
    Parts parts(c, workspace);
    parts.place_choice();
    const auto lend = [](void* memory) { return [memory](std::size_t bytes) { return Workspace{memory, bytes}; }; };
    const RouteOp::Ready& route = runtime::Runtime<RouteOp>::ready_for(parts.route);
    const experts::Ready& ready = runtime::Runtime<ExpertsOp>::ready_for(parts.experts);
    if (!RouteAndSort::can_serve(parts, ready.tiling)) {
      RouteOp::launch(parts.route, route, lend(c.routing), stream);
      return ExpertsOp::launch(parts.experts, ready, lend(workspace + parts.norm_bytes), stream);
    }
    const moe::RouteParams choice = RouteOp::launch_logits(parts.route, route, lend(c.routing), stream);
    const experts::OwnSort sort = [&](const moe::SortParams& params) {
      RouteAndSort::launch(parts, choice, params, stream);
    };
    ExpertsOp::launch(parts.experts, ready, lend(workspace + parts.norm_bytes), stream, &sort);
  }
};

const runtime::Runtime<MixtureOp> kMixture;

}  // namespace
}  // namespace ridgeline::ops::layers
