// The main loop for fp8 weights and quantised activations. Hopper's fp8 wgmma keeps too few bits for a long sum, so
// each block of scales is summed alone, and then promoted: scaled and added in fp32, as in DeepGEMM.
#pragma once

#include "gemm/fp8_stage.cuh"

namespace ridgeline::matmul {

/// A thread's scales for one block of a swapped product, for a small M. They are those of a quarter of A's rows.
template <Tiling T, int Width>
struct SwappedScales {
  float2 of_a[Width / kAtomRows] = {};
  float2 of_b = {};

  RIDGELINE_DEVICE void load(Fp8Stage<T> stage, int block, int m64) {
    of_b =
        reinterpret_cast<const float2*>(stage.b_scales(block))[threadIdx.x / kWarp + m64 * T.consumers() * kGroupWarps];
#pragma unroll
    for (int n8 = 0; n8 < Width / kAtomRows && m64 == 0; ++n8) {
      of_a[n8] = reinterpret_cast<const float2*>(stage.a_scales(block))[4 * n8 + lane_index() % 4];
    }
  }

  [[nodiscard]] RIDGELINE_DEVICE float of(int entry) const {
    return (entry % 2 == 0 ? of_a[entry / 4].x : of_a[entry / 4].y) * (T.gated() && entry % 4 >= 2 ? of_b.y : of_b.x);
  }
};

/// The same with A on wgmma's M, for a large M. A thread then needs the scales of two rows of A, and a few of B.
template <Tiling T>
struct UnswappedScales {
  static constexpr int kHalves = T.gated() ? 2 : 1;
  static constexpr int kColumns = T.wgmma_n() / kHalves;
  /// A span of this many n8 tiles lies within one block of scales, wherever the tile starts.
  static constexpr int kSpanTiles = min(kColumns & -kColumns, kScaleBlock) / kAtomRows * kHalves;
  static constexpr int kSpans = T.wgmma_n() / kAtomRows / kSpanTiles;

  float products[kSpans][kHalves][2] = {};  ///< (span, gate or value, row)

  RIDGELINE_DEVICE void load(Fp8Stage<T> stage, int block, int m64) {
    const float* const of_a = stage.a_scales(block) + threadIdx.x / kWarp * kWarpRows + lane_index() / 4;
    const float* const of_b = stage.b_scales(block) + m64 * T.wgmma_n() / kAtomRows;
#pragma unroll
    for (int index = 0; index < kSpans * kHalves * 2; ++index) {
      const int span = index / 2 / kHalves;
      const int half = index / 2 % kHalves;
      products[span][half][index % 2] = of_a[index % 2 * kAtomRows] * of_b[span * kSpanTiles + half];
    }
  }

  [[nodiscard]] RIDGELINE_DEVICE float of(int entry) const {
    return products[entry / 4 / kSpanTiles][entry / 4 % kHalves][entry / 2 % 2];
  }
};

template <Tiling T, int Width = T.wgmma_n()>
class MainloopFp8ByFp8 : public Fp8Loading<T> {
 public:
  using Accumulators = Accumulator<T.wgmma_n()>[T.m64_tiles];

  RIDGELINE_DEVICE explicit MainloopFp8ByFp8(int consumer) : own_offset_(consumer * kWgmmaM * kBlockKBytes) {}

  RIDGELINE_DEVICE static void multiply(Accumulators& acc, auto& consumer, Tile tile) {
    multiply_narrowest<matmul::MainloopFp8ByFp8, T>(acc, consumer, tile);
  }

  /// A consumer promotes during another's wgmma or, with two sets of sums, during its own next ones. That leaves it
  /// little time, so all else is done while its wgmma run, even a look at the next stage. None runs on into the
  /// next stage, since the assembler would then serialise them all.
  RIDGELINE_DEVICE void run(Accumulators& acc, auto& consumer) {
    const KRange range = consumer.scheduler.k_range();
    bool is_full = false;
#pragma unroll 1
    for (i32 step = range.begin; step < range.end; ++step, ++consumer.at) {
      if (!is_full) consumer.shared.ring().wait_full(consumer.at);
      if constexpr (T.grouped) fence_for_async_readers();
      const Fp8Stage<T> stage{consumer.shared.stage(consumer.at)};
      const auto start_unit = [&](int unit) {
        start(sums_[unit % kSets], stage, unit / T.m64_tiles, unit % T.m64_tiles);
      };
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        const bool is_last = unit + 1 == kUnits;
        if (kSets == 1 || unit == 0) start_unit(unit);
        if (kSets == 2 && !is_last) start_unit(unit + 1);
        if (is_last) is_full = consumer.shared.ring().is_full(consumer.at.next());
        scales_.load(stage, unit / T.m64_tiles, unit % T.m64_tiles);
        if (kSets == 2 && !is_last) {
          cute::warpgroup_wait<1>();
        } else {
          cute::warpgroup_wait<0>();
        }
        if (is_last) consumer.shared.ring().release(consumer.at);
        promote(acc[unit % T.m64_tiles], unit % kSets);
      }
    }
  }

 private:
  static constexpr int kSets = T.doubles_sums() ? 2 : 1;
  static constexpr int kUnits = T.k_blocks * T.m64_tiles;
  using ViewB = typename BoxTile<Element::e4m3, T.block_n>::template View<Major::K>;

  RIDGELINE_DEVICE void start(Accumulator<Width>& sums, Fp8Stage<T> stage, int block, int m64) const {
    const auto whole = stage.quantised_a().view();
    const decltype(whole) a{whole.operand + (T.swapped ? 0 : own_offset_)};
    const ViewB b{whole.operand + (T.a_bytes() + (T.swapped ? own_offset_ : 0))};
    pin(sums);
    cute::warpgroup_arrive();
#pragma unroll
    for (int k = 0; k < kScaleBlock; k += Element(Element::e4m3).k()) {
      const auto activations = a.at(0, block * kScaleBlock + k);
      const auto weights = b.at(m64 * T.block_n / T.m64_tiles, block * kScaleBlock + k);
      if constexpr (T.swapped) wgmma(sums, weights, activations, k > 0);
      if constexpr (!T.swapped) wgmma(sums, activations, weights, k > 0);
    }
    cute::warpgroup_commit_batch();
  }

  RIDGELINE_DEVICE void promote(Accumulator<T.wgmma_n()>& acc, int set) {
    pin(sums_[set]);
#pragma unroll
    for (int entry = 0; entry < Width / 2; ++entry) acc[entry] = fmaf(sums_[set][entry], scales_.of(entry), acc[entry]);
  }

  int own_offset_;
  Accumulator<Width> sums_[kSets];
  cute::conditional_t<T.swapped, SwappedScales<T, Width>, UnswappedScales<T>> scales_;
};

}  // namespace ridgeline::matmul
