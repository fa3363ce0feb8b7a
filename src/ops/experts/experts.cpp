#include "ops/experts/experts.hpp"

#include "gemm/int4.hpp"

namespace ridgeline::ops::experts {
namespace {

using runtime::Axis, runtime::Form, runtime::kForward, runtime::kOptional, runtime::kVectors, runtime::Name,
    runtime::Refuser;

/// What the operands of the routed experts or of the shared one are called.
struct Names {
  Name w1;
  Name w1_scales;
  Name w2;
  Name w2_scales;
  std::string_view format;
  std::string_view width;
  std::string_view group_size;
};

constexpr Names kRouted{{"w1", "routed.w1"},
                        {"w1_scales", "routed.w1_scales"},
                        {"w2", "routed.w2"},
                        {"w2_scales", "routed.w2_scales"},
                        "format",
                        "width",
                        "group_size"};
constexpr Names kShared{{"shared_w1", "shared.w1"},
                        {"shared_w1_scales", "shared.w1_scales"},
                        {"shared_w2", "shared.w2"},
                        {"shared_w2_scales", "shared.w2_scales"},
                        "shared_format",
                        "shared_width",
                        "shared_group_size"};

/// `experts()` gives the first axis as it is by then.
void list_tensors(ExpertWeights& weights, const Names& names, auto experts, std::int64_t hidden, unsigned traits,
                  runtime::Operands& v) {
  const auto matrix = [&](const Name& name, const void*& values, const Name& scales_name, const void*& scales,
                          std::string_view rows, std::int64_t n, std::int64_t k) {
    const Storage storage = Storage::of(weights, n, k);
    v.in(name, values, storage.type, {experts(), {rows, std::as_const(n)}, {"columns", storage.columns}},
         traits | kVectors);
    v.in(scales_name, scales, storage.scale_type,
         {experts(), {"rows", storage.scale_rows}, {"columns", storage.scale_columns}}, kOptional | kVectors);
  };
  matrix(names.w1, weights.w1, names.w1_scales, weights.w1_scales, "2 * width", std::int64_t{2} * weights.width,
         hidden);
  matrix(names.w2, weights.w2, names.w2_scales, weights.w2_scales, "hidden", hidden, weights.width);
}

void list_scalars(ExpertWeights& weights, const Names& names, runtime::Operands& v) {
  v.choice(names.format, weights.format, kFormatNames);
  v.scalar(names.width, weights.width);
  v.scalar(names.group_size, weights.group_size);
}

void check_weights(const ExpertWeights& weights, const Names& names, const Experts& c, const Refuser& refuse) {
  constexpr std::int32_t kMaxExtent = 1 << 16;
  if (static_cast<std::size_t>(weights.format) >= kFormatNames.size())
    refuse("{} is none of the formats.", names.format);
  const std::string_view format = kFormatNames.at(static_cast<std::size_t>(weights.format));
  const bool is_int4 = weights.format == ExpertFormat::int4;
  if (is_int4 && weights.group_size != 32 && weights.group_size != 64 && weights.group_size != 128) {
    refuse("{} is {}; it must be 32, 64 or 128.", names.group_size, weights.group_size);
  }
  const bool has_scales = weights.format != ExpertFormat::bf16;
  const std::int32_t step =
      has_scales ? std::max(moe::kScaleBlock, is_int4 ? 2 * weights.group_size : 0) : moe::kBlockK;
  for (const auto& [name, extent] : {std::pair{names.width, weights.width}, {"hidden", c.hidden}}) {
    if (extent < step || extent > kMaxExtent || extent % step != 0) {
      refuse("{} is {}; with these {} weights it must be a multiple of {}, up to 65,536. Pad the weights with zeros.",
             name, extent, format, step);
    }
  }
  for (const auto& [name, scales] :
       {std::pair{names.w1_scales, weights.w1_scales}, {names.w2_scales, weights.w2_scales}}) {
    if ((scales != nullptr) == has_scales || ExpertsOp::is_empty(c)) continue;
    refuse("{} is {}, and {} weights have {}.", refuse.name(name), has_scales ? "missing" : "given", format,
           has_scales ? "scales" : "none");
  }
}

void check_shared(const Experts& c, const Refuser& refuse) {
  const ExpertWeights& shared = c.shared;
  if (shared.w1 == nullptr && shared.w2 == nullptr && shared.w1_scales == nullptr && shared.w2_scales == nullptr)
    return;
  if (shared.w1 == nullptr || shared.w2 == nullptr)
    refuse("{} is missing from the shared expert.", refuse.name(shared.w1 == nullptr ? kShared.w1 : kShared.w2));
  check_weights(shared, kShared, c, refuse);
  if (shared.format != ExpertFormat::bf16 && shared.format != ExpertFormat::fp8 && shared.format != c.routed.format) {
    refuse("shared_format must be bf16, fp8 or that of the routed experts.");
  }
}

const runtime::Runtime<ExpertsOp> kExperts;

}  // namespace

Storage Storage::of(const ExpertWeights& weights, std::int64_t n, std::int64_t k) {
  using enum DataType;
  using sm90::ceil_div;
  switch (weights.format) {
    case ExpertFormat::fp8:
      return {e4m3, k, fp32, ceil_div<std::int64_t>(n, moe::kScaleBlock), ceil_div<std::int64_t>(k, moe::kScaleBlock)};
    case ExpertFormat::int4:
      return {int32, k / 8, bf16, n, k / std::max(weights.group_size, 1)};
    case ExpertFormat::mxfp4:
      return {uint8, k / 2, uint8, n, k / moe::kBlockValues};
    default:
      return {bf16, k};
  }
}

void ExpertsOp::operands(Call& c, runtime::Operands& v) {
  using enum DataType;
  const auto tokens = [&](std::int64_t& stride) { return Axis{"tokens", c.tokens, &stride, Form::flattened}; };
  v.in("x", c.x.data, bf16, {tokens(c.x.stride), {"hidden", c.hidden}}, kVectors | kForward);
  v.in("ids", c.ids.data, {c.ids_dtype, {int32, int64}}, {tokens(c.ids.stride), {"top_k", c.top_k}});
  v.in("weights", c.weights.data, fp32, {tokens(c.weights.stride), {"top_k", c.top_k}});
  list_experts(c, v);
  v.scalar("clamp", c.clamp);
  v.scalar("quantise", c.quantise);
  v.scalar("batch_invariant", c.batch_invariant);
}

void list_experts(Experts& c, runtime::Operands& v) {
  using enum DataType;
  // The tensors' shapes follow from these sizes, so a wrong size is the error to give.
  if (v.is_binding()) {
    check_weights(c.routed, kRouted, c, v.refuse);
    check_shared(c, v.refuse);
  }
  list_tensors(
      c.routed, kRouted,
      [&] {
        return Axis{"experts", c.experts};
      },
      c.hidden, 0, v);
  list_tensors(
      c.shared, kShared,
      [] {
        return Axis{"experts", std::int64_t{1}, nullptr, Form::droppable};
      },
      c.hidden, kOptional, v);
  v.in("expert_map", c.expert_map, int32, {{"all_experts", c.all_experts}}, kOptional);
  v.out("out", c.out.data, bf16, {{"tokens", c.tokens, &c.out.stride, Form::flattened}, {"hidden", c.hidden}},
        kVectors);
  list_scalars(c.routed, kRouted, v);
  list_scalars(c.shared, kShared, v);
}

void ExpertsOp::check(const Call& c, const Refuser& refuse) {
  constexpr std::int64_t kMaxValues = std::int64_t{1} << 37;
  check_weights(c.routed, kRouted, c, refuse);
  check_shared(c, refuse);
  if (c.top_k < 1 || c.top_k > moe::kMaxTopK) refuse("top_k is {}; it must be from 1 to 32.", c.top_k);
  if (c.experts < 1 || c.experts > moe::kMaxExperts)
    refuse("there are {} experts on this rank; it must be from 1 to 1,024.", c.experts);
  const std::int64_t widest =
      std::max({c.hidden, 2 * c.routed.width, c.shared.w1 != nullptr ? 2 * c.shared.width : 0, 1024});
  if (std::int64_t{c.tokens} * (c.top_k + 1) * widest > kMaxValues) {
    refuse("there are {} tokens, which need more than 2^37 values of workspace. Take fewer in a call.", c.tokens);
  }
  if (c.tokens > 1 && c.x.stride > INT32_MAX)
    refuse("x has a stride of {} between tokens; it must be below 2^31. Make it contiguous.", c.x.stride);
  if (c.clamp && !(*c.clamp > 0)) refuse("clamp is {}; it must be above 0. Leave it out for none.", *c.clamp);
  if (c.quantise == true && c.routed.format != ExpertFormat::fp8)
    refuse("quantise is set, and only fp8 experts take quantised activations.");
}

std::vector<plan::Tiling> ExpertsOp::tilings(const Call& c) {
  std::vector<plan::Tiling> named;
  for (const ExpertsTiling& tiling : candidate_tilings(class_of(c))) named.push_back(tiling.named());
  return named;
}

}  // namespace ridgeline::ops::experts

namespace ridgeline {

std::size_t experts_workspace_bytes(const Experts& call) {
  Experts checked = call;
  runtime::Runtime<ops::experts::ExpertsOp>::check(checked, runtime::Scope::shapes);
  return ops::experts::workspace_bytes(call);
}

void experts(const Experts& call, Workspace workspace, Stream stream) {
  runtime::Runtime<ops::experts::ExpertsOp>::enqueue(call, workspace, stream);
}

}  // namespace ridgeline
