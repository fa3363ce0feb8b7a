// MLA decode over tiles that stay in e4m3 (fp8_tile.cuh). The products are transposed, as in narrow.cuh, so that the
// cache's values are the operand that passes through registers.
//
//   role    warps              waits for                                 signals
//   loader  4                  query_ring free, ring free                query_ring full, ring full
//   QK      4                  query_ring full, ring full, targets free  scored, query_ring free, targets full
//   PV      4 per 256 columns  scored, targets full                      ring free, targets free
//
// With V3.2's scales, the softmax is of a score plus the logarithm of its token's unit. A probability then has the unit
// in it, and is large where the token adds much to the output. The row sum leaves the unit out.
//
// As in wide.cuh, `scored` is held back so that the second product runs during the next tile's softmax.
#pragma once

#include "mla/fp8_queries.cuh"
#include "mla/transposed_softmax.cuh"

namespace ridgeline::mla {

/// The QK warpgroup's work on one split.
template <Tiling T>
class Fp8Scores {
 public:
  RIDGELINE_DEVICE Fp8Scores(const ParamsOf<T>& params, Shared<T> shared, const SplitInfo& split, KvTile<T> queries,
                             float scale)
      : params_(params), shared_(shared), split_(split), queries_(queries), softmax_(params, split) {
    const u32 thread = opaque(thread_in_group());
#pragma unroll 1
    for (int row = thread / kOctet; row < T.rows; row += kGroupOctets) {
      const float unit = QueryRow<T>(queries, row, thread % kOctet).convert(params.q_type);
      if (thread % kOctet != 0) continue;
      shared->score_scales[row] = scale * unit;
      shared->row_max[row] = kNoScore;
      if constexpr (T.sparse) shared->largest_scores[row] = kNoScore;
    }
    fence_for_async_readers();
    sync_group(kSoftmaxBarrier);
  }

  /// Writes a tile's probabilities, and returns its note. `holding` says that the tile before has not been handed over.
  RIDGELINE_DEVICE u32 attend(Cursor<T.stages> at, i32 first_token, bool first, Gaps gaps, bool holding) {
    const Fp8Tile<T> tile{shared_.stage(at).data};
    TokenScales scales[2];
    Entries scores;
    multiply_keys(scores, tile, scales, [&] { shared_->scored[at.previous().slot()].arrive_if(holding); });
    Rows::for_each_entry(
        [&](int e, int i, int) { scores[e] = __fmul_rn(scores[e], of_row(i, shared_->score_scales)); });
    softmax_.mask(scores, params_, split_, first_token, gaps);
    if (needs_true_max(params_)) track_largest(scores);
    float lead = 0;
    Rows::for_each_entry([&](int e, int i, int box) {
      if constexpr (kScaled) scores[e] = __fadd_rn(scores[e], static_cast<float>(scales[box].log2_unit));
      if (box == 1) lead = fmaxf(lead, fmaxf(scores[Rows::entry(i, 0)], scores[e]) - of_row(i, shared_->row_max));
    });
    const bool raises = first || any_in_group(kSoftmaxBarrier, lead > kMaxLazyExponent<kBf16>);
    // Without `uniform`, a dense kernel of 64 rows spills.
    if (T.rows == kMmaRows && !T.sparse ? uniform(raises) : raises) raise_max(scores, at, first);
    Rows::for_each_entry([&](int e, int i, int box) {
      // Units may be further apart than a float's range, so the sum's term comes first.
      const float exponent = scores[e] - of_row(i, shared_->row_max);
      const float term = fast_exp2(kScaled ? exponent - static_cast<float>(scales[box].log2_unit) : exponent);
      softmax_.row_sum[i] = __fadd_rn(softmax_.row_sum[i], term);
      scores[e] = term * power_of_two(kScaled ? scales[box].log2_unit : kBf16 ? kLog2ProbabilityGain : 0);
    });
    Rows::template store<kBf16>(tile.probabilities(), scores);
    return raises && !first ? kHasTokens | kRescales : kHasTokens;
  }

  /// Writes each row's lse, and tells the PV warpgroups where the row goes.
  RIDGELINE_DEVICE void finish(Cursor<1> at) {
    RIDGELINE_MARK_SPAN("epilogue");
    Rows::scatter(shared_->warp_values[0], softmax_.row_sum, Add{});
    sync_group(kSoftmaxBarrier);
    int row = Rows::own_row(Rows::warp() % Rows::kOwnRows);
    // Releases of CUDA after 13.0 would work the row's addresses out before the first tile, and spill one.
    if constexpr (kSumsApart && __CUDACC_VER_MINOR__ > 0) row = opaque(row);
    const bool writes = Rows::warp() < Rows::kOwnRows && Rows::speaks_for_own_rows();
    const Destination<T> destination{params_, split_};
    const float row_sum = Rows::gather(shared_->warp_values[0], row, Add{});
    const RowResult result = destination.result(row, shared_->row_max[row], row_sum);
    const float normalise = result.normalise * power_of_two(kBf16 ? kLog2Widening - kLog2ProbabilityGain : 0);
    char* const values = destination.has(row) ? destination.values(row) : nullptr;
    shared_->target_ring.wait_free(at);
    if (writes) {
      shared_->targets[row] = {values, normalise,
                               destination.whole() ? KvSplit::kWhole : static_cast<i32>(destination.partial(row))};
      shared_->bounds[0][row] = shared_->bounds[1][row] = 0;
    }
    shared_->target_ring.full(at).arrive();
    if (writes && destination.has(row)) {
      destination.write_lse(row, result.log2_sum);
      destination.write_max(row, shared_->largest_scores[row]);
    }
    sync_group(kSoftmaxBarrier);  // The next split overwrites the rows' states.
  }

 private:
  using Rows = TransposedRows<T.rows>;
  using Entries = typename Rows::Entries;
  static constexpr bool kScaled = Fp8Tile<T>::kScaled;
  static constexpr bool kBf16 = Fp8Tile<T>::kBf16;
  /// The PV warpgroups need about as long to wake as the steps after this one take.
  static constexpr int kHandOverStep = T.steps() - 8;
  /// Whether there are registers to sum each scale's products apart, so that no wgmma waits for the scaling.
  static constexpr bool kSumsApart = kScaled && T.rows <= 16;
  static constexpr int kBatch = kScaled && T.rows == kMmaRows ? 2 : 4;  ///< what the registers allow
  static constexpr int kE4m3Steps = kScaled ? T.latent / kStepColumns : T.steps();

  /// A thread's two neighbouring rows come in one load.
  RIDGELINE_DEVICE static float of_row(int i, const float (&values)[T.rows]) {
    const float2 pair = *reinterpret_cast<const float2*>(&values[Rows::row(i / 2 * 2)]);
    return i % 2 == 0 ? pair.x : pair.y;
  }
  RIDGELINE_DEVICE static bool writes_own_row(int own) { return Rows::warp() == own && Rows::speaks_for_own_rows(); }

  /// Each lane of a quad passes one group's scales on to the PV warpgroups.
  RIDGELINE_DEVICE void take_scales(Fp8Tile<T> tile, TokenScales (&scales)[2]) {
    const u32 group = lane_index() % Fp8Tile<T>::kGroups;
#pragma unroll
    for (int box = 0; box < 2; ++box) {
      scales[box] = TokenScales::of(tile.token(Rows::token(box)));
      tile.scales(group)[Rows::token(box)] = pack(scales[box].stored[group] * scales[box].over_unit(), 0, false);
    }
  }

  RIDGELINE_DEVICE void multiply_keys(Entries& scores, Fp8Tile<T> tile, TokenScales (&scales)[2], auto hand_over) {
    const char* const keys =
        tile.token(Rows::warp() * kHalfWarp + lane_index() % kHalfWarp) + lane_index() / kHalfWarp * kChunkBytes;
    const Operand queries = queries_.view().operand;
    u32 stored[T.steps()][4];  // One load serves two steps of e4m3.
    const auto read = [&](int step) {
      if (step >= kE4m3Steps) {
        load_matrices(stored[step], keys + formats::V32::kUnscaled + (step - kE4m3Steps) * 2 * kStepColumns);
      } else if (step % 2 == 0) {
        load_matrices(stored[step], keys + step * kStepColumns);
      }
    };
    constexpr int kRun = kScaled ? formats::V32::kGroup / kStepColumns : T.steps();
    constexpr int kSums = kSumsApart ? ceil_div(T.steps(), kRun) : 1;
    Entries sums[kSums];
    float ratios[2] = {};
    bool may_be_unused[2] = {};  // Only a sample of each group's values is looked at.
    const auto make = [&](int step, u32(&words)[4]) {
      if (kScaled && step % kRun == 0 && step < kE4m3Steps) {
        may_be_unused[0] |= are_zeros(stored[step][0]);
        may_be_unused[1] |= are_zeros(stored[step][1]);
      }
      if (kScaled && step == kRun / 2) take_scales(tile, scales);
      if (kScaled && !kSumsApart && step % kRun == kRun - 1) {
        ratios[0] = scales[0].ratio_after(step / kRun);
        ratios[1] = scales[1].ratio_after(step / kRun);
      }
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const uint2 pairs = e4m3_to_fp16(stored[step / 2 * 2][step % 2 * 2 + word % 2]);
        words[word] = step >= kE4m3Steps ? stored[step][word] : word < 2 ? pairs.x : pairs.y;
      }
    };
    const auto issue = [&](int step, const u32(&words)[4]) {
      if (step == kHandOverStep) hand_over();
      const Operand columns = queries + queries_.offset(0, step * kStepColumns);
      Entries& sum = sums[kSumsApart ? step / kRun : 0];
      const bool adds = (kSumsApart ? step % kRun : step) > 0;
      if (step >= kE4m3Steps) return wgmma<true, Major::K, Major::K>(sum, words, columns, adds);
      wgmma<false, Major::K, Major::K>(sum, words, columns, adds);
    };
    const auto rescale = [&] {
      Rows::for_each_entry([&](int e, int, int box) { sums[0][e] = __fmul_rn(sums[0][e], ratios[box]); });
    };
    multiply_widened<T.steps(), kBatch, kSumsApart ? T.steps() : kRun>(sums, read, make, issue, rescale);
    if constexpr (kScaled && !kSumsApart && T.rope == 0) rescale();
    Rows::for_each_entry([&](int e, int, int box) {
      scores[e] = !kSumsApart ? sums[0][e] : T.rope > 0 ? sums[kSums - 1][e] : 0;
#pragma unroll
      for (int group = 0; group < Fp8Tile<T>::kGroups && kSumsApart; ++group) {
        scores[e] = fmaf(sums[group][e], scales[box].stored[group], scores[e]);
      }
    });
    const auto is_suspect = [&](int box) {
      return may_be_unused[box] && scales[box].log2_unit > TokenScales::kLeastExponent;
    };
    if (kScaled && __any_sync(kAllLanes, is_suspect(0) || is_suspect(1))) {
      __syncwarp();
#pragma unroll 1
      for (int box = 0; box < 2; ++box) {
        TokenScales::clear_if_unused(tile.token(Rows::token(box)), lane_index() % Fp8Tile<T>::kGroups);
      }
      __syncwarp();
      take_scales(tile, scales);
    }
  }

  RIDGELINE_DEVICE void track_largest(const Entries& scores) {
    Rows::scatter_max(shared_->warp_values[1], scores);
    sync_group(kSoftmaxBarrier);
#pragma unroll
    for (int own = 0; own < Rows::kOwnRows; ++own) {
      if (!writes_own_row(own)) continue;
      float& largest = shared_->largest_scores[Rows::own_row(own)];
      largest = fmaxf(largest, Rows::gather(shared_->warp_values[1], Rows::own_row(own), Max{}));
    }
  }

  RIDGELINE_DEVICE void raise_max(const Entries& scores, Cursor<T.stages> at, bool first) {
#pragma unroll
    for (int own = 0; own < Rows::kOwnRows; ++own) softmax_.own_max[own] = shared_->row_max[Rows::own_row(own)];
    softmax_.raise_max(scores, shared_->warp_values[0], first, true, [&](int i, float factor) {
      if (thread_in_group() < 4) shared_->rescale[at.slot()][Rows::row(i)] = factor;
    });
#pragma unroll
    for (int own = 0; own < Rows::kOwnRows; ++own) {
      if (writes_own_row(own)) shared_->row_max[Rows::own_row(own)] = softmax_.own_max[own];
    }
    sync_group(kSoftmaxBarrier);
  }

  const ParamsOf<T>& params_;
  Shared<T> shared_;
  const SplitInfo& split_;
  KvTile<T> queries_;
  TransposedSoftmax<T, kBf16> softmax_;
};

template <Tiling T>
RIDGELINE_DEVICE void run_fp8_scores(const ParamsOf<T>& params, Shared<T> shared) {
  const float scale = score_scale<T>(params);
  Cursor<T.stages> at;
  const auto post = [&](u32 note) {
    if (thread_in_group() == 0) shared->notes[at.slot()] = note;
    __syncwarp();
    ++at;
  };
  const auto hand_over = [&] { shared->scored[at.previous().slot()].arrive(); };
  for (u32 index = 0;; ++index) {
    const auto query_at = Cursor<T.query_buffers()>::after(index);
    shared->query_ring.wait_full(query_at);
    const SplitInfo& split = shared.split_info(index);
    const i32 tiles = uniform(split.tiles.count);
    if (tiles == 0) break;
    Fp8Scores<T> scores(params, shared, split, shared.queries(query_at.slot()), scale);
    const i32 start = uniform(split.tiles.start);
    for (i32 tile = 0; tile < tiles; ++tile) {
      const bool holding = tile > 0 && shared->ring.is_full(at);
      if (tile > 0 && !holding) hand_over();
      if (!holding) shared->ring.wait_full(at);
      const Gaps gaps = Gaps::of(shared, at);
      const bool is_empty = T.sparse && uniform(gaps.all());
      const u32 note = is_empty ? 0 : scores.attend(at, start + tile * T.tokens, tile == 0, gaps, holding);
      if (is_empty && holding) hand_over();
      post(tile + 1 == tiles ? note | kEndsSplit : note);
    }
    hand_over();
    shared->query_ring.release(query_at);
    scores.finish(Cursor<1>::after(index));
  }
  shared->ring.wait_free(at);
  post(kEndsWork);
  hand_over();
}

}  // namespace ridgeline::mla
