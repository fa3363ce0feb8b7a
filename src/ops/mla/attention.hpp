// What the dense and the sparse ops share: their kernels and tilings, and their tensors of query rows.
#pragma once

#include <array>
#include <functional>
#include <limits>

#include "gpu/device.hpp"
#include "mla/params.hpp"
#include "ops/mla/decode_plan.hpp"
#include "ops/mla/decode_tiling.hpp"
#include "ops/mla/united.hpp"
#include "runtime/runtime.hpp"

namespace ridgeline::ops::mla {

/// Ridgeline's lse of a row that sees no token. FlashMLA's is +inf, and converting afterwards would cost a launch.
inline constexpr float kEmptyLse = -std::numeric_limits<float>::infinity();

/// Launches a kernel that reads the partial results.
using OwnMerge = std::function<void(const device::Params&)>;

/// What a layer knows of the kernels around its attention.
struct Chain {
  bool constant_batch = false;      ///< The kernel before writes none of the lengths, `q_starts` and the page table.
  const OwnMerge* merge = nullptr;  ///< optional: takes the merge's place
};

/// A loaded plan.
struct ReadyAttention {
  DecodeTiling tiling;
  plan::Prepared prepared;

  [[nodiscard]] DecodeLayout layout_for(const DecodeShape& shape) const {
    return DecodeLayout::of(shape, tiling, team_count(0));
  }
  /// Only for a tiling with groups.
  [[nodiscard]] UnitedLayout united_layout_for(const DecodeShape& shape) const {
    return UnitedLayout::of(shape, tiling.group, layout_for(shape), team_count(kUnitedDecode));
  }
  [[nodiscard]] int team_count(std::size_t launch) const {
    return static_cast<int>(prepared.plan.launches[launch].shape.grid.y);
  }
};

struct AttentionKernels {
  static DecodeClass class_of(const auto& call) { return DecodeClass::of(call); }
  static constexpr auto class_name = decode_class;
  static constexpr auto tilings = decode_tilings;
  static constexpr auto default_tiling = default_decode_tiling;
  static constexpr auto refusal = decode_refusal;
  static constexpr auto plan = plan_decode;
  static constexpr auto shipped = default_decode_variants;

  static ReadyAttention ready(const DecodeShape& shape, const plan::Prepared& prepared) {
    const int sm_count = gpu::current_device().card.sm_count;
    return {DecodeTiling::of(shape.kind, prepared.plan.tiling).for_common_q_len(shape.kind, sm_count), prepared};
  }
};

/// The request, query token, head and width of a `QueryTensor`. Copying axes is a large part of a call's host time, so
/// they are made where they stay.
using RowAxes = std::array<runtime::Axis, 4>;

/// Lists a tensor of the call's query rows. It is written unless its elements are const.
template <class Call, class Element>
void list_rows(runtime::Operands& visitor, Call& call, const runtime::Name& name, QueryTensor<Element>& tensor,
               const runtime::Types& types, const runtime::Extent& width, unsigned traits = 0) {
  const RowAxes axes = call.axes(tensor, width);
  visitor.tensor({name, std::is_const_v<Element> ? runtime::Access::read : runtime::Access::write, tensor.data, types,
                  axes, traits | runtime::kVectors});
}

/// Lists an output of one value for each row.
template <class Call>
void list_statistic(runtime::Operands& visitor, Call& call, const runtime::Name& name, QueryTensor<float>& tensor,
                    unsigned traits = 0) {
  const RowAxes axes = call.axes(tensor, 1);
  visitor.tensor({name, runtime::Access::write, tensor.data, DataType::fp32, std::span(axes).first(3), traits});
}

/// FlashMLA's decoding calls give their lse as [batch, heads, q_len].
template <class Call>
void list_transposed_lse(runtime::Operands& visitor, Call& call) {
  const auto [requests, tokens, heads, width] = call.axes(call.lse, 1);
  visitor.out("lse", call.lse.data, DataType::fp32, {requests, heads, tokens});
  call.empty_lse = -kEmptyLse;
}

void check_softmax_scale(std::optional<float> scale, const runtime::Refuser& refuse);
/// Ridgeline's own calls have no default.
void require_softmax_scale(std::optional<float> scale, const runtime::Refuser& refuse);

}  // namespace ridgeline::ops::mla
