// The op `mla_project_input`: a sparse model's first norm, and its products with `qkv_a` and with the indexer's key and
// weights. A few tokens take one launch for all. Weights are constant, as for `gemm`.
#include "ops/gemm/gemm.hpp"
#include "ops/layers/operands.hpp"

namespace ridgeline::ops::layers {
namespace {

using gemm::ExtendedGemmOp, gemm::GemmOp;

struct ProjectInputOp : runtime::OneKernel<arch::Feature::wgmma> {
  struct Call {
    gemm::Call qkv;  ///< Its activations are the key's too.
    gemm::Call key;
    DataType qkv_a_dtype = DataType::bf16;
  };
  static constexpr std::string_view kName = "mla_project_input";

  static void operands(Call& c, runtime::Operands& v) {
    using enum DataType;
    using runtime::kForward, runtime::kOptional;
    constexpr unsigned kRows = runtime::kVectors | kForward;
    gemm::Call& qkv = c.qkv;
    const auto tokens = [&](std::int64_t& stride) { return runtime::Axis{"tokens", qkv.m, &stride}; };
    const auto width = [&] { return runtime::Axis{"width", qkv.k}; };
    const auto blocks = [](std::int32_t count) { return sm90::ceil_div<std::int64_t>(count, kernels::kScaleBlock); };
    v.in("hidden", qkv.a.data, bf16, {tokens(qkv.a.stride), width()}, kRows);
    v.in("residual", qkv.norm.residual.data, bf16, {tokens(qkv.norm.residual.stride), width()}, kRows | kOptional);
    v.in("norm", qkv.norm.weight, bf16, {width()}, kRows);
    v.in("qkv_a", qkv.b.data, {c.qkv_a_dtype, {bf16, e4m3}}, {{"n", qkv.n, &qkv.b.stride}, width()}, kForward);
    v.in("qkv_a_scales", qkv.b_scales.data, fp32,
         {{"n / 128", blocks(qkv.n), &qkv.b_scales.row_stride}, {"width / 128", blocks(qkv.k), &qkv.b_scales.k_stride}},
         kOptional | kForward);
    v.in("key_and_weights", c.key.b.data, bf16, {{"rows", c.key.n, &c.key.b.stride}, width()}, kRows);
    v.out("residual_out", qkv.norm.residual_out.data, bf16, {tokens(qkv.norm.residual_out.stride), width()},
          kRows | kOptional);
    v.out("qkv", qkv.out.data, bf16, {tokens(qkv.out.stride), {"n", qkv.n}}, kForward);
    v.out("key", c.key.out.data, bf16, {tokens(c.key.out.stride), {"rows", c.key.n}}, kForward);
    v.scalar("epsilon", qkv.norm.epsilon);
    v.scalar("quantise", qkv.quantise);
  }

  static void check(const Call& c, const runtime::Refuser& refuse) {
    constexpr std::int32_t kMaxKeyRows = 1 << 12;
    if ((c.qkv_a_dtype == DataType::e4m3) != c.qkv.has_fp8_weights())
      refuse("qkv_a has scales if it is fp8, and only then.");
    refuse.unless_at_least("n", c.qkv.n, 1);
    if (c.key.n < 1 || c.key.n > kMaxKeyRows) refuse("key_and_weights has {} rows; it must have 1 to 4,096.", c.key.n);
    for (const gemm::Call& product : products(c)) ExtendedGemmOp::check(product, refuse);
  }

  static void check_tensors(const Call& c, const runtime::Refuser& refuse) {
    const auto [qkv, key] = products(c);
    for (const gemm::Call& product : {qkv, key}) ExtendedGemmOp::check_tensors(product, refuse);
    if (!key.b_rows().fits_tma()) refuse("the rows of key_and_weights overlap. Make them contiguous.");
  }

  static bool is_empty(const Call& c) { return c.qkv.m == 0; }

  // `gemm` chooses, ships and loads the kernels.
  static std::vector<compile::Variant> shipped() { return {}; }
  static plan::Plan plan(const Call& /*c*/, const plan::Tiling& /*tiling*/, const arch::Card& /*card*/) { return {}; }
  static bool ready(const Call& /*c*/, const plan::Prepared& /*prepared*/) { return true; }

  static void launch(const Call& c, bool /*ready*/, const runtime::Allocator& allocate, Stream stream) {
    auto [qkv, key] = products(c);
    qkv.beside = &key;
    if (const gemm::Ready& ready = runtime::Runtime<GemmOp>::ready_for(qkv); ready.tiling.kernel.is_stationary())
      return GemmOp::launch(qkv, ready, allocate, stream);
    qkv.beside = nullptr;

    // The workspace holds the norm's result, and then what the first product needs.
    constexpr std::size_t kAlignment = 256;
    const std::size_t norm_bytes = sm90::round_up(std::size_t{2} * qkv.m * qkv.k, kAlignment);
    char* const workspace = static_cast<char*>(allocate(norm_bytes + gemm::workspace_bytes(qkv)).data);
    const auto lend = [&](std::size_t bytes) { return Workspace{workspace + norm_bytes, bytes}; };
    qkv.norm.out = {workspace, qkv.k};
    key.a = {workspace, qkv.k};
    for (const gemm::Call* product : {&qkv, &key})
      GemmOp::launch(*product, runtime::Runtime<GemmOp>::ready_for(*product), lend, stream);
  }

 private:
  static std::array<gemm::Call, 2> products(const Call& c) {
    std::array both{c.qkv, c.key};
    for (gemm::Call& product : both) {
      product.m = c.qkv.m;
      product.k = c.qkv.k;
      product.a = c.qkv.a;
      product.constant_weights = true;
    }
    return both;
  }
};

const runtime::Runtime<ProjectInputOp> kProjectInput;

}  // namespace
}  // namespace ridgeline::ops::layers
