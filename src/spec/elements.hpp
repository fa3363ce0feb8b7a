// What a spec knows of each element type.
#pragma once

#include <span>
#include <string_view>

#include "arch/card.hpp"
#include "plan/buffer.hpp"
#include "spec/values.hpp"

namespace ridgeline::spec {

struct Element {
  Format format;
  arch::Unit unit;       ///< the unit that usually computes in this type
  double tolerance = 0;  ///< the default tolerance; see `tolerance_of`
};

const Element& element(DataType type);

/// The words that specs use, in the order of `DataType`.
std::span<const std::string_view> type_names();
std::string_view to_string(DataType type);

/// Each element may be off by `share` of itself plus `share` of the typical one, and the whole by half of `share`.
plan::Tolerance tolerance_of(double share);

/// Fills the buffer at `elements`, on the device.
void fill_elements(void* elements, const plan::Buffer& buffer, Fill how, std::uint64_t seed, Stream stream);
/// Writes its elements to `values` as float64, on the device.
void widen_elements(void* elements, const plan::Buffer& buffer, void* values, Stream stream);

/// Whether `value` is within the type's range and, for an integer type, whole.
bool fits(DataType type, double value);

}  // namespace ridgeline::spec
