// Matches the dimensions of a call's tensors with the axes of its operands.
#pragma once

#include <dlpack/dlpack.h>

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/operands.hpp"

namespace ridgeline::binding {

class Shapes {
 public:
  explicit Shapes(const runtime::Refuser& refuse) : refuse_(&refuse) {}

  /// Notes that a scalar has set `member`, so that tensors must agree with it.
  void fix(const void* member) { known_.at(count_++) = {member, {}}; }

  /// Sets the operand's extents and strides from `given`, or refuses it. `given` must outlive this.
  void match(const runtime::Tensor& operand, const DLTensor& given);

  /// Of a new tensor for an operand whose extents are known.
  [[nodiscard]] std::vector<std::int64_t> shape_of(const runtime::Tensor& operand) const;

 private:
  using Dimensions = std::span<const std::int64_t>;

  /// A member of the call that has been set, and the dimensions that it stood for.
  struct Known {
    const void* member;
    Dimensions dimensions;
  };
  static constexpr std::size_t kMaxKnown = 32;

  [[nodiscard]] const Known* find(const runtime::Extent& extent) const;
  /// How many dimensions the axis takes; negative if that depends on the tensor's rank.
  [[nodiscard]] int rank_of(const runtime::Axis& axis) const;
  void match_extent(const runtime::Tensor& operand, const runtime::Axis& axis, Dimensions whole, Dimensions own);
  /// The axis takes the dimensions from `first` to before `end`.
  void match_stride(const runtime::Tensor& operand, const runtime::Axis& axis, const DLTensor& given, std::size_t first,
                    std::size_t end) const;
  [[noreturn]] void refuse_shape(const runtime::Tensor& operand, Dimensions shape) const;

  const runtime::Refuser* refuse_;
  std::array<Known, kMaxKnown> known_;  // NOLINT(cppcoreguidelines-pro-type-member-init): only `count_` are read
  std::size_t count_ = 0;
  std::size_t earlier_ = 0;  ///< how many were known before the operand that is being matched
};

}  // namespace ridgeline::binding
