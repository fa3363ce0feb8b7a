// How a worker multiplies one stage, for each kind of weights.
//
// `multiply` issues the stage's wgmma in batches, and returns with only the last in flight. It calls `earlier_done` as
// soon as the stage before is no longer read. Without wgmma, it has read its own stage when it returns.
#pragma once

#include <cute/arch/mma_sm80.hpp>

#include "gemm/shared.cuh"
#include "gemm/widen.cuh"
#include "sm90/wgmma_shapes.cuh"

namespace ridgeline::matmul {

using sm90::Major;
using sm90::Operand;

template <Tiling T>
using Sum = cute::conditional_t<T.weights == Weights::bits, u32, float>;
template <Tiling T>
using Sums = Sum<T>[T.panels][T.tokens / 2];

/// Where wgmma step `step` of a stage begins, in an operand of `rows` rows.
RIDGELINE_DEVICE constexpr int step_offset(int rows, int step) {
  return step / kSlabSteps * rows * kSlabBytes + step % kSlabSteps * (kSlabBytes / kSlabSteps);
}

/// 16-bit weights, which wgmma reads from shared memory. Only the first `Width` tokens are multiplied.
template <Tiling T, int Width>
class PlainOperands {
 public:
  RIDGELINE_DEVICE explicit PlainOperands(int worker) : offset_(worker * kPanelBytes) {}

  template <class Done>
  RIDGELINE_DEVICE void multiply(Sums<T>& sums, Shared<T> shared, typename Shared<T>::At at, Done earlier_done) {
    const Operand tokens = Operand::swizzled(shared.tokens(at), kAtomBytes);
    const Operand weights = tokens + (T.tokens_bytes() + offset_);
    cute::warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < T.slabs * kSlabSteps; ++step) {
#pragma unroll
      for (int panel = 0; panel < T.panels; ++panel) {
        sm90::wgmma<T.bf16, Major::K, Major::K>(
            reinterpret_cast<float(&)[Width / 2]>(sums[panel]),
            weights + (step_offset(T.features, step) + panel * T.workers() * kPanelBytes),
            tokens + step_offset(T.tokens, step), true);
      }
    }
    cute::warpgroup_commit_batch();
    cute::warpgroup_wait<1>();
    earlier_done();
  }

 private:
  static constexpr int kPanelBytes = kPanelFeatures * kSlabBytes;

  int offset_;
};

/// Weights that pass through registers. One batch of them is made while wgmma reads the other.
template <Tiling T>
class Fragments {
 public:
  /// `make(panel, step, fragment)` writes some weights, and `issue(panel, fragment, tokens)` starts their wgmma.
  template <class Make, class Issue, class Done>
  RIDGELINE_DEVICE void multiply(const char* stage, Make make, Issue issue, Done earlier_done) {
    const Operand tokens = Operand::swizzled(stage, kAtomBytes);
#pragma unroll
    for (int batch = 0; batch < 2; ++batch) {
      auto& fragments = fragments_[batch];
      const auto step = [&](int index) { return batch * kBatchSteps + index / T.panels; };
#pragma unroll
      for (int index = 0; index < kBatchSteps * T.panels; ++index) {
        make(index % T.panels, step(index), fragments[index]);
#pragma unroll
        for (u32& word : fragments[index]) cute::warpgroup_fence_operand(word);
      }
      cute::warpgroup_arrive();
#pragma unroll
      for (int index = 0; index < kBatchSteps * T.panels; ++index) {
        issue(index % T.panels, fragments[index], tokens + step_offset(T.tokens, step(index)));
      }
      cute::warpgroup_commit_batch();
      cute::warpgroup_wait<1>();
      if (batch == 0) earlier_done();
    }
  }

 private:
  /// With more than two batches to a stage, the assembler serialises the wgmma.
  static constexpr int kBatchSteps = T.slabs * kSlabSteps / 2;

  u32 fragments_[2][kBatchSteps * T.panels][4];
};

/// Adds a warp's 16 features by 8 tokens to a quad. Weights and sums lie in the registers as they do for wgmma.
template <bool Bf16>
RIDGELINE_DEVICE void mma(float (&quad)[4], const u32 (&weights)[4], const u32* tokens) {
  using Atom = cute::conditional_t<Bf16, cute::SM80_16x8x16_F32BF16BF16F32_TN, cute::SM80_16x8x16_F32F16F16F32_TN>;
  Atom::fma(quad[0], quad[1], quad[2], quad[3], weights[0], weights[1], weights[2], weights[3], tokens[0], tokens[1],
            quad[0], quad[1], quad[2], quad[3]);
}

/// A warp's 16 features are two bands, and a thread has a row of each.
template <Tiling T>
class Int4Operands {
 public:
  RIDGELINE_DEVICE explicit Int4Operands(int) {
    const int band = 2 * static_cast<int>(threadIdx.x / kWarp);
    const int matrix = lane_index() / kBandRows;
    codes_offset_ =
        (band + matrix % 2) * kBandBytes + matrix / 2 * kBlockBytes + lane_index() % kBandRows * kChunkBytes;
    scales_index_ = band * T.stage_groups() * kBandRows + lane_index() / 4;
  }

  template <class Done>
  RIDGELINE_DEVICE void multiply(Sums<T>& sums, Shared<T> shared, typename Shared<T>::At at, Done earlier_done) {
    u32 codes[T.panels][T.slabs][4];  // the last is 2 * block + band
    u32 scales[T.panels][2][T.stage_groups()];
#pragma unroll
    for (int panel = 0; panel < T.panels; ++panel) {
      const int bands = panel * T.workers() * kPanelFeatures / kBandRows;
#pragma unroll
      for (int slab = 0; slab < T.slabs; ++slab) {
        sm90::load_matrices(codes[panel][slab],
                            shared.weights(at) + codes_offset_ + bands * kBandBytes + slab * 2 * kBlockBytes);
      }
#pragma unroll
      for (int index = 0; index < 2 * T.stage_groups(); ++index) {
        scales[panel][index / T.stage_groups()][index % T.stage_groups()] = reinterpret_cast<const u32*>(
            shared.scales(at))[scales_index_ + (bands * T.stage_groups() + index) * kBandRows];
      }
    }
    const auto make = [&](int panel, int step, u32(&fragment)[4]) {
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const int band = word % 2;
        const int place = step * (kSlabValues / kSlabSteps) + word / 2 * 8;
        const u32 eight = codes[panel][place / kSlabValues][place % kSlabValues / kBlockValues * 2 + band];
        fragment[word] = widen<T.bf16>(eight, Int4Layout::code_shift(place), scales[panel][band][place / T.group]);
      }
    };
    if constexpr (T.uses_wgmma()) {
      const auto issue = [&](int panel, const u32(&fragment)[4], Operand tokens) {
        sm90::wgmma<T.bf16, Major::K, Major::K>(sums[panel], fragment, tokens, true);
      };
      fragments_.multiply(shared.tokens(at), make, issue, earlier_done);
    } else {
      multiply_by_warp(sums, shared.tokens(at), make);
    }
  }

 private:
  static constexpr int kBlockBytes = kWarp * sizeof(u32);
  static constexpr int kBandBytes = T.slabs * 2 * kBlockBytes;

  /// The odd steps have sums of their own, so that an mma need not wait for the one before.
  template <class Make>
  RIDGELINE_DEVICE static void multiply_by_warp(Sums<T>& sums, const char* stage, Make make) {
    static_assert(T.tokens == kBandRows);
    const int row = lane_index() % kBandRows;
    const int lane_offset = row * kSlabBytes + (lane_index() / kBandRows ^ row) * kChunkBytes;
    Sums<T> odd_sums = {};
    u32 tokens[4];  // of two steps
#pragma unroll
    for (int step = 0; step < T.slabs * kSlabSteps; ++step) {
      const int within = step % kSlabSteps;
      const int swizzled = lane_offset ^ step_offset(T.tokens, within);
      if (step % 2 == 0) sm90::load_matrices(tokens, stage + step_offset(T.tokens, step - within) + swizzled);
#pragma unroll
      for (int panel = 0; panel < T.panels; ++panel) {
        u32 fragment[4];
        make(panel, step, fragment);
        mma<T.bf16>((step % 2 == 0 ? sums : odd_sums)[panel], fragment, &tokens[step % 2 * 2]);
      }
    }
#pragma unroll
    for (int index = 0; index < T.panels * 4; ++index) sums[index / 4][index % 4] += odd_sums[index / 4][index % 4];
  }

  Fragments<T> fragments_;
  int codes_offset_;
  int scales_index_;
};

/// 1-bit weights. They are counted on their way through registers, so a search reads its database only once.
template <Tiling T>
class BitOperands {
 public:
  RIDGELINE_DEVICE explicit BitOperands(int) {
    const int row = 2 * kBandRows * static_cast<int>(threadIdx.x / kWarp) + lane_index() % (2 * kBandRows);
    offset_ = row * kSlabBytes + (lane_index() / (2 * kBandRows) ^ row % kBandRows) * kChunkBytes;
  }

  template <class Done>
  RIDGELINE_DEVICE void multiply(Sums<T>& sums, Shared<T> shared, typename Shared<T>::At at, Done earlier_done) {
    static_assert(T.panels == 1);
    const auto make = [&](int, int step, u32(&fragment)[4]) {
      const int swizzled = offset_ ^ step_offset(T.features, step % kSlabSteps);
      sm90::load_matrices(fragment, shared.weights(at) + step / kSlabSteps * T.features * kSlabBytes + swizzled);
#pragma unroll
      for (int word = 0; word < 4; ++word) counts_[word % 2] += __popc(fragment[word]);
    };
    const auto issue = [&](int, const u32(&fragment)[4], Operand tokens) {
      sm90::wgmma_and_popc(sums[0], fragment, tokens);
    };
    fragments_.multiply(shared.tokens(at), make, issue, earlier_done);
  }

  /// The set bits so far of the thread's two features.
  [[nodiscard]] RIDGELINE_DEVICE uint2 counts() const {
    const auto of_row = [](u32 count) {
      count += __shfl_xor_sync(sm90::kAllLanes, count, 1);
      return count + __shfl_xor_sync(sm90::kAllLanes, count, 2);
    };
    return {of_row(counts_[0]), of_row(counts_[1])};
  }

 private:
  Fragments<T> fragments_;
  int offset_;
  u32 counts_[2] = {};
};

template <Tiling T, int Width>
using Operands = cute::conditional_t<T.weights == Weights::plain, PlainOperands<T, Width>,
                                     cute::conditional_t<T.weights == Weights::int4, Int4Operands<T>, BitOperands<T>>>;

}  // namespace ridgeline::matmul
