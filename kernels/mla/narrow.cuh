// MLA decode for up to 32 query rows. Tokens lie on wgmma's M and rows on its N, so no row is padding:
//
//   scores' [64 tokens, rows] = tile [64 tokens, width] . q' [width, rows]
//   out'    [latent, rows]   += tile' [latent, 64 tokens] . weights' [64 tokens, rows]
//
//   role      warps   waits for                    signals
//   loader    4 or 8  query_ring free, ring free   query_ring full, ring full
//   attender  4       query_ring full, ring full   query_ring free, ring free
//
// A tile's arithmetic takes about a third of the time that an SM needs to get it from DRAM, so one warpgroup does it
// all, step after step.
#pragma once

#include "mla/softmax.cuh"
#include "mla/sparse_sources.cuh"
#include "sm90/wgmma.cuh"

namespace ridgeline::mla {

/// One segment's online softmax and weighted sums.
template <Tiling T>
class Attender {
 public:
  RIDGELINE_DEVICE Attender(const ParamsOf<T>& params, Shared<T> shared, const Segment& segment, char* queries)
      : params_(params),
        shared_(shared),
        segment_(segment),
        queries_(queries),
        own_limit_(segment.limit(params, row(own()))),
        unmasked_end_(uniform(own_limit_)) {
#pragma unroll
    for (float& peak : peak_) peak = kNoScore;
  }

  RIDGELINE_DEVICE void attend(char* tile, i32 first_token, Gaps gaps, float scale) {
    float scores[kEntries];
    multiply(scores, [&] {
      const Operand keys = Operand::swizzled(tile, T.band_bytes());
      const Operand queries = Operand::swizzled(queries_, T.band_bytes());
#pragma unroll
      for (int step = 0; step < T.steps(); ++step) {
        wgmma<T.bf16, Major::K, Major::K>(scores, keys + step_offset(step), queries + step_offset(step), step > 0);
      }
    });
    const bool masked = T.sparse ? gaps.any() : first_token < segment_.begin || first_token + T.tokens > unmasked_end_;
    const u32 hidden = !masked ? 0 : T.sparse ? hidden_entries(gaps) : hidden_entries(first_token);
    const bool first = first_token <= segment_.begin;
    if (first || needs_true_peaks(params_) || !try_weights(scores, hidden, scale, tile)) {
      raise_peaks(scores, hidden, scale, first);
      write_weights(scores, total_, tile);
      sync_group(kSoftmaxBarrier);
    }
    multiply(sums_, [&] {
      const Operand values = Operand::swizzled(tile, T.band_bytes(), kAtomBytes);
      const Operand weights = Operand::blocked(tile + T.weights_offset(), kWeightBlockBytes, T.band_bytes());
#pragma unroll
      for (int bands = 0; bands < T.stage_bytes(); bands += 2 * T.band_bytes()) {
#pragma unroll
        for (int atom = 0; atom < T.latent_atoms(); ++atom) {
          wgmma<T.bf16, Major::MN, Major::K>(sums_[atom], values + (bands + atom * kAtomBytes), weights + bands, true);
        }
      }
    });
  }

  /// Writes the rows, by way of the query buffer, where they are turned the right way round.
  RIDGELINE_DEVICE void finish() {
    const Destination<T> destination{params_, segment_};
    const auto [total, own_factor] = add_up(destination);
    float factor[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) factor[i] = of_row(i, own_factor);
    if (destination.bf16()) {
      stage_rows<true>(factor);
    } else {
      stage_rows<false>(factor);
    }
    sync_group(kSoftmaxBarrier);
    const int chunk = thread_in_group() % kOctet;
#pragma unroll
    for (int first = 0; first < T.rows; first += kGroupOctets) {
      const int row = first + thread_in_group() / kOctet;
      if (row >= T.rows || !destination.has(row)) continue;
      const char* const from = queries_ + chunk_offset(T.band_bytes(), row, chunk);
      uint4 values[T.latent_atoms()];
#pragma unroll
      for (int atom = 0; atom < T.latent_atoms(); ++atom) {
        values[atom] = *reinterpret_cast<const uint4*>(from + atom * kAtomBytes);
      }
      auto* const to = reinterpret_cast<uint4*>(destination.values(row)) + chunk;
#pragma unroll
      for (int atom = 0; atom < T.latent_atoms(); ++atom) to[atom * kOctet] = values[atom];
    }
    const int own_row = row(own());
    if (warp() != 0 || lane_index() % (kWarp / kRows) >= 4 || !destination.has(own_row)) return;
    destination.write_lse(own_row, total.log2_sum);
    destination.write_peak(own_row, own_peak_ + kHeadroom<T>);
    if (destination.whole()) return;
    const float stored_factor = __fdividef(total.normalise, own_factor);
    destination.scale(own_row, 0).factor = destination.scale(own_row, 1).factor = stored_factor;
  }

 private:
  static constexpr int kEntries = T.rows / 2;  ///< of an accumulator, in one thread
  static constexpr int kRows = T.rows / 4;     ///< that those belong to

  RIDGELINE_DEVICE static int row(int i) { return i / 2 * 8 + lane_index() % 4 * 2 + i % 2; }
  /// The entry of row `i` in the first or second of the warp's two bands.
  RIDGELINE_DEVICE static constexpr int entry(int i, int band) { return i / 2 * 4 + band * 2 + i % 2; }
  RIDGELINE_DEVICE static int warp() { return thread_in_group() / kWarp; }

  /// Eight lanes of each warp have entries of the same rows. Each lane looks after one of those rows.
  RIDGELINE_DEVICE static int own() { return lane_index() * kRows / kWarp; }
  /// `value` as the lane that looks after row `i` has it.
  template <class Value>
  RIDGELINE_DEVICE static Value of_row(int i, Value value) {
    return __shfl_sync(kAllLanes, value, i * (kWarp / kRows) + lane_index() % 4);
  }

  /// A bit for each entry whose row does not see its token.
  [[nodiscard]] RIDGELINE_DEVICE u32 hidden_entries(i32 first_token) const {
    u32 hidden = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const i32 limit = of_row(i, own_limit_);
#pragma unroll
      for (int band = 0; band < 2; ++band) {
        const i32 token = token_of_row<T>(first_token + (2 * warp() + band) * kBandRows, lane_index() / 4,
                                          segment_.begin, segment_.end);
        if (token >= limit) hidden |= 1U << entry(i, band);
      }
    }
    return hidden;
  }

  RIDGELINE_DEVICE static u32 hidden_entries(Gaps gaps) {
    u32 hidden = 0;
#pragma unroll
    for (int band = 0; band < 2; ++band) {
      if (!gaps.has((2 * warp() + band) * kBandRows + lane_index() / 4)) continue;
#pragma unroll
      for (int i = 0; i < kRows; ++i) hidden |= 1U << entry(i, band);
    }
    return hidden;
  }

  /// The first half of a reduction of each row's values over the warpgroup. `gather` follows a barrier.
  template <class Combine>
  RIDGELINE_DEVICE void scatter(int channel, float (&values)[kRows], Combine combine) const {
    // In each step a lane keeps half of its rows, and gives the other half away.
#pragma unroll
    for (int distance = kWarp / 2; distance >= 4; distance /= 2) {
      const int kept = kRows * distance / kWarp;
      const bool upper = (lane_index() & distance) != 0;
#pragma unroll
      for (int i = 0; i < greater(kept, 1); ++i) {
        const float given = upper ? values[i] : values[i + kept];
        values[i] = combine(upper ? values[i + kept] : values[i], __shfl_xor_sync(kAllLanes, given, distance));
      }
    }
    if (lane_index() % (kWarp / kRows) < 4) {
      reinterpret_cast<float*>(&shared_->warp_values[channel][row(own())])[warp()] = values[0];
    }
  }

  /// The result for the lane's own row.
  template <class Combine>
  [[nodiscard]] RIDGELINE_DEVICE float gather(int channel, Combine combine) const {
    const float4 values = shared_->warp_values[channel][row(own())];
    return combine(combine(values.x, values.y), combine(values.z, values.w));
  }

  /// Writes the tile's weights relative to the old peaks, and says whether they will do.
  RIDGELINE_DEVICE bool try_weights(const float (&scores)[kEntries], u32 hidden, float scale, char* tile) {
    float exponents[kEntries];
    for_each_entry(
        [&](int e, int i) { exponents[e] = (hidden >> e & 1) != 0 ? -kInfinity : fmaf(scores[e], scale, -peak_[i]); });
    float totals[kRows] = {};
    write_weights(exponents, totals, tile);
    float largest = 0;
#pragma unroll
    for (const float total : totals) largest = fmaxf(largest, total);
    if (any_in_group(kSoftmaxBarrier, largest > kMaxLazyWeight<T>)) return false;
#pragma unroll
    for (int i = 0; i < kRows; ++i) total_[i] += totals[i];
    return true;
  }

  /// Brings the peaks up to the tile's largest scores, and turns the scores into exponents.
  RIDGELINE_DEVICE void raise_peaks(float (&scores)[kEntries], u32 hidden, float scale, bool first) {
    for_each_entry([&](int e, int) { scores[e] = (hidden >> e & 1) != 0 ? -kInfinity : __fmul_rn(scores[e], scale); });
    float tile_peaks[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) tile_peaks[i] = fmaxf(scores[entry(i, 0)], scores[entry(i, 1)]);
    scatter(0, tile_peaks, Max{});
    sync_group(kSoftmaxBarrier);
    const float peak = fmaxf(own_peak_, gather(0, Max{}) - kHeadroom<T>);
    if (!first) {
      const float own_rescale = fast_exp2(own_peak_ - peak);
      float rescale[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        rescale[i] = of_row(i, own_rescale);
        total_[i] *= rescale[i];
      }
      for_each_sum([&](float& sum, int i) { sum *= rescale[i]; });
    }
    own_peak_ = peak;
#pragma unroll
    for (int i = 0; i < kRows; ++i) peak_[i] = of_row(i, peak);
    for_each_entry([&](int e, int i) { scores[e] -= peak_[i]; });
  }

  /// A warp's weights replace the rope values of its own tokens, which no other warp reads.
  RIDGELINE_DEVICE static void write_weights(float (&exponents)[kEntries], float (&totals)[kRows], char* tile) {
    float weights[kEntries];
    for_each_entry([&](int e, int i) {
      weights[e] = fast_exp2(exponents[e]);
      totals[i] += weights[e];
    });
    char* const to = tile + T.weights_offset() + (2 * warp() + lane_index() / 8 % 2) * T.band_bytes() +
                     lane_index() % 8 * kChunkBytes;
#pragma unroll
    for (int e = 0; e < kEntries; e += 4) {
      store_matrices_transposed(to + e / 4 * kWeightBlockBytes, pack(weights[e], weights[e + 1], T.bf16),
                                pack(weights[e + 2], weights[e + 3], T.bf16));
    }
    fence_for_async_readers();
  }

  /// Of the lane's own row.
  struct Result {
    RowTotal total;
    float factor;  ///< that its sums are stored with
  };

  RIDGELINE_DEVICE Result add_up(const Destination<T>& destination) {
    const bool whole = destination.whole();
    float bounds[kRows] = {};
    for_each_sum([&](float sum, int i) { bounds[i] += fabsf(sum); });
    scatter(0, total_, Add{});
    scatter(1, bounds, Max{});
    sync_group(kSoftmaxBarrier);
    const RowTotal total = destination.total(row(own()), own_peak_, gather(0, Add{}));
    return {total, whole ? total.normalise : partial_gain(gather(1, Max{}))};
  }

  template <bool Bf16>
  RIDGELINE_DEVICE void stage_rows(const float (&factor)[kRows]) const {
    char* const to = queries_ + chunk_offset(T.band_bytes(), lane_index() % 8, 2 * warp() + lane_index() / 8 % 2);
#pragma unroll
    for (int atom = 0; atom < T.latent_atoms(); ++atom) {
#pragma unroll
      for (int i = 0; i < kRows; i += 2) {
        const auto pair = [&](int band) {
          return pack(sums_[atom][entry(i, band)] * factor[i], sums_[atom][entry(i + 1, band)] * factor[i + 1], Bf16);
        };
        store_matrices_transposed(to + i / 2 * T.band_bytes() + atom * kAtomBytes, pair(0), pair(1));
      }
    }
  }

  /// Calls `visit` with each entry of an accumulator and its row.
  template <class Visit>
  RIDGELINE_DEVICE static void for_each_entry(Visit visit) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      visit(entry(i, 0), i);
      visit(entry(i, 1), i);
    }
  }

  template <class Visit>
  RIDGELINE_DEVICE void for_each_sum(Visit visit) {
#pragma unroll
    for (auto& sums : sums_) for_each_entry([&](int e, int i) { visit(sums[e], i); });
  }

  const ParamsOf<T>& params_;
  Shared<T> shared_;
  const Segment& segment_;
  char* queries_;
  i32 own_limit_;
  i32 unmasked_end_;  ///< the limit of row 0, which no other row's is below
  float own_peak_ = kNoScore;
  float peak_[kRows];
  float total_[kRows] = {};                      ///< of this thread's own tokens
  float sums_[T.latent_atoms()][kEntries] = {};  // (atom, entry)
};

template <Tiling T>
RIDGELINE_DEVICE void run_attender(const ParamsOf<T>& params, Shared<T> shared) {
  const float scale = score_scale<T>(params);
  Cursor<T.stages> at;
  Cursor<T.query_buffers()> query_at;
  for (u32 index = 0;; ++index, ++query_at) {
    shared->query_ring.wait_full(query_at);
    const Segment segment = shared.segment(index);
    const i32 tiles = uniform(segment.tiles.count);
    if (tiles == 0) return;
    fence_for_async_readers();
    Attender<T> attender(params, shared, segment, shared.queries(query_at.slot()));
    for (i32 tile = 0; tile < tiles; ++tile, ++at) {
      shared->ring.wait_full(at);
      if constexpr (T.readers_fence()) fence_for_async_readers();
      const Gaps gaps = Gaps::of(shared, at);
      if (!T.sparse || uniform(!gaps.all())) {
        attender.attend(shared.stage(at), segment.tiles.start + tile * T.tokens, gaps, scale);
      }
      shared->ring.release(at);
    }
    attender.finish();
    shared->query_ring.release(query_at);
  }
}

}  // namespace ridgeline::mla
