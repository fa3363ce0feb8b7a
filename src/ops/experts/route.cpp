#include "ops/experts/route.hpp"

#include <fmt/format.h>

#include <bit>
#include <cmath>

namespace ridgeline {
namespace ops::experts {
namespace {

using runtime::Form, runtime::kOptional, runtime::Refuser;

constexpr std::array<std::string_view, 3> kScoringNames{"sigmoid", "softmax", "sqrtsoftplus"};

bool has_router(const Route& c) { return c.router.data != nullptr; }

gemm::Call logits_call(const RouteOp::Call& c, void* logits) {
  gemm::Call call{{.m = c.tokens,
                   .n = c.experts,
                   .k = c.hidden,
                   .dtype = c.dtype,
                   .a = c.x,
                   .b = c.router,
                   .out = {logits, c.experts}}};
  call.norm = c.norm;
  call.constant_weights = c.norm.weight != nullptr;  // Those of a layer are.
  call.fp32_out = true;
  call.batch_invariant = c.batch_invariant;
  return call;
}

/// A group has two to this power of a warp's lanes.
int group_shift(const Route& c) {
  return std::countr_zero(moe::kWarp / std::bit_ceil(static_cast<unsigned>(c.groups)));
}
std::int32_t lane_experts(const Route& c) { return sm90::ceil_div(c.experts / c.groups, 1 << group_shift(c)); }

compile::Variant variant_for(int count) {
  return {"experts/route.cuh", fmt::format("ridgeline::moe::route<{}>", count)};
}

gpu::LaunchShape shape_for(const Route& c) {
  return {.grid = {static_cast<std::uint32_t>(std::max(sm90::ceil_div(c.tokens, moe::kRouteWarps), 1))},
          .block = {moe::kRouteWarps * moe::kWarp},
          .shared_bytes = static_cast<std::size_t>(moe::kRouteWarps * moe::choice_bytes(lane_count(c))),
          .dependent_launch = true};
}

void check_choice(const Route& c, const Refuser& refuse) {
  if (c.groups < 1 || c.groups > moe::kWarp || c.experts % c.groups != 0) {
    refuse("groups is {}; it must be from 1 to 32, and divide the {} experts.", c.groups, c.experts);
  }
  if (c.top_groups < 1 || c.top_groups > c.groups)
    refuse("top_groups is {}; it must be from 1 to groups, which is {}.", c.top_groups, c.groups);
  const std::int32_t allowed = std::min(c.experts / c.groups * c.top_groups, moe::kMaxTopK);
  if (c.top_k < 1 || c.top_k > allowed)
    refuse("top_k is {}; it must be from 1 to {}: at most 32, and no more than there are to choose from.", c.top_k,
           allowed);
  if (c.bias != nullptr && c.top_groups < c.groups && c.experts == c.groups) {
    refuse("groups is {}, which leaves one expert in each; with a bias, a group needs two.", c.groups);
  }
}

const runtime::Runtime<RouteOp> kRoute;

}  // namespace

int lane_count(const Route& c) {
  return *std::ranges::find_if(kLaneCounts, [&](int count) { return count >= lane_experts(c); });
}

std::size_t logits_bytes(const Route& c) { return has_router(c) ? sizeof(float) * c.tokens * c.experts : 0; }

void list_choice(Route& c, runtime::Operands& v) {
  v.scalar("top_k", c.top_k);
  v.choice("scoring", c.scoring, kScoringNames);
  v.scalar("groups", c.groups);
  v.scalar("top_groups", c.top_groups);
  v.scalar("renormalise", c.renormalise);
  v.scalar("scale", c.scale);
}

void RouteOp::operands(Call& c, runtime::Operands& v) {
  using enum DataType;
  using runtime::Axis, runtime::Types;
  const auto tokens = [&](std::int64_t* stride) { return Axis{"tokens", c.tokens, stride, Form::flattened}; };
  constexpr unsigned kOfProduct = runtime::kVectors | runtime::kForward;
  if (has_router(c)) {
    v.in("x", c.x.data, {c.dtype, {bf16, fp16}}, {tokens(&c.x.stride), {"hidden", c.hidden}}, kOfProduct);
  } else {
    v.in("x", c.x.data, {c.dtype, {bf16, fp16, fp32}}, {tokens(&c.x.stride), {"experts", c.experts}});
  }
  v.in("router", c.router.data, c.dtype, {{"experts", c.experts, &c.router.stride}, {"hidden", c.hidden}},
       kOptional | kOfProduct);
  v.in("bias", c.bias, fp32, {{"experts", c.experts}}, kOptional);
  v.in("table", c.table.data, {c.table_dtype, {int32, int64}},
       {{"vocabulary", c.vocabulary, &c.table.stride}, {"top_k", c.top_k}}, kOptional);
  v.in("token_ids", c.token_ids, {c.token_ids_dtype, {int32, int64}}, {tokens(nullptr)}, kOptional);
  v.out("ids", c.ids.data, int32, {tokens(&c.ids.stride), {"top_k", c.top_k}});
  v.out("weights", c.weights.data, fp32, {tokens(&c.weights.stride), {"top_k", c.top_k}});
  list_choice(c, v);
  v.scalar("batch_invariant", c.batch_invariant);
}

void RouteOp::check(const Call& c, const Refuser& refuse) {
  constexpr std::int32_t kMaxTokens = 1 << 24;
  if (c.tokens > kMaxTokens) refuse("there are {} tokens; a call takes at most 2^24.", c.tokens);
  if (c.experts < 1 || c.experts > moe::kMaxExperts) {
    refuse("there are {} experts; it must be from 1 to 1,024.{}", c.experts,
           has_router(c) ? "" : " Without a router, x holds the logits.");
  }
  if (has_router(c) && (c.hidden < 1 || c.hidden > gemm::kMaxExtent || c.hidden % 8 != 0)) {
    refuse("hidden is {}; it must be a multiple of 8, from 8 to 2^30.", c.hidden);
  }
  check_choice(c, refuse);
  if (!std::isfinite(c.scale)) refuse("scale is {}; it must be finite.", c.scale);
  if ((c.table.data != nullptr) != (c.token_ids != nullptr))
    refuse("table and token_ids go together; give both or neither.");
}

void RouteOp::check_tensors(const Call& c, const Refuser& refuse) {
  const gemm::Call product = logits_call(c, nullptr);
  if (has_router(c) && !(product.a_rows().fits_tma() && product.b_rows().fits_tma())) {
    refuse("the rows of x or of router overlap. Make them contiguous.");
  }
}

std::pair<int, gemm::GemmClass> RouteOp::class_of(const Call& c) {
  return {lane_count(c), has_router(c) ? gemm::GemmClass::of(logits_call(c, nullptr)) : gemm::GemmClass{}};
}
std::string RouteOp::class_name(const Call& c) { return has_router(c) ? class_of(c).second.to_string() : ""; }

// The tilings are the product's.

std::vector<plan::Tiling> RouteOp::tilings(const Call& c) {
  return has_router(c) ? gemm::GemmOp::tilings(logits_call(c, nullptr)) : std::vector{plan::Tiling{}};
}
plan::Tiling RouteOp::default_tiling(const Call& c, const arch::Card& card) {
  return has_router(c) ? gemm::GemmOp::default_tiling(logits_call(c, nullptr), card) : plan::Tiling{};
}
runtime::Refusal RouteOp::refusal(const Call& c, const plan::Tiling& tiling, const arch::Architecture& architecture) {
  return has_router(c) ? gemm::GemmOp::refusal(logits_call(c, nullptr), tiling, architecture)
                       : runtime::OneKernel<arch::Feature::dependent_launch>::refusal(c, tiling, architecture);
}

std::vector<compile::Variant> RouteOp::shipped() { return {variant_for(kLaneCounts[0]), variant_for(kLaneCounts[1])}; }

plan::Plan RouteOp::plan(const Call& c, const plan::Tiling& tiling, const arch::Card& card) {
  plan::Plan plan = has_router(c) ? gemm::GemmOp::plan(logits_call(c, nullptr), tiling, card) : plan::Plan{};
  plan.launches.push_back({variant_for(lane_count(c)), shape_for(c)});
  plan.workspace_bytes = logits_bytes(c);
  return plan;
}

RouteOp::Ready RouteOp::ready(const Call& c, const plan::Prepared& prepared) {
  return {has_router(c) ? gemm::GemmOp::ready(logits_call(c, nullptr), prepared) : gemm::Ready{},
          prepared.kernels.back()};
}

void RouteOp::launch(const Call& c, const Ready& ready, const runtime::Allocator& allocate, Stream stream) {
  gpu::launch(ready.choice, shape_for(c), stream, launch_logits(c, ready, allocate, stream));
}

moe::RouteParams RouteOp::launch_logits(const Call& c, const Ready& ready, const runtime::Allocator& allocate,
                                        Stream stream) {
  void* const logits = has_router(c) ? allocate(logits_bytes(c)).data : nullptr;
  if (has_router(c)) gemm::GemmOp::launch(logits_call(c, logits), ready.product, allocate, stream);
  const DataType type = has_router(c) ? DataType::fp32 : c.dtype;
  return {.tokens = c.tokens,
          .experts = c.experts,
          .top_k = c.top_k,
          .groups = c.groups,
          .top_groups = c.top_groups,
          .group_size = c.experts / c.groups,
          .group_shift = group_shift(c),
          .lane_experts = lane_experts(c),
          .scoring = static_cast<moe::Scoring>(c.scoring),
          .renormalise = c.renormalise,
          .scale = c.scale,
          .type = type == DataType::fp32   ? moe::LogitType::fp32
                  : type == DataType::bf16 ? moe::LogitType::bf16
                                           : moe::LogitType::fp16,
          .logits = has_router(c) ? logits : c.x.data,
          .logits_stride = has_router(c) ? c.experts : c.x.stride,
          .bias = c.bias,
          .padding = c.padding,
          .table = {c.table.data, c.table.stride, c.table_dtype == DataType::int64},
          .vocabulary = c.vocabulary,
          .token_ids = {c.token_ids, 1, c.token_ids_dtype == DataType::int64},
          .ids = c.ids.data,
          .ids_stride = c.ids.stride,
          .weights = c.weights.data,
          .weights_stride = c.weights.stride};
}

}  // namespace ops::experts

std::size_t route_workspace_bytes(const Route& call) {
  ops::experts::RouteOp::Call checked{call};
  runtime::Runtime<ops::experts::RouteOp>::check(checked, runtime::Scope::shapes);
  return ops::experts::logits_bytes(call);
}

void route(const Route& call, Workspace workspace, Stream stream) {
  runtime::Runtime<ops::experts::RouteOp>::enqueue({call}, workspace, stream);
}

}  // namespace ridgeline
