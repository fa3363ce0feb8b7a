// CuTe's wgmma atoms, chosen by element type and called on plain register arrays. tile.cuh has the typed form that
// kernels use, and fragment.cuh says which thread holds what.
//
// An N other than 96, 192 or a power of two needs CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED.
#pragma once

#include <cute/arch/mma_sm90_desc.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>
#include <cute/arch/util.hpp>

#include "sm90/portable.hpp"

namespace ridgeline::sm90 {

using Major = cute::SM90::GMMA::Major;

/// The type of the values that wgmma multiplies.
struct Element {
  enum Kind { fp16, bf16, e4m3 };
  Kind kind;

  RIDGELINE_PORTABLE constexpr Element(Kind kind) : kind(kind) {}
  /// Tilings and `pack` choose between the 16-bit types with a flag.
  RIDGELINE_PORTABLE constexpr Element(bool is_bf16) : kind(is_bf16 ? bf16 : fp16) {}

  [[nodiscard]] RIDGELINE_PORTABLE constexpr int bytes() const { return kind == e4m3 ? 1 : 2; }
  /// The K of one wgmma.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int k() const { return 32 / bytes(); }

  bool operator==(const Element&) const = default;
};

/// The descriptor of an operand in shared memory.
class Operand {
 public:
  /// Atoms of 8 rows of 128 swizzled bytes. A K-major operand needs only `next_rows`; an MN-major one goes on to
  /// its next 64 columns at `next_columns`.
  RIDGELINE_DEVICE static Operand swizzled(const void* start, int next_rows, int next_columns = 16) {
    return {start, cute::SM90::GMMA::LayoutType::B128, next_columns, next_rows};
  }

  /// K-major core matrices of 8 rows of 16 bytes, not swizzled.
  RIDGELINE_DEVICE static Operand blocked(const void* start, int next_rows, int next_columns) {
    return {start, cute::SM90::GMMA::LayoutType::INTERLEAVE, next_columns, next_rows};
  }

  /// The same operand `bytes` further on.
  [[nodiscard]] RIDGELINE_DEVICE Operand operator+(int bytes) const {
    Operand moved = *this;
    moved.low_ += static_cast<u32>(bytes) / kUnit;
    return moved;
  }

  [[nodiscard]] RIDGELINE_DEVICE u64 bits() const { return u64{high_} << 32 | low_; }

 private:
  static constexpr u32 kUnit = 16;

  RIDGELINE_DEVICE Operand(const void* start, cute::SM90::GMMA::LayoutType layout, int leading, int stride) {
    cute::GmmaDescriptor descriptor;
    descriptor.bitfield.leading_byte_offset_ = leading / kUnit;
    descriptor.bitfield.stride_byte_offset_ = stride / kUnit;
    descriptor.bitfield.layout_type_ = static_cast<u8>(layout);
    // In a cluster, the bits above these name the block.
    constexpr u32 kAddressMask = (1U << 18) - 1;
    low_ = descriptor.reg32_[0] | (cute::cast_smem_ptr_to_uint(start) & kAddressMask) / kUnit;
    high_ = descriptor.reg32_[1];
  }

  u32 low_;
  u32 high_;
};

namespace detail {

template <Element::Kind Kind, int N, Major A, Major B>
struct Atoms;

#define RIDGELINE_16_BIT_ATOMS(KIND, N, TYPES)                                     \
  template <Major A, Major B>                                                      \
  struct Atoms<Element::KIND, N, A, B> {                                           \
    using FromShared = cute::SM90::GMMA::MMA_64x##N##x16_F32##TYPES##_SS<A, B>;    \
    using FromRegisters = cute::SM90::GMMA::MMA_64x##N##x16_F32##TYPES##_RS<A, B>; \
  };
#define RIDGELINE_ATOMS(N)                                                       \
  RIDGELINE_16_BIT_ATOMS(fp16, N, F16F16)                                        \
  RIDGELINE_16_BIT_ATOMS(bf16, N, BF16BF16)                                      \
  template <>                                                                    \
  struct Atoms<Element::e4m3, N, Major::K, Major::K> {                           \
    using FromShared = cute::SM90::GMMA::MMA_64x##N##x32_F32E4M3E4M3_SS_TN<>;    \
    using FromRegisters = cute::SM90::GMMA::MMA_64x##N##x32_F32E4M3E4M3_RS_TN<>; \
  };
RIDGELINE_ATOMS(8)
RIDGELINE_ATOMS(16)
RIDGELINE_ATOMS(32)
RIDGELINE_ATOMS(64)
RIDGELINE_ATOMS(96)
RIDGELINE_ATOMS(128)
RIDGELINE_ATOMS(192)
RIDGELINE_ATOMS(256)
#if defined(CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED)
RIDGELINE_ATOMS(24)
RIDGELINE_ATOMS(40)
RIDGELINE_ATOMS(48)
RIDGELINE_ATOMS(56)
RIDGELINE_ATOMS(72)
RIDGELINE_ATOMS(80)
RIDGELINE_ATOMS(88)
RIDGELINE_ATOMS(104)
RIDGELINE_ATOMS(112)
RIDGELINE_ATOMS(120)
RIDGELINE_ATOMS(136)
RIDGELINE_ATOMS(144)
RIDGELINE_ATOMS(152)
RIDGELINE_ATOMS(160)
RIDGELINE_ATOMS(168)
RIDGELINE_ATOMS(176)
RIDGELINE_ATOMS(184)
RIDGELINE_ATOMS(200)
RIDGELINE_ATOMS(208)
RIDGELINE_ATOMS(216)
RIDGELINE_ATOMS(224)
RIDGELINE_ATOMS(232)
RIDGELINE_ATOMS(240)
RIDGELINE_ATOMS(248)
#endif
#undef RIDGELINE_ATOMS
#undef RIDGELINE_16_BIT_ATOMS

template <class Atom, int... I, class... Inputs>
RIDGELINE_DEVICE void issue(float (&acc)[sizeof...(I)], cute::int_sequence<I...>, bool add, const Inputs&... inputs) {
  using cute::SM90::GMMA::ScaleOut;
  Atom::fma(inputs..., acc[I]..., add ? ScaleOut::One : ScaleOut::Zero);
}

}  // namespace detail

/// Issues acc = a . b, or acc += a . b, over `E.k()` values of K. Only 16-bit operands may be MN-major. Hopper keeps
/// fewer bits than fp32's when it accumulates e4m3 products, so add those to a second accumulator every few steps.
template <Element E, Major A, Major B, int Count>
RIDGELINE_DEVICE void wgmma(float (&acc)[Count], Operand a, Operand b, bool add) {
  using Atom = typename detail::Atoms<E.kind, 2 * Count, A, B>::FromShared;
  detail::issue<Atom>(acc, cute::make_int_sequence<Count>{}, add, a.bits(), b.bits());
}

template <Element E, Major A, Major B, int Count>
RIDGELINE_DEVICE void wgmma(float (&acc)[Count], const u32 (&a)[4], Operand b, bool add) {
  using Atom = typename detail::Atoms<E.kind, 2 * Count, A, B>::FromRegisters;
  detail::issue<Atom>(acc, cute::make_int_sequence<Count>{}, add, a[0], a[1], a[2], a[3], b.bits());
}

/// Keeps the compiler from moving accesses to a register into a run of wgmma, which would serialise it.
RIDGELINE_DEVICE void pin(float& value) { cute::warpgroup_fence_operand(value); }
RIDGELINE_DEVICE void pin(u32& value) { cute::warpgroup_fence_operand(value); }

template <class Value, int Count>
RIDGELINE_DEVICE void pin(Value (&registers)[Count]) {
  // A range-for can be unrolled too late, which leaves the array in local memory.
#pragma unroll
  for (int index = 0; index < Count; ++index) pin(registers[index]);
}

/// Runs the wgmma that `issue` issues into `acc`, and waits for them.
template <class Acc, class Issue>
RIDGELINE_DEVICE void multiply(Acc& acc, Issue issue) {
  pin(acc);
  cute::warpgroup_arrive();
  issue();
  cute::warpgroup_commit_batch();
  cute::warpgroup_wait<0>();
  pin(acc);
}

}  // namespace ridgeline::sm90
