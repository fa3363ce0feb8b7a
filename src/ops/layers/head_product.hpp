// The up-projection as an operand, and the launch of kernels/layers/head_product.cuh.
#pragma once

#include <algorithm>

#include "ops/layers/operands.hpp"

namespace ridgeline::ops::layers {

struct UpOperand {
  const void* weights = nullptr;
  DataType dtype = DataType::bf16;
  const float* scales = nullptr;
  std::int32_t rows = 0;

  void list(runtime::Operands& v, unsigned traits) {
    using enum DataType;
    v.in("kv_b", weights, {dtype, {bf16, e4m3}}, {{"rows", rows}, {"latent", std::int64_t{kernels::kLatent}}},
         traits | runtime::kVectors);
    v.in("kv_b_scales", scales, fp32,
         {{"rows / 128", sm90::ceil_div<std::int64_t>(rows, kernels::kScaleBlock)},
          {"latent / 128", std::int64_t{kernels::kLatent / kernels::kScaleBlock}}},
         runtime::kOptional);
  }

  /// `used` is the width of a head's k or v, whichever the op knows.
  void check(std::int32_t heads, std::int32_t used, const runtime::Refuser& refuse) const {
    if ((dtype == DataType::e4m3) != (scales != nullptr)) refuse("kv_b has scales if it is fp8, and only then.");
    if (heads > 0 && (rows % heads != 0 || rows / heads < used))
      refuse("kv_b has {} rows; it must have those of k and v for each of {} heads.", rows, heads);
  }
};

/// Blocks take tiles of `n` of a head's `width` output columns. There are enough to fill the card a few times.
inline kernels::HeadProduct tiled(kernels::HeadProduct product, int width, int n, int sm_count) {
  constexpr int kBlocksPerSm = 4;
  product.column_tiles = sm90::Divisor::of(width / n);
  product.tiles = sm90::Divisor::of(product.heads * (width / n));
  product.token_step = std::clamp(kBlocksPerSm * sm_count / product.tiles.value, 1,
                                  sm90::ceil_div(product.tokens, kernels::HeadProduct::kTileTokens));
  return product;
}

}  // namespace ridgeline::ops::layers
