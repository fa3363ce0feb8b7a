// From logits to each token's experts and their weights. A warp takes a token, and lane l its experts l, l + 32, ...
#pragma once

#include "experts/params.hpp"
#include "sm90/numeric.cuh"
#include "sm90/sync.cuh"

namespace ridgeline::moe {

/// An integer that is ordered as `value` is. NaN is the least, at 1, and 0 is left for what cannot be chosen.
RIDGELINE_DEVICE u32 order_key(float value) {
  const u32 bits = __float_as_uint(value + 0.0F);  // The sum turns -0 into 0.
  return value != value ? 1 : bits ^ (bits >> 31 != 0 ? ~0U : 1U << 31);
}

RIDGELINE_DEVICE float over_lanes(float value, auto combine) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  return value;
}

RIDGELINE_DEVICE float read_logit(const RouteParams& params, i64 index) {
  if (params.type == LogitType::fp32) return static_cast<const float*>(params.logits)[index];
  const u32 bits = static_cast<const u16*>(params.logits)[index];
  return params.type == LogitType::bf16 ? unpack<true>(bits).x : unpack<false>(bits).x;
}

/// Turns logits into scores. Those of experts that do not exist are -inf.
template <int Count>
RIDGELINE_DEVICE void score(float (&values)[Count], Scoring scoring) {
  if (scoring == Scoring::sigmoid) {
#pragma unroll
    for (float& value : values) value = __fdividef(1, 1 + expf(-value));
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

/// A bit at lane g * `group_lanes` for each group g that is kept. A group's score is the sum of its best two with a
/// bias, and its best without.
RIDGELINE_DEVICE u32 best_groups(const RouteParams& params, const float* choices) {
  const int lanes = params.group_lanes;
  const int group = lane_index() >> (__ffs(lanes) - 1);
  float best = -kInfinity;
  float second = -kInfinity;
  const auto take = [&](float value) {
    second = fmaxf(second, fminf(best, value != value ? -kInfinity : value));
    best = fmaxf(best, value);
  };
  if (group < params.groups) {
#pragma unroll 8
    for (i32 index = lane_index() & (lanes - 1); index < params.group_size.value; index += lanes)
      take(choices[group * params.group_size.value + index]);
  }
  for (int distance = 1; distance < lanes; distance *= 2) {
    const float2 other{__shfl_xor_sync(kAllLanes, best, distance), __shfl_xor_sync(kAllLanes, second, distance)};
    take(other.x);
    take(other.y);
  }
  const u32 key = order_key(params.bias != nullptr ? best + second : best);
  int rank = 0;
#pragma unroll 8
  for (int other = 0; other < params.groups; ++other) {
    const u32 other_key = __shfl_sync(kAllLanes, key, other * lanes);
    rank += other_key > key || (other_key == key && other < group);
  }
  return __ballot_sync(kAllLanes, rank < params.top_groups);
}

/// Lane s gets the expert with the s-th largest key. Ties go to the lower number.
template <int Count>
RIDGELINE_DEVICE i32 best_experts(u32 (&keys)[Count], i32 top_k) {
  i32 chosen = -1;
#pragma unroll 1
  for (i32 slot = 0; slot < top_k; ++slot) {
    u32 own = 0;
#pragma unroll
    for (const u32 key : keys) own = max(own, key);
    u32 place = 0;
#pragma unroll
    for (int index = Count - 1; index >= 0; --index) place = keys[index] == own ? index * kWarp + lane_index() : place;
    const u32 expert = __reduce_min_sync(kAllLanes, own == __reduce_max_sync(kAllLanes, own) ? place : ~0U);
    if (lane_index() == slot) chosen = static_cast<i32>(expert);
#pragma unroll
    for (int index = 0; index < Count; ++index) keys[index] = index * kWarp + lane_index() == expert ? 0 : keys[index];
  }
  return chosen;
}

/// There are up to 32 * `Count` experts.
template <int Count>
__global__ void __launch_bounds__(kRouteWarps* kWarp) route(const __grid_constant__ RouteParams params) {
  RIDGELINE_MARK_KERNEL();
  __shared__ float all_scores[kRouteWarps][Count * kWarp];
  __shared__ float all_choices[kRouteWarps][Count * kWarp];
  float* const scores = all_scores[threadIdx.x / kWarp];
  float* const choices = all_choices[threadIdx.x / kWarp];
  const i32 token = blockIdx.x * kRouteWarps + threadIdx.x / kWarp;
  warm_constants(params);
  wait_for_earlier_kernels();
  if (token >= params.tokens) return;

  const bool is_padding = params.padding != nullptr && params.padding[token] != 0;
  float values[Count];
  float biases[Count];
#pragma unroll
  for (int index = 0; index < Count; ++index) {
    const i32 expert = index * kWarp + lane_index();
    values[index] = expert < params.experts ? read_logit(params, token * params.logits_stride + expert) : -kInfinity;
    biases[index] = expert < params.experts && params.bias != nullptr ? params.bias[expert] : 0;
  }
  float logits[Count];
#pragma unroll
  for (int index = 0; index < Count; ++index) logits[index] = values[index];
  score(values, params.scoring);
  u32 keys[Count];
#pragma unroll
  for (int index = 0; index < Count; ++index) {
    const i32 expert = index * kWarp + lane_index();
    // Without a bias the logits decide, since scores that differ can round alike.
    const float choice = params.bias != nullptr ? values[index] + biases[index] : logits[index];
    scores[expert] = values[index];
    choices[expert] = choice;
    keys[index] = expert < params.experts ? order_key(choice) : 0;
  }
  __syncwarp();

  const bool has_slot = lane_index() < params.top_k;
  i32 chosen = -1;
  if (params.table.data != nullptr) {
    const i64 word = params.token_ids.at(token, 0);
    const i64 listed = has_slot && word >= 0 && word < params.vocabulary ? params.table.at(word, lane_index()) : -1;
    chosen = listed >= 0 && listed < params.experts ? static_cast<i32>(listed) : -1;
  } else if (!is_padding) {
    if (params.top_groups < params.groups) {
      const u32 kept = best_groups(params, choices);
#pragma unroll
      for (int index = 0; index < Count; ++index) {
        const i32 group = min(params.group_size.quotient(index * kWarp + lane_index()), params.groups - 1);
        keys[index] = (kept >> group * params.group_lanes & 1) != 0 ? keys[index] : 0;
      }
    }
    chosen = best_experts(keys, params.top_k);
  }
  const float weight = chosen >= 0 ? scores[chosen] : 0;
  // The small term is that of DeepSeek's models. It keeps scores that have all underflowed from giving NaN.
  const float divisor = params.renormalise ? over_lanes(weight, Add{}) + 1e-20F : 1;
  if (!has_slot) return;
  params.ids[token * params.ids_stride + lane_index()] = chosen;
  params.weights[token * params.weights_stride + lane_index()] = weight / divisor * params.scale;
}

}  // namespace ridgeline::moe
