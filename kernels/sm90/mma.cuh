// The product that one warp makes alone. Its fragments lie in the registers as those of wgmma do.
#pragma once

#include <cute/arch/mma_sm80.hpp>

#include "sm90/fragment.cuh"

namespace ridgeline::sm90 {

/// acc += a . b, for 16 rows, 8 columns and 16 values of K. `acc` is the thread's four entries of an n8 tile.
template <Element E>
RIDGELINE_DEVICE void mma(float* acc, const Fragment<E>& a, u32 b_low, u32 b_high) {
  using Atom = cute::conditional_t<E.kind == Element::bf16, cute::SM80_16x8x16_F32BF16BF16F32_TN,
                                   cute::SM80_16x8x16_F32F16F16F32_TN>;
  Atom::fma(acc[0], acc[1], acc[2], acc[3], a.words[0], a.words[1], a.words[2], a.words[3], b_low, b_high, acc[0],
            acc[1], acc[2], acc[3]);
}

}  // namespace ridgeline::sm90
