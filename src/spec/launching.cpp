#include "spec/launching.hpp"

#include <algorithm>
#include <bit>

#include <fmt/format.h>

#include "compile/nvcc.hpp"
#include "gpu/device.hpp"
#include "gpu/tensor_map.hpp"
#include "ridgeline/error.hpp"
#include "spec/steps.hpp"

namespace ridgeline::spec {
namespace {

/// Room for any argument. A pointer or a scalar lies at its start.
using Slot = gpu::TensorMap;

gpu::TensorMap encode(const TensorMap& map, const plan::Buffer& buffer, const void* base, Variables variables) {
  constexpr int kSwizzleUnit = 32;  // 0, 32, 64 and 128 bytes are 0 to 3 in gpu::Swizzle
  const auto swizzle = static_cast<unsigned>(map.swizzle.integer(variables) / kSwizzleUnit);
  gpu::TensorMapSpec described{.base = base,
                               .element = buffer.type,
                               .rank = static_cast<std::uint32_t>(map.box.size()),
                               .swizzle = static_cast<gpu::Swizzle>(std::bit_width(swizzle))};
  std::uint64_t stride = base::bytes_of(buffer.type);
  for (std::size_t inner = 0; inner < map.box.size(); ++inner) {
    const std::size_t axis = map.box.size() - 1 - inner;
    described.extents.at(inner) = static_cast<std::uint64_t>(buffer.shape[axis]);
    described.box.at(inner) = static_cast<std::uint32_t>(map.box[axis].integer(variables));
    described.stride_bytes.at(inner) = stride;
    stride *= described.extents.at(inner);
  }
  return gpu::encode_tensor_map(described);
}

Slot slot_of(const Spec& spec, const Argument& argument, plan::Addresses buffers, Variables variables) {
  if (const auto* const pointer = std::get_if<Pointer>(&argument))
    return {{std::bit_cast<std::uint64_t>(buffers[pointer->array])}};
  if (const auto* const scalar = std::get_if<Scalar>(&argument)) {
    const Format format = element(scalar->type).format;
    return {{format.is_integer() ? static_cast<std::uint64_t>(scalar->value.integer(variables))
                                 : encode(format, scalar->value.real(variables))}};
  }
  const auto& map = std::get<TensorMap>(argument);
  return encode(map, spec.arrays[map.array].buffer, buffers[map.array], variables);
}

}  // namespace

void set_up_steps(const Spec& spec, std::span<const Step> steps, const plan::Prepared& prepared,
                  plan::Addresses buffers, Stream stream) {
  for (std::size_t step = 0; step < steps.size(); ++step) {
    const plan::UserSymbols& user_symbols = prepared.user_symbols.at(step);
    auto symbol = user_symbols.symbols.begin();
    for (const std::size_t index : steps[step].constants) {
      const Array& array = spec.arrays[index];
      const std::size_t bytes = plan::byte_count(array.buffer);
      if (bytes > symbol->bytes) {
        throw InputError(fmt::format("{}: the buffer {} has {} bytes, and the symbol {} only {}", steps[step].place,
                                     array.buffer.name, bytes, array.symbol, symbol->bytes));
      }
      gpu::copy((symbol++)->address, buffers[index], bytes, stream);
    }
  }
}

void launch_steps(const Spec& spec, std::span<const Step> steps, const plan::Prepared& prepared,
                  plan::Addresses buffers, Stream stream) {
  const std::vector<std::int64_t> variables =
      variables_of(spec, prepared.plan.tiling, gpu::current_device().card.sm_count);
  for (std::size_t step = 0; step < steps.size(); ++step) {
    std::vector<Slot> slots;
    for (const Argument& argument : steps[step].arguments) slots.push_back(slot_of(spec, argument, buffers, variables));
    std::vector<const void*> addresses(slots.size());
    std::ranges::transform(slots, addresses.begin(), [](const Slot& slot) { return &slot; });
    if (const auto& function = prepared.user_symbols.at(step).function) {
      function->call(addresses, stream);
    } else {
      gpu::launch_packed(prepared.kernels[step], prepared.plan.launches[step].shape, stream, addresses);
    }
  }
}

}  // namespace ridgeline::spec
