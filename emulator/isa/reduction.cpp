#include "emulator/isa/reduction.hpp"

#include "emulator/isa/formats.hpp"

namespace ridgeline::emulator {

Reduction::Reduction(Decoder& d)
    : operation_(static_cast<Operation>(
          d.take_one_of({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"}))),
      type_(d.last_type() ? d.take_type() : Type{}) {
  d.take("noftz");
}

u64 Reduction::apply(std::byte* memory, u64 operand, u64 replacement) const {
  u64 old = 0;
  std::memcpy(&old, memory, type_.bytes());
  operand &= low_bits(8 * type_.bytes());
  const u64 result = type_.is_float() ? combine_floats(old, operand) : combine(old, operand, replacement);
  std::memcpy(memory, &result, type_.bytes());
  return old;
}

u64 Reduction::combine(u64 old, u64 operand, u64 replacement) const {
  const bool less = type_.is_signed() ? sign_extend(old, type_.bits) < sign_extend(operand, type_.bits) : old < operand;
  switch (operation_) {
    case add:
      return old + operand;
    case min:
      return less ? old : operand;
    case max:
      return less ? operand : old;
    case bit_and:
      return old & operand;
    case bit_or:
      return old | operand;
    case bit_xor:
      return old ^ operand;
    case inc:
      return less ? old + 1 : 0;
    case dec:
      return old == 0 || old > operand ? operand : old - 1;
    case exch:
      return operand;
    default:
      return old == operand ? replacement : old;
  }
}

u64 Reduction::combine_floats(u64 old, u64 operand) const {
  const Format format(type_);
  u64 result = 0;
  for (u32 shift = 0; shift < type_.count * type_.bits; shift += type_.bits) {
    const double a = format.decode(old >> shift);
    const double b = format.decode(operand >> shift);
    const double extreme = operation_ == min ? std::fmin(a, b) : std::fmax(a, b);
    result |= format.encode(operation_ == add ? a + b : extreme) << shift;
  }
  return result;
}

}  // namespace ridgeline::emulator
