// What becomes of a sum: out = last(activation(scale * sum + bias), place), where `last` adds the residual or is the
// user's.
//
// A quad is a thread's four sums of 8 tokens. Entry 2h + e is of the thread's feature h, and of token 2 (lane % 4) + e.
#pragma once

#include "gemm/shared.cuh"
#include "sm90/numeric.cuh"

namespace ridgeline::matmul {

/// What an epilogue knows of its element, which is always within the output.
struct Place {
  int row;
  int column;
  float residual;  ///< 0 without one
  const void* user_data;

  template <class Element>
  [[nodiscard]] RIDGELINE_DEVICE const Element* data() const {
    return static_cast<const Element*>(user_data);
  }
};

struct AddResidual {
  template <bool HasResidual>
  RIDGELINE_DEVICE static float apply(float x, Place at) {
    return HasResidual ? x + at.residual : x;
  }
};

RIDGELINE_DEVICE float relu(float x) {
  asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
  return x;
}

/// x Phi(x) = relu(x) - |x| Phi(-|x|), to within 1e-5. The polynomial is a minimax fit of log2 Phi(-t) up to t = 6.
RIDGELINE_DEVICE float gelu(float x) {
  const float t = fminf(fabsf(x), 6.0F);
  float log_tail = -0.000331562856F;
  log_tail = log_tail * t + 0.00602456182F;
  log_tail = log_tail * t - 0.0490954928F;
  log_tail = log_tail * t - 0.462800771F;
  log_tail = log_tail * t - 1.14982927F;
  log_tail = log_tail * t - 1.00007188F;
  return relu(x) - t * sm90::fast_exp2(log_tail);
}

RIDGELINE_DEVICE float silu(float x) { return x * sm90::fast_reciprocal(1 + sm90::fast_exp2(x * (-1 / sm90::kLn2))); }

template <bool Bf16>
RIDGELINE_DEVICE float2 unpack(u32 pair) {
  return Bf16 ? float2{__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)} : sm90::unpack_fp16(pair);
}

/// The thread's first column of a panel's output. Unless gated, its second is a band further on.
template <Tiling T>
RIDGELINE_DEVICE i32 thread_column(Tile tile) {
  return tile.column + static_cast<int>(threadIdx.x / kWarp) * (T.panel_columns() / kGroupWarps) + lane_index() / 4;
}

RIDGELINE_DEVICE i32 thread_token(Tile tile, int quad) { return tile.token + quad * kBandRows + lane_index() % 4 * 2; }

/// Finishes one thread's 16-bit outputs of a panel.
template <Tiling T, class Last>
class FloatEpilogue {
 public:
  /// Of the output, that a thread has.
  static constexpr int kColumns = T.gated() ? 1 : 2;

  /// Starts loading the bias, so it is made before the main loop.
  RIDGELINE_DEVICE FloatEpilogue(const Params& params, Tile tile)
      : params_(params), tile_(tile), column_(thread_column<T>(tile)) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const i32 column = T.gated() ? column_ : column_ + half * kBandRows;
      if (params.bias != nullptr && column < params.n) bias_[half] = params.bias[column + T.gated() * half * params.n];
    }
  }

  /// The pair of results in the thread's column `half`. `residuals` is a pair too.
  template <bool HasResidual>
  [[nodiscard]] RIDGELINE_DEVICE u32 results(const float* sums, int quad, int half, u32 residuals) const {
    const float2 residual = HasResidual ? unpack<T.bf16>(residuals) : float2{};
    const auto result = [&](int second) {
      const Place at{lesser(thread_token(tile_, quad) + second, params_.m - 1),
                     lesser(column_ + half * kBandRows, params_.n - 1), second == 0 ? residual.x : residual.y,
                     params_.user_data};
      return Last::template apply<HasResidual>(activated(sums + second, half), at);
    };
    return sm90::pack(result(0), result(1), T.bf16);
  }

  /// Writes a quad straight to global memory.
  RIDGELINE_DEVICE void store(const float* sums, int quad) const {
    const i32 token = thread_token(tile_, quad);
    const auto exists = [&](int half, int second) {
      return column_ + half * kBandRows < params_.n && token + second < params_.m;
    };
    const auto place = [&](i64 stride, int half, int second) {
      return (token + second) * stride + column_ + half * kBandRows;
    };
    u32 residuals[kColumns][2] = {};
#pragma unroll
    for (int index = 0; index < 2 * kColumns; ++index) {
      if (params_.residual == nullptr || !exists(index / 2, index % 2)) continue;
      residuals[index / 2][index % 2] = params_.residual[place(params_.residual_stride, index / 2, index % 2)];
    }
#pragma unroll
    for (int half = 0; half < kColumns; ++half) {
      const u32 pair = results<true>(sums, quad, half, residuals[half][0] | residuals[half][1] << 16);
      u16* const out = static_cast<u16*>(params_.out);
      if (exists(half, 0)) out[place(params_.out_stride, half, 0)] = static_cast<u16>(pair);
      if (exists(half, 1)) out[place(params_.out_stride, half, 1)] = static_cast<u16>(pair >> 16);
    }
  }

 private:
  [[nodiscard]] RIDGELINE_DEVICE float activated(const float* sums, int half) const {
    const auto linear = [&](int feature) {
      return params_.scale * sums[2 * feature] + unpack<T.bf16>(bias_[feature]).x;
    };
    if constexpr (T.activation == Activation::relu) return relu(linear(half));
    if constexpr (T.activation == Activation::gelu) return gelu(linear(half));
    return T.gated() ? silu(linear(0)) * linear(1) : linear(half);
  }

  const Params& params_;
  Tile tile_;
  i32 column_;
  u32 bias_[2] = {};
};

/// Finishes one thread's 32-bit outputs of a panel. A warp's store fills whole sectors, so they need no staging.
template <Tiling T>
class BitEpilogue {
 public:
  RIDGELINE_DEVICE BitEpilogue(const Params& params, Tile tile) : params_(params), tile_(tile) {}

  /// The results of the parts of K add up, so only the first part takes the terms that are of whole rows.
  RIDGELINE_DEVICE void apply_formula(u32 (&sums)[T.tokens / 2], uint2 feature_counts, bool is_first) const {
    const auto [both, each, constant] = params_.formula;
    if (params_.token_counts == nullptr) return;
    const u32 fixed[2] = {each * feature_counts.x + (is_first ? constant : 0),
                          each * feature_counts.y + (is_first ? constant : 0)};
#pragma unroll
    for (int index = 0; index < T.tokens / 2; ++index) {
      const i32 token = lesser(thread_token(tile_, index / 4) + index % 2, params_.m - 1);
      sums[index] = both * sums[index] + fixed[index / 2 % 2] + (is_first ? each : 0) * params_.token_counts[token];
    }
  }

  RIDGELINE_DEVICE void store(const u32* sums, int quad) const {
    const i32 column = thread_column<T>(tile_);
#pragma unroll
    for (int second = 0; second < 2; ++second) {
      const i32 token = thread_token(tile_, quad) + second;
      u32* const to = static_cast<u32*>(params_.out) + token * params_.out_stride + column;
      if (token < params_.m && column < params_.n) to[0] = sums[second];
      if (token < params_.m && column + kBandRows < params_.n) to[kBandRows] = sums[2 + second];
    }
  }

 private:
  const Params& params_;
  Tile tile_;
};

template <Tiling T, class Last>
using Epilogue = cute::conditional_t<T.weights == Weights::bits, BitEpilogue<T>, FloatEpilogue<T, Last>>;

}  // namespace ridgeline::matmul
