// The op `mla_prefill`.
#include <cmath>

#include "ops/prefill/launch.hpp"

namespace ridgeline {
namespace ops::prefill {
namespace {

using ridgeline::prefill::kRope;
using runtime::kOptional, runtime::Refuser;

void check_widths(const MlaPrefill& c, const Refuser& refuse) {
  const std::pair widths{c.qk_width, c.v_width};
  if (widths != std::pair{192, 128} && widths != std::pair{256, 256} && widths != std::pair{128, 128}) {
    refuse("q is {} wide and v {}; they must be 192 and 128, 256 and 256, or 128 and 128.", c.qk_width, c.v_width);
  }
  if (c.heads > 0 && (c.kv_heads < 1 || c.heads % c.kv_heads != 0))
    refuse("k has {} heads; that must be q's {}, or divide it.", c.kv_heads, c.heads);
}

void check_batch(const MlaPrefill& c, const Refuser& refuse) {
  constexpr std::int32_t kMost = 1 << 28;
  refuse.unless_at_least("batch", c.batch, 0);
  if (c.tokens > kMost || c.k_tokens > kMost)
    refuse("q has {} tokens and k {}; a call takes at most 2^28 of each.", c.tokens, c.k_tokens);
  if ((std::int64_t{c.tokens} / ridgeline::prefill::kBlockRows + c.batch) * c.heads > kMost)
    refuse("there are {} requests of {} heads, which is too many for one call.", c.batch, c.heads);
  if ((c.cu_seqlens_q != nullptr) != (c.cu_seqlens_k != nullptr))
    refuse("cu_seqlens_q and cu_seqlens_k go together; give both or neither.");
  if (c.cu_seqlens_q == nullptr && c.batch > 0 && (c.tokens % c.batch != 0 || c.k_tokens % c.batch != 0))
    refuse("batch is {}, which does not divide {} tokens and {} keys. Pass cu_seqlens_q.", c.batch, c.tokens,
           c.k_tokens);
}

struct PrefillOp {
  using Call = MlaPrefill;
  static constexpr std::string_view kName = "mla_prefill";
  static constexpr std::string_view kStoredAs = "mla-prefill";

  static void operands(Call& c, runtime::Operands& v) {
    using enum DataType;
    using runtime::Axis, runtime::kVectors;
    constexpr unsigned kByTma = kVectors | runtime::kForward;
    const auto tokens = [&](auto& tensor) { return Axis{"tokens", c.tokens, &tensor.token_stride}; };
    const auto heads = [&](auto& tensor) { return Axis{"heads", c.heads, &tensor.head_stride}; };
    v.in("q", c.q.data, {c.dtype, {bf16, fp16}}, {tokens(c.q), heads(c.q), {"qk_width", c.qk_width}}, kByTma);
    const std::int64_t k_width = c.qk_width - (c.k_rope != nullptr ? kRope : 0);
    v.in("k", c.k.data, c.dtype,
         {{"k_tokens", c.k_tokens, &c.k.token_stride}, {"kv_heads", c.kv_heads, &c.k.head_stride}, {"width", k_width}},
         kByTma);
    v.in("v", c.v.data, c.dtype,
         {{"k_tokens", c.k_tokens, &c.v.token_stride},
          {"kv_heads", c.kv_heads, &c.v.head_stride},
          {"v_width", c.v_width}},
         kByTma);
    v.in("k_rope", c.k_rope, c.dtype,
         {{"k_tokens", c.k_tokens, &c.k_rope_stride},
          {"heads", std::int64_t{1}, nullptr, runtime::Form::droppable},
          {"rope", std::int64_t{kRope}}},
         kOptional | kByTma);
    v.in("cu_seqlens_q", c.cu_seqlens_q, int32, {{"batch + 1", {c.batch, 1}}}, kOptional);
    v.in("cu_seqlens_k", c.cu_seqlens_k, int32, {{"batch + 1", {c.batch, 1}}}, kOptional);
    v.in("indices", c.indices, int32, {{"tokens", c.tokens, &c.indices_stride}, {"topk", c.topk}}, kOptional);
    v.in("earlier_out", c.earlier_out.data, c.dtype,
         {tokens(c.earlier_out), heads(c.earlier_out), {"v_width", c.v_width}}, kOptional | kVectors);
    v.in("earlier_lse", c.earlier_lse.data, fp32, {tokens(c.earlier_lse), heads(c.earlier_lse)}, kOptional);
    v.out("out", c.out.data, c.dtype, {tokens(c.out), heads(c.out), {"v_width", c.v_width}}, kVectors);
    v.out("lse", c.lse.data, fp32, {tokens(c.lse), heads(c.lse)}, kOptional);
    v.scalar("softmax_scale", c.softmax_scale);
    v.scalar("causal", c.causal);
  }

  static void check(const Call& c, const Refuser& refuse) {
    check_widths(c, refuse);
    check_batch(c, refuse);
    if ((c.earlier_out.data != nullptr) != (c.earlier_lse.data != nullptr))
      refuse("earlier_out and earlier_lse go together; give both or neither.");
    if (!c.softmax_scale) refuse("softmax_scale is required. Pass the model's own.");
    if (!std::isnormal(*c.softmax_scale * 2) || *c.softmax_scale < 0)
      refuse("softmax_scale is {}; it must be positive and finite.", *c.softmax_scale);
  }

  static bool is_empty(const Call& c) { return c.tokens == 0 || c.heads == 0 || c.batch == 0; }

  static PrefillClass class_of(const Call& c) { return PrefillClass::of(c); }
  static std::string class_name(const Call& c) { return class_of(c).to_string(); }
  static std::vector<plan::Tiling> tilings(const Call& c) { return all_tilings(class_of(c)); }
  static plan::Tiling default_tiling(const Call& c, const arch::Card& /*card*/) {
    return prefill::default_tiling(class_of(c));
  }
  static runtime::Refusal refusal(const Call& c, const plan::Tiling& tiling, const arch::Architecture& architecture) {
    return prefill::refusal(class_of(c), tiling, architecture);
  }
  static std::vector<compile::Variant> shipped() { return shipped_variants(); }

  static plan::Plan plan(const Call& c, const plan::Tiling& tiling, const arch::Card& card) {
    return make_plan(c, tiling, card);
  }
  static Ready ready(const Call& c, const plan::Prepared& prepared) {
    return {tiling_of(class_of(c), prepared.plan.tiling), prepared.kernels[0], prepared.kernels[1],
            &gpu::current_device().card};
  }
  static void launch(const Call& c, const Ready& ready, const runtime::Allocator& allocate, Stream stream) {
    prefill::launch(c, ready, allocate, stream);
  }
};

using PrefillRuntime = runtime::Runtime<PrefillOp>;
const PrefillRuntime kPrefill;

}  // namespace
}  // namespace ops::prefill

std::size_t mla_prefill_workspace_bytes(const MlaPrefill& call) {
  using ops::prefill::PrefillOp, ops::prefill::PrefillRuntime;
  MlaPrefill checked = call;
  PrefillRuntime::check(checked, runtime::Scope::shapes);
  if (PrefillOp::is_empty(call)) return 0;
  const auto& ready = PrefillRuntime::ready_for(call);
  return ops::prefill::workspace_bytes(call, ready.tiling, *ready.card);
}

void mla_prefill(const MlaPrefill& call, Workspace workspace, Stream stream) {
  ops::prefill::PrefillRuntime::enqueue(call, workspace, stream);
}

}  // namespace ridgeline
