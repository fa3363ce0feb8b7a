#include "ops/gemm/call.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <string>

#include "base/text.hpp"
#include "gemm/int4.hpp"

namespace ridgeline::ops::gemm {
namespace {

constexpr std::int64_t kMaxOutputs = std::int64_t{1} << 36;
/// TMA's limit on a stride, and far more than any GPU's memory.
constexpr std::int64_t kMaxSpanBytes = std::int64_t{1} << 40;

[[noreturn]] void refuse(const std::string& complaint) { throw InputError("gemm: " + complaint + "."); }

std::int64_t address_of(const void* data) { return std::bit_cast<std::int64_t>(data); }

template <class Enum>
void validate_choice(std::string_view name, Enum value, Enum last) {
  if (value > last) refuse(fmt::format("{} is {}, which is none of its values", name, static_cast<int>(value)));
}

void validate_stride(std::string_view name, const Rows& rows) {
  if (rows.empty() || rows.count == 1) return;
  if (rows.stride < 0 || rows.stride >= kMaxSpanBytes / rows.element_bytes / (rows.count - 1)) {
    refuse(fmt::format("{} has a stride of {}; it must not be negative, and the rows must lie within 2^40 bytes", name,
                       rows.stride));
  }
}

void validate_written_stride(std::string_view name, const Rows& rows) {
  validate_stride(name, rows);
  if (rows.count > 1 && rows.stride < rows.width && !rows.empty()) {
    refuse(fmt::format("{} has a stride of {}, so its rows overlap; it must be at least {}", name, rows.stride,
                       rows.width));
  }
}

void validate_address(std::string_view name, const void* data, int alignment) {
  if (data == nullptr) refuse(fmt::format("{} is null; it must point to device memory", name));
  if (address_of(data) % alignment != 0) {
    refuse(fmt::format("{} starts at {}; it must be aligned to {} bytes", name, data, alignment));
  }
}

void validate_address(std::string_view name, const Rows& rows) {
  if (!rows.empty()) validate_address(name, rows.data, rows.element_bytes);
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

void validate_apart(std::string_view written, const Rows& out, std::string_view name, const Rows& rows) {
  if (overlap(out, rows)) refuse(fmt::format("{} overlaps {}; write to memory of its own", written, name));
}

Rows operand_rows(const Call& call, Matrix<const void> matrix, std::int32_t count) {
  return {matrix.data, count, call.bits ? sm90::ceil_div(call.k, 8) : call.k, matrix.stride, call.bits ? 1 : 2};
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
  return b_int4 ? device::Weights::int4 : device::Weights::plain;
}

Rows Call::a_rows() const { return operand_rows(*this, a, m); }
Rows Call::b_rows() const { return operand_rows(*this, b, b_int4 ? 0 : n); }
Rows Call::out_rows() const { return {out.data, m, columns(), out.stride, bits ? 4 : 2}; }
Rows Call::residual_rows() const {
  return {residual.data, residual.data != nullptr ? m : 0, columns(), residual.stride, 2};
}

Rows values_of(const PackBits& call) {
  constexpr std::array kBytes{2, 2, 4, 1, 1};
  return {call.values.data, call.rows, call.k, call.values.stride, kBytes.at(static_cast<std::size_t>(call.type))};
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

void validate_shape(const Call& call) {
  validate_extent("m", call.m);
  validate_extent("n", call.n);
  validate_extent("k", call.k);
  if (std::int64_t{call.m} * call.n > kMaxOutputs) {
    refuse(fmt::format("m * n is {}; it must be at most 2^36. Take fewer rows in a call",
                       base::grouped(std::int64_t{call.m} * call.n)));
  }
  validate_dtype("dtype", call.dtype);
  validate_choice("activation", call.activation, Activation::swiglu);
  if (call.bits) validate_choice("product", *call.bits, BitProduct::hamming);
  if (call.b_int4) validate_group_size(call.b_int4->group_size);
  if (const int multiple = call.b_int4 ? 2 * device::kAtomRows : 2; call.gated() && call.n % multiple != 0) {
    refuse(fmt::format("n is {}; SwiGLU needs a multiple of {}, with the gate's rows and then as many of the value",
                       call.n, multiple));
  }
  if (!call.epilogue.source.empty() && !call.epilogue.file.empty()) {
    refuse("the epilogue has both a source and a file; give one");
  }
}

void validate_strides(const Call& call) {
  validate_stride("a", call.a_rows());
  validate_stride("b", call.b_rows());
  validate_stride("residual", call.residual_rows());
  validate_written_stride("out", call.out_rows());
}

void validate(const Call& call) {
  validate_shape(call);
  if (call.empty()) return;
  validate_strides(call);
  const Rows out = call.out_rows();
  validate_address("a", call.a_rows());
  validate_address("b", call.b_rows());
  validate_address("out", out);
  validate_address("residual", call.residual_rows());
  if (call.bias != nullptr) validate_address("bias", call.bias, 2);
  if (call.b_int4 && call.b.data != nullptr) refuse("both b and b_int4 are given; leave b null");
  if (call.b_int4 && call.k > 0) validate_address("b_int4", call.b_int4->data, device::kChunkBytes);

  validate_apart("out", out, "a", call.a_rows());
  validate_apart("out", out, "b", call.b_rows());
  validate_apart("out", out, "bias", {call.bias, call.bias != nullptr ? 1 : 0, call.n, 0, 2});
  if (call.residual.data != out.data || call.residual_rows().stride_bytes() != out.stride_bytes()) {
    validate_apart("out", out, "residual without being it", call.residual_rows());
  }
}

void validate(const PackBits& call) {
  validate_extent("rows", call.rows);
  validate_extent("k", call.k);
  validate_choice("type", call.type, PackBits::Type::uint8);
  validate_stride("values", values_of(call));
  validate_written_stride("bits", bits_of(call));
  validate_address("values", values_of(call));
  validate_address("bits", bits_of(call));
  validate_apart("bits", bits_of(call), "values", values_of(call));
}

}  // namespace ridgeline::ops::gemm
