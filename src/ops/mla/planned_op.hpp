// What the dense and the sparse op share: all that follows from the shape of a call on packed tensors.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/mla/decode_plan.hpp"
#include "plan/op.hpp"

namespace ridgeline::ops::mla {

// The first of `buffers()`, in order.
inline constexpr std::size_t kOut = 0;
inline constexpr std::size_t kLse = 1;
inline constexpr std::size_t kQ = 2;

/// [request, query token, head, width], with no address yet.
template <class Element, class AnyProblem>
QueryTensor<Element> packed_rows(const AnyProblem& problem, std::int64_t width) {
  return {nullptr, width * problem.heads * problem.q_len, width * problem.heads, width};
}

class PlannedOp : public plan::Op {
 public:
  [[nodiscard]] std::string name() const final { return std::string(shape().kind.op_name()); }
  [[nodiscard]] std::string problem_class() const final { return decode_class(shape()); }

  [[nodiscard]] std::vector<plan::Tiling> tilings() const final { return decode_tilings(shape()); }
  [[nodiscard]] plan::Tiling default_tiling(const arch::Card& card) const final {
    return default_decode_tiling(shape(), card);
  }
  [[nodiscard]] std::optional<std::string> refusal(const plan::Tiling& tiling,
                                                   const arch::Architecture& architecture) const final {
    return decode_refusal(shape(), tiling, architecture);
  }
  [[nodiscard]] plan::Plan plan(const plan::Tiling& tiling, const arch::Card& card) const final {
    return plan_decode(shape(), tiling, card);
  }

 private:
  [[nodiscard]] virtual DecodeShape shape() const = 0;
};

}  // namespace ridgeline::ops::mla
