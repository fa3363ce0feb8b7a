// What sparse MLA is checked against: float64 attention on CUDA cores, and a kernel that writes seeded inputs. It reads
// the layouts value by value, and shares no code or constant with the fast kernels.
#pragma once

#include "mla/reference.cuh"
#include "mla/sparse_view.hpp"

namespace ridgeline::mla::reference {

/// One token of a pool.
class Token {
 public:
  Token(const List& list, int slot)
      : format_(list.encoding == Encoding::v32_no_rope ? Encoding::v32 : list.encoding), fp16_(list.fp16) {
    uint8_t* const page = list.pool + slot / list.page_size * list.page_bytes;
    const int64_t in_page = slot % list.page_size;
    const int64_t before_scales = format_ == Encoding::v4 ? 576 : format_ == Encoding::v41_fp4 ? 256 : 512;
    if (list.page_scales) {
      values_ = page + in_page * before_scales;
      scales_ = page + list.page_size * before_scales + in_page * (list.token_bytes - before_scales);
    } else {
      values_ = page + in_page * list.token_bytes;
      scales_ = values_ + before_scales;
    }
  }

  [[nodiscard]] double load(int column) const {
    if (fp16_) return Fp16::load(values_, column);
    if (!is_scaled(column)) return Bf16::load(bf16_values(), column);
    if (format_ != Encoding::v41_fp4) return E4m3::load(values_, column) * scale(column);
    const unsigned bits = values_[column / 2] >> (column % 2 * 4);
    return (bits & 8 ? -1 : 1) * e2m1_size(bits & 7) * scale(column);
  }

  /// Gives the group that starts at `column`, if any does, a scale that suits N(0, 1).
  void store_scale(int column, Noise noise) const {
    if (!is_scaled(column) || column % group() != 0) return;
    if (format_ == Encoding::v32) {
      reinterpret_cast<float*>(scales_)[column / group()] = 0.0173F * (1 + noise.uniform());
    } else if (format_ == Encoding::v41_fp4) {
      E4m3::store(scales_, column / group(), 0.3F + 0.4F * noise.uniform());
    } else {
      scales_[column / group()] = 127 - 6 + static_cast<int>(noise.coin());
    }
  }

  /// Columns that share a byte are stored by one thread, in order.
  void store(int column, float value) const {
    if (fp16_) return Fp16::store(values_, column, value);
    if (!is_scaled(column)) return Bf16::store(bf16_values(), column, value);
    const float stored = value / static_cast<float>(scale(column));
    if (format_ != Encoding::v41_fp4) return E4m3::store(values_, column, stored);
    unsigned bits = 0;
    while (bits < 7 && 2 * fabsf(stored) > e2m1_size(bits) + e2m1_size(bits + 1)) ++bits;
    bits |= stored < 0 ? 8 : 0;
    values_[column / 2] = column % 2 == 0 ? bits : values_[column / 2] | bits << 4;
  }

 private:
  static float e2m1_size(unsigned bits) { return bits < 2 ? 0.5F * bits : 0.25F * ((2 + bits % 2) << bits / 2); }

  [[nodiscard]] bool is_scaled(int column) const {
    return format_ != Encoding::plain && column < (format_ == Encoding::v4 ? 448 : 512);
  }

  /// Where column 0 would lie if it were bf16.
  [[nodiscard]] uint8_t* bf16_values() const {
    return values_ + (format_ == Encoding::v32 ? 528 - 2 * 512 : format_ == Encoding::v4 ? 448 - 2 * 448 : 0);
  }

  [[nodiscard]] int group() const {
    return format_ == Encoding::v32 ? 128 : format_ == Encoding::v4 ? 64 : format_ == Encoding::v41 ? 32 : 16;
  }

  [[nodiscard]] double scale(int column) const {
    if (format_ == Encoding::v32) return reinterpret_cast<const float*>(scales_)[column / group()];
    if (format_ == Encoding::v41_fp4) return E4m3::load(scales_, column / group());
    return __hiloint2double((scales_[column / group()] - 127 + 1023) << 20, 0);
  }

  Encoding format_;
  bool fp16_;
  uint8_t* values_;
  uint8_t* scales_;
};

/// A block takes one row at a time. `out` is [queries, heads, 512], and `lse` [queries, heads].
__global__ void __launch_bounds__(kThreads)
    attend_sparse(const __grid_constant__ SparseView view, double* out, double* lse) {
  __shared__ double q[kMaxWidth];
  for (int64_t row = blockIdx.x; row < view.queries * view.heads; row += gridDim.x) {
    for (int column = threadIdx.x; column < kMaxWidth; column += kThreads) {
      q[column] =
          column < view.width ? load(view.q_format, view.q + row * view.width * 2, column) / sqrt(1.0 * view.width) : 0;
    }
    __syncthreads();
    const int64_t query = row / view.heads;
    Partial partial;
    for (const List& list : view.lists) {
      const int length =
          list.topk == 0 || list.lengths == nullptr ? list.topk : clamped(list.lengths[query], 0, list.topk);
      for (int entry = threadIdx.x / kLanes; entry < length; entry += kWarps) {
        const int slot = list.indices[query * list.topk + entry];
        if (slot < 0 || slot >= list.slots) continue;
        const Token token(list, slot);
        partial.add(q, view.width, [&](int column) { return token.load(column); });
      }
    }
    const double sink = view.sink == nullptr ? minus_infinity() : view.sink[row % view.heads];
    write_row(partial, kMaxLatent, out + row * kMaxLatent, lse + row,
              [&](double log_sum) { return 1 / (1 + exp(sink - log_sum)); });
  }
}

/// Writes q and both pools, a warp for each row.
__global__ void __launch_bounds__(kThreads)
    fill_sparse(const __grid_constant__ SparseView view, const SparseInputs inputs) {
  const int lane = threadIdx.x % kLanes;
  const int64_t first = int64_t{blockIdx.x} * kWarps + threadIdx.x / kLanes;
  const int64_t step = int64_t{gridDim.x} * kWarps;
  const Noise seed(inputs.seed);
  for (int64_t row = first; row < view.queries * view.heads; row += step) {
    const Noise noise = seed[2][static_cast<int>(row / view.heads)][static_cast<int>(row % view.heads)];
    for (int column = lane; column < view.width; column += kLanes) {
      store(view.q_format, view.q + row * view.width * 2, column, inputs.q_deviation * noise[column].normal());
    }
  }
  for (int which = 0; which < 2; ++which) {
    for (int64_t slot = first; slot < view.lists[which].slots; slot += step) {
      if (inputs.is_hole(slot)) continue;
      const Token token(view.lists[which], slot);
      const Noise noise = seed[which][slot];
      for (int column = 16 * lane; column < view.width; column += 16 * kLanes)
        token.store_scale(column, noise[-1 - column]);
      __syncwarp();
      for (int column = 2 * lane; column < view.width; column += column % 2 == 0 ? 1 : 2 * kLanes - 1) {
        token.store(column, noise[column].normal());
      }
    }
  }
}

}  // namespace ridgeline::mla::reference
