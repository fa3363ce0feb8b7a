// The binding's functions that launch nothing: packing 4-bit weights on the host, and L2 windows.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "cpython.hpp"

namespace ridgeline::binding {

struct Function {
  std::string_view name;
  std::int64_t (*run)(std::span<PyObject* const> arguments);
};

std::span<const Function> functions();

}  // namespace ridgeline::binding
