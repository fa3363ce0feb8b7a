#include "shapes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <string>

namespace ridgeline::binding {
namespace {

using runtime::Axis, runtime::Form;

/// Saturates, far above any extent that is allowed.
std::int64_t product(std::span<const std::int64_t> dimensions) {
  std::int64_t product = 1;
  for (const std::int64_t extent : dimensions) {
    if (__builtin_mul_overflow(product, extent, &product)) product = std::numeric_limits<std::int64_t>::max();
  }
  return product;
}

}  // namespace

const Shapes::Known* Shapes::find(const runtime::Extent& extent) const {
  if (extent.member() == nullptr || !extent.is_shared()) return nullptr;
  for (const Known& known : std::span(known_).first(count_)) {
    if (known.member == extent.member()) return &known;
  }
  return nullptr;
}

int Shapes::rank_of(const Axis& axis) const {
  if (axis.form == Form::always || axis.form == Form::never) return axis.form == Form::always ? 1 : 0;
  const Known* const known = axis.form == Form::optional || axis.form == Form::flattened ? find(axis.extent) : nullptr;
  return known != nullptr ? static_cast<int>(known->dimensions.size()) : -1;
}

void Shapes::match(const runtime::Tensor& operand, const DLTensor& given) {
  const Dimensions shape(given.shape, given.ndim);
  earlier_ = count_;
  // An operand has at most one axis whose rank is open. It takes the dimensions that the others leave.
  int spare = given.ndim;
  int most_spare = 0;
  for (const Axis& axis : operand.axes) {
    const int rank = rank_of(axis);
    spare -= std::max(rank, 0);
    if (rank < 0) most_spare = axis.form == Form::flattened ? given.ndim : 1;
  }
  if (spare < 0 || spare > most_spare) refuse_shape(operand, shape);

  std::size_t first = 0;
  for (const Axis& axis : operand.axes) {
    const int rank = rank_of(axis);
    const Dimensions own = shape.subspan(first, rank < 0 ? spare : rank);
    if (!own.empty() || axis.form != Form::broadcast) match_extent(operand, axis, shape, own);
    match_stride(operand, axis, given, first, first + own.size());
    first += own.size();
  }
}

// The axis has the stride of its innermost dimension that has several entries, and the others must continue that.
void Shapes::match_stride(const runtime::Tensor& operand, const Axis& axis, const DLTensor& given, std::size_t first,
                          std::size_t end) const {
  const Dimensions shape(given.shape, given.ndim);
  const bool is_empty = std::ranges::find(shape, 0) != shape.end();
  std::int64_t stride = axis.stride == nullptr ? product(shape.subspan(end)) : 0;
  std::int64_t entries = 1;
  for (std::size_t dimension = end; !is_empty && dimension-- > first;) {
    if (shape[dimension] == 1) continue;
    const std::int64_t own =
        given.strides != nullptr ? given.strides[dimension] : product(shape.subspan(dimension + 1));
    if (entries == 1 && axis.stride != nullptr) stride = own;
    if (own != stride * entries) {
      (*refuse_)("{0} has a stride of {1} on dimension {2}; it must be {3}. Pass {0}.contiguous().",
                 operand.name.python, own, dimension, stride * entries);
    }
    entries *= shape[dimension];
  }
  if (axis.stride != nullptr) *axis.stride = stride;
}

void Shapes::match_extent(const runtime::Tensor& operand, const Axis& axis, Dimensions whole, Dimensions own) {
  const std::int64_t length = product(own);
  const Known* const known = find(axis.extent);
  if (axis.extent.member() == nullptr || known != nullptr) {
    const bool is_alike =
        axis.form != Form::flattened || known == nullptr || std::ranges::equal(own, known->dimensions);
    if (length != axis.extent.value() || !is_alike) refuse_shape(operand, whole);
    return;
  }
  if (length < axis.extent.offset() || length > std::numeric_limits<std::int32_t>::max()) {
    (*refuse_)("{} has shape [{}]; its {} must be at least {}, and below 2^31.", operand.name.python,
               fmt::format("{}", fmt::join(whole, ", ")), axis.name, axis.extent.offset());
  }
  axis.extent.set(length);
  if (axis.extent.is_shared()) known_.at(count_++) = {axis.extent.member(), own};
}

std::vector<std::int64_t> Shapes::shape_of(const runtime::Tensor& operand) const {
  std::vector<std::int64_t> shape;
  shape.reserve(operand.axes.size());
  for (const Axis& axis : operand.axes) {
    if (const Known* const known = find(axis.extent); known != nullptr && axis.form == Form::flattened) {
      shape.insert(shape.end(), known->dimensions.begin(), known->dimensions.end());
    } else if (rank_of(axis) != 0) {
      refuse_->unless_at_least(axis.name, axis.extent.value(), 0);
      shape.push_back(axis.extent.value());
    }
  }
  return shape;
}

void Shapes::refuse_shape(const runtime::Tensor& operand, Dimensions shape) const {
  std::vector<std::string> axes;
  std::string optional;
  for (const Axis& axis : operand.axes) {
    const Known* known = find(axis.extent);
    if (known != nullptr && known >= &known_.at(earlier_)) known = nullptr;
    const int rank = rank_of(axis);
    if (rank == 0) continue;
    if (axis.form == Form::flattened && known != nullptr) {
      axes.push_back(fmt::format("{}", fmt::join(known->dimensions, ", ")));
    } else if (axis.extent.member() == nullptr || known != nullptr) {
      axes.push_back(fmt::format("{} = {}", axis.name, axis.extent.value()));
    } else {
      axes.emplace_back(axis.form == Form::flattened ? "..." : axis.name);
    }
    if (rank < 0 && axis.form != Form::flattened) optional = fmt::format(", with or without {}", axis.name);
  }
  (*refuse_)("{} has shape [{}]; it must be [{}]{}.", operand.name.python, fmt::format("{}", fmt::join(shape, ", ")),
             fmt::format("{}", fmt::join(axes, ", ")), optional);
}

}  // namespace ridgeline::binding
