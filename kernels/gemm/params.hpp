// What the GEMM kernels are told at run time.
#pragma once

#include "gemm/schedule.hpp"

namespace ridgeline::matmul {

/// Dimensions are listed from the contiguous one. A half is the gate or the value of SwiGLU; others have one half.
template <class Map>
struct Maps {
  Map a;       ///< [K, M, batch]
  Map edge_a;  ///< `a` in the smaller boxes of `Params::edge_rows`
  Map b;       ///< [K, N, half or batch]; at 4 bits [word, half, row block]
  Map edge_b;  ///< `b` in the smaller boxes of `Params::edge_columns`
  Map scales;  ///< [word, half, row block]
  Map out;     ///< [column, M, batch]
  union {
    Map residual;  ///< [column, M], if the operands are swapped
    Map rest_out;  ///< If not, `out` in boxes of the columns that a tile has after its whole boxes
  };
};

/// A 1-bit result is `both` * popc(a & b) + `each` * (popc(a) + popc(b)) + `constant`, modulo 2^32.
struct BitFormula {
  u32 both = 1;
  u32 each = 0;
  u32 constant = 0;
};

/// fp32 scales of fp8 values. Strides count elements.
struct BlockScales {
  const float* data;
  i64 batch_stride;
  i64 row_stride;
  i64 k_stride;
};

/// The products of a batch lie along the grid's y.
struct Params {
  Schedule schedule;
  i32 m;
  i32 n;             ///< The output has this many columns.
  i32 block_m;       ///< A tile has this many rows of A, which may be fewer than the kernel has room for.
  i32 block_n;       ///< The same for the rows of B.
  i32 edge_rows;     ///< A tile that reaches past M loads only this many. It is 0 if there is no such tile.
  i32 edge_columns;  ///< The same for the rows of B, in a tile that reaches past N.
  i32 early_stages;  ///< The weights of up to so many are loaded while the earlier kernel runs.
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

  i64 out_batch_stride;
  i32 scale_blocks;  ///< K has this many.
  BlockScales a_scales;
  BlockScales b_scales;
};

/// x = (a + residual) * weight / sqrt(mean((a + residual)^2) + epsilon), along each row. Rows are whole 16-byte chunks.
struct Norm {
  const u16* weight;  ///< null if there is no norm
  float epsilon;
  const u16* residual;  ///< optional
  i64 residual_stride;
  u16* sum;  ///< optional: takes a + residual
  i64 sum_stride;
  u16* out;  ///< optional: takes x
  i64 out_stride;
};

/// The pass that makes a product's activations: it normalises them, quantises them, or both.
struct Prologue {
  const u16* from;  ///< rows that start on 16 bytes
  i64 from_stride;
  i32 rows;
  i32 k;
  Divisor row_blocks;  ///< A row has this many blocks of scales.
  Norm norm;
  char* to;
  i64 to_stride;  ///< in bytes
  float* scales;  ///< null unless it quantises
  i64 scales_row_stride;
  i64 scales_k_stride;
};

inline constexpr int kRowThreads = 256;
inline constexpr int kMaxNormThreads = 512;
inline constexpr int kChunkValues = kChunkBytes / 2;
inline constexpr int kBlockLanes = kScaleBlock / kChunkValues;  ///< So many lanes quantise a block of scales.
inline constexpr int kQuantisedAtOnce = 4;  ///< In a large pass, a thread has this many chunks in flight.

/// One pass over the rows of a matrix, before a product. Strides count elements.
struct RowPass {
  const void* from;
  i64 from_stride;
  void* to;
  i64 to_stride;
  i32 rows;
  i32 width;              ///< in values, or in bits
  const i32* order;       ///< optional: the column of `from` for each of `to`
  i64 column_stride = 1;  ///< of scales in `from`
};

}  // namespace ridgeline::matmul
