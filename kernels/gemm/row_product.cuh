// The product of a few rows of weights and one or two rows of activations, by one block and with no ring.
//
// So few rows leave only latency to hide. A block is so small that K need not be split over a cluster. It asks for all
// its weights at once, by bulk copies, which need no descriptor. A thread takes the same 16 bytes of each row, so its
// activations stay in registers and serve for all rows.
//
// mma.sync does the arithmetic. Its rows g and g + 8 are quad g's values of two rows of weights, and its column g is
// that quad's activations. So only the result's diagonals are used: they hold each quad's two terms. Those are added up
// through shared memory, in a fixed order.
#pragma once

#include "gemm/gemv.hpp"
#include "gemm/widen.cuh"
#include "sm90/copy.cuh"
#include "sm90/mma.cuh"

namespace ridgeline::matmul {

/// A block's shared memory, as gemv.hpp lays it out.
template <Tiling T>
struct RowMemory {
  static constexpr int kArrivals = T.block_n / kArrivalRows;

  RIDGELINE_DEVICE static char* start() {
    extern __shared__ __align__(kSwizzleBytes) char memory[];
    return memory;
  }
  RIDGELINE_DEVICE static Barrier& arrival(int index) { return reinterpret_cast<Barrier*>(start())[index]; }
  RIDGELINE_DEVICE static float2* terms() { return reinterpret_cast<float2*>(start() + kGemvTermsOffset); }
  RIDGELINE_DEVICE static char* weights() { return start() + gemv_weights_offset(T, blockDim.x); }

  /// Called by the whole block.
  RIDGELINE_DEVICE static void init(int warps) {
    if (threadIdx.x < kArrivals) arrival(threadIdx.x).init(warps);
    publish_barriers<1>();
  }

  /// Has the first warp copy the tile at `column` of a matrix, for an output of `n` columns. With SwiGLU, rows of the
  /// gate and the value alternate. Past the edge, the last row is repeated.
  ///
  /// An SM's loads come back in their order, so the activations' must be on their way before most of these, or no row
  /// could be used before the last had come. The whole block calls this, and `load_activations` is called in between.
  RIDGELINE_DEVICE static void copy_rows(const char* matrix, i64 stride, u32 bytes, i32 column, i32 n, u64 policy,
                                         auto load_activations) {
    const bool copies = uniform(threadIdx.x / kWarp) == 0;
    const auto copy = [&](int index) {
      arrival(index).arrive_expecting(kArrivalRows * bytes);
      if (cute::elect_one_sync()) {
#pragma unroll
        for (int row = 0; row < kArrivalRows; ++row) {
          const u32 place = index * kArrivalRows + row;
          const u32 from = min<i32>(column + (T.gated() ? place / 2 : place), n - 1) + (T.gated() ? row % 2 * n : 0);
          copy_bulk(weights() + place * bytes, matrix + from * stride, bytes, arrival(index), policy);
        }
      }
      __syncwarp();
    };
    if (copies) copy(0);
    load_activations();
    __syncthreads();
#pragma unroll 1
    for (int index = 1; index < kArrivals && copies; ++index) copy(index);
  }
};

/// The activations of one row that meet a chunk of weights.
template <Tiling T>
struct Activations {
  static constexpr int kChunks = 16 / weight_bits(T.weights);

  uint4 chunks[kChunks];

  /// Those for chunk number `chunk` of `row`.
  RIDGELINE_DEVICE static Activations load(const void* row, u32 chunk) {
    Activations loaded;
#pragma unroll
    for (int index = 0; index < kChunks; ++index)
      loaded.chunks[index] = static_cast<const uint4*>(row)[u64{chunk} * kChunks + index];
    return loaded;
  }

  RIDGELINE_DEVICE void order_for_weights() {
#pragma unroll
    for (uint4& chunk : chunks) chunk = is_nibble_rows(T.weights) ? pairs_four_apart(chunk) : chunk;
  }

  /// A thread past the end of K takes the last chunk again, with activations of 0.
  RIDGELINE_DEVICE void clear_unless(bool exists) {
#pragma unroll
    for (uint4& chunk : chunks) chunk = exists ? chunk : uint4{};
  }
};

/// The scales of a thread's chunk in each of the tile's rows.
template <Tiling T>
class ChunkScales {
 public:
  ChunkScales() = default;

  /// `scales` is the chunk's own in row 0 of the matrix, and `stride` counts bytes. At 4 bits, the tile is whole.
  RIDGELINE_DEVICE ChunkScales(const char* scales, i64 stride, i32 column, i32 n) {
    using Scale =
        cute::conditional_t<is_fp8(T.weights), u32, cute::conditional_t<T.weights == Weights::mxfp4, u8, u16>>;
#pragma unroll
    for (int index = 0; index < kCount; ++index) {
      const int skipped = index / kHalves * (is_fp8(T.weights) ? kFp8Columns : 1);
      const u32 row = (is_fp8(T.weights) ? min(column + skipped, n - 1) : column + skipped) + index % kHalves * n;
      bits_[index] = *reinterpret_cast<const Scale*>(scales + (is_fp8(T.weights) ? row / kScaleBlock : row) * stride);
    }
  }

  /// What `widen_chunks` takes.
  [[nodiscard]] RIDGELINE_DEVICE u32 for_widening(int row) const { return is_nibble_rows(T.weights) ? bits_[row] : 0; }

  /// What multiplies the row's sum.
  [[nodiscard]] RIDGELINE_DEVICE float factor(int row) const {
    if constexpr (!is_fp8(T.weights)) return kWidenedNibbleFactor<T.weights>;
    return __uint_as_float(bits_[row / kHalves / kFp8Columns * kHalves + row % kHalves]) * kWidenedFp8Factor<T.bf16>;
  }

 private:
  static constexpr int kHalves = T.gated() ? 2 : 1;
  /// So many columns lie within one block of fp8 scales, wherever the tile starts. A half starts at a multiple of 8.
  static constexpr int kFp8Columns = min(T.columns() & -T.columns(), T.gated() ? kAtomRows : kScaleBlock);
  static constexpr int kCount = is_nibble_rows(T.weights) ? T.block_n : is_fp8(T.weights) ? T.block_n / kFp8Columns : 0;

  u32 bits_[max(kCount, 1)];
};

/// What becomes of a quad's terms.
struct TermUse {
  float factor = 1;
  bool adds = false;   ///< to those that the quad has stored
  bool counts = true;  ///< If not, they are 0 whatever the quad has read.
};

/// Multiplies the thread's chunk of each row, `stride` bytes apart, and stores the quad's terms. It waits for the
/// first `Arrivals` barriers as it goes.
template <Tiling T, int Arrivals = RowMemory<T>::kArrivals>
RIDGELINE_DEVICE void multiply_rows(const char* chunk, u32 stride, const ChunkScales<T>& scales,
                                    Activations<T> (&a)[T.block_m], TermUse use) {
  const bool has_diagonal = lane_index() % 4 == lane_index() / 8;
  const bool is_second = lane_index() / 4 % 2 != 0;
  float2* const own_terms = RowMemory<T>::terms() + threadIdx.x / 4;
#pragma unroll
  for (int first = 0; first < T.block_n; first += kArrivalRows) {
    if (first / kArrivalRows < Arrivals) RowMemory<T>::arrival(first / kArrivalRows).wait(0);
    if (first == 0) {
#pragma unroll
      for (Activations<T>& row : a) row.order_for_weights();
    }
    uint4 chunks[kArrivalRows];
#pragma unroll
    for (int row = 0; row < kArrivalRows; ++row)
      chunks[row] = *reinterpret_cast<const uint4*>(chunk + (first + row) * stride);
    float sums[kArrivalRows / 2][T.block_m][4] = {};
#pragma unroll
    for (int step = 0; step < 2 * Activations<T>::kChunks; ++step) {
#pragma unroll
      for (int row = 0; row < kArrivalRows; row += 2) {
        const Fragment<T.bf16> b = widen_chunks<T>(chunks[row], chunks[row + 1], step, scales.for_widening(first + row),
                                                   scales.for_widening(first + row + 1));
#pragma unroll
        for (int token = 0; token < T.block_m; ++token) {
          const uint4& eight = a[token].chunks[step / 2];
          mma(sums[row / 2][token], b, step % 2 == 0 ? eight.x : eight.z, step % 2 == 0 ? eight.y : eight.w);
        }
      }
    }
#pragma unroll
    for (int index = 0; index < kArrivalRows / 2 * T.block_m; ++index) {
      const int row = first + index / T.block_m * 2;
      const float(&own)[4] = sums[index / T.block_m][index % T.block_m];
      float2& term = own_terms[(index % T.block_m * T.block_n + row) / 2 * gemv_terms(blockDim.x)];
      const float2 old = use.adds && has_diagonal ? term : float2{};
      const float2 sum{fmaf(is_second ? own[1] : own[0], use.factor * scales.factor(row), old.x),
                       fmaf(is_second ? own[3] : own[2], use.factor * scales.factor(row + 1), old.y)};
      if (has_diagonal) term = use.counts ? sum : old;
    }
  }
}

/// Adds up the block's terms, and has one thread call `finish(row of A, pair of rows of weights, their two sums)`.
template <Tiling T>
RIDGELINE_DEVICE void add_up_terms(auto finish) {
  constexpr int kLanes = 8;
  constexpr int kPairs = T.block_n / 2;
  __syncthreads();
#pragma unroll 1
  for (int first = threadIdx.x / kWarp * (kWarp / kLanes); first < kPairs * T.block_m; first += blockDim.x / kLanes) {
    const int index = first + lane_index() / kLanes;
    const float2* const own =
        RowMemory<T>::terms() + min(index, kPairs * T.block_m - 1) * gemv_terms(blockDim.x) + lane_index() % kLanes;
    float2 sums{};
#pragma unroll 4
    for (u32 warp = 0; warp < blockDim.x / kWarp; ++warp)
      sums = {sums.x + own[warp * kLanes].x, sums.y + own[warp * kLanes].y};
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      sums = {sums.x + __shfl_xor_sync(kAllLanes, sums.x, distance),
              sums.y + __shfl_xor_sync(kAllLanes, sums.y, distance)};
    }
    if (lane_index() % kLanes == 0 && index < kPairs * T.block_m) finish(index / kPairs, index % kPairs, sums);
    __syncwarp();
  }
}

}  // namespace ridgeline::matmul
