// Passes over the rows of an operand, before a product. Bits run from the highest of each byte down, as NumPy's do.
#pragma once

#include "gemm/params.hpp"
#include "sm90/sync.cuh"

namespace ridgeline::matmul {

/// Calls `visit(row, index)` for `count` indices of each row. Neighbouring threads get neighbouring indices.
template <class Visit>
RIDGELINE_DEVICE void for_each_in_rows(const RowPass& pass, i32 count, Visit visit) {
  wait_for_earlier_kernels();
  for (i32 row = blockIdx.y * blockDim.y + threadIdx.y; row < pass.rows; row += gridDim.y * blockDim.y) {
    for (i32 index = blockIdx.x * blockDim.x + threadIdx.x; index < count; index += gridDim.x * blockDim.x)
      visit(row, index);
  }
}

/// The bits of byte `index` that belong to a row of `width` bits.
RIDGELINE_DEVICE u32 bits_within(i32 width, i32 index) { return 0xff00U >> clamp(width - 8 * index, 0, 8) & 0xff; }

/// Copies rows of any alignment to rows of whole 16-byte chunks, padded with zeros. A thread takes a chunk.
/// `Element` is u16 for values, or u8 for bits.
template <class Element>
__global__ void __launch_bounds__(kRowThreads) restage(const __grid_constant__ RowPass pass) {
  RIDGELINE_MARK_KERNEL();
  constexpr bool kBits = sizeof(Element) == 1;
  constexpr int kCount = kChunkBytes / sizeof(Element);
  const i32 elements = kBits ? ceil_div(pass.width, 8) : pass.width;
  for_each_in_rows(pass, ceil_div(elements, kCount), [&](i32 row, i32 chunk) {
    const Element* const from = static_cast<const Element*>(pass.from) + row * pass.from_stride;
    i32 columns[kCount];
#pragma unroll
    for (int index = 0; index < kCount; ++index) {
      const i32 column = min(chunk * kCount + index, elements - 1);
      // Whatever `order` holds, no read leaves the row.
      columns[index] = !kBits && pass.order != nullptr ? clamp(pass.order[column], 0, elements - 1) : column;
    }
    u32 words[4] = {};
#pragma unroll
    for (int index = 0; index < kCount; ++index) {
      const i32 column = chunk * kCount + index;
      const u32 mask = kBits ? bits_within(pass.width, column) : column < elements ? 0xffff : 0;
      words[index * sizeof(Element) / 4] |= (from[columns[index]] & mask) << index * sizeof(Element) % 4 * 8;
    }
    Element* const to = static_cast<Element*>(pass.to) + row * pass.to_stride;
    reinterpret_cast<uint4*>(to)[chunk] = {words[0], words[1], words[2], words[3]};
  });
}

/// Copies scales so that those of one block of K lie side by side. A thread takes a scale.
__global__ void __launch_bounds__(kRowThreads) transpose_scales(const __grid_constant__ RowPass pass) {
  RIDGELINE_MARK_KERNEL();
  for_each_in_rows(pass, pass.width, [&](i32 block, i32 row) {
    static_cast<float*>(pass.to)[block * pass.to_stride + row] =
        static_cast<const float*>(pass.from)[block * pass.from_stride + row * pass.column_stride];
  });
}

/// Counts the set bits of aligned rows whose last byte has no stray bits. A warp takes a row.
__global__ void __launch_bounds__(kRowThreads) count_bits(const __grid_constant__ RowPass pass) {
  RIDGELINE_MARK_KERNEL();
  for_each_in_rows(pass, kWarp, [&](i32 row, i32 lane) {
    const u8* const from = static_cast<const u8*>(pass.from) + row * pass.from_stride;
    const i32 bytes = ceil_div(pass.width, 8);
    u32 count = 0;
#pragma unroll 8
    for (i32 chunk = lane; chunk < bytes / kChunkBytes; chunk += kWarp) {
      const uint4 words = reinterpret_cast<const uint4*>(from)[chunk];
      count += __popc(words.x) + __popc(words.y) + __popc(words.z) + __popc(words.w);
    }
    if (lane < bytes % kChunkBytes) count += __popc(from[bytes - 1 - lane]);
    count = __reduce_add_sync(kAllLanes, count);
    if (lane == 0) static_cast<u32*>(pass.to)[row] = count;
  });
}

/// Sets a bit for each value above 0, and clears the rest of a row's last byte. A thread takes a byte.
/// A value is read as the integer `Bits`, and is above 0 if that is from 1 to `Largest`: beyond lie NaN and negatives.
template <class Bits, u32 Largest>
__global__ void __launch_bounds__(kRowThreads) pack_bits(const __grid_constant__ RowPass pass) {
  RIDGELINE_MARK_KERNEL();
  struct alignas(min<int>(8 * sizeof(Bits), kChunkBytes)) Eight {
    Bits values[8];
  };
  for_each_in_rows(pass, ceil_div(pass.width, 8), [&](i32 row, i32 byte) {
    const Bits* const from = static_cast<const Bits*>(pass.from) + row * pass.from_stride + 8 * byte;
    const i32 left = pass.width - 8 * byte;
    Eight eight;
    if (left >= 8 && reinterpret_cast<u64>(from) % alignof(Eight) == 0) {
      eight = *reinterpret_cast<const Eight*>(from);
    } else {
#pragma unroll
      for (int index = 0; index < 8; ++index) eight.values[index] = index < left ? from[index] : 0;
    }
    u32 bits = 0;
#pragma unroll
    for (const Bits value : eight.values) bits = bits << 1 | (u32{value} - 1 < Largest);
    static_cast<u8*>(pass.to)[row * pass.to_stride + byte] = static_cast<u8>(bits);
  });
}

}  // namespace ridgeline::matmul
