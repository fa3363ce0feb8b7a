// What host and device share of the weight-stationary product. See stationary.cuh.
#pragma once

#include "gemm/params.hpp"

namespace ridgeline::matmul {

inline constexpr int kMaxStationaryRows = 32;
inline constexpr int kMaxSliceBlocks = 8;
inline constexpr int kMaxM16Tiles = 16;
/// The sums of 16 rows of weights and 8 of activations, four in each lane.
inline constexpr int kPacketBytes = kWarp * kChunkBytes;
/// This holds the barriers and the squares, and keeps the weights after it aligned.
inline constexpr int kStationaryControlBytes = 3 * kAtomBytes;

/// What is compiled in.
struct StationaryTiling {
  Weights weights;
  int block_m;
  int slice_blocks;  ///< A slice of K has this many blocks of 128 values.
  int split;         ///< K has this many slices: at least two.
  bool is_side = false;

  [[nodiscard]] RIDGELINE_PORTABLE constexpr int n8_tiles() const { return block_m / kAtomRows; }
  /// The weights of 16 rows in one block of K.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int block_bytes() const {
    return kWarpBoxBytes * weight_bits(weights) / 8;
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr bool can_store_norm() const {
    return weights == Weights::plain && !is_side;
  }
  /// Up to 16 rows, a block leaves registers for one of the next product.
  [[nodiscard]] RIDGELINE_PORTABLE constexpr int registers() const {
    return block_m < kMaxStationaryRows ? (can_store_norm() ? 104 : 96) : Tiling::registers_among(slice_blocks + 1);
  }
  [[nodiscard]] RIDGELINE_PORTABLE constexpr StationaryTiling side() const {
    return {Weights::plain, block_m, slice_blocks, split, true};
  }
};

/// One matrix of weights, and where its product goes.
struct StationaryOutput {
  void* data;
  i64 stride;
  i32 n;
  i32 m16_tiles;  ///< of a block
};

/// The grid is [slice of K, tile of columns, tile of rows]. The first `side_tiles` of columns are the side product's.
struct StationaryParams {
  i32 side_tiles;
  StationaryOutput outputs[2];  ///< The second is the side product's, whose weights are bf16.
  i32 k_blocks;                 ///< of 128 values, in all of K
  i32 tiles_in_flight;
  bool constant_weights;
  bool fp32_out;
  u64 b_policy;
  i32 inbox_offset;
  BlockScales b_scales;
  const u16* a;
  i64 a_stride;
  i32 m;
  float inverse_k;
  Norm norm;
};

/// [byte of a box, row, box along K]
template <class Map>
struct StationaryMaps {
  Map weights[2];
};

}  // namespace ridgeline::matmul
