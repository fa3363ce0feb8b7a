#include "runtime/validator.hpp"

#include <fmt/format.h>

#include <bit>

#include "base/data_type.hpp"

namespace ridgeline::runtime {
namespace {

constexpr std::uint64_t kTmaStrideLimit = std::uint64_t{1} << 40U;
/// So that sums of offsets cannot overflow.
constexpr std::uint64_t kSpanLimit = std::uint64_t{1} << 60U;

bool has_own_stride(const Axis& axis) { return axis.stride != nullptr && axis.extent.value() > 1; }

std::uint64_t distance(const Axis& axis) {
  const auto stride = static_cast<std::uint64_t>(*axis.stride);
  return *axis.stride < 0 ? -stride : stride;
}

/// `count * size`, or the largest number if that overflows.
std::uint64_t saturated(std::int64_t count, std::uint64_t size) {
  std::uint64_t product = 0;
  return __builtin_mul_overflow(count, size, &product) ? ~std::uint64_t{0} : product;
}

}  // namespace

bool Validator::visit(std::string_view name, const Scalar& scalar) {
  if (const auto* const choice = std::get_if<Choice>(&scalar);
      choice != nullptr && *choice->index >= choice->names.size()) {
    refuse("{} is {}, which is none of its values.", name, int{*choice->index});
  }
  return false;
}

bool Validator::tensor(const Tensor& tensor) {
  if (tensor.is_left_out()) return false;
  const DataType type = tensor.types.value();
  if (!tensor.types.allows(type)) tensor.types.refuse(refuse, refuse.name(tensor.name), type);
  bool is_empty = false;
  for (const Axis& axis : tensor.axes) {
    refuse.unless_at_least(axis.name, axis.extent.value(), 0);
    is_empty = is_empty || axis.extent.value() == 0;
  }
  if (is_empty || scope_ == Scope::shapes) return false;
  const int element_bytes = base::bytes_of(type);
  if (scope_ == Scope::addresses) check_address(tensor, tensor.is(kVectors) ? kVectorBytes : element_bytes);
  if (tensor.is(kVectors) || tensor.is(kForward)) check_strides(tensor, element_bytes);
  if (tensor.access != Access::read) check_apart(tensor);
  return false;
}

void Validator::check_address(const Tensor& tensor, int alignment) const {
  const void* const address = tensor.address.get();
  if (address == nullptr) {
    refuse("{} is null; only an empty tensor may be. Pass its device address.", refuse.name(tensor.name));
  }
  if (const std::uintptr_t excess = std::bit_cast<std::uintptr_t>(address) & (alignment - 1U); excess != 0) {
    refuse("{} starts {} bytes past a multiple of {}; it must be aligned. Pass a copy.", refuse.name(tensor.name),
           excess, alignment);
  }
}

void Validator::check_strides(const Tensor& tensor, int element_bytes) const {
  for (const Axis& axis : tensor.axes) {
    if (!has_own_stride(axis)) continue;
    if (tensor.is(kVectors) && distance(axis) * element_bytes % kVectorBytes != 0) {
      refuse("{} has a stride of {} along {}; it must be a multiple of {} elements, or {} bytes. Make it contiguous.",
             refuse.name(tensor.name), *axis.stride, axis.name, kVectorBytes / element_bytes, kVectorBytes);
    }
    const std::uint64_t bytes = saturated(element_bytes, distance(axis));
    if (tensor.is(kForward) &&
        (*axis.stride < 0 || bytes >= kTmaStrideLimit || saturated(axis.extent.value(), bytes) >= kSpanLimit)) {
      refuse("{} has a stride of {} along {}; it must be from 0 to below 2^40 bytes. Make it contiguous.",
             refuse.name(tensor.name), *axis.stride, axis.name);
    }
  }
}

// Elements lie apart if each axis steps over the packed ones, and over all of every axis with a shorter stride.
void Validator::check_apart(const Tensor& tensor) const {
  std::uint64_t packed = 1;
  for (const Axis& axis : tensor.axes)
    packed = axis.stride == nullptr ? saturated(axis.extent.value(), packed) : packed;
  for (const Axis& axis : tensor.axes) {
    if (!has_own_stride(axis)) continue;
    std::uint64_t least = packed;
    for (const Axis& inner : tensor.axes) {
      if (&inner == &axis || !has_own_stride(inner) || distance(inner) > distance(axis)) continue;
      least += saturated(inner.extent.value() - 1, distance(inner));
    }
    if (distance(axis) < least) {
      refuse("{} has a stride of {} along {}, so its elements overlap. It is written, so give each its own memory.",
             refuse.name(tensor.name), *axis.stride, axis.name);
    }
  }
}

}  // namespace ridgeline::runtime
