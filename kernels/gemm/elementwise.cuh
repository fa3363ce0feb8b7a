// What becomes of each entry of an accumulator: out = last(activation(scale * sum + bias), place), where `last` adds
// the residual or is the user's.
//
// The operands are swapped, so a thread's entry 2h + e of an n8 tile is in its column h of the output, and its row e.
#pragma once

#include "gemm/shared.cuh"
#include "sm90/numeric.cuh"

namespace ridgeline::matmul {

/// What an epilogue knows of its element, which is always within the output.
struct Place {
  int row;
  int column;
  float residual;  ///< It is 0 if the call has none.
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

/// The sums past M or N may be anything. A user's epilogue, which might make an index of one, gets 0 instead.
template <class Last>
RIDGELINE_DEVICE float sum_for(float sum, bool exists) {
  return cute::is_same_v<Last, AddResidual> || exists ? sum : 0;
}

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
  return relu(x) - t * fast_exp2(log_tail);
}

RIDGELINE_DEVICE float silu(float x) { return x * fast_reciprocal(1 + fast_exp2(x * (-1 / kLn2))); }

/// `value` is the second term of SwiGLU.
template <Activation A>
RIDGELINE_DEVICE float activate(float x, float value) {
  if constexpr (A == Activation::relu) return relu(x);
  if constexpr (A == Activation::gelu) return gelu(x);
  return A == Activation::swiglu ? silu(x) * value : x;
}

/// The thread's first column of the output in an m64 tile. Unless gated, its second is 8 further on.
template <Tiling T>
RIDGELINE_DEVICE i32 thread_column(Tile tile) {
  return tile.column + static_cast<int>(threadIdx.x / kWarp) * (T.m64_columns() / kGroupWarps) + lane_index() / 4;
}

/// Finishes one thread's 16-bit outputs of an m64 tile.
template <Tiling T, class Last>
class FloatElementwise {
 public:
  /// A thread has this many columns of the output.
  static constexpr int kColumns = T.gated() ? 1 : 2;

  /// Takes its place in a call that only rounds the sums.
  struct Bare {
    template <bool HasResidual>
    [[nodiscard]] RIDGELINE_DEVICE u32 results(const float* acc, int /*n8*/, int half, u32 /*residuals*/) const {
      return pack(acc[2 * half], acc[2 * half + 1], T.bf16);
    }
  };
  static constexpr bool kCanBeBare = T.activation == Activation::none && cute::is_same_v<Last, AddResidual>;

  /// Starts loading the bias, so it is made before the main loop.
  RIDGELINE_DEVICE FloatElementwise(const Params& params, Tile tile)
      : params_(params), tile_(tile), column_(thread_column<T>(tile)) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const i32 column = T.gated() ? column_ : column_ + half * kAtomRows;
      if (params.bias != nullptr && column < params.n) bias_[half] = params.bias[column + T.gated() * half * params.n];
    }
  }

  /// The pair of results in the thread's column `half`. `residuals` is a pair too.
  template <bool HasResidual>
  [[nodiscard]] RIDGELINE_DEVICE u32 results(const float* acc, int n8, int half, u32 residuals) const {
    const float2 residual = HasResidual ? unpack<T.bf16>(residuals) : float2{};
    const auto result = [&](int second) {
      const i32 row = thread_row(tile_, n8) + second;
      const bool exists = row < params_.m && column_ + half * kAtomRows < params_.n;
      const Place at{min(row, params_.m - 1), min(column_ + half * kAtomRows, params_.n - 1),
                     second == 0 ? residual.x : residual.y, params_.user_data};
      return Last::template apply<HasResidual>(activated(acc + second, half, exists), at);
    };
    return pack(result(0), result(1), T.bf16);
  }

  /// Writes the thread's entries of an n8 tile straight to global memory.
  RIDGELINE_DEVICE void store(const float* acc, int n8) const {
    const i32 row = thread_row(tile_, n8);
    const auto exists = [&](int half, int second) {
      return column_ + half * kAtomRows < params_.n && row + second < params_.m;
    };
    const auto place = [&](i64 stride, int half, int second) {
      return (row + second) * stride + column_ + half * kAtomRows;
    };
    u32 residuals[kColumns][2] = {};
#pragma unroll
    for (int index = 0; index < 2 * kColumns; ++index) {
      if (params_.residual == nullptr || !exists(index / 2, index % 2)) continue;
      residuals[index / 2][index % 2] = params_.residual[place(params_.residual_stride, index / 2, index % 2)];
    }
#pragma unroll
    for (int half = 0; half < kColumns; ++half) {
      const u32 pair = results<true>(acc, n8, half, residuals[half][0] | residuals[half][1] << 16);
      u16* const out = own_output(params_);
      if (exists(half, 0)) out[place(params_.out_stride, half, 0)] = static_cast<u16>(pair);
      if (exists(half, 1)) out[place(params_.out_stride, half, 1)] = static_cast<u16>(pair >> 16);
    }
  }

 private:
  [[nodiscard]] RIDGELINE_DEVICE float activated(const float* acc, int half, bool exists) const {
    const auto linear = [&](int column) {
      return params_.scale * sum_for<Last>(acc[2 * column], exists) + unpack<T.bf16>(bias_[column]).x;
    };
    return activate<T.activation>(linear(half), linear(1));
  }

  const Params& params_;
  Tile tile_;
  i32 column_;
  u32 bias_[2] = {};
};

/// Finishes one thread's 32-bit outputs of an m64 tile.
template <Tiling T, class Value>
class WordElementwise {
 public:
  RIDGELINE_DEVICE WordElementwise(const Params& params, Tile tile) : params_(params), tile_(tile) {}

  RIDGELINE_DEVICE void store(const Value* acc, int n8) const {
    const i32 column = thread_column<T>(tile_);
    const i32 end = tile_.row + tile_.rows;
#pragma unroll
    for (int second = 0; second < 2; ++second) {
      const i32 row = thread_row(tile_, n8) + second;
      Value* const to = static_cast<Value*>(params_.out) + row * params_.out_stride + column;
      if (row < end && column < params_.n) to[0] = acc[second];
      if (row < end && column + kAtomRows < params_.n) to[kAtomRows] = acc[2 + second];
    }
  }

 private:
  const Params& params_;
  Tile tile_;
};

}  // namespace ridgeline::matmul
