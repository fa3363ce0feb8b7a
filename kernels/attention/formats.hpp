// Where the parts of a token lie in DeepSeek's quantised caches, in bytes. A value is what is stored times the scale of
// its group of columns. A ue8m0 scale is one byte, the exponent field of a float.
//
// A token has `kBytes`, and its scales start at `kScales`. V4 keeps them apart, after all the rows of the page, and so
// do some engines' V4.1 caches.
#pragma once

namespace ridgeline::mla::formats {

/// How a token's values are stored, wherever its scales lie.
enum class Encoding : unsigned char { plain, fp8, v32, v32_no_rope, v4, v41, v41_fp4 };

/// 512 e4m3, their fp32 scales, and 64 bf16.
struct V32 {
  static constexpr int kWidth = 576;
  static constexpr int kScaled = 512;  ///< the first columns; the rest are bf16
  static constexpr int kGroup = 128;
  static constexpr int kScales = 512;
  static constexpr int kUnscaled = 528;
  static constexpr int kRowBytes = 656;
  static constexpr int kBytes = kRowBytes;
};

/// The same without the bf16.
struct V32NoRope : V32 {
  static constexpr int kWidth = 512;
  static constexpr int kRowBytes = 528;
  static constexpr int kBytes = kRowBytes;
};

/// A row is 448 e4m3 and 64 bf16. After all the rows of a page, each token has 7 ue8m0 scales and a byte of padding.
struct V4 {
  static constexpr int kWidth = 512;
  static constexpr int kScaled = 448;
  static constexpr int kGroup = 64;
  static constexpr int kUnscaled = 448;
  static constexpr int kScales = 576;
  static constexpr int kRowBytes = 576;
  static constexpr int kScaleBytes = 8;
  static constexpr int kBytes = kRowBytes + kScaleBytes;
};

/// 512 e4m3, then their ue8m0 scales.
struct V41 {
  static constexpr int kWidth = 512;
  static constexpr int kScaled = 512;
  static constexpr int kGroup = 32;
  static constexpr int kScales = 512;
  static constexpr int kRowBytes = 528;
  static constexpr int kBytes = kRowBytes;
};

/// 512 e2m1, an even column in the low half of a byte, then their e4m3 scales.
struct V41Fp4 {
  static constexpr int kWidth = 512;
  static constexpr int kScaled = 512;
  static constexpr int kGroup = 16;
  static constexpr int kScales = 256;
  static constexpr int kRowBytes = 288;
  static constexpr int kBytes = kRowBytes;
};

}  // namespace ridgeline::mla::formats
