#include "plan/arguments.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include <fmt/format.h>

#include "base/names.hpp"
#include "gpu/tensor_map.hpp"

namespace ridgeline::plan {
namespace {

using Taken = compile::Parameter::Kind;

/// The floating-point kinds, in the order of `DataType`.
constexpr std::array kFloats{Taken::bf16, Taken::f16, Taken::e4m3, Taken::f32, Taken::f64, Taken::e5m2};

Taken kind_of(DataType type) {
  return base::is_float(type) ? kFloats.at(static_cast<std::size_t>(type)) : Taken::integer;
}

std::string describe_parameter(const compile::Parameter& parameter) {
  if (parameter.kind == Taken::pointer) {
    const std::string_view pointee = real_name(parameter.pointee);
    return pointee.empty() ? "a pointer" : fmt::format("a pointer to {}", pointee);
  }
  if (parameter.kind == Taken::integer) return fmt::format("an integer of {} bytes", parameter.bytes);
  if (parameter.kind == Taken::unknown) return fmt::format("a value of {} bytes", parameter.bytes);
  return std::string(real_name(parameter.kind));
}

/// Kernels move any data as integers or vectors, and bytes and unsigned integers may be the bits of any type.
bool may_point_to(Taken pointee, DataType type) {
  using enum DataType;
  const bool is_bits = type == int8 || type == uint8 || type == uint16 || type == uint32 || type == uint64;
  return real_name(pointee).empty() || is_bits || pointee == kind_of(type);
}

bool argument_fits(const Argument& argument, const compile::Parameter& parameter) {
  using enum Argument::Kind;
  if (argument.kind == tensor_map) return parameter.bytes == sizeof(gpu::TensorMap);
  if (argument.kind == map_address) return parameter.kind == Taken::pointer && parameter.pointee == Taken::unknown;
  if (argument.kind == structure) return parameter.kind == Taken::unknown && parameter.bytes == argument.bytes;
  if (parameter.bytes != (argument.kind == buffer ? sizeof(void*) : base::bytes_of(argument.type))) return false;
  if (parameter.kind == Taken::unknown) return true;
  if (parameter.kind == Taken::pointer) {
    return argument.kind == buffer ? may_point_to(parameter.pointee, argument.type) : argument.kind == zero;
  }
  return argument.kind != buffer && parameter.kind == kind_of(argument.type);
}

}  // namespace

std::string_view real_name(Taken kind) {
  const auto* const found = std::ranges::find(kFloats, kind);
  return found == kFloats.end() ? "" : base::name_in(kSpecTypeNames, found - kFloats.begin());
}

std::optional<std::string> argument_mismatch(const Arguments& arguments, const std::string& kernel,
                                             std::span<const compile::Parameter> parameters) {
  if (parameters.size() != arguments.list.size()) {
    return fmt::format("{}: {} takes {} argument{}, and the spec gives {}", arguments.place, kernel, parameters.size(),
                       parameters.size() == 1 ? "" : "s", arguments.list.size());
  }
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    if (argument_fits(arguments.list[index], parameters[index])) continue;
    return fmt::format("{}: argument {} of {} is {}, and the spec gives {}", arguments.place, index + 1, kernel,
                       describe_parameter(parameters[index]), arguments.list[index].shown);
  }
  return std::nullopt;
}

}  // namespace ridgeline::plan
