#include "ops/gemm/staging.hpp"

#include <bit>

namespace ridgeline::ops::gemm {
namespace {

void* offset_by(const void* data, std::int64_t bytes) {
  return std::bit_cast<void*>(std::bit_cast<std::int64_t>(data) + bytes);
}

}  // namespace

device::Int4Layout int4_layout(const Call& call) {
  return device::Int4Layout::of(call.n, call.k, call.b_int4->group_size);
}

const void* int4_words(const Call& call, std::int64_t start) {
  return offset_by(call.b_int4->data, start * std::int64_t{sizeof(std::uint32_t)});
}

device::Norm norm_of(const Call& call) {
  const RmsNorm& norm = call.norm;
  return {static_cast<const device::u16*>(norm.weight),
          norm.epsilon,
          static_cast<const device::u16*>(norm.residual.data),
          call.m > 1 ? norm.residual.stride : 0,
          static_cast<device::u16*>(norm.residual_out.data),
          call.m > 1 ? norm.residual_out.stride : 0,
          static_cast<device::u16*>(norm.out.data),
          call.m > 1 ? norm.out.stride : 0};
}

Staging::Staging(const Call& call, bool fuses_norm, void* workspace) : a_scales(call.a_scales), workspace_(workspace) {
  const bool stray_bits = call.bits && call.k % 8 != 0;
  const bool normalises = call.has_norm() && !fuses_norm;
  // A pass over bytes counts a row in bits.
  const auto width = [&](const Rows& rows) { return rows.element_bytes == 1 && !call.bits ? 8 * call.k : call.k; };
  a = call.a_rows();
  if (!a.empty() && (normalises || call.quantises())) {
    a = staged(a, call.k);
    add_prologue(call, normalises);
  }
  // A loader that takes each row's scale from another line of L2 cannot keep up with a large product.
  constexpr std::int32_t kMaxScatteredScales = 256;
  if (call.a_scales.data != nullptr && call.a_scales.row_stride != 1 && call.m > kMaxScatteredScales && call.k > 0) {
    const std::int32_t blocks = sm90::ceil_div(call.k, device::kScaleBlock);
    void* const to = take(std::int64_t{call.m} * blocks * std::int64_t{sizeof(float)});
    passes.push_back(scales_pass(call.a_scales, call.m, blocks, to));
    a_scales = {static_cast<const float*>(to), 1, call.m};
  }
  const bool permuted = call.b_int4 && call.b_int4->permuted;
  const void* const order = permuted ? int4_words(call, int4_layout(call).order_start()) : nullptr;
  a = staged(a, width(a), stray_bits || permuted, static_cast<const std::int32_t*>(order));
  b = staged(call.b_rows(), width(call.b_rows()), stray_bits);
  residual = staged(call.residual_rows(), call.columns());
  if (call.bits && call.bits != BitProduct::ones && !a.empty()) {
    a_counts = take(a.count * std::int64_t{sizeof(std::uint32_t)});
    passes.push_back(count_pass(a, call.k, a_counts));
  }
}

void* Staging::take(std::int64_t size) {
  constexpr std::int64_t kAlignment = 256;
  void* const start = offset_by(workspace_, bytes);
  bytes += sm90::round_up(size, kAlignment);
  return start;
}

Rows Staging::staged(Rows rows, std::int32_t width, bool always, const std::int32_t* order) {
  if (rows.empty() || (rows.fits_tma() && !always)) return rows;
  void* const to = take(rows.count * rows.staged_bytes());
  passes.push_back(restage_pass(rows, width, order, to));
  rows.data = to;
  rows.stride = rows.staged_bytes() / rows.element_bytes;
  return rows;
}

void Staging::add_prologue(const Call& call, bool normalises) {
  device::Prologue prologue = prologue_from(a);
  if (normalises) prologue.norm = norm_of(call);
  if (prologue.norm.out != nullptr && !call.quantises()) {
    a = call.norm_rows(call.norm.out);
    prologue.to = static_cast<char*>(call.norm.out.data);
    prologue.to_stride = a.stride_bytes();
    prologue.norm.out = nullptr;
    passes.push_back(prologue_pass(prologue, call.dtype));
    return;
  }
  if (call.quantises()) {
    // Each block of K has its rows' scales side by side, as a stage has them.
    a.element_bytes = 1;
    prologue.scales = static_cast<float*>(take(a.count * prologue.row_blocks.value * std::int64_t{sizeof(float)}));
    prologue.scales_row_stride = 1;
    prologue.scales_k_stride = a.count;
    a_scales = {prologue.scales, 1, a.count};
  }
  prologue.to_stride = a.staged_bytes();
  prologue.to = static_cast<char*>(take(a.count * prologue.to_stride));
  a.data = prologue.to;
  a.stride = prologue.to_stride / a.element_bytes;
  passes.push_back(prologue_pass(prologue, call.dtype));
}

}  // namespace ridgeline::ops::gemm
