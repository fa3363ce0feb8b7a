// A product of any kind, and its operands as matrices.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "gemm/tiling.hpp"
#include "ridgeline/gemm.hpp"

namespace ridgeline::ops::gemm {

namespace device = ridgeline::matmul;

/// Of m, n and k. Tiles that overhang must still have 32-bit coordinates.
inline constexpr std::int32_t kMaxExtent = 1 << 30;

// In the order of their enumerators.
inline constexpr std::array<std::string_view, 4> kActivationNames{"none", "relu", "gelu", "swiglu"};
inline constexpr std::array<std::string_view, 3> kProductNames{"ones", "signs", "hamming"};

/// Whether, at this row stride, most blocks of K lie in two lines of L2, and so cost two requests.
constexpr bool straddles_lines(std::int64_t stride_bytes) { return stride_bytes % device::kBlockKBytes != 0; }

/// Unless the caller says, activations with more rows than this are quantised to meet fp8 weights.
inline constexpr std::int32_t kMaxUnquantisedRows = 16;

/// A matrix in memory, whatever its elements.
struct Rows {
  const void* data = nullptr;
  std::int64_t count = 0;
  std::int64_t width = 0;   ///< in elements
  std::int64_t stride = 0;  ///< in elements
  int element_bytes = 0;

  [[nodiscard]] bool empty() const { return count == 0 || width == 0; }
  [[nodiscard]] std::int64_t width_bytes() const { return width * element_bytes; }
  /// The width in whole chunks.
  [[nodiscard]] std::int64_t padded_bytes() const {
    return sm90::round_up<std::int64_t>(width_bytes(), device::kChunkBytes);
  }
  /// The stride of a copy, whose blocks of K straddle no lines.
  [[nodiscard]] std::int64_t staged_bytes() const {
    return width_bytes() < device::kBlockKBytes ? padded_bytes()
                                                : sm90::round_up<std::int64_t>(width_bytes(), device::kBlockKBytes);
  }
  /// A lone row may come with any stride, even one that would overflow.
  [[nodiscard]] std::int64_t stride_bytes() const { return count > 1 ? stride * element_bytes : padded_bytes(); }
  [[nodiscard]] bool fits_tma() const;
};

/// With `bits`, the elements of `a` and `b` are bytes and those of `out` are int32.
struct Call : Gemm {
  std::optional<BitProduct> bits{};
  bool fp32_out = false;         ///< for a router's logits: 16-bit weights, and no epilogue
  bool batch_invariant = false;  ///< K is not split, so a row has the same bits beside any others
  /// With a weight-stationary tiling, this product of the same activations and norm shares the launch. It has aligned,
  /// constant bf16 weights and no epilogue.
  const Call* beside = nullptr;

  static Call of(const BitGemm& call);

  [[nodiscard]] device::Weights weights() const;
  [[nodiscard]] bool gated() const { return activation == Activation::swiglu; }
  [[nodiscard]] std::int32_t columns() const { return gated() ? n / 2 : n; }
  [[nodiscard]] std::int32_t products() const { return batch ? batch->count : 1; }
  [[nodiscard]] bool empty() const { return m == 0 || n == 0 || products() == 0; }
  [[nodiscard]] bool has_fp8_weights() const { return b_scales.data != nullptr; }
  [[nodiscard]] bool has_norm() const { return norm.weight != nullptr; }
  [[nodiscard]] bool normalises_in_place() const;
  /// Whether it needs more operands than the operator `gemm` has.
  [[nodiscard]] bool is_extended() const {
    return has_fp8_weights() || a_scales.data != nullptr || quantise || has_norm() || norm.residual.data != nullptr ||
           norm.residual_out.data != nullptr || norm.out.data != nullptr || batch || fp32_out || constant_weights;
  }
  /// Whether a pass quantises the activations.
  [[nodiscard]] bool quantises() const {
    return has_fp8_weights() && a_scales.data == nullptr && quantise.value_or(m > kMaxUnquantisedRows && !batch);
  }
  /// A row that ends within a 16-byte chunk is left to the threads, which are sure to write nothing beyond it.
  [[nodiscard]] bool stores_by_tma() const;
  [[nodiscard]] bool has_user_epilogue() const { return !epilogue.source.empty() || !epilogue.file.empty(); }

  [[nodiscard]] Rows a_rows() const;
  /// Empty for 4-bit weights.
  [[nodiscard]] Rows b_rows() const;
  [[nodiscard]] Rows out_rows() const;
  /// Empty without one.
  [[nodiscard]] Rows residual_rows() const;
  /// The norm's `residual`, `residual_out` or `out`. Empty without it.
  template <class Element>
  [[nodiscard]] Rows norm_rows(Matrix<Element> matrix) const {
    return {matrix.data, matrix.data != nullptr ? m : 0, k, matrix.stride, 2};
  }
};

/// Whether any byte belongs to both.
bool overlap(const Rows& first, const Rows& second);

// Each of these throws an InputError that names the argument.

void validate_extent(std::string_view name, std::int64_t value);
void validate_dtype(std::string_view name, DataType dtype);
void validate_group_size(std::int32_t group_size);

Rows values_of(const PackBits& call);
Rows bits_of(const PackBits& call);

}  // namespace ridgeline::ops::gemm
