// The operands and rules of products with fp8 scales, a norm or a batch.
#include <cmath>

#include "ops/gemm/gemm.hpp"

namespace ridgeline::ops::gemm {
namespace {

using runtime::Axis, runtime::Form, runtime::kForward, runtime::kOptional, runtime::kVectors, runtime::Refuser;

constexpr std::array<std::string_view, 2> kTypeNames{"bf16", "fp16"};

void check_fp8(const Call& c, const Refuser& refuse) {
  constexpr std::int32_t kMaxK = 1 << 27;
  constexpr std::int64_t kMaxQuantised = std::int64_t{1} << 37;
  if (!c.has_fp8_weights()) {
    if (c.a_scales.data != nullptr)
      refuse("a_scales are given without b_scales; quantised activations need fp8 weights.");
    if (c.quantise == true) refuse("quantise is set without b_scales; only fp8 weights take quantised activations.");
    return;
  }
  if (c.b_int4) refuse("b_scales are given with 4-bit weights, which have their own. Leave them out.");
  if (c.k > kMaxK) refuse("k is {}; with fp8 weights it must be at most 2^27.", c.k);
  if (c.a_scales.data != nullptr && c.quantise == false)
    refuse("quantise is false, and a_scales say that a is quantised.");
  if (c.quantises() && c.m * sm90::round_up<std::int64_t>(c.k, device::kScaleBlock) > kMaxQuantised) {
    refuse("m * k is above 2^37, which is too much to quantise. Take fewer rows in a call.");
  }
}

void check_norm(const Call& c, const Refuser& refuse) {
  constexpr std::int32_t kMaxK = 1 << 16;
  if (!c.has_norm()) {
    if (c.norm.residual.data != nullptr || c.norm.residual_out.data != nullptr)
      refuse("the norm has a residual, and no weight.");
    if (c.norm.out.data != nullptr) refuse("the norm has an out, and no weight.");
    return;
  }
  if (c.a_scales.data != nullptr) refuse("a norm needs 16-bit activations, and a_scales say that a is quantised.");
  if (c.k % 8 != 0 || c.k > kMaxK) refuse("k is {}; a norm needs a multiple of 8 up to 65,536.", c.k);
  if (!std::isfinite(c.norm.epsilon) || c.norm.epsilon <= 0) {
    refuse("the norm's epsilon is {}; it must be above 0. Pass the model's rms_norm_eps.", c.norm.epsilon);
  }
  if (c.n == 0 && c.norm.residual_out.data != nullptr) refuse("n is 0, so residual_out would not be written.");
  if (c.n == 0 && c.norm.out.data != nullptr) refuse("n is 0, so the norm's out would not be written.");
}

void check_batch(const Call& c, const Refuser& refuse) {
  constexpr std::int32_t kMaxProducts = 65535;
  if (!c.batch) return;
  if (c.batch->count < 0 || c.batch->count > kMaxProducts)
    refuse("the batch is {}; it must be from 0 to 65,535.", c.batch->count);
  for (const auto& [name, is_given] : {std::pair{"a bias", c.bias != nullptr},
                                       {"a residual", c.residual.data != nullptr},
                                       {"SwiGLU", c.gated()},
                                       {"an epilogue", c.has_user_epilogue()},
                                       {"a norm", c.has_norm()},
                                       {"4-bit weights", c.b_int4.has_value()},
                                       {"quantised activations", c.weights() == device::Weights::fp8_by_fp8}}) {
    if (is_given) refuse("a batch of products cannot have {}. Make a call for each.", name);
  }
}

/// The bytes from a batch's first element to its last, as one row.
Rows span_of(const Rows& rows, std::int32_t products, std::int64_t stride) {
  const std::int64_t bytes =
      (products - 1) * stride * rows.element_bytes + (rows.count - 1) * rows.stride_bytes() + rows.width_bytes();
  return {rows.data, rows.empty() ? 0 : 1, bytes, 0, 1};
}

void check_batch_tensors(const Call& c, const Batch& batch, const Refuser& refuse) {
  const Rows out = span_of(c.out_rows(), batch.count, batch.out_stride);
  for (const auto& [name, rows, stride] :
       {std::tuple{"a", c.a_rows(), batch.a_stride}, {"b", c.b_rows(), batch.b_stride}}) {
    if (!rows.empty() && (!rows.fits_tma() || stride * rows.element_bytes % device::kChunkBytes != 0)) {
      refuse("in a batch, each row of {} must have its own memory and start on a multiple of 16 bytes.", name);
    }
    check_apart("out", out, name, span_of(rows, batch.count, stride), refuse);
  }
}

const runtime::Runtime<ExtendedGemmOp> kExtendedGemm;

}  // namespace

void ExtendedGemmOp::operands(Call& c, runtime::Operands& v) {
  using enum DataType;
  GemmOp::operands(c, v);
  const Axis k_blocks{"ceil(k / 128)", sm90::ceil_div<std::int64_t>(c.k, device::kScaleBlock)};
  const auto along_k = [&](Scales& scales) { return Axis{k_blocks.name, k_blocks.extent, &scales.k_stride}; };
  const auto rows = [&](std::int64_t& stride) { return Axis{"rows", c.m, &stride, Form::flattened}; };
  v.in("b_scales", c.b_scales.data, fp32,
       {{"batch", std::int64_t{c.products()}, &c.b_scales.batch_stride, c.batch ? Form::always : Form::never},
        {"ceil(n / 128)", sm90::ceil_div<std::int64_t>(c.n, device::kScaleBlock), &c.b_scales.row_stride},
        along_k(c.b_scales)},
       kOptional | kForward);
  v.in("a_scales", c.a_scales.data, fp32, {rows(c.a_scales.row_stride), along_k(c.a_scales)}, kOptional | kForward);
  constexpr unsigned kOfNorm = kOptional | kVectors | kForward;
  v.in({"norm_weight", "norm.weight"}, c.norm.weight, c.dtype, {{"k", c.k}}, kOfNorm);
  v.in({"norm_residual", "norm.residual"}, c.norm.residual.data, c.dtype, {rows(c.norm.residual.stride), {"k", c.k}},
       kOfNorm);
  v.out({"residual_out", "norm.residual_out"}, c.norm.residual_out.data, c.dtype,
        {rows(c.norm.residual_out.stride), {"k", c.k}}, kOfNorm);
  v.out({"norm_out", "norm.out"}, c.norm.out.data, c.dtype, {rows(c.norm.out.stride), {"k", c.k}}, kOfNorm);
  v.scalar("epsilon", c.norm.epsilon);
  v.scalar("quantise", c.quantise);
  v.choice("dtype", c.dtype, kTypeNames);
  if (bool batched = false; v.scalar("batched", batched) && batched) c.batch.emplace();
  v.scalar("constant_weights", c.constant_weights);
}

void ExtendedGemmOp::check(const Call& c, const Refuser& refuse) {
  GemmOp::check(c, refuse);
  check_fp8(c, refuse);
  check_norm(c, refuse);
  check_batch(c, refuse);
}

void ExtendedGemmOp::check_tensors(const Call& c, const Refuser& refuse) {
  GemmOp::check_tensors(c, refuse);
  if (c.products() > 1) check_batch_tensors(c, c.batch.value_or(Batch{}), refuse);
  const Rows sum = c.norm_rows(c.norm.residual_out);
  check_apart("out", c.out_rows(), "the norm's residual", c.norm_rows(c.norm.residual), refuse);
  check_apart("out", c.out_rows(), "residual_out", sum, refuse);
  check_apart("residual_out", sum, "residual", c.residual_rows(), refuse);
  for (const auto& [name, rows] : {std::pair{"a without being it", c.a_rows()},
                                   {"the norm's residual without being it", c.norm_rows(c.norm.residual)}}) {
    if (rows.data != sum.data || rows.stride_bytes() != sum.stride_bytes())
      check_apart("residual_out", sum, name, rows, refuse);
  }
  if (c.norm.out.data == nullptr) return;
  for (const auto& [name, rows] : {std::pair{"a", c.a_rows()},
                                   {"out", c.out_rows()},
                                   {"residual", c.residual_rows()},
                                   {"the norm's residual", c.norm_rows(c.norm.residual)},
                                   {"residual_out", sum}}) {
    check_apart("the norm's out", c.norm_rows(c.norm.out), name, rows, refuse);
  }
}

}  // namespace ridgeline::ops::gemm
