#include "spec/elements.hpp"

#include <array>
#include <cmath>

#include "base/names.hpp"

#include "plan/plan.hpp"

namespace ridgeline::spec {
namespace {

using arch::Unit;

// The narrow floats' tolerances are one or two units in the last place; the wide ones' leave room for long sums.
constexpr std::array<Element, plan::kSpecTypeNames.size()> kElements{{
    {{16, 8}, Unit::tensor_16, 1.6e-2},
    {{16, 5}, Unit::tensor_16, 2e-3},
    {{.bits = 8, .exponent_bits = 4, .has_infinity = false}, Unit::tensor_fp8, 0.125},
    {{32, 8}, Unit::fp32, 1e-4},
    {{64, 11}, Unit::fp64, 1e-11},
    {{8, 5}, Unit::tensor_fp8, 0.25},
    {{8}, Unit::tensor_int8},
    {{16}, Unit::fp32},
    {{32}, Unit::fp32},
    {{64}, Unit::fp32},
    {{.bits = 8, .is_signed = false}, Unit::tensor_int8},
    {{.bits = 16, .is_signed = false}, Unit::fp32},
    {{.bits = 32, .is_signed = false}, Unit::fp32},
    {{.bits = 64, .is_signed = false}, Unit::fp32},
}};

template <class... Arguments>
void for_each_element(const std::string& kernel, void* elements, const plan::Buffer& buffer, Stream stream,
                      const Arguments&... more) {
  constexpr std::uint32_t kThreads = 256;
  const std::uint64_t count = plan::element_count(buffer);
  if (count == 0) return;
  const gpu::LaunchShape shape{.grid = {static_cast<std::uint32_t>((count + kThreads - 1) / kThreads)},
                               .block = {kThreads}};
  gpu::launch(plan::load({"spec/values.cuh", "ridgeline::spec::" + kernel}), shape, stream, elements, count,
              element(buffer.type).format, more...);
}

}  // namespace

void fill_elements(void* elements, const plan::Buffer& buffer, Fill how, std::uint64_t seed, Stream stream) {
  for_each_element("fill", elements, buffer, stream, how, seed);
}

void widen_elements(void* elements, const plan::Buffer& buffer, void* values, Stream stream) {
  for_each_element("widen", elements, buffer, stream, values);
}

const Element& element(DataType type) { return kElements.at(static_cast<std::size_t>(type)); }

std::span<const std::string_view> type_names() { return plan::kSpecTypeNames; }
std::string_view to_string(DataType type) { return base::name_in(plan::kSpecTypeNames, type); }

plan::Tolerance tolerance_of(double share) { return {.relative_l2 = share / 2, .relative = share, .of_rms = share}; }

bool fits(DataType type, double value) {
  const Format format = element(type).format;
  if (!format.is_integer()) return (encode(format, value) & format.nan()) < format.overflow();
  const double end = std::ldexp(1.0, format.bits - (format.is_signed ? 1 : 0));
  return value == std::floor(value) && value >= (format.is_signed ? -end : 0) && value < end;
}

}  // namespace ridgeline::spec
