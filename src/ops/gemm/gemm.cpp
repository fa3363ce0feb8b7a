#include "ops/gemm/gemm.hpp"

#include "base/text.hpp"
#include "ops/gemm/epilogue.hpp"
#include "ops/gemm/int4.hpp"
#include "ops/gemm/model.hpp"
#include "ops/gemm/rows.hpp"

namespace ridgeline::ops::gemm {
namespace {

using runtime::Axis, runtime::Extent, runtime::kForward, runtime::kOptional, runtime::Operands, runtime::Refuser;

/// In Python, all dimensions but the last count as rows.
Axis rows_axis(std::int32_t& rows, std::int64_t& stride) { return {"rows", rows, &stride, runtime::Form::flattened}; }

struct BitGemmOp : GemmOp {
  static constexpr std::string_view kName = "bit_gemm";
  /// Stands for a `k` that Python leaves out, until `a` is bound.
  static constexpr std::int32_t kEveryBit = -1;

  static void operands(Call& c, Operands& v) {
    std::int32_t bytes = c.k / 8 + (c.k % 8 > 0 ? 1 : 0);
    if (v.in("a", c.a.data, DataType::uint8, {rows_axis(c.m, c.a.stride), {"bytes", Extent::any(bytes)}}, kForward)) {
      const std::int64_t bits = std::int64_t{8} * bytes;
      const std::int64_t k = c.k == kEveryBit ? bits : c.k;
      if (k > bits || k <= bits - 8 || k > kMaxExtent) {
        v.refuse("a has rows of {} bytes, and k is {}; they must have ceil(k / 8), with k up to 2^30.", bytes, k);
      }
      c.k = static_cast<std::int32_t>(k);
    }
    v.in("b", c.b.data, DataType::uint8, {{"n", c.n, &c.b.stride}, {"bytes", std::int64_t{bytes}}}, kForward);
    v.out("out", c.out.data, DataType::int32, {rows_axis(c.m, c.out.stride), {"n", c.n}}, kForward);
    v.choice("product", c.bits ? *c.bits : c.bits.emplace(), kProductNames);
    if (std::optional<std::int32_t> k; v.scalar("k", k)) {
      if (k) v.refuse.unless_at_least("k", *k, 0);
      if (!k && c.bits == BitProduct::signs) {
        v.refuse("k is missing; the product of signs needs the number of bits in a row, without its padding.");
      }
      c.k = k.value_or(kEveryBit);
    }
  }
};

struct PackBitsOp : runtime::OneKernel<arch::Feature::dependent_launch> {
  using Call = PackBits;
  static constexpr std::string_view kName = "pack_bits";

  static void operands(Call& c, Operands& v) {
    using enum DataType;
    v.in("values", c.values.data, {c.type, {bf16, fp16, fp32, int8, uint8}},
         {rows_axis(c.rows, c.values.stride), {"k", c.k}}, kForward);
    v.out({"out", "bits"}, c.bits.data, uint8,
          {rows_axis(c.rows, c.bits.stride), {"ceil(k / 8)", sm90::ceil_div<std::int64_t>(c.k, 8)}}, kForward);
  }

  static void check(const Call& c, const Refuser& /*refuse*/) {
    validate_extent("rows", c.rows);
    validate_extent("k", c.k);
  }
  static void check_tensors(const Call& c, const Refuser& refuse) {
    check_apart("bits", bits_of(c), "values", values_of(c), refuse);
  }
  static bool is_empty(const Call& c) { return c.rows == 0 || c.k == 0; }

  static DataType class_of(const Call& c) { return c.type; }
  static std::vector<compile::Variant> shipped() { return {}; }
  static plan::Plan plan(const Call& c, const plan::Tiling& /*tiling*/, const arch::Card& /*card*/) {
    return {{}, {pack_pass(c).launch()}};
  }
  static void launch(const Call& c, gpu::Kernel kernel, const runtime::Allocator& /*allocate*/, Stream stream) {
    const Pass pass = pack_pass(c);
    gpu::launch(kernel, pass.shape, stream, std::get<device::RowPass>(pass.params));
  }
};

const runtime::Runtime<GemmOp> kGemm;
const runtime::Runtime<BitGemmOp> kBitGemm;
const runtime::Runtime<PackBitsOp> kPackBits;

template <class Op>
std::size_t checked_workspace_bytes(Call call) {
  runtime::Runtime<Op>::check(call, runtime::Scope::strides);
  return workspace_bytes(call);
}

}  // namespace

void check_apart(std::string_view written, const Rows& out, std::string_view name, const Rows& rows,
                 const Refuser& refuse) {
  if (overlap(out, rows)) refuse("{} overlaps {}; write to memory of its own.", written, name);
}

void GemmOp::operands(Call& c, Operands& v) {
  using enum DataType;
  using runtime::Form, runtime::Types;
  // Without a batch, that axis is not there, and any dimensions before the last count as rows.
  Batch single;
  Batch& batch = c.batch ? *c.batch : single;
  const auto products = [&](std::int64_t& stride) -> Axis {
    if (c.batch) return {"batch", batch.count, &stride};
    return {"batch", std::int64_t{1}, nullptr, Form::never};
  };
  const auto rows = [&](std::int64_t& stride) { return c.batch ? Axis{"rows", c.m, &stride} : rows_axis(c.m, stride); };
  v.in("a", c.a.data, c.a_scales.data != nullptr ? Types(e4m3) : Types(c.dtype, {bf16, fp16}),
       {products(batch.a_stride), rows(c.a.stride), {"k", c.k}}, kForward);
  if (c.b_int4) {
    const std::int64_t words = checked_layout(c.n, c.k, c.b_int4->group_size).words();
    v.in({"b", "b_int4"}, c.b_int4->data, int32, {{"packed words", words}}, runtime::kVectors);
  } else {
    v.in("b", c.b.data, c.has_fp8_weights() ? e4m3 : c.dtype,
         {products(batch.b_stride), {"n", c.n, &c.b.stride}, {"k", c.k}}, kForward);
  }
  const Axis columns{c.gated() ? "n / 2" : "n", c.columns()};
  v.out("out", c.out.data, c.dtype, {products(batch.out_stride), rows(c.out.stride), columns}, kForward);
  v.in("bias", c.bias, c.dtype, {{"n", c.n}}, kOptional);
  v.in("residual", c.residual.data, c.dtype, {rows_axis(c.m, c.residual.stride), columns}, kForward | kOptional);
  DataType data_type = uint8;
  std::int32_t elements = 0;
  if (v.in("epilogue_data", c.epilogue.data, runtime::Types::any(data_type),
           {{"elements", Extent::any(elements), nullptr, runtime::Form::flattened}}, kOptional) &&
      !c.has_user_epilogue()) {
    v.refuse("epilogue_data is given without an epilogue to read it. Leave it out.");
  }
  v.scalar("scale", c.scale);
  v.choice("activation", c.activation, kActivationNames);
  v.scalar("epilogue", c.epilogue.source);
  v.scalar("epilogue_file", c.epilogue.file);
  v.scalar("n", c.n);
  std::optional<std::int32_t> group_size;
  bool permuted = false;
  v.scalar("group_size", group_size);
  v.scalar("permuted", permuted);
  if (group_size) c.b_int4 = {std::exchange(c.b.data, nullptr), *group_size, permuted};
}

void GemmOp::check(const Call& c, const Refuser& refuse) {
  constexpr std::int64_t kMaxOutputs = std::int64_t{1} << 36;
  validate_extent("m", c.m);
  validate_extent("n", c.n);
  validate_extent("k", c.k);
  if (std::int64_t{c.m} * c.n > kMaxOutputs) {
    refuse("m * n is {}; it must be at most 2^36. Take fewer rows in a call.", base::grouped(std::int64_t{c.m} * c.n));
  }
  if (const int multiple = c.b_int4 || c.has_fp8_weights() ? 2 * device::kAtomRows : 2;
      c.gated() && c.n % multiple != 0) {
    refuse("n is {}; SwiGLU needs a multiple of {}, with the gate's rows and then as many of the value.", c.n,
           multiple);
  }
  if (!c.epilogue.source.empty() && !c.epilogue.file.empty())
    refuse("the epilogue has both a source and a file; give one.");
}

void GemmOp::check_tensors(const Call& c, const Refuser& refuse) {
  if (c.b_int4 && c.b.data != nullptr) refuse("both b and b_int4 are given; leave b null.");
  const Rows out = c.out_rows();
  check_apart("out", out, "a", c.a_rows(), refuse);
  check_apart("out", out, "b", c.b_rows(), refuse);
  check_apart("out", out, "bias", {c.bias, c.bias != nullptr ? 1 : 0, c.n, 0, 2}, refuse);
  if (c.residual.data != out.data || c.residual_rows().stride_bytes() != out.stride_bytes()) {
    check_apart("out", out, "residual without being it", c.residual_rows(), refuse);
  }
}

std::pair<GemmClass, std::string> GemmOp::class_of(const Call& c) {
  return {GemmClass::of(c), epilogue_identity(c.epilogue)};
}

std::vector<plan::Tiling> GemmOp::tilings(const Call& c) {
  std::vector<plan::Tiling> named;
  for (const GemmTiling& tiling : candidate_tilings(GemmClass::of(c))) named.push_back(tiling.named());
  return named;
}

plan::Tiling GemmOp::default_tiling(const Call& c, const arch::Card& card) {
  return choose_tiling(GemmClass::of(c), card).named();
}

std::vector<compile::Variant> GemmOp::shipped() { return shipped_variants(); }

}  // namespace ridgeline::ops::gemm

namespace ridgeline {

std::size_t gemm_workspace_bytes(const Gemm& call) {
  const ops::gemm::Call whole{call};
  return whole.is_extended() ? ops::gemm::checked_workspace_bytes<ops::gemm::ExtendedGemmOp>(whole)
                             : ops::gemm::checked_workspace_bytes<ops::gemm::GemmOp>(whole);
}
std::size_t gemm_workspace_bytes(const BitGemm& call) {
  return ops::gemm::checked_workspace_bytes<ops::gemm::BitGemmOp>(ops::gemm::Call::of(call));
}

void gemm(const Gemm& call, Workspace workspace, Stream stream) {
  if (const ops::gemm::Call whole{call}; whole.is_extended()) {
    runtime::Runtime<ops::gemm::ExtendedGemmOp>::enqueue(whole, workspace, stream);
  } else {
    runtime::Runtime<ops::gemm::GemmOp>::enqueue(whole, workspace, stream);
  }
}

void gemm(const BitGemm& call, Workspace workspace, Stream stream) {
  runtime::Runtime<ops::gemm::BitGemmOp>::enqueue(ops::gemm::Call::of(call), workspace, stream);
}

void gemm_pack_bits(const PackBits& call, Stream stream) {
  runtime::Runtime<ops::gemm::PackBitsOp>::enqueue(call, {}, stream);
}

std::size_t gemm_int4_bytes(std::int32_t n, std::int32_t k, std::int32_t group_size) {
  return ops::gemm::checked_layout(n, k, group_size).words() * sizeof(std::uint32_t);
}

bool gemm_pack_int4(const Int4Checkpoint& checkpoint, DataType dtype, std::span<std::uint32_t> packed) {
  return ops::gemm::pack_int4(checkpoint, dtype, packed);
}

}  // namespace ridgeline
