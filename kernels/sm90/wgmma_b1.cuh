// The 1-bit wgmma, for which CuTe has no atom.
#pragma once

#include "sm90/wgmma.cuh"

namespace ridgeline::sm90 {

// The operands are spelled out: %0 and on are the accumulator, and the inputs follow it.
#define RIDGELINE_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define RIDGELINE_TEN(T) \
  ", %" #T "0, %" #T "1, %" #T "2, %" #T "3, %" #T "4, %" #T "5, %" #T "6, %" #T "7, %" #T "8, %" #T "9"
#define RIDGELINE_NAMES_30 RIDGELINE_NAMES_8 ", %8, %9" RIDGELINE_TEN(1) RIDGELINE_TEN(2)
#define RIDGELINE_NAMES_60 RIDGELINE_NAMES_30 RIDGELINE_TEN(3) RIDGELINE_TEN(4) RIDGELINE_TEN(5)
#define RIDGELINE_NAMES_90 RIDGELINE_NAMES_60 RIDGELINE_TEN(6) RIDGELINE_TEN(7) RIDGELINE_TEN(8)
#define RIDGELINE_NAMES_120 RIDGELINE_NAMES_90 RIDGELINE_TEN(9) RIDGELINE_TEN(10) RIDGELINE_TEN(11)
#define RIDGELINE_ACC_4(I) "+r"(acc[I]), "+r"(acc[(I) + 1]), "+r"(acc[(I) + 2]), "+r"(acc[(I) + 3])
#define RIDGELINE_ACC_8(I) RIDGELINE_ACC_4(I), RIDGELINE_ACC_4((I) + 4)
#define RIDGELINE_ACC_32(I) \
  RIDGELINE_ACC_8(I), RIDGELINE_ACC_8((I) + 8), RIDGELINE_ACC_8((I) + 16), RIDGELINE_ACC_8((I) + 24)
#define RIDGELINE_ACC_64(I) RIDGELINE_ACC_32(I), RIDGELINE_ACC_32((I) + 32)
#define RIDGELINE_AND_POPC(N, NAMES, INPUTS, ...)                                           \
  RIDGELINE_DEVICE void wgmma_and_popc(u32(&acc)[(N) / 2], const u32(&a)[4], Operand b) {   \
    asm volatile("{.reg .pred p; setp.eq.u32 p, 0, 0; wgmma.mma_async.sync.aligned.m64n" #N \
                 "k256.s32.b1.b1.and.popc {" NAMES "}, " INPUTS ", p;}"                     \
                 : __VA_ARGS__                                                              \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()));              \
  }

/// Issues acc += popc(a & b) over 256 bits of K, for N = 16, 64, 128 or 256. Bytes lie as for 16-bit operands.
RIDGELINE_AND_POPC(16, RIDGELINE_NAMES_8, "{%8, %9, %10, %11}, %12", RIDGELINE_ACC_8(0))
RIDGELINE_AND_POPC(64, RIDGELINE_NAMES_30 ", %30, %31", "{%32, %33, %34, %35}, %36", RIDGELINE_ACC_32(0))
RIDGELINE_AND_POPC(128, RIDGELINE_NAMES_60 ", %60, %61, %62, %63", "{%64, %65, %66, %67}, %68", RIDGELINE_ACC_64(0))
RIDGELINE_AND_POPC(256, RIDGELINE_NAMES_120 ", %120, %121, %122, %123, %124, %125, %126, %127",
                   "{%128, %129, %130, %131}, %132", RIDGELINE_ACC_64(0), RIDGELINE_ACC_64(64))

#undef RIDGELINE_AND_POPC
#undef RIDGELINE_ACC_64
#undef RIDGELINE_ACC_32
#undef RIDGELINE_ACC_8
#undef RIDGELINE_ACC_4
#undef RIDGELINE_NAMES_120
#undef RIDGELINE_NAMES_90
#undef RIDGELINE_NAMES_60
#undef RIDGELINE_NAMES_30
#undef RIDGELINE_TEN
#undef RIDGELINE_NAMES_8

}  // namespace ridgeline::sm90
