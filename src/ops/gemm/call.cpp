#include "ops/gemm/call.hpp"

#include <fmt/format.h>

#include <bit>
#include <string>

#include "base/data_type.hpp"
#include "gemm/int4.hpp"
#include "runtime/operands.hpp"

namespace ridgeline::ops::gemm {
namespace {

[[noreturn]] void refuse(const std::string& complaint) { throw InputError("gemm: " + complaint + "."); }

std::int64_t address_of(const void* data) { return std::bit_cast<std::int64_t>(data); }

Rows operand_rows(const Call& call, Matrix<const void> matrix, std::int32_t count, const Scales& scales) {
  return {matrix.data, count, call.bits ? sm90::ceil_div(call.k, 8) : call.k, matrix.stride,
          call.bits || scales.data != nullptr ? 1 : 2};
}

}  // namespace

bool Rows::fits_tma() const {
  return address_of(data) % device::kChunkBytes == 0 && stride_bytes() % device::kChunkBytes == 0 &&
         stride_bytes() >= width_bytes();
}

Call Call::of(const BitGemm& call) {
  return {{.m = call.m,
           .n = call.n,
           .k = call.k,
           .a = {call.a.data, call.a.stride},
           .b = {call.b.data, call.b.stride},
           .out = {call.out.data, call.out.stride}},
          call.product};
}

device::Weights Call::weights() const {
  if (bits) return device::Weights::bits;
  if (has_fp8_weights())
    return a_scales.data != nullptr || quantises() ? device::Weights::fp8_by_fp8 : device::Weights::fp8;
  return b_int4 ? device::Weights::int4 : device::Weights::plain;
}

bool Call::normalises_in_place() const {
  const void* const sum = norm.residual_out.data;
  return sum != nullptr && sum != &runtime::kPlaceholder && (sum == a.data || sum == norm.residual.data);
}

bool Call::stores_by_tma() const {
  const Rows rows = out_rows();
  return rows.element_bytes == 2 && rows.fits_tma() && rows.width_bytes() == rows.padded_bytes() &&
         (products() == 1 || batch->out_stride * rows.element_bytes % device::kChunkBytes == 0);
}

Rows Call::a_rows() const { return operand_rows(*this, a, m, a_scales); }
Rows Call::b_rows() const { return operand_rows(*this, b, b_int4 ? 0 : n, b_scales); }
Rows Call::out_rows() const { return {out.data, m, columns(), out.stride, bits || fp32_out ? 4 : 2}; }
Rows Call::residual_rows() const {
  return {residual.data, residual.data != nullptr ? m : 0, columns(), residual.stride, 2};
}

Rows values_of(const PackBits& call) {
  return {call.values.data, call.rows, call.k, call.values.stride, base::bytes_of(call.type)};
}

Rows bits_of(const PackBits& call) {
  return {call.bits.data, call.rows, sm90::ceil_div(call.k, 8), call.bits.stride, 1};
}

void validate_extent(std::string_view name, std::int64_t value) {
  if (value < 0 || value > kMaxExtent) refuse(fmt::format("{} is {}; it must be from 0 to 2^30", name, value));
}

void validate_dtype(std::string_view name, DataType dtype) {
  if (dtype != DataType::bf16 && dtype != DataType::fp16) refuse(fmt::format("{} must be bf16 or fp16", name));
}

void validate_group_size(std::int32_t group_size) {
  if (group_size == -1 || group_size == device::kBlockValues || group_size == device::kBlockK) return;
  if (group_size > 0 && group_size % device::kLargestGroup == 0) return;
  refuse(
      fmt::format("group_size is {}; it must be 32, 64, a multiple of 128, or -1 for one group to a row", group_size));
}

// Column slices of one wider matrix interleave without overlapping.
bool overlap(const Rows& first, const Rows& second) {
  if (first.empty() || second.empty()) return false;
  const auto span = [](const Rows& rows) { return (rows.count - 1) * rows.stride_bytes() + rows.width_bytes(); };
  const std::int64_t distance = address_of(second.data) - address_of(first.data);
  if (distance >= span(first) || -distance >= span(second)) return false;
  const std::int64_t stride = first.count > 1 ? first.stride_bytes() : second.stride_bytes();
  if (stride == 0 || (second.count > 1 && second.stride_bytes() != stride)) return true;
  const std::int64_t within = (distance % stride + stride) % stride;
  return within < first.width_bytes() || within + second.width_bytes() > stride;
}

}  // namespace ridgeline::ops::gemm
