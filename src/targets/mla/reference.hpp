// What MLA decode is checked with: seeded inputs, a float64 reference, and how near to it a kernel must come.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compile/variant.hpp"
#include "mla/reference_inputs.hpp"
#include "plan/buffer.hpp"
#include "ridgeline/mla.hpp"

namespace ridgeline::targets::mla {

using ridgeline::mla::reference::InputKind;
using ridgeline::mla::reference::Inputs;
using ridgeline::mla::reference::scales_for;

/// Memory that is full of this holds NaN in every type and layout.
inline constexpr std::uint8_t kNanByte = 0xFF;

/// The pages that requests of these lengths take, and two that stay unused: the pool's first and last.
std::int64_t pool_pages(std::span<const std::int32_t> lengths, int page_size);

/// A table of [requests, width] over `pool_pages` shuffled pages. Unused entries are -1 and 2147480000 in turn.
std::vector<std::int32_t> shuffled_table(std::span<const std::int32_t> lengths, int page_size, std::int64_t width,
                                         std::uint64_t seed);

/// Writes q, and the cached tokens that the call's lengths and table name, under the call's scales.
void fill_inputs(const MlaDecode& call, const Inputs& inputs, Stream stream);

/// Writes packed `out` [query tokens, heads, latent] and `lse` [query tokens, heads], where the query tokens number
/// `q_tokens` or else batch x q_len. Rows of no request are left alone, and tokens of a page outside the pool left out.
void reference_decode(const MlaDecode& call, double* out, double* lse, Stream stream);

ridgeline::mla::reference::View reference_view(const MlaDecode& call);
std::vector<compile::Variant> reference_variants();

/// By the type of q. Quantised inputs are judged by the values that they stand for, so they get no allowance.
plan::Tolerance out_tolerance(DataType dtype);
/// The products are exact, and summed in fp32.
inline constexpr plan::Tolerance kLseTolerance{.absolute = 3e-5, .relative = 1e-5};

}  // namespace ridgeline::targets::mla
