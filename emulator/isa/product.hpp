// What one warp's tensor core computes: 16 rows by N columns, over 32 bytes of K. Both mma and wgmma are made of it.
#pragma once

#include <span>

#include "emulator/isa/decoder.hpp"

namespace ridgeline::emulator {

inline constexpr u32 kProductRows = 16;
inline constexpr u32 kMostProductColumns = 256;

/// Emits an instruction that all 32 lanes must run together.
template <class Run>
void emit_aligned(Decoder& d, Run run) {
  d.ignore({"sync", "aligned"});
  d.meet(Meeting::warp);
  d.emit([=](Warp& warp, Mask lanes) {
    if (lanes != kAllLanes) fault("only lanes %#x run an instruction that needs the whole warp", lanes);
    run(warp);
  });
}

/// The values of K of a row of A, or of a column of B.
using Line = std::array<std::byte, 32>;

class Product {
 public:
  /// With one-bit operands, it counts the bits of a & b.
  Product(Type sum, Type a, Type b, bool negates);

  /// `to = a . b + from`, or without `from` in the lanes that are not `adding`. Entry 4j + 2h + e of a lane's sums is
  /// row 8h + lane / 4, column 8j + 2 * (lane % 4) + e; two 16-bit sums share a register.
  void run(Warp& warp, std::span<const Line> a, std::span<const Line> b, std::span<const Operand> from,
           std::span<const Operand> to, Mask adding) const;

 private:
  using Sums = std::array<float, kLanes>;
  void expand(const Line& line, const float* table, float* to, u32 stride) const;
  void add(Warp& warp, u32 entry, const Sums& sums, std::span<const Operand> from, std::span<const Operand> to,
           Mask adding) const;

  Type sum_;
  u32 element_bits_;
  const float* a_values_;
  const float* b_values_;
  float sign_;
};

}  // namespace ridgeline::emulator
