// Typed matrices in shared memory. A tile's type knows its swizzle, so kernels address it by row and column.
#pragma once

#include "sm90/fragment.cuh"

namespace ridgeline::sm90 {

/// A matrix made of atoms of 8 rows by `AtomWidth` bytes. An atom's 16-byte chunks are swizzled as TMA and wgmma have
/// them; a width of 16 leaves nothing to swizzle. `RowStride` bytes lead from an atom to the one with the next 8 rows,
/// and `ColumnStride` bytes to the one with the next columns. `data` is aligned to an atom.
template <Element E, int AtomWidth, int RowStride, int ColumnStride>
struct SharedTile {
  char* data;

  /// The offset of a row's chunk within the first column of atoms. In the next it is `ColumnStride` bytes more.
  RIDGELINE_DEVICE static int chunk_offset(u32 row, u32 chunk) {
    constexpr bool kContiguous = RowStride == kAtomRows * AtomWidth;
    const u32 in_run = kContiguous ? row : row % kAtomRows;
    const u32 start = (kContiguous ? 0 : row / kAtomRows * RowStride) + in_run * AtomWidth;
    return static_cast<int>(start +
                            (chunk ^ in_run * AtomWidth / kSwizzleBytes % (AtomWidth / kChunkBytes)) * kChunkBytes);
  }

  /// The offset of an element in an atom's first row, which the swizzle leaves in place.
  RIDGELINE_DEVICE static constexpr int offset(int row, int column) {
    const int bytes = column * E.bytes();
    return row / kAtomRows * RowStride + bytes / AtomWidth * ColumnStride + bytes % AtomWidth;
  }

  /// The chunk that lies `column` elements after the one at `chunk_offset`, whose index shares no bit with that
  /// distance. A loop over K thus keeps one offset in a register.
  [[nodiscard]] RIDGELINE_DEVICE char* chunk_after(int chunk_offset, int column) const {
    constexpr int kAtomColumns = AtomWidth / E.bytes();
    return data + offset(0, column - column % kAtomColumns) + (chunk_offset ^ offset(0, column % kAtomColumns));
  }

  /// The tile as wgmma reads it. K runs along its rows if `M` is `Major::K`, and otherwise down its columns.
  template <Major M>
  struct View {
    static constexpr Element kElement = E;
    static constexpr Major kMajor = M;
    Operand operand;

    /// The same from a later row and column on. Both are multiples of the wgmma's extent in that direction.
    [[nodiscard]] RIDGELINE_DEVICE View at(int row, int column) const { return {operand + offset(row, column)}; }
  };

  template <Major M = Major::K>
  [[nodiscard]] RIDGELINE_DEVICE View<M> view() const {
    static_assert(AtomWidth == kSwizzleBytes || (AtomWidth == kChunkBytes && M == Major::K));
    if constexpr (AtomWidth == kChunkBytes) return {Operand::blocked(data, RowStride, ColumnStride)};
    return {Operand::swizzled(data, RowStride, M == Major::K ? kChunkBytes : ColumnStride)};
  }
};

/// What a run of TMA boxes of `Rows` rows by 128 bytes leaves in shared memory.
template <Element E, int Rows>
using BoxTile = SharedTile<E, kSwizzleBytes, kAtomBytes, Rows * kSwizzleBytes>;

/// Issues one wgmma on views of tiles. Their types choose the instruction, and the accumulator's size its N.
template <class A, class B, int Count>
requires(A::kElement == B::kElement) RIDGELINE_DEVICE void wgmma(float (&acc)[Count], A a, B b, bool add) {
  wgmma<A::kElement, A::kMajor, B::kMajor>(acc, a.operand, b.operand, add);
}

template <class B, int Count>
RIDGELINE_DEVICE void wgmma(float (&acc)[Count], const Fragment<B::kElement>& a, B b, bool add) {
  wgmma<B::kElement, Major::K, B::kMajor>(acc, a.words, b.operand, add);
}

}  // namespace ridgeline::sm90
