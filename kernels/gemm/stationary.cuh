// The weight-stationary GEMM, for a few rows of A: all weights are in shared memory at once, so that constant ones can
// load while the earlier kernel runs. It applies a norm itself.
//
//   role      warps                  waits for                 signals
//   consumer  1 for each block of K  each m16 tile; the inbox  the inbox of the block that owns a packet of sums
//   loader    1, the last            an earlier m16 tile       each m16 tile; every inbox, with the squares
//
// A cluster splits K, so that a block reads only a slice of the activations. They go straight to registers. A norm's
// weight multiplies them there, and its factor multiplies the sums at the end, when the squares of all slices are
// known. All sums have a fixed order.
//
// What follows the earlier kernel is a chain of latencies, in which a branch costs as much as five instructions. So
// addresses are worked out before, and the lengths of sums are compiled in.
#pragma once

#include "gemm/norm.cuh"
#include "gemm/stationary.hpp"
#include "gemm/warp_product.cuh"
#include "sm90/cluster.cuh"
#include "sm90/copy.cuh"

namespace ridgeline::matmul {

struct StationaryControl {
  float block_squares[kMaxSliceBlocks][kMaxStationaryRows];
  float slice_squares[kMaxSplit][kMaxStationaryRows];
  Barrier arrivals[kMaxM16Tiles];
  Barrier inbox_full;
};
static_assert(sizeof(StationaryControl) <= kStationaryControlBytes);

RIDGELINE_DEVICE float plus(float a, float b) { return a + b; }
RIDGELINE_DEVICE float2 plus(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
RIDGELINE_DEVICE float4 plus(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

/// The sum of `Count` values that lie `Stride` bytes apart.
template <class Value, int Count, int Stride>
RIDGELINE_DEVICE Value add_terms(const void* first) {
  if constexpr (Count == 1) {
    return *static_cast<const Value*>(first);
  } else {
    return plus(add_terms<Value, Count / 2, Stride>(first),
                add_terms<Value, Count - Count / 2, Stride>(static_cast<const char*>(first) + Count / 2 * Stride));
  }
}

/// What all warps know of their block's work.
template <StationaryTiling T>
struct StationaryBlock {
  static constexpr int kTiles = T.n8_tiles();
  static constexpr int kSquaresStride = kMaxStationaryRows * sizeof(float);

  const StationaryParams& params;
  char* memory;
  StationaryOutput output;
  i32 column;
  i32 m16_tiles = min(output.m16_tiles, ceil_div(output.n - column, kWarpRows));
  bool has_norm = params.norm.weight != nullptr;

  [[nodiscard]] RIDGELINE_DEVICE StationaryControl& control() const {
    return *reinterpret_cast<StationaryControl*>(memory);
  }
  /// The weights of an m16 tile in one of the slice's blocks of K. Their terms then take their place.
  [[nodiscard]] RIDGELINE_DEVICE char* boxes(int m16, int k_block) const {
    return memory + kStationaryControlBytes + (m16 * T.slice_blocks + k_block) * T.block_bytes();
  }
  [[nodiscard]] RIDGELINE_DEVICE char* slice_terms(u32 packet) const {
    return boxes(packet / kTiles, 0) + packet % kTiles * kPacketBytes + lane_index() * kChunkBytes;
  }
  /// The blocks own the packets in turn. This is where the owner keeps the terms of its packet number `owned`.
  [[nodiscard]] RIDGELINE_DEVICE char* inbox(int owned) const {
    return memory + params.inbox_offset + owned * T.split * kPacketBytes + lane_index() * kChunkBytes;
  }

  /// It is passed by the whole block, once the slice's terms and squares are stored.
  RIDGELINE_DEVICE void wait_for_slice() const {
    cute::cluster_wait();
    __syncthreads();
  }

  RIDGELINE_DEVICE void run_loader(const TensorMap& map) const {
    RIDGELINE_MARK_ROLE("loader");
    if (!params.constant_weights) wait_for_earlier_kernels();
    const i32 slice_boxes = T.slice_blocks * T.block_bytes() / kWarpBoxBytes;
#pragma unroll 1
    for (int m16 = 0; m16 < m16_tiles; ++m16) {
      // A burst would fill the queues to L2, and hold up the earlier kernel's loads and then the activations.
      if (m16 >= params.tiles_in_flight) control().arrivals[m16 - params.tiles_in_flight].wait(0);
      Barrier& arrival = control().arrivals[m16];
      arrival.arrive_expecting(slice_boxes * kWarpBoxBytes);
      if (cute::elect_one_sync()) {
        cute::SM90_TMA_LOAD_3D::copy(&map, arrival.address(), params.b_policy, boxes(m16, 0), 0,
                                     column + m16 * kWarpRows, blockIdx.x * slice_boxes);
      }
      __syncwarp();
    }
    const int owned = (m16_tiles * kTiles + T.split - 1 - blockIdx.x) / T.split;
    control().inbox_full.arrive_expecting(T.split *
                                          (owned * kPacketBytes + (has_norm ? T.block_m * sizeof(float) : 0)));
    wait_for_earlier_kernels();
    wait_for_slice();
    if (!has_norm) return;
    const int row = lane_index() % T.block_m;
    const float squares = add_terms<float, T.slice_blocks, kSquaresStride>(&control().block_squares[0][row]);
#pragma unroll
    for (int first = 0; first < T.split; first += kWarp / T.block_m) {
      if (const int rank = first + lane_index() / T.block_m; rank < T.split)
        store_remote(&control().slice_squares[blockIdx.x][row], squares, control().inbox_full, rank);
    }
  }

  /// The sum of the squares of `Value`'s rows of the tile, from `row` on. The inbox is full.
  template <class Value>
  [[nodiscard]] RIDGELINE_DEVICE Value squares(int row) const {
    return add_terms<Value, T.split, kSquaresStride>(&control().slice_squares[0][row]);
  }
  [[nodiscard]] RIDGELINE_DEVICE float factor(float squares) const {
    return rsqrtf(fmaf(squares, params.inverse_k, params.norm.epsilon));
  }
};

/// A warp's activations: one block of K, of each row of the tile. Rows past the last repeat it, and so do blocks.
template <StationaryTiling T>
class StationaryRows {
 public:
  using Block = StationaryBlock<T>;
  static constexpr int kTiles = Block::kTiles;

  uint4 x[kTiles][kLaneChunks];

  RIDGELINE_DEVICE StationaryRows(const Block& block, int own_block)
      : block_(block), norm_(block.params.norm), own_block_(own_block) {
    const i32 k_block = blockIdx.x * T.slice_blocks + own_block;
    exists_ = k_block < block.params.k_blocks;
    first_ = min(k_block, block.params.k_blocks - 1) * kScaleBlock + lane_index() % 4 * kChunkValues;
#pragma unroll
    for (int n8 = 0; n8 < kTiles; ++n8) {
      a_[n8] = chunks(block.params.a, block.params.a_stride, n8);
      residual_[n8] = chunks(norm_.residual, norm_.residual_stride, n8);
      // It was written long ago, and may have left L2.
      if (norm_.residual != nullptr && blockIdx.y == 0) prefetch_to_l2(residual_[n8] + lane_index() % 4 * 3);
    }
  }

  RIDGELINE_DEVICE void load_norm_weight() {
#pragma unroll
    for (int turn = 0; turn < kLaneChunks; ++turn)
      if (block_.has_norm) weight_[turn] = reinterpret_cast<const uint4*>(norm_.weight + first_)[4 * turn];
  }

  RIDGELINE_DEVICE void load() {
    for_each([&](int n8, int turn) { x[n8][turn] = a_[n8][4 * turn]; });
    if (norm_.residual != nullptr) {
      uint4 residuals[kTiles][kLaneChunks];
      for_each([&](int n8, int turn) { residuals[n8][turn] = residual_[n8][4 * turn]; });
      for_each([&](int n8, int turn) { x[n8][turn] = add_chunks<true>(x[n8][turn], residuals[n8][turn]); });
    }
    if (norm_.sum != nullptr && blockIdx.y == gridDim.y - 1) {
#pragma unroll
      for (int n8 = 0; n8 < kTiles; ++n8) {
        if (!is_own(n8)) continue;
        uint4* const sum = chunks(norm_.sum, norm_.sum_stride, n8);
#pragma unroll
        for (int turn = 0; turn < kLaneChunks; ++turn) sum[4 * turn] = x[n8][turn];
      }
      __syncwarp();
    }
    if (block_.has_norm) weigh();
  }

  /// The tiles of columns take turns at its chunks.
  RIDGELINE_DEVICE void store_normalised() const {
    if (norm_.out == nullptr || blockIdx.y >= kLaneChunks) return;
#pragma unroll
    for (int n8 = 0; n8 < kTiles; ++n8) {
      const float factor = block_.factor(block_.template squares<float>(n8 * kAtomRows + lane_index() / 4));
      uint4* const out = chunks(norm_.out, norm_.out_stride, n8);
#pragma unroll
      for (int turn = 0; turn < kLaneChunks; ++turn) {
        if (min<u32>(turn, gridDim.y - 1) == blockIdx.y && is_own(n8))
          out[4 * turn] = normalised<true>(sums_[n8][turn], weight_[turn], factor);
      }
    }
  }

 private:
  RIDGELINE_DEVICE static void for_each(auto visit) {
#pragma unroll
    for (int index = 0; index < kTiles * kLaneChunks; ++index) visit(index / kLaneChunks, index % kLaneChunks);
  }
  RIDGELINE_DEVICE static i32 row_of(int n8) { return blockIdx.z * T.block_m + n8 * kAtomRows + lane_index() / 4; }
  [[nodiscard]] RIDGELINE_DEVICE bool is_own(int n8) const { return exists_ && row_of(n8) < block_.params.m; }

  /// The lane's first chunk. Its others follow four chunks apart.
  template <class Value>
  [[nodiscard]] RIDGELINE_DEVICE auto* chunks(Value* matrix, i64 stride, int n8) const {
    using Chunk = cute::conditional_t<cute::is_const_v<Value>, const uint4, uint4>;
    return reinterpret_cast<Chunk*>(matrix + min(row_of(n8), block_.params.m - 1) * stride + first_);
  }

  /// Publishes the rows' sums of squares, which are the diagonal of their product with themselves. Then applies the
  /// norm's weight.
  RIDGELINE_DEVICE void weigh() {
    float low[kTiles][4] = {};
    float high[kTiles][4] = {};
    for_each([&](int n8, int turn) {
      const uint4 sum = sums_[n8][turn] = x[n8][turn];
      const Fragment<Element::bf16> both{{sum.x, sum.z, sum.y, sum.w}};
      mma(low[n8], both, sum.x, sum.y);
      mma(high[n8], both, sum.z, sum.w);
      const uint4 weight = weight_[turn];
      x[n8][turn] = {multiply_bf16(sum.x, weight.x), multiply_bf16(sum.y, weight.y), multiply_bf16(sum.z, weight.z),
                     multiply_bf16(sum.w, weight.w)};
    });
    const int row = lane_index() / 4;
#pragma unroll
    for (int n8 = 0; n8 < kTiles; ++n8) {
      const float squares = row % 2 == 0 ? low[n8][0] + high[n8][2] : low[n8][1] + high[n8][3];
      if (lane_index() % 4 == row / 2)
        block_.control().block_squares[own_block_][n8 * kAtomRows + row] = exists_ ? squares : 0;
    }
  }

  const Block& block_;
  const Norm& norm_;
  int own_block_;
  bool exists_;
  i32 first_;
  const uint4* a_[kTiles];
  const uint4* residual_[kTiles];
  uint4 weight_[kLaneChunks] = {};
  uint4 sums_[kTiles][kLaneChunks] = {};
};

/// The block's packet of sums number `owned`, if it has so many.
template <StationaryTiling T>
class OwnPacket {
 public:
  using Block = StationaryBlock<T>;

  RIDGELINE_DEVICE OwnPacket(const Block& block, int owned) : block_(block) {
    const u32 packet = owned * T.split + blockIdx.x;
    exists_ = packet < block.m16_tiles * Block::kTiles;
    terms_ = block.inbox(owned);
    row_ = packet % Block::kTiles * kAtomRows + quad_column();
    const i32 row = blockIdx.z * T.block_m + row_;
    const i32 column = block.column + packet / Block::kTiles * kWarpRows + lane_weight_row();
    rows_ = column < block.output.n ? block.params.m - row : 0;
    place_ = row * block.output.stride + column;
  }

  RIDGELINE_DEVICE void store() const {
    if (!exists_) return;
    const float4 sum = add_terms<float4, T.split, kPacketBytes>(terms_);
    float2 factors{1, 1};
    if (block_.has_norm) {
      const float2 squares = block_.template squares<float2>(row_);
      factors = {block_.factor(squares.x), block_.factor(squares.y)};
    }
    const float2 pairs[] = {{sum.x * factors.x, sum.z * factors.x}, {sum.y * factors.y, sum.w * factors.y}};
    const StationaryOutput& output = block_.output;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const i64 pair = (place_ + row * output.stride) >> 1;
      if (T.can_store_norm() && block_.params.fp32_out) {
        if (row < rows_) static_cast<float2*>(output.data)[pair] = pairs[row];
      } else {
        if (row < rows_) static_cast<u32*>(output.data)[pair] = pack(pairs[row].x, pairs[row].y, true);
      }
    }
  }

 private:
  const Block& block_;
  bool exists_;
  const char* terms_;
  int row_;   ///< within the tile
  i32 rows_;  ///< The output has so many from there on.
  i64 place_;
};

/// Gives lane i the scale of m16 tile i in a block of K.
template <StationaryTiling T>
RIDGELINE_DEVICE float load_scale(const StationaryBlock<T>& block, int own_block) {
  const i32 k_block = blockIdx.x * T.slice_blocks + own_block;
  if (T.weights != Weights::fp8 || k_block >= block.params.k_blocks || lane_index() >= block.m16_tiles) return 0;
  const BlockScales& scales = block.params.b_scales;
  const u32 row = block.column + lane_index() * kWarpRows;
  return scales.data[row / kScaleBlock * scales.row_stride + k_block * scales.k_stride];
}

template <StationaryTiling T>
RIDGELINE_DEVICE void send_terms(const StationaryBlock<T>& block, int warp) {
  using Block = StationaryBlock<T>;
#pragma unroll 1
  for (u32 packet = warp; packet < block.m16_tiles * Block::kTiles; packet += T.slice_blocks) {
    const float4 sum = add_terms<float4, T.slice_blocks, T.block_bytes()>(block.slice_terms(packet));
    store_remote(reinterpret_cast<uint4*>(block.inbox(packet / T.split) + blockIdx.x * kPacketBytes),
                 {__float_as_uint(sum.x), __float_as_uint(sum.y), __float_as_uint(sum.z), __float_as_uint(sum.w)},
                 block.control().inbox_full, packet % T.split);
  }
}

template <StationaryTiling T>
RIDGELINE_DEVICE void run_consumer(const StationaryBlock<T>& block, int warp) {
  RIDGELINE_MARK_ROLE("consumer");
  constexpr int kTiles = T.n8_tiles();
  const StationaryParams& params = block.params;
  StationaryRows<T> rows(block, warp);
  const OwnPacket<T> packet(block, warp);
  const WarpProduct<T.weights> product;
  if (!params.constant_weights) wait_for_earlier_kernels();
  rows.load_norm_weight();
  const float lane_scale = load_scale(block, warp);
  wait_for_earlier_kernels();

  rows.load();
  float row_scales[kTiles][2];
#pragma unroll
  for (int n8 = 0; n8 < kTiles && T.weights == Weights::fp8; ++n8) {
    const float own = scale_to_fp16(rows.x[n8]);
#pragma unroll
    for (int row = 0; row < 2; ++row) row_scales[n8][row] = __shfl_sync(kAllLanes, own, 4 * (quad_column() + row));
  }
#pragma unroll 1
  for (int m16 = 0; m16 < block.m16_tiles; ++m16) {
    char* const boxes = block.boxes(m16, warp);
    const float scale = T.weights == Weights::fp8 ? __shfl_sync(kAllLanes, lane_scale, m16) : 1;
    float sums[kTiles][4];
    block.control().arrivals[m16].wait(0);
    product.multiply(sums, boxes, rows.x);
    __syncwarp();
#pragma unroll
    for (int n8 = 0; n8 < kTiles; ++n8) {
      const auto term = [&](int entry) {
        return T.weights == Weights::fp8 ? sums[n8][entry] * (scale * row_scales[n8][entry % 2]) : sums[n8][entry];
      };
      reinterpret_cast<float4*>(boxes)[n8 * kWarp + lane_index()] = {term(0), term(1), term(2), term(3)};
    }
  }
  block.wait_for_slice();
  send_terms(block, warp);
  block.control().inbox_full.wait(0);
  packet.store();
#pragma unroll 1
  for (int owned = warp + T.slice_blocks; owned * T.split < block.m16_tiles * kTiles; owned += T.slice_blocks)
    OwnPacket<T>(block, owned).store();
  if constexpr (T.can_store_norm()) rows.store_normalised();
}

template <StationaryTiling T>
RIDGELINE_DEVICE void run_stationary(const StationaryParams& params, const TensorMap& map, StationaryOutput output,
                                     i32 tile) {
  const StationaryBlock<T> block{params, dynamic_shared_memory(), output, tile * output.m16_tiles * kWarpRows};
  if (threadIdx.x < kMaxM16Tiles) block.control().arrivals[threadIdx.x].init(1);
  if (threadIdx.x == kMaxM16Tiles) block.control().inbox_full.init(1);
  if (threadIdx.x == kWarp) prefetch_descriptor(map);
  warm_constants(params);
  publish_barriers<1>();
  cute::cluster_arrive_relaxed();
  const int warp = uniform(static_cast<int>(threadIdx.x / kWarp));
  if (warp == T.slice_blocks) return block.run_loader(map);
  run_consumer(block, warp);
}

template <StationaryTiling T>
__global__ void __maxnreg__(T.registers()) stationary(const __grid_constant__ StationaryParams params,
                                                      const __grid_constant__ StationaryMaps<TensorMap> maps) {
  RIDGELINE_MARK_KERNEL();
  if (const i32 tile = blockIdx.y - params.side_tiles; tile >= 0)
    return run_stationary<T>(params, maps.weights[0], params.outputs[0], tile);
  run_stationary<T.side()>(params, maps.weights[1], params.outputs[1], blockIdx.y);
}

}  // namespace ridgeline::matmul
