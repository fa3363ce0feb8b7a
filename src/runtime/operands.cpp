#include "runtime/operands.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <vector>

#include "ridgeline/error.hpp"

namespace ridgeline::runtime {
namespace {

/// In the order of `DataType`.
constexpr std::array<std::string_view, 14> kTorchNames{"bfloat16",    "float16", "float8_e4m3fn", "float32", "float64",
                                                       "float8_e5m2", "int8",    "int16",         "int32",   "int64",
                                                       "uint8",       "uint16",  "uint32",        "uint64"};

}  // namespace

void Refuser::raise(fmt::string_view format, fmt::format_args arguments) const {
  throw InputError(fmt::format("{}{}{}", call_, call_.empty() ? "" : ": ", fmt::vformat(format, arguments)));
}

std::string_view torch_name(DataType type) {
  const auto index = static_cast<std::size_t>(type);
  return index < kTorchNames.size() ? kTorchNames.at(index) : "of another type";
}

void Types::refuse(const Refuser& refuser, std::string_view name, DataType type) const {
  std::vector<std::string_view> names;
  for (std::size_t index = 0; index < kTorchNames.size(); ++index) {
    if (allows(static_cast<DataType>(index))) names.push_back(kTorchNames.at(index));
  }
  refuser("{} is {}; its dtype must be {}.", name, torch_name(type), fmt::format("{}", fmt::join(names, " or ")));
}

}  // namespace ridgeline::runtime
