// Operands that the ops between a layer's products share.
#pragma once

#include "layers/params.hpp"
#include "runtime/runtime.hpp"

namespace ridgeline::ops::layers {

namespace kernels = ridgeline::layers;

inline constexpr std::int32_t kMaxTokens = 1 << 22;

struct IntegersOperand {
  const void* data = nullptr;
  DataType dtype = DataType::int64;

  void list(runtime::Operands& v, runtime::Name name, std::int32_t& tokens) {
    v.in(name, data, {dtype, {DataType::int32, DataType::int64}}, {{"tokens", tokens}});
  }
  [[nodiscard]] attention::Integers params() const { return {data, dtype == DataType::int64}; }
};

struct RopeOperand {
  const void* table = nullptr;
  DataType dtype = DataType::fp32;
  std::int32_t rows = 0;
  IntegersOperand positions;

  void list(runtime::Operands& v, std::int32_t& tokens) {
    v.in("rope", table, {dtype, {DataType::bf16, DataType::fp32}},
         {{"positions", rows}, {"width", std::int64_t{kernels::kRope}}}, runtime::kVectors);
    positions.list(v, "positions", tokens);
  }
  void check(std::int32_t tokens, const runtime::Refuser& refuse) const {
    if (tokens > kMaxTokens) refuse("there are {} tokens; a step has at most 2^22.", tokens);
    if (rows < 1) refuse("rope has no rows; it needs one for each position.");
  }
  [[nodiscard]] kernels::RopeTable params() const { return {table, dtype == DataType::fp32, rows, positions.params()}; }
};

/// Lists a bf16 tensor of [tokens, heads, width].
inline void list_heads(runtime::Operands& v, runtime::Name name, runtime::Access access, kernels::Heads& tensor,
                       std::int32_t& tokens, std::int32_t& heads, runtime::Extent width, unsigned traits = 0) {
  const auto axes = std::to_array<runtime::Axis>(
      {{"tokens", tokens, &tensor.token_stride}, {"heads", heads, &tensor.head_stride}, {"width", width}});
  v.tensor({name, access, tensor.data, DataType::bf16, axes, traits | runtime::kVectors | runtime::kForward});
}

}  // namespace ridgeline::ops::layers
