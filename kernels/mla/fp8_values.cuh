// The PV warpgroups of the kernel that fp8_scores.cuh describes.
#pragma once

#include "mla/fp8_tile.cuh"
#include "mla/transposed_softmax.cuh"

namespace ridgeline::mla {

/// A PV warpgroup. A warp has 64 neighbouring columns of the output, and a thread 8: two in each of its accumulators.
template <Tiling T>
class Fp8Values {
 public:
  RIDGELINE_DEVICE Fp8Values(const Params& params, Shared<T> shared, int half)
      : params_(params),
        shared_(shared),
        half_(half),
        column_((half * kGroupWarps + Rows::warp()) * kAtomColumns + lane_index() / 4 * kOctet) {}

  RIDGELINE_DEVICE void run() const {
    Cursor<T.stages> at;
    for (Cursor<1> target_at;; ++target_at) {
      Accumulators acc = {};
      for (u32 note = 0; (note & kEndsSplit) == 0; ++at) {
        note = wait_for_note(at);
        if (note == kEndsWork) return;
        if ((note & kRescales) != 0) rescale(acc, shared_->rescale[at.slot()]);
        if ((note & kHasTokens) != 0) add_tile(acc, {shared_.stage(at).data});
        shared_->ring.release(at);
      }
      RIDGELINE_MARK_SPAN("epilogue");
      shared_->target_ring.wait_full(target_at);
      write_rows(acc);
      shared_->target_ring.release(target_at);
    }
  }

 private:
  using Rows = TransposedRows<T.rows>;
  static constexpr int kM64Tiles = Tiling::kPvColumns / kMmaRows;
  static constexpr int kBatch = min(kMmaRows / T.rows, kM64Tiles);  ///< what the registers allow
  using Accumulators = typename Rows::Entries[kM64Tiles];

  [[nodiscard]] RIDGELINE_DEVICE u32 wait_for_note(Cursor<T.stages> at) const {
    RIDGELINE_MARK_SPAN("waits for the scores");
    shared_->scored[at.slot()].wait_unmarked(at.parity());
    return uniform(shared_->notes[at.slot()]);
  }

  RIDGELINE_DEVICE static void rescale(Accumulators& acc, const float (&factors)[T.rows]) {
    Rows::for_each_entry([&](int e, int i, int) {
#pragma unroll
      for (auto& sums : acc) sums[e] *= factors[Rows::row(i)];
    });
  }

  RIDGELINE_DEVICE void add_tile(Accumulators& acc, Fp8Tile<T> tile) const {
    constexpr int kSteps = T.tokens / kStepColumns;
    const char* const values = tile.token(quad_column()) + column_;
    const u16* const scales = tile.scales(column_ / formats::V32::kGroup) + quad_column();
    const auto probs = tile.probabilities().view();
    uint2 stored[kSteps][2][2];  // (step, box, token of a pair)
    u32 scale_pairs[kSteps][2];
    const auto read = [&](int index) {
      const int step = index / kM64Tiles;
#pragma unroll
      for (int box = 0; box < 2 && index % kM64Tiles == 0; ++box) {
        const int token = step * kStepColumns + box * kAtomRows;
        stored[step][box][0] = *reinterpret_cast<const uint2*>(values + token * T.token_pitch());
        stored[step][box][1] = *reinterpret_cast<const uint2*>(values + (token + 1) * T.token_pitch());
        if constexpr (Fp8Tile<T>::kScaled) scale_pairs[step][box] = *reinterpret_cast<const u32*>(scales + token);
      }
    };
    const auto make = [&](int index, u32(&words)[4]) {
      const int step = index / kM64Tiles;
      const int byte = index % 2 * 2;
#pragma unroll
      for (int box = 0; box < 2; ++box) {
        const auto word = [&](int token) {
          return index % kM64Tiles < 2 ? stored[step][box][token].x : stored[step][box][token].y;
        };
        const uint2 pairs = Fp8Tile<T>::kBf16 ? uint2{e4m3_pair_as_bf16(word(0), word(1), byte),
                                                      e4m3_pair_as_bf16(word(0), word(1), byte + 1)}
                                              : e4m3_to_fp16(permute(word(0), word(1), 0x5140 + 0x1111 * byte));
        words[2 * box] = Fp8Tile<T>::kScaled ? multiply_fp16(pairs.x, scale_pairs[step][box]) : pairs.x;
        words[2 * box + 1] = Fp8Tile<T>::kScaled ? multiply_fp16(pairs.y, scale_pairs[step][box]) : pairs.y;
      }
    };
    const auto issue = [&](int index, const u32(&words)[4]) {
      wgmma<Fp8Tile<T>::kBf16, Major::K, Major::K>(acc[index % kM64Tiles], words,
                                                   probs.at(0, index / kM64Tiles * kStepColumns).operand, true);
    };
    multiply_widened<kSteps * kM64Tiles, kBatch, kSteps * kM64Tiles>(acc, read, make, issue, [] {});
  }

  /// Finds each row's largest entry in this half, for a partial result's gain.
  RIDGELINE_DEVICE void find_bounds(const Accumulators& acc) const {
    // There are registers for four rows at a time.
    constexpr int kAtOnce = min(Rows::kRowsPerThread, 4);
    using Some = TransposedRows<4 * kAtOnce>;
#pragma unroll
    for (int first = 0; first < Rows::kRowsPerThread; first += kAtOnce) {
      typename Some::OfRows bounds = {};
      Some::for_each_entry([&](int, int i, int box) {
#pragma unroll
        for (const auto& sums : acc) bounds[i] = fmaxf(bounds[i], fabsf(sums[Rows::entry(first + i, box)]));
      });
      Some::reduce_in_warp(bounds, Max{});
      if (Some::speaks_for_own_rows()) {
        atomicMax(&shared_->bounds[half_][4 * first + Some::own_row(0)], __float_as_uint(bounds[0]));
      }
    }
    sync_group(kFirstPvBarrier + half_);
  }

  RIDGELINE_DEVICE void write_rows(const Accumulators& acc) const {
    const bool whole = uniform(shared_->targets[0].partial) == KvSplit::kWhole;
    const auto gain = [&](int row) { return partial_gain(__uint_as_float(shared_->bounds[half_][row])); };
    if (!whole) find_bounds(acc);
#pragma unroll
    for (int i = 0; i < Rows::kRowsPerThread; ++i) {
      const RowTarget target = shared_->targets[Rows::row(i)];
      const float factor = whole ? target.normalise : gain(Rows::row(i));
      const auto pair = [&](int m64) {
        return pack(acc[m64][Rows::entry(i, 0)] * factor, acc[m64][Rows::entry(i, 1)] * factor, whole && T.bf16);
      };
      const uint4 chunk{pair(0), pair(1), pair(2), pair(3)};
      if (target.values != nullptr) *reinterpret_cast<uint4*>(target.values + 2 * column_) = chunk;
    }
    const int row = thread_in_group();
    if (whole || row >= T.rows || shared_->targets[row].values == nullptr) return;
    PartialScale* const scales = params_.partial_scales + 2 * i64{shared_->targets[row].partial} + half_;
    scales[0].factor = __fdividef(shared_->targets[row].normalise, gain(row));
    if constexpr (T.latent == Tiling::kPvColumns) scales[1].factor = scales[0].factor;
  }

  const Params& params_;
  Shared<T> shared_;
  int half_;
  int column_;
};

}  // namespace ridgeline::mla
