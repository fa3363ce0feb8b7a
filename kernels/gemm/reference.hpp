// What the workbench's GEMM is given, and what it should give, element by element. All matrices are packed.
#pragma once

#include "gemm/int4.hpp"
#include "spec/values.hpp"

namespace ridgeline::matmul {

inline constexpr int kReferenceSide = 16;

RIDGELINE_PORTABLE constexpr spec::Format half_format(bool bf16) { return {16, bf16 ? 8 : 5}; }
RIDGELINE_PORTABLE constexpr spec::Format e4m3_format() { return {8, 4, true, false}; }

struct Filling {
  enum class Kind : int { normal, bytes, int4 };

  void* data;
  i64 count;  ///< of 16-bit values, of bytes, or of the words of `layout`
  Kind kind;
  bool bf16;
  double deviation;
  Int4Layout layout;
  u64 seed;

  RIDGELINE_PORTABLE void write(i64 index) const {
    const u64 random = spec::mix(spec::mix(seed) + index);
    if (kind == Kind::normal) {
      const double value = spec::fill_value({spec::Pattern::normal, 0, deviation}, seed, index);
      static_cast<u16*>(data)[index] = static_cast<u16>(spec::encode(half_format(bf16), value));
    } else if (kind == Kind::bytes) {
      static_cast<u8*>(data)[index] = static_cast<u8>(random);
    } else if (index < layout.scales_start()) {
      static_cast<u32*>(data)[index] = static_cast<u32>(random);
    } else {
      // The difference of two random codes deviates by 6.5.
      const double scale = spec::fill_value({spec::Pattern::uniform, deviation / 13, deviation / 6.5}, seed, index);
      static_cast<u32*>(data)[index] =
          biased(random & kCodeMask, bf16) << 16 | static_cast<u32>(spec::encode(half_format(bf16), scale));
    }
  }
};

struct Reference {
  i32 m;
  i32 n;
  i32 k;
  Weights weights;
  bool bf16;
  Activation activation;
  bool differing;  ///< 1 bit: counts the bits that differ, and not those set in both
  bool signs;      ///< 1 bit: the result is k less twice that
  Int4Layout layout;
  double scale;
  const void* a;
  const void* b;
  const u16* bias;
  const u16* residual;
  double* expected;
  const float* a_scales;
  const float* b_scales;
  const u16* norm_weight;
  const u16* norm_residual;
  double epsilon;
  bool rounds_norm;
  double* expected_sum;

  /// Product number `index` of a batch.
  [[nodiscard]] RIDGELINE_PORTABLE Reference of_batch(i64 index) const {
    Reference one = *this;
    one.a = static_cast<const u16*>(a) + index * m * k;
    one.b = static_cast<const u8*>(b) + index * n * k * (is_fp8(weights) ? 1 : 2);
    if (b_scales != nullptr) one.b_scales += index * ceil_div(n, kScaleBlock) * ceil_div(k, kScaleBlock);
    one.expected += index * m * n;
    return one;
  }

  [[nodiscard]] RIDGELINE_PORTABLE i32 columns() const { return activation == Activation::swiglu ? n / 2 : n; }
  /// The elements of a row: values, or bytes of bits.
  [[nodiscard]] RIDGELINE_PORTABLE i32 depth() const { return weights == Weights::bits ? ceil_div(k, 8) : k; }

  /// Before the norm.
  [[nodiscard]] RIDGELINE_PORTABLE double a_value(i32 row, i32 place) const {
    if (row >= m || place >= depth()) return 0;
    if (a_scales != nullptr) return fp8_element(a, row, place, a_scales, row);
    if (norm_residual == nullptr) return element(a, row, place);
    return rounded(element(a, row, place) + element(norm_residual, row, place));
  }

  /// `squares` is the sum over the row.
  [[nodiscard]] RIDGELINE_PORTABLE double normalised(double value, i32 place, double squares) const {
    const double exact = place < k ? value * number(norm_weight[place]) / sqrt(squares / k + epsilon) : 0;
    return rounds_norm ? rounded(exact) : exact;
  }

  [[nodiscard]] RIDGELINE_PORTABLE double b_value(i32 row, i32 place) const {
    if (row >= n || place >= depth()) return 0;
    if (is_fp8(weights)) return fp8_element(b, row, place, b_scales, row / kScaleBlock);
    if (weights != Weights::int4) return element(b, row, place);
    const u32* const words = static_cast<const u32*>(b);
    const u32 code = words[layout.code_word(row, place)] >> Int4Layout::code_shift(place) & kCodeMask;
    const u32 both = words[layout.scale_word(row, place)];
    const double exact = (number(biased(code, bf16)) - number(both >> 16)) * number(both & 0xffff);
    return rounded(exact);
  }

  [[nodiscard]] RIDGELINE_PORTABLE double term(double x, double y) const {
    if (weights != Weights::bits) return x * y;
    u32 bits = differing ? static_cast<u32>(x) ^ static_cast<u32>(y) : static_cast<u32>(x) & static_cast<u32>(y);
    bits = (bits & 0x55) + (bits >> 1 & 0x55);
    bits = (bits & 0x33) + (bits >> 2 & 0x33);
    return (bits & 0xf) + (bits >> 4);
  }

  [[nodiscard]] RIDGELINE_PORTABLE double finish(double sum, double value_sum, i32 row, i32 column) const {
    if (weights == Weights::bits) return signs ? k - 2 * sum : sum;
    const auto linear = [&](double x, i32 feature) {
      return scale * x + (bias != nullptr ? number(bias[feature]) : 0);
    };
    double x = linear(sum, column);
    if (activation == Activation::relu) x = x < 0 ? 0 : x;
    if (activation == Activation::gelu) x *= erfc(-x / sqrt(2.0)) / 2;
    if (activation == Activation::swiglu) x *= linear(value_sum, columns() + column) / (1 + exp(-x));
    return x + (residual != nullptr ? number(residual[i64{row} * columns() + column]) : 0);
  }

 private:
  [[nodiscard]] RIDGELINE_PORTABLE double number(u64 bits) const { return spec::decode(half_format(bf16), bits); }
  [[nodiscard]] RIDGELINE_PORTABLE double rounded(double value) const {
    return number(spec::encode(half_format(bf16), value));
  }

  [[nodiscard]] RIDGELINE_PORTABLE double fp8_element(const void* matrix, i32 row, i32 place, const float* scales,
                                                      i32 scale_row) const {
    return spec::decode(e4m3_format(), static_cast<const u8*>(matrix)[i64{row} * k + place]) *
           scales[i64{scale_row} * ceil_div(k, kScaleBlock) + place / kScaleBlock];
  }

  [[nodiscard]] RIDGELINE_PORTABLE double element(const void* matrix, i32 row, i32 place) const {
    const i64 index = i64{row} * depth() + place;
    if (weights != Weights::bits) return number(static_cast<const u16*>(matrix)[index]);
    const int stray = max(8 * (place + 1) - k, 0);
    return static_cast<const u8*>(matrix)[index] >> stray;
  }
};

}  // namespace ridgeline::matmul
