// The op `mla_project_queries`: a sparse model's q, and its indexer's key. One or two tokens take one launch for both.
// Weights are constant, as for `gemm`.
#include "ops/gemm/gemm.hpp"
#include "ops/layers/operands.hpp"

namespace ridgeline::ops::layers {
namespace {

using gemm::ExtendedGemmOp, gemm::GemmOp;

struct ProjectQueriesOp : runtime::OneKernel<arch::Feature::wgmma> {
  struct Call {
    gemm::Call q;  ///< Its `m` is the key's too.
    gemm::Call key;
    DataType q_b_dtype = DataType::bf16;
  };
  static constexpr std::string_view kName = "mla_project_queries";

  static void operands(Call& c, runtime::Operands& v) {
    using enum DataType;
    constexpr unsigned kRows = runtime::kVectors | runtime::kForward;
    const auto tokens = [&](std::int64_t& stride) { return runtime::Axis{"tokens", c.q.m, &stride}; };
    const auto blocks = [](std::int32_t count) { return sm90::ceil_div<std::int64_t>(count, kernels::kScaleBlock); };
    v.in("q_a", c.q.a.data, bf16, {tokens(c.q.a.stride), {"rank", c.q.k}}, kRows);
    v.in("q_norm", c.q.norm.weight, bf16, {{"rank", c.q.k}}, kRows);
    v.in("q_b", c.q.b.data, {c.q_b_dtype, {bf16, e4m3}}, {{"n", c.q.n, &c.q.b.stride}, {"rank", c.q.k}},
         runtime::kForward);
    v.in("q_b_scales", c.q.b_scales.data, fp32,
         {{"n / 128", blocks(c.q.n), &c.q.b_scales.row_stride}, {"rank / 128", blocks(c.q.k), &c.q.b_scales.k_stride}},
         runtime::kOptional | runtime::kForward);
    v.in("hidden", c.key.a.data, bf16, {tokens(c.key.a.stride), {"width", c.key.k}}, kRows);
    v.in("key_and_weights", c.key.b.data, bf16, {{"rows", c.key.n, &c.key.b.stride}, {"width", c.key.k}}, kRows);
    v.out("q", c.q.out.data, bf16, {tokens(c.q.out.stride), {"n", c.q.n}}, runtime::kForward);
    v.out("key", c.key.out.data, bf16, {tokens(c.key.out.stride), {"rows", c.key.n}}, runtime::kForward);
    v.scalar("epsilon", c.q.norm.epsilon);
  }

  static void check(const Call& c, const runtime::Refuser& refuse) {
    if ((c.q_b_dtype == DataType::e4m3) != c.q.has_fp8_weights()) refuse("q_b has scales if it is fp8, and only then.");
    refuse.unless_at_least("n", c.q.n, 1);
    refuse.unless_at_least("rows", c.key.n, 1);
    refuse.unless_multiple("width", c.key.k, matmul::kChunkValues);
    for (const gemm::Call& product : products(c)) ExtendedGemmOp::check(product, refuse);
  }

  static void check_tensors(const Call& c, const runtime::Refuser& refuse) {
    for (const gemm::Call& product : products(c)) ExtendedGemmOp::check_tensors(product, refuse);
  }

  static bool is_empty(const Call& c) { return c.q.m == 0; }

  // `gemm` chooses, ships and loads the kernels.
  static std::vector<compile::Variant> shipped() { return {}; }
  static plan::Plan plan(const Call& /*c*/, const plan::Tiling& /*tiling*/, const arch::Card& /*card*/) { return {}; }
  static bool ready(const Call& /*c*/, const plan::Prepared& /*prepared*/) { return true; }

  static void launch(const Call& c, bool /*ready*/, const runtime::Allocator& allocate, Stream stream) {
    auto [q, key] = products(c);
    const gemm::Ready& ready = runtime::Runtime<GemmOp>::ready_for(q);
    if (ready.tiling.fuses_norm) {
      q.beside = &key;
      return GemmOp::launch(q, ready, allocate, stream);
    }
    const Workspace workspace = allocate(std::max(gemm::workspace_bytes(q), gemm::workspace_bytes(key)));
    const auto lend = [&](std::size_t /*bytes*/) { return workspace; };
    GemmOp::launch(key, runtime::Runtime<GemmOp>::ready_for(key), lend, stream);
    GemmOp::launch(q, ready, lend, stream);
  }

 private:
  static std::array<gemm::Call, 2> products(const Call& c) {
    std::array both{c.q, c.key};
    for (gemm::Call& product : both) {
      product.m = c.q.m;
      product.constant_weights = true;
    }
    return both;
  }
};

const runtime::Runtime<ProjectQueriesOp> kProjectQueries;

}  // namespace
}  // namespace ridgeline::ops::layers
