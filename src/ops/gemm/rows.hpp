// The launches of kernels/gemm/rows.cuh and prologue.cuh.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "gemm/params.hpp"
#include "ops/gemm/call.hpp"
#include "plan/plan.hpp"

namespace ridgeline::ops::gemm {

struct Pass {
  std::string_view kernel;
  gpu::LaunchShape shape;
  std::variant<device::RowPass, device::Prologue> params;

  [[nodiscard]] plan::Launch launch() const;
  void enqueue(Stream stream) const;
};

/// The passes of a prepared plan, whose kernels the workbench may have compiled with markers or line numbers.
class PreparedPasses {
 public:
  PreparedPasses() = default;
  /// They are the launches from `first` on.
  PreparedPasses(const plan::Prepared& prepared, std::size_t first);

  /// The call's pass number `index`. Another call of the plan's class may have other passes, which load their own.
  void enqueue(std::size_t index, const Pass& pass, Stream stream) const;

 private:
  std::vector<std::pair<std::string, gpu::Kernel>> kernels_;
};

compile::Variant restage_variant(int element_bytes);

// `width` counts the values or bits of a row. No matrix here is empty.

/// Copies `from` to rows of `from.staged_bytes()` at `to`, with its columns in `order` if that is given.
Pass restage_pass(const Rows& from, std::int32_t width, const std::int32_t* order, void* to);
Pass count_pass(const Rows& from, std::int32_t width, void* counts);
/// Copies the scales of `rows` rows to `to`, as [blocks, rows].
Pass scales_pass(const Scales& scales, std::int32_t rows, std::int32_t blocks, void* to);
Pass pack_pass(const PackBits& call);

/// A prologue that has its input, and nothing else yet.
device::Prologue prologue_from(const Rows& from);
Pass prologue_pass(const device::Prologue& prologue, DataType dtype);
std::vector<compile::Variant> prologue_variants();

}  // namespace ridgeline::ops::gemm
