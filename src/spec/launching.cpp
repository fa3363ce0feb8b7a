#include "spec/launching.hpp"

#include <algorithm>
#include <bit>

#include <fmt/format.h>

#include "compile/nvcc.hpp"
#include "gpu/device.hpp"
#include "gpu/tensor_map.hpp"
#include "ridgeline/error.hpp"
#include "spec/layout.hpp"
#include "spec/steps.hpp"

namespace ridgeline::spec {
namespace {

gpu::TensorMap encode(const TensorMap& map, const plan::Buffer& buffer, const void* base, Variables variables) {
  constexpr int kSwizzleUnit = 32;  // 0, 32, 64 and 128 bytes are 0 to 3 in gpu::Swizzle
  const auto swizzle = static_cast<unsigned>(map.swizzle.integer(variables) / kSwizzleUnit);
  gpu::TensorMapSpec described{.base = base,
                               .element = buffer.type,
                               .rank = static_cast<std::uint32_t>(map.box.size()),
                               .swizzle = static_cast<gpu::Swizzle>(std::bit_width(swizzle))};
  for (std::size_t inner = 0; inner < map.box.size(); ++inner) {
    const std::size_t axis = map.box.size() - 1 - inner;
    described.extents.at(inner) = static_cast<std::uint64_t>(map.shape[axis]);
    described.box.at(inner) = static_cast<std::uint32_t>(map.box[axis].integer(variables));
    described.stride_bytes.at(inner) = static_cast<std::uint64_t>(map.strides[axis]) * base::bytes_of(buffer.type);
  }
  return gpu::encode_tensor_map(described);
}

struct Packer {
  const Spec& spec;
  plan::Addresses buffers;
  Variables variables;
  MapStore& maps;

  void pack(const Argument& argument, std::byte* place) const {
    const Layout layout = layout_of(argument);
    const auto put = [&](const auto& value) {
      std::ranges::copy(std::as_bytes(std::span(&value, 1)).first(layout.bytes), place);
    };
    if (const auto* const pointer = std::get_if<Pointer>(&argument)) {
      put(buffers[pointer->array]);
    } else if (const auto* const scalar = std::get_if<Scalar>(&argument)) {
      const Format format = element(scalar->type).format;
      put(format.is_integer() ? static_cast<std::uint64_t>(scalar->value.integer(variables))
                              : encode(format, scalar->value.real(variables)));
    } else if (const auto* const map = std::get_if<TensorMap>(&argument)) {
      const gpu::TensorMap encoded = encode(*map, spec.arrays[map->array].buffer, buffers[map->array], variables);
      map->is_by_address ? put(maps.address_of(encoded)) : put(encoded);
    } else {
      auto offset = layout.offsets.begin();
      for (const Argument& field : std::get<Struct>(argument).fields) pack(field, place + *offset++);
    }
  }
};

/// Room for an argument, aligned for any type.
struct alignas(sizeof(gpu::TensorMap)) Slot {
  std::array<std::byte, sizeof(gpu::TensorMap)> bytes{};
};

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
                  plan::Addresses buffers, MapStore& maps, Stream stream) {
  const std::vector<std::int64_t> variables =
      variables_of(spec, prepared.plan.tiling, gpu::current_device().card.sm_count);
  for (std::size_t step = 0; step < steps.size(); ++step) {
    std::vector<std::vector<Slot>> slots;
    std::vector<const void*> addresses;
    for (const Argument& argument : steps[step].arguments) {
      Slot* const room = slots.emplace_back(layout_of(argument).bytes / sizeof(Slot) + 1).data();
      Packer{spec, buffers, variables, maps}.pack(argument, reinterpret_cast<std::byte*>(room));
      addresses.push_back(room);
      if (const auto* const scalar = std::get_if<Scalar>(&argument); scalar != nullptr && scalar->is_by_address) {
        Slot* const pointer = slots.emplace_back(1).data();
        std::ranges::copy(std::as_bytes(std::span(&room, 1)), pointer->bytes.begin());
        addresses.back() = pointer;
      }
    }
    if (const auto& function = prepared.user_symbols.at(step).function) {
      function->call(addresses, stream);
    } else {
      gpu::launch_packed(prepared.kernels[step], prepared.plan.launches[step].shape, stream, addresses);
    }
  }
}

}  // namespace ridgeline::spec
