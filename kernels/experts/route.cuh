// From logits to each token's experts and their weights. A warp takes a token, and a lane a run of one group's experts.
#pragma once

#include "experts/params.hpp"
#include "sm90/copy.cuh"
#include "sm90/numeric.cuh"
#include "sm90/warp.cuh"

namespace ridgeline::moe {

/// An integer that is ordered as `value` is. NaN is the least, at 1, and 0 is left for what cannot be chosen.
RIDGELINE_DEVICE u32 order_key(float value) {
  const u32 bits = __float_as_uint(value + 0.0F);  // The sum turns -0 into 0.
  return value != value ? 1 : bits ^ (static_cast<u32>(static_cast<i32>(bits) >> 31) | 1U << 31);
}

RIDGELINE_DEVICE float over_lanes(float value, auto combine) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  return value;
}

/// Turns logits into scores. Those of experts that do not exist are -inf.
template <int Count>
RIDGELINE_DEVICE void score(float (&values)[Count], Scoring scoring) {
  if (scoring == Scoring::sigmoid) {
#pragma unroll
    for (float& value : values) value = fast_reciprocal(1 + expf(-value));
  } else if (scoring == Scoring::sqrt_softplus) {
#pragma unroll
    for (float& value : values) value = sqrtf((value < 0 ? 0 : value) + log1pf(expf(-fabsf(value))));
  } else {
    float largest = -kInfinity;
#pragma unroll
    for (const float value : values) largest = fmaxf(largest, value);
    largest = over_lanes(largest, Max{});
    float sum = 0;
#pragma unroll
    for (float& value : values) sum += value = expf(value - largest);
    const float inverse = 1 / over_lanes(sum, Add{});
#pragma unroll
    for (float& value : values) value *= inverse;
  }
}

struct Choice {
  i32 expert;  ///< or -1
  float score;
};

/// A lane has up to `Count` experts.
template <int Count>
class Router {
 public:
  /// Nothing is read yet. `memory` is the warp's, of `choice_bytes`.
  RIDGELINE_DEVICE Router(const RouteParams& params, char* memory)
      : params_(params),
        ranked_(reinterpret_cast<u64*>(memory)),
        scores_(reinterpret_cast<float*>(ranked_ + Count * kWarp + kRankedAtOnce)),
        chosen_(reinterpret_cast<Choice*>(scores_ + Count * kWarp)),
        group_(lane_index() >> params.group_shift) {
    const i32 in_group = (lane_index() - (group_ << params.group_shift)) * params.lane_experts;
    first_ = group_ * params.group_size + in_group;
    count_ = group_ < params.groups ? min(params.group_size - in_group, params.lane_experts) : 0;
    if (params.bias != nullptr && count_ > 0) prefetch_to_l2(params.bias + first_);
    if (params.padding != nullptr) prefetch_to_l2(params.padding);
  }

  /// Gives lane s the choice in slot s.
  RIDGELINE_DEVICE Choice choose(i32 token, Scoring scoring, LogitType type, bool has_table) const {
    const u32 padding = params_.padding != nullptr ? params_.padding[token] : 0;
    float logits[Count];
    float scores[Count];
    float choices[Count] = {};
    load(logits, token, type);
#pragma unroll
    for (int index = 0; index < Count; ++index)
      if (params_.bias != nullptr && index < count_) choices[index] = params_.bias[first_ + index];
#pragma unroll
    for (int index = 0; index < Count; ++index) scores[index] = logits[index];
    score(scores, scoring);
    if (has_table) return look_up(token, scores);
      // Without a bias the logits decide, since scores that differ can round alike.
#pragma unroll
    for (int index = 0; index < Count; ++index)
      choices[index] = params_.bias != nullptr && index < count_ ? choices[index] + scores[index] : logits[index];
    const bool is_kept = params_.top_groups == params_.groups || keeps_group(choices);
    const int count = is_kept && padding == 0 ? count_ : 0;
    u32 keys[Count];
#pragma unroll
    for (int index = 0; index < Count; ++index) keys[index] = index < count ? order_key(choices[index]) : 0;
    return best_experts(keys, scores);
  }

  /// Called by the whole warp.
  RIDGELINE_DEVICE void store_weight(i32 token, Choice choice) const {
    // The small term is that of DeepSeek's models. It keeps scores that have all underflowed from giving NaN.
    const float divisor = params_.renormalise ? over_lanes(choice.score, Add{}) + 1e-20F : 1;
    if (lane_index() < params_.top_k)
      params_.weights[token * params_.weights_stride + lane_index()] =
          choice.score * fast_reciprocal(divisor) * params_.scale;
  }

 private:
  RIDGELINE_DEVICE void load(float (&logits)[Count], i32 token, LogitType type) const {
    const auto read = [&](const auto* all, auto convert) {
      const auto* const own = all + token * params_.logits_stride + first_;
      decltype(+*own) stored[Count] = {};
#pragma unroll
      for (int index = 0; index < Count; ++index)
        if (index < count_) stored[index] = own[index];
#pragma unroll
      for (int index = 0; index < Count; ++index) logits[index] = index < count_ ? convert(stored[index]) : -kInfinity;
    };
    if (type == LogitType::fp32) return read(static_cast<const float*>(params_.logits), [](float x) { return x; });
    read(static_cast<const u16*>(params_.logits),
         [&](u32 bits) { return type == LogitType::bf16 ? unpack<true>(bits).x : unpack<false>(bits).x; });
  }

  RIDGELINE_DEVICE Choice look_up(i32 token, const float (&scores)[Count]) const {
#pragma unroll
    for (int index = 0; index < Count; ++index)
      if (index < count_) scores_[first_ + index] = scores[index];
    __syncwarp();
    const i64 word = params_.token_ids.at(token, 0);
    const bool is_listed = lane_index() < params_.top_k && word >= 0 && word < params_.vocabulary;
    const i64 listed = is_listed ? params_.table.at(word, lane_index()) : -1;
    return listed >= 0 && listed < params_.experts ? Choice{static_cast<i32>(listed), scores_[listed]} : Choice{-1, 0};
  }

  /// A group's score is the sum of its best two with a bias, and its best without. Ties go to the lower number.
  RIDGELINE_DEVICE bool keeps_group(const float (&choices)[Count]) const {
    float best = -kInfinity;
    float second = -kInfinity;
#pragma unroll
    for (const float choice : choices) {
      second = fmaxf(second, fminf(best, fmaxf(choice, -kInfinity)));
      best = fmaxf(best, choice);
    }
    const int lanes = 1 << params_.group_shift;
#pragma unroll 1
    for (int distance = 1; distance < lanes; distance *= 2) {
      const float2 other{__shfl_xor_sync(kAllLanes, best, distance), __shfl_xor_sync(kAllLanes, second, distance)};
      second = fmaxf(fmaxf(second, other.y), fminf(best, other.x));
      best = fmaxf(best, other.x);
    }
    u32 key = group_ < params_.groups ? order_key(params_.bias != nullptr ? best + second : best) : 0;
#pragma unroll 1
    for (i32 kept = 0; kept < params_.top_groups; ++kept)
      key = first_lane(key == __reduce_max_sync(kAllLanes, key)) >> params_.group_shift == group_ ? 0 : key;
    return key == 0;
  }

  /// At least `top_k` keys are as large as that many of the lanes' own largest, and seldom many more. Only those are
  /// ranked. Ties go to the lower number.
  RIDGELINE_DEVICE Choice best_experts(const u32 (&keys)[Count], const float (&scores)[Count]) const {
    u32 own = 0;
#pragma unroll
    for (const u32 key : keys) own = max(own, key);
    constexpr int kAtOnce = 4;
    u32 least = 0;
#pragma unroll 1
    for (i32 first = 0; first < params_.top_k; first += kAtOnce) {
#pragma unroll
      for (int turn = 0; turn < kAtOnce; ++turn) {
        least = __reduce_max_sync(kAllLanes, own);
        own = own == least ? 0 : own;
      }
    }
    least = max(least, 1U);

    u32 candidates = 0;
#pragma unroll
    for (const u32 key : keys) candidates += key >= least ? 1 : 0;
    u32 place = inclusive_sum(candidates);
    const u32 count = __shfl_sync(kAllLanes, place, kWarp - 1);
#pragma unroll
    for (int index = 0; index < Count; ++index) {
      place -= keys[index] >= least ? 1 : 0;
      if (keys[index] >= least) ranked_[place] = u64{keys[index]} << 32 | static_cast<u32>(~(first_ + index));
      if (keys[index] >= least) scores_[place] = scores[index];
    }
    if (lane_index() < kRankedAtOnce) ranked_[count + lane_index()] = 0;
    chosen_[lane_index()] = {-1, 0};
    __syncwarp();
#pragma unroll 1
    for (u32 first = 0; first < count; first += kWarp) {
      const u32 own_place = min(first + lane_index(), count);
      const u64 entry = ranked_[own_place];
      int rank = 0;
#pragma unroll 1
      for (u32 others = 0; others < count; others += kRankedAtOnce) {
#pragma unroll
        for (int pair = 0; pair < kRankedAtOnce / 2; ++pair) {
          const ulonglong2 two = reinterpret_cast<const ulonglong2*>(ranked_ + others)[pair];
          rank += (two.x > entry ? 1 : 0) + (two.y > entry ? 1 : 0);
        }
      }
      if (own_place < count && rank < params_.top_k) chosen_[rank] = {~static_cast<i32>(entry), scores_[own_place]};
    }
    __syncwarp();
    return chosen_[lane_index()];
  }

  const RouteParams& params_;
  u64* ranked_;  ///< A candidate's key, and below it the complement of its number
  float* scores_;
  Choice* chosen_;
  i32 group_;
  i32 first_;
  i32 count_;
};

template <int Count>
__global__ void __launch_bounds__(kRouteWarps* kWarp) route(const __grid_constant__ RouteParams params) {
  RIDGELINE_MARK_KERNEL();
  const int warp = uniform(static_cast<int>(threadIdx.x / kWarp));
  const i32 token = blockIdx.x * kRouteWarps + warp;
  warm_constants(params);
  const Router<Count> router(params, dynamic_shared_memory() + warp * choice_bytes(Count));
  wait_for_earlier_kernels();
  if (token >= params.tokens) return;
  const Choice choice = router.choose(token, params.scoring, params.type, params.table.data != nullptr);
  if (lane_index() < params.top_k) params.ids[token * params.ids_stride + lane_index()] = choice.expert;
  router.store_weight(token, choice);
}

}  // namespace ridgeline::moe
