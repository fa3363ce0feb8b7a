#include "ops/mla/merge_states.hpp"

#include <type_traits>

#include "mla/state_params.hpp"
#include "ops/mla/call_checks.hpp"
#include "ops/mla/state_launch.hpp"

namespace ridgeline::ops::mla {
namespace {

namespace state = ridgeline::mla::state;

void check_shape(const MergeStates& call) {
  require_at_least("merge_states: parts", call.parts, 1);
  require_at_least("merge_states: batch", call.batch, 0);
  require_at_least("merge_states: q_len", call.q_len, 0);
  require_at_least("merge_states: heads", call.heads, 0);
  require_whole_chunks("merge_states: latent", call.latent);
  require_16_bit("merge_states: dtype", call.dtype);
}

/// An lse has elements of float, and an output of void.
template <class Element>
state::QueryRows rows_of(std::string_view name, const QueryTensor<Element>& tensor, std::int64_t part_stride = 0) {
  constexpr bool kLse = !std::is_void_v<Element>;
  constexpr std::int64_t kBytes = kLse ? std::int64_t{sizeof(float)} : kHalfBytes;
  const state::QueryRows rows{static_cast<char*>(const_cast<void*>(static_cast<const void*>(tensor.data))),
                              part_stride * kBytes, tensor.request_stride * kBytes, tensor.token_stride * kBytes,
                              tensor.head_stride * kBytes};
  require_aligned(name, tensor.data, {rows.part_stride, rows.request_stride, rows.token_stride, rows.head_stride},
                  kLse ? kBytes : kBytes * state::kChunkValues);
  return rows;
}

}  // namespace

const compile::Variant& merge_states_variant() {
  static const compile::Variant variant{.header = "mla/merge_states.cuh",
                                        .kernel = "ridgeline::mla::state::merge_states"};
  return variant;
}

void launch_merge_states(const MergeStates& call, Stream stream) {
  check_shape(call);
  const std::int64_t rows = std::int64_t{call.batch} * call.q_len * call.heads;
  if (rows == 0) return;
  constexpr CallChecks kChecks("merge_states");
  kChecks.output(call.out, {call.batch, call.q_len, call.heads}, call.latent);
  kChecks.statistic("lse", call.lse, {call.batch, call.q_len, call.heads});
  const state::MergeParams params{
      .outs = rows_of("merge_states: outs", call.outs.first, call.outs.part_stride),
      .lses = rows_of("merge_states: lses", call.lses.first, call.lses.part_stride),
      .out = rows_of("merge_states: out", call.out),
      .lse = call.lse.data != nullptr ? rows_of("merge_states: lse", call.lse) : state::QueryRows{},
      .rows = rows,
      .parts = call.parts,
      .q_len = call.q_len,
      .heads = call.heads,
      .chunks = call.latent / state::kChunkValues,
      .fp16 = call.dtype == DataType::fp16};
  gpu::launch(load_row_kernel("merge_states", merge_states_variant()), row_launch_shape(rows), stream, params);
}

}  // namespace ridgeline::ops::mla
