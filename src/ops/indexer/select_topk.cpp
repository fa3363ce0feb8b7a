// The op `select_topk`.
#include <algorithm>

#include "ops/indexer/selection.hpp"
#include "ridgeline/indexer.hpp"

namespace ridgeline {
namespace ops::indexer {
namespace {

struct SelectTopKOp {
  using Call = SelectTopK;
  static constexpr std::string_view kName = "select_topk";
  static constexpr std::string_view kStoredAs = "select-topk";
  /// A grid has no more.
  static constexpr std::int32_t kLaunchRows = 65535;

  static void operands(Call& c, runtime::Operands& v) {
    using enum DataType;
    const auto rows = [&](std::int64_t* stride) {
      return runtime::Axis{"rows", c.rows, stride, runtime::Form::flattened};
    };
    v.in("scores", c.scores, fp32, {rows(&c.scores_stride), {"width", c.width}});
    v.in("lengths", c.lengths, int32, {rows(nullptr)}, runtime::kOptional);
    v.out("out", c.out, int32, {rows(&c.out_stride), {"topk", c.topk}});
    v.scalar("topk", c.topk);
  }

  static void check(const Call& c, const runtime::Refuser& refuse) {
    check_topk(c.topk, refuse);
    if (c.width > kMaxWidth) refuse("scores has rows of {}; they must have at most 2^24.", c.width);
  }

  static bool is_empty(const Call& c) { return c.rows == 0; }

  static SelectClass class_of(const Call& c) { return SelectClass::of(c.rows, c.width); }
  static std::string class_name(const Call& c) { return class_of(c).to_string(); }

  static std::vector<plan::Tiling> tilings(const Call& /*call*/) {
    std::vector<plan::Tiling> all;
    for (const SelectTiling& each : SelectTiling::all()) all.push_back(each.added_to({}));
    return all;
  }
  static plan::Tiling default_tiling(const Call& c, const arch::Card& card) {
    return SelectTiling::choose(class_of(c), card).added_to({});
  }
  static runtime::Refusal refusal(const Call& /*call*/, const plan::Tiling& tiling,
                                  const arch::Architecture& architecture) {
    const runtime::Refusal why = runtime::range_refusal(SelectTiling::kRanges, tiling);
    return why ? why : SelectTiling::of(tiling).refusal(architecture);
  }
  static std::vector<compile::Variant> shipped() { return SelectTiling::shipped(); }

  static plan::Plan plan(const Call& c, const plan::Tiling& named, const arch::Card& /*card*/) {
    const SelectTiling tiling = SelectTiling::of(named);
    return {named, {{tiling.variant(), tiling.shape(std::min(c.rows, kLaunchRows), c.width)}}};
  }

  static Selection ready(const Call& /*call*/, const plan::Prepared& prepared) {
    return {SelectTiling::of(prepared.plan.tiling), prepared.kernels.front()};
  }

  static void launch(const Call& c, const Selection& selection, const runtime::Allocator& /*allocate*/, Stream stream) {
    const std::int64_t stride = runtime::stride_bytes(c.scores_stride, c.rows, 1);
    for (std::int64_t first = 0; first < c.rows; first += kLaunchRows) {
      const kernels::Rows rows{.queries = attention::Ragged::of(nullptr, c.rows, c.rows),
                               .first_token = static_cast<std::int32_t>(first),
                               .count = static_cast<std::int32_t>(std::min<std::int64_t>(c.rows - first, kLaunchRows)),
                               .lengths = c.lengths,
                               .width = c.width,
                               .topk = c.topk,
                               .scores = reinterpret_cast<float*>(runtime::writable_bytes(c.scores)) + first * stride,
                               .scores_stride = stride};
      selection.launch({.rows = rows, .out = c.out, .out_stride = runtime::stride_bytes(c.out_stride, c.rows, 1)},
                       stream);
    }
  }
};

const runtime::Runtime<SelectTopKOp> kSelectTopK;

}  // namespace
}  // namespace ops::indexer

void select_topk(const SelectTopK& call, Stream stream) {
  runtime::Runtime<ops::indexer::SelectTopKOp>::enqueue(call, {}, stream);
}

}  // namespace ridgeline
