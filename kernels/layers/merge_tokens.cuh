// For a step of a few tokens or more: merges attention's splits and takes the result to v's space, in one launch.
//
// The grid is [128 columns of v, head, tile of tokens]. A block loads its weights while attention ends. Each warp then
// merges one row into shared memory, and multiplies eight rows with 16 columns. With under 8 tokens, a token's splits
// are shared out among several rows, whose products are joined last. All sums have a fixed order.
#pragma once

#include "gemm/prologue.cuh"
#include "gemm/warp_product.cuh"
#include "layers/split_rows.cuh"
#include "sm90/copy_groups.cuh"
#include "sm90/discard.cuh"

namespace ridgeline::layers {

/// A row's stored values times `factor` are a sum of splits, each weighted with its share of `2^largest`.
struct alignas(kChunkBytes) RowWeight {
  float largest;
  float mass;
  float factor;
};

/// A row while it is merged. A lane has one chunk of each half.
class RowSum {
 public:
  RowWeight weight{kLowestFloat, 0, 1};

  RIDGELINE_DEVICE void take_whole(const uint4* row) {
    const uint4 chunks[] = {row[0], row[kWarp]};
    weight = {0, 1, 1};
#pragma unroll
    for (int index = 0; index < kPairs; ++index) sums_[index] = unpack<true>(word(chunks, index));
  }

  /// Adds splits `first`, `first` + `Step`, and so on.
  template <int Step>
  RIDGELINE_DEVICE void add_splits(const mla::Params& params, SplitRow row, i32 first) {
    constexpr int kAtOnce = 3;
#pragma unroll 1
    for (; first < row.splits; first += kAtOnce * Step) {
      float4 scales[kAtOnce];  // two of `mla::PartialScale`
      uint4 stored[kAtOnce][2];
      float largest = weight.largest;
#pragma unroll
      for (int turn = 0; turn < kAtOnce; ++turn) {
        // Past the last split, the first is read again and has no mass.
        const bool exists = first + turn * Step < row.splits;
        const u32 slot = row.slot(exists ? first + turn * Step : first);
        const uint4* const from =
            reinterpret_cast<const uint4*>(params.partials) + (slot * (kLatent / 8) + lane_index());
        scales[turn] = reinterpret_cast<const float4*>(params.partial_scales)[slot];
        stored[turn][0] = from[0];
        stored[turn][1] = from[kWarp];
        scales[turn].x = exists ? scales[turn].x : -kInfinity;
        largest = fmaxf(largest, scales[turn].x);
      }
      const float kept = fast_exp2(weight.largest - largest);
      weight = {largest, weight.mass * kept, 1};
#pragma unroll
      for (float2& sum : sums_) sum = {sum.x * kept, sum.y * kept};
#pragma unroll
      for (int turn = 0; turn < kAtOnce; ++turn) {
        const float mass = fast_exp2(scales[turn].x - largest);
        weight.mass += mass;
#pragma unroll
        for (int index = 0; index < kPairs; ++index) {
          const float factor = mass * (index < kPairs / 2 ? scales[turn].y : scales[turn].w);
          const float2 pair = unpack_fp16(word(stored[turn], index));
          sums_[index] = {fmaf(pair.x, factor, sums_[index].x), fmaf(pair.y, factor, sums_[index].y)};
        }
      }
    }
  }

  template <bool Bf16>
  RIDGELINE_DEVICE void store(uint4* row) {
    float factor = 1;
    if constexpr (!Bf16) {
      float2 largest{};
#pragma unroll
      for (const float2 sum : sums_) largest = {fmaxf(largest.x, fabsf(sum.x)), fmaxf(largest.y, fabsf(sum.y))};
      const auto scale =
          matmul::Fp16Scale::of(__reduce_max_sync(kAllLanes, __float_as_uint(fmaxf(largest.x, largest.y))));
      factor = scale.factor;
      weight.factor = scale.inverse;
    }
    const auto pair = [&](int index) { return pack(sums_[index].x * factor, sums_[index].y * factor, Bf16); };
    row[0] = {pair(0), pair(1), pair(2), pair(3)};
    row[kWarp] = {pair(4), pair(5), pair(6), pair(7)};
  }

 private:
  static constexpr int kPairs = kLatent / kWarp / 2;

  RIDGELINE_DEVICE static u32 word(const uint4 (&chunks)[2], int index) {
    const u32 words[] = {chunks[index / 4].x, chunks[index / 4].y, chunks[index / 4].z, chunks[index / 4].w};
    return words[index % 4];
  }

  float2 sums_[kPairs] = {};
};

template <matmul::Weights W, int Tokens>
class TokenMerger {
 public:
  RIDGELINE_DEVICE TokenMerger(const mla::Params& params, const MergedTokens& tokens)
      : params_(params), tokens_(tokens), values_(tokens.values) {}

  RIDGELINE_DEVICE void run() {
    __shared__ SplitRow found[Tokens];
    __shared__ RowWeight weights[kRows];
    if (threadIdx.x < Tokens) found[threadIdx.x].splits = 0;
    load_weights();
    const i32 token = first_token_ + warp_ / kTokenRows;
    const uint4* const whole = reinterpret_cast<const uint4*>(values_.whole.at(token, blockIdx.y)) + lane_index();
    const Product product;
    __syncthreads();
    find_splits(params_, values_, blockIdx.y, first_token_, Tokens, found);
    __syncthreads();
    wait_for_earlier_kernels();

    RowSum row;
    const SplitRow own = found[warp_ / kTokenRows];
    if (own.splits == 0 && warp_ % kTokenRows == 0 && token < tokens_.tokens) row.take_whole(whole);
    row.add_splits<kTokenRows>(params_, own, warp_ % kTokenRows);
    row.store<Product::kBf16>(merged(warp_) + lane_index());
    if (lane_index() == 0) weights[warp_] = row.weight;
    wait_for_copies<0>();
    __syncthreads();

    float acc[4] = {};
    const float2 shares = row_shares(weights + first_row_ + quad_column());
    multiply(acc, product);
    store({{acc[0] * shares.x, acc[2] * shares.x}, {acc[1] * shares.y, acc[3] * shares.y}});
    if (tokens_.discards) discard_splits(own);
  }

 private:
  using Product = matmul::WarpProduct<W>;
  static constexpr int kRows = MergedTokens::rows(Tokens);
  static constexpr int kTokenRows = kRows / Tokens;
  static constexpr int kM16Tiles = MergedTokens::kColumns / matmul::kWarpRows;
  static constexpr int kBlocks = kLatent / kScaleBlock;
  static constexpr int kTileBytes = kBlocks * Product::kBytes;

  [[nodiscard]] RIDGELINE_DEVICE uint4* merged(int row) const {
    return reinterpret_cast<uint4*>(memory_ + kM16Tiles * kTileBytes + row * MergedTokens::kRowBytes);
  }

  /// Past v's last column, a warp takes the head's last rows again.
  RIDGELINE_DEVICE void load_weights() {
    constexpr int kRowChunks = kTileBytes / matmul::kWarpRows / kChunkBytes;
    const UpProjection& up = values_.up;
    const u32 first = blockIdx.y * (up.nope + up.v_width) + up.nope + min(column_, up.v_width - matmul::kWarpRows);
    const uint4* const from = static_cast<const uint4*>(up.weights) + u64{first} * kRowChunks + lane_index();
#pragma unroll 4
    for (int index = warp_ / kM16Tiles * kWarp; index < matmul::kWarpRows * kRowChunks;
         index += kRows / kM16Tiles * kWarp)
      copy_async(weights_ + matmul::box_offset(index / kRowChunks, index % kRowChunks + lane_index()), from + index,
                 true);
    commit_copies();
#pragma unroll
    for (int index = 0; index < 2 * kBlocks; ++index) {
      const u32 row = first + matmul::lane_weight_row() + index / kBlocks;
      scales_[index / kBlocks][index % kBlocks] =
          Product::kBf16 ? 1 : up.scales[row / kScaleBlock * kBlocks + index % kBlocks];
    }
  }

  /// The warp's partial results need not be written back, as no other block reads them.
  RIDGELINE_DEVICE void discard_splits(SplitRow row) const {
    constexpr int kRowLines = 2 * kLatent / kLineBytes;
#pragma unroll 1
    for (i32 split = warp_ % kTokenRows + lane_index() / kRowLines * kTokenRows; split < row.splits;
         split += kWarp / kRowLines * kTokenRows)
      discard_line(params_.partials + (u64{row.slot(split)} * kRowLines + lane_index() % kRowLines) * kLineBytes);
  }

  /// Combines the values of all rows of a token, of which the thread has `own`.
  RIDGELINE_DEVICE static float2 over_token(float2 own, auto combine) {
    if constexpr (kTokenRows == 1) return own;
    float value = combine(own.x, own.y);
#pragma unroll
    for (int distance = 1; 2 * distance < kTokenRows; distance *= 2)
      value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    return {value, value};
  }

  /// What the products of the thread's two rows are multiplied with.
  RIDGELINE_DEVICE static float2 row_shares(const RowWeight* rows) {
    const RowWeight first = rows[0];
    const RowWeight second = rows[1];
    const float2 largest = over_token({first.largest, second.largest}, Max{});
    const float2 shares{fast_exp2(first.largest - largest.x), fast_exp2(second.largest - largest.y)};
    const float2 mass = over_token({shares.x * first.mass, shares.y * second.mass}, Add{});
    return {mass.x == 0 ? 0 : shares.x * first.factor * fast_reciprocal(mass.x),
            mass.y == 0 ? 0 : shares.y * second.factor * fast_reciprocal(mass.y)};
  }

  RIDGELINE_DEVICE void multiply(float (&acc)[4], const Product& product) const {
    const uint4* const row = merged(first_row_ + lane_index() / 4) + lane_index() % 4;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      uint4 x[1][matmul::kLaneChunks];
#pragma unroll
      for (int turn = 0; turn < matmul::kLaneChunks; ++turn) x[0][turn] = row[4 * (block * matmul::kLaneChunks + turn)];
      float sums[1][4];
      product.multiply(sums, weights_ + block * Product::kBytes, x);
#pragma unroll
      for (int entry = 0; entry < 4; ++entry) acc[entry] = fmaf(sums[0][entry], scales_[entry / 2][block], acc[entry]);
    }
  }

  /// `pairs` are two neighbouring columns of each of the thread's two rows.
  RIDGELINE_DEVICE void store(const float2 (&pairs)[2]) const {
    constexpr int kOwn = kTokenRows == 1 ? 2 : 1;
    __shared__ __align__(kChunkBytes) float maxima[Tokens][kM16Tiles];
    const float2 left = over_token({pairs[0].x, pairs[1].x}, Add{});
    const float2 right = over_token({pairs[0].y, pairs[1].y}, Add{});
    const u32 rounded[] = {pack(left.x, right.x, true), pack(left.y, right.y, true)};
    const int in_tile = (first_row_ + quad_column()) / kTokenRows;
    const i32 column = column_ + matmul::lane_weight_row();
    const bool leads = quad_column() % kTokenRows == 0;
    const auto exists = [&](int own) {
      return leads && first_token_ + in_tile + own < tokens_.tokens && column < values_.up.v_width;
    };
#pragma unroll
    for (int own = 0; own < kOwn; ++own) {
      if (exists(own))
        *reinterpret_cast<u32*>(values_.out.at(first_token_ + in_tile + own, blockIdx.y) + column) = rounded[own];
    }

    const matmul::Prologue& to = tokens_.quantised;
    if (to.to == nullptr) return;
#pragma unroll
    for (int own = 0; own < kOwn; ++own) {
      float largest = fmaxf(fabsf(unpack<true>(rounded[own]).x), fabsf(unpack<true>(rounded[own]).y));
#pragma unroll
      for (int distance = 4; distance < kWarp; distance *= 2)
        largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
      if (leads && lane_index() < 4) maxima[in_tile + own][warp_ % kM16Tiles] = largest;
    }
    __syncthreads();
#pragma unroll
    for (int own = 0; own < kOwn; ++own) {
      float largest = 0;
#pragma unroll
      for (const float each : maxima[in_tile + own]) largest = fmaxf(largest, each);
      const matmul::BlockScale scale(largest);
      const float2 pair = unpack<true>(rounded[own]);
      const i32 token = first_token_ + in_tile + own;
      const u32 place = blockIdx.y * values_.up.v_width + column;
      const u32 codes = pack_e4m3(pair.x * scale.inverse, pair.y * scale.inverse, 0, 0);
      if (exists(own)) *reinterpret_cast<u16*>(to.to + token * to.to_stride + place) = static_cast<u16>(codes);
      if (exists(own) && place % kScaleBlock == 0)
        to.scales[token * to.scales_row_stride + place / kScaleBlock * to.scales_k_stride] = scale.scale;
    }
  }

  const mla::Params& params_;
  const MergedTokens& tokens_;
  const MergedValues& values_;
  char* memory_ = dynamic_shared_memory();
  u32 warp_ = uniform(static_cast<int>(threadIdx.x / kWarp));
  i32 first_token_ = blockIdx.z * Tokens;
  // The warp multiplies these rows, columns and weights.
  int first_row_ = kRows > kAtomRows ? warp_ / kM16Tiles* kAtomRows : 0;
  i32 column_ = blockIdx.x * MergedTokens::kColumns + warp_ % kM16Tiles * matmul::kWarpRows;
  char* weights_ = memory_ + warp_ % kM16Tiles * kTileBytes;
  float scales_[2][kBlocks];  ///< of the thread's two rows of weights
};

/// Where shared memory has room for a block of the next product, so do the registers.
template <matmul::Weights W, int Tokens>
__global__ void __maxnreg__(Tokens > kAtomRows || W == matmul::Weights::plain ? 128 : 96)
    merge_tokens(const __grid_constant__ mla::Params params, const __grid_constant__ MergedTokens tokens) {
  RIDGELINE_MARK_KERNEL();
  warm_constants(params, tokens);
  TokenMerger<W, Tokens>(params, tokens).run();
}

}  // namespace ridgeline::layers
