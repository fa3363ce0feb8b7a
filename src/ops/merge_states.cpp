#include "mla/merge_states.cuh"

#include "ops/row_kernel.hpp"
#include "ridgeline/mla_state.hpp"

namespace ridgeline {
namespace ops {
namespace {

struct MergeStatesOp : RowKernel {
  using Call = MergeStates;
  static constexpr std::string_view kName = "merge_states";

  static void operands(Call& c, runtime::Operands& v) {
    using enum DataType;
    using runtime::Axis, runtime::kVectors;
    const auto batch = [&](auto& rows) {
      return Axis{"batch", c.batch, &rows.request_stride, runtime::Form::optional};
    };
    const auto tokens = [&](auto& rows) { return Axis{"q_len", c.q_len, &rows.token_stride}; };
    const auto heads = [&](auto& rows) { return Axis{"heads", c.heads, &rows.head_stride}; };
    auto& outs = c.outs.first;
    auto& lses = c.lses.first;
    v.in("outs", outs.data, {c.dtype, {bf16, fp16}},
         {{"parts", c.parts, &c.outs.part_stride}, batch(outs), tokens(outs), heads(outs), {"latent", c.latent}},
         kVectors);
    v.in("lses", lses.data, fp32, {{"parts", c.parts, &c.lses.part_stride}, batch(lses), tokens(lses), heads(lses)});
    v.out("out", c.out.data, c.dtype, {batch(c.out), tokens(c.out), heads(c.out), {"latent", c.latent}}, kVectors);
    v.out("lse", c.lse.data, fp32, {batch(c.lse), tokens(c.lse), heads(c.lse)}, runtime::kOptional);
  }

  static void check(const Call& c, const runtime::Refuser& refuse) {
    refuse.unless_at_least("parts", c.parts, 1);
    refuse.unless_multiple("latent", c.latent, state::kChunkValues);
  }

  static bool is_empty(const Call& c) { return c.batch == 0 || c.q_len == 0 || c.heads == 0; }

  static std::vector<compile::Variant> shipped() {
    return {{"mla/merge_states.cuh", "ridgeline::mla::state::merge_states"}};
  }

  static plan::Plan plan(const Call& c, const plan::Tiling& /*tiling*/, const arch::Card& /*card*/) {
    return {{}, {{shipped().front(), shape_for(rows(c))}}};
  }

  static void launch(const Call& c, gpu::Kernel kernel, const runtime::Allocator& /*allocate*/, Stream stream) {
    const state::MergeParams params{.outs = rows_of(c, c.outs.first, c.outs.part_stride),
                                    .lses = rows_of(c, c.lses.first, c.lses.part_stride),
                                    .out = rows_of(c, c.out),
                                    .lse = rows_of(c, c.lse),
                                    .rows = rows(c),
                                    .parts = c.parts,
                                    .q_len = c.q_len,
                                    .heads = c.heads,
                                    .chunks = c.latent / state::kChunkValues,
                                    .fp16 = c.dtype == DataType::fp16};
    gpu::launch(kernel, shape_for(params.rows), stream, params);
  }

 private:
  static std::int64_t rows(const Call& c) { return std::int64_t{c.batch} * c.q_len * c.heads; }

  /// An lse has elements of float, and an output of void.
  template <class Element>
  static state::QueryRows rows_of(const Call& c, const QueryTensor<Element>& tensor, std::int64_t part_stride = 0) {
    using runtime::stride_bytes;
    constexpr int kBytes = std::is_void_v<Element> ? 2 : sizeof(float);
    return {writable_bytes(tensor.data), stride_bytes(part_stride, c.parts, kBytes),
            stride_bytes(tensor.request_stride, c.batch, kBytes), stride_bytes(tensor.token_stride, c.q_len, kBytes),
            stride_bytes(tensor.head_stride, c.heads, kBytes)};
  }
};

const runtime::Runtime<MergeStatesOp> kMergeStates;

}  // namespace
}  // namespace ops

void merge_states(const MergeStates& call, Stream stream) {
  runtime::Runtime<ops::MergeStatesOp>::enqueue(call, {}, stream);
}

}  // namespace ridgeline
