// The operands as a product reads them, and the passes that put some of them in the workspace first.
#pragma once

#include <optional>
#include <vector>

#include "gemm/int4.hpp"
#include "ops/gemm/rows.hpp"

namespace ridgeline::ops::gemm {

device::Int4Layout int4_layout(const Call& call);
/// The address of word `start` of the call's packed 4-bit weights.
const void* int4_words(const Call& call, std::int64_t start);
device::Norm norm_of(const Call& call);

class Staging {
 public:
  /// With `fuses_norm`, the product applies the norm itself.
  Staging(const Call& call, bool fuses_norm, void* workspace);

  Rows a;
  Rows b;
  Rows residual;
  Scales a_scales;
  void* a_counts = nullptr;
  std::vector<Pass> passes;  ///< in their order
  std::int64_t bytes = 0;

 private:
  void* take(std::int64_t size);
  /// `rows`, or a copy if TMA cannot address them.
  Rows staged(Rows rows, std::int32_t width, bool always = false, const std::int32_t* order = nullptr);
  void add_prologue(const Call& call, bool normalises);

  void* workspace_;
};

}  // namespace ridgeline::ops::gemm
