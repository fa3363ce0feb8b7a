// What an atom, red, redux or cp.reduce does to one element.
#pragma once

#include "emulator/isa/decoder.hpp"

namespace ridgeline::emulator {

class Reduction {
 public:
  /// Takes the operation, and the type if there is one.
  explicit Reduction(Decoder& d);
  [[nodiscard]] Reduction of(Type type) const {
    Reduction typed = *this;
    typed.type_ = type;
    return typed;
  }
  [[nodiscard]] Type type() const { return type_; }
  [[nodiscard]] bool compares() const { return operation_ == cas; }
  /// Returns the old value.
  u64 apply(std::byte* memory, u64 operand, u64 replacement = 0) const;

 private:
  enum Operation : u8 { add, min, max, bit_and, bit_or, bit_xor, inc, dec, exch, cas };
  [[nodiscard]] u64 combine(u64 old, u64 operand, u64 replacement) const;
  [[nodiscard]] u64 combine_floats(u64 old, u64 operand) const;

  Operation operation_;
  Type type_;
};

}  // namespace ridgeline::emulator
