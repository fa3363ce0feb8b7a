// What the GEMM kernels are told at run time.
#pragma once

#include "gemm/schedule.hpp"

namespace ridgeline::matmul {

/// Dimensions are listed from the contiguous one. A half is the gate or the value of SwiGLU; others have one half.
template <class Map>
struct Maps {
  Map a;         ///< [K, M]
  Map b;         ///< [K, N, half]; at 4 bits [word, half, row block]
  Map scales;    ///< [word, half, row block]
  Map out;       ///< [column, M]
  Map residual;  ///< [column, M]
};

/// A 1-bit result is `both` * popc(a & b) + `each` * (popc(a) + popc(b)) + `constant`, modulo 2^32.
struct BitFormula {
  u32 both = 1;
  u32 each = 0;
  u32 constant = 0;
};

struct Params {
  Schedule schedule;
  i32 m;
  i32 n;        ///< The output has this many columns.
  i32 block_m;  ///< A tile has this many rows of A, which may be fewer than the kernel has room for.
  u64 b_policy;
  u64 a_policy;

  void* out;
  i64 out_stride;
  bool out_by_tma;

  float scale;
  const u16* bias;
  const u16* residual;
  i64 residual_stride;
  const void* user_data;

  BitFormula formula;
  const u32* a_counts;  ///< The set bits of each row of A, or null if the result is popc(a & b) itself.
};

inline constexpr int kRowThreads = 256;

/// One pass over the rows of a matrix, before a product. Strides count elements.
struct RowPass {
  const void* from;
  i64 from_stride;
  void* to;
  i64 to_stride;
  i32 rows;
  i32 width;         ///< in values, or in bits
  const i32* order;  ///< optional: the column of `from` for each of `to`
};

}  // namespace ridgeline::matmul
