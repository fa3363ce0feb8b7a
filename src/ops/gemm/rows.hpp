// The launches of kernels/gemm/rows.cuh.
#pragma once

#include <cstdint>

#include "gemm/params.hpp"
#include "ops/gemm/call.hpp"
#include "plan/plan.hpp"

namespace ridgeline::ops::gemm {

struct Pass {
  std::string_view kernel;
  gpu::LaunchShape shape;
  device::RowPass params;

  [[nodiscard]] plan::Launch launch() const;
  void enqueue(Stream stream) const;
};

compile::Variant restage_variant(int element_bytes);

// `width` counts the values or bits of a row. No matrix here is empty.

/// Copies `from` to rows of `from.staged_bytes()` at `to`, with its columns in `order` if that is given.
Pass restage_pass(const Rows& from, std::int32_t width, const std::int32_t* order, void* to);
Pass count_pass(const Rows& from, std::int32_t width, void* counts);
Pass pack_pass(const PackBits& call);

}  // namespace ridgeline::ops::gemm
