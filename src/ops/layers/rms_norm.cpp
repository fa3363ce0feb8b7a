// The op `rms_norm`: the norm of `gemm` by itself, for a result that several products read.
#include "ops/gemm/rows.hpp"
#include "runtime/runtime.hpp"

namespace ridgeline::ops::layers {
namespace {

struct RmsNormOp : runtime::OneKernel<arch::Feature::fp8, arch::Feature::dependent_launch> {
  using Call = matmul::Prologue;
  static constexpr std::string_view kName = "rms_norm";

  static void operands(Call& c, runtime::Operands& v) {
    using enum DataType;
    using runtime::Axis, runtime::kOptional, runtime::kVectors;
    const auto tokens = [&](std::int64_t& stride) { return Axis{"tokens", c.rows, &stride}; };
    v.in("x", c.from, bf16, {tokens(c.from_stride), {"width", c.k}}, kVectors);
    v.in("weight", c.norm.weight, bf16, {{"width", c.k}}, kVectors);
    v.in("residual", c.norm.residual, bf16, {tokens(c.norm.residual_stride), {"width", c.k}}, kVectors | kOptional);
    v.out("out", c.to, bf16, {tokens(c.to_stride), {"width", c.k}}, kVectors);
    v.out("residual_out", c.norm.sum, bf16, {tokens(c.norm.sum_stride), {"width", c.k}}, kVectors | kOptional);
    v.scalar("epsilon", c.norm.epsilon);
  }

  static void check(const Call& c, const runtime::Refuser& refuse) {
    if (c.k < 1 || c.k > (1 << 16) || c.k % matmul::kChunkValues != 0)
      refuse("x is {} wide; it must be a multiple of 8, from 8 to 65,536.", c.k);
  }

  static bool is_empty(const Call& c) { return c.rows == 0; }
  /// GEMM ships the kernel.
  static std::vector<compile::Variant> shipped() { return {}; }

  static plan::Plan plan(const Call& c, const plan::Tiling& /*tiling*/, const arch::Card& /*card*/) {
    return {{}, {gemm::prologue_pass(c, DataType::bf16).launch()}};
  }

  static void launch(Call c, gpu::Kernel kernel, const runtime::Allocator& /*allocate*/, Stream stream) {
    c.to_stride *= 2;  // The kernel counts it in bytes.
    gpu::launch(kernel, gemm::prologue_pass(c, DataType::bf16).shape, stream, c);
  }
};

const runtime::Runtime<RmsNormOp> kRmsNorm;

}  // namespace
}  // namespace ridgeline::ops::layers
