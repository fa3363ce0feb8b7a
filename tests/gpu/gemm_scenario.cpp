#include "gpu/gemm_scenario.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <random>
#include <utility>

#include "gpu/device.hpp"
#include "ops/gemm/gemm.hpp"
#include "ops/gemm/model.hpp"

namespace ridgeline::testing {
namespace {

using Bytes = std::vector<std::uint8_t>;

constexpr int kGemmGuardBytes = 1024;
constexpr std::uint8_t kGarbage = 0xff;

struct Frame {
  int rows;
  int width;
  int element_bytes;
  Placement placement;

  [[nodiscard]] int stride() const { return sm90::round_up(width, 16 / element_bytes) + placement.gap; }
  [[nodiscard]] int at(int row, int column) const {
    return kGemmGuardBytes + (placement.offset + row * stride() + column) * element_bytes;
  }
  [[nodiscard]] Bytes blank() const {
    Bytes bytes(at(rows, 0) + kGemmGuardBytes, kGarbage);
    return bytes;
  }
  [[nodiscard]] Matrix<const void> in(const gpu::DeviceBuffer& buffer) const {
    return {buffer.as<std::uint8_t>() + at(0, 0), stride()};
  }
};

Frame out_frame(const GemmOptions& options, int columns) {
  return {options.m, columns, options.bits ? 4 : 2, options.out};
}

Bytes draw_halves(const Frame& frame, DataType dtype, double deviation, std::mt19937& random,
                  std::vector<double>& values) {
  Bytes bytes = frame.blank();
  std::normal_distribution<double> normal(0, deviation);
  for (int index = 0; index < frame.rows * frame.width; ++index) {
    const std::uint16_t bits = to_half(normal(random), dtype);
    std::memcpy(&bytes[frame.at(index / frame.width, index % frame.width)], &bits, sizeof bits);
    values.push_back(from_half(bits, dtype));
  }
  return bytes;
}

// The bits past k are random too.
Bytes draw_bits(const Frame& frame, int k, std::mt19937& random, std::vector<double>& values) {
  Bytes bytes = frame.blank();
  for (int row = 0; row < frame.rows; ++row) {
    for (int byte = 0; byte < frame.width; ++byte) bytes[frame.at(row, byte)] = static_cast<std::uint8_t>(random());
    for (int bit = 0; bit < k; ++bit) values.push_back(bytes[frame.at(row, bit / 8)] >> (7 - bit % 8) & 1);
  }
  return bytes;
}

BitGemm as_bits(const ops::gemm::Call& call) {
  return {call.m,
          call.n,
          call.k,
          *call.bits,
          {static_cast<const std::uint8_t*>(call.a.data), call.a.stride},
          {static_cast<const std::uint8_t*>(call.b.data), call.b.stride},
          {static_cast<std::int32_t*>(call.out.data), call.out.stride}};
}

}  // namespace

GemmScenario::GemmScenario(GemmOptions options, Stream stream) : options_(std::move(options)), stream_(stream) {
  const GemmOptions& o = options_;
  std::mt19937 random(o.seed);
  call = {{.m = o.m, .n = o.n, .k = o.k, .dtype = o.dtype, .scale = o.scale, .activation = o.activation}, o.bits};
  const auto upload = [&](const auto& values) -> const gpu::DeviceBuffer& {
    return inputs_.emplace_back(gpu::DeviceBuffer::from(values, stream));
  };
  const auto operand = [&](int rows, Placement placement, double deviation, std::vector<double>& values) {
    const Frame frame{rows, o.bits ? sm90::ceil_div(o.k, 8) : o.k, o.bits ? 1 : 2, placement};
    return frame.in(upload(o.bits ? draw_bits(frame, o.k, random, values)
                                  : draw_halves(frame, o.dtype, deviation, random, values)));
  };
  call.a = operand(o.m, o.a, 1, a_);
  if (o.int4) {
    const Int4Case weights(o.n, o.k, o.dtype, *o.int4, o.seed);
    std::vector<std::uint32_t> packed(gemm_int4_bytes(o.n, o.k, o.int4->group_size) / sizeof(std::uint32_t));
    const bool permuted = gemm_pack_int4(weights.checkpoint(), o.dtype, packed);
    call.b_int4 = {upload(packed).data(), o.int4->group_size, permuted};
    b_ = weights.weights;
  } else {
    call.b = operand(o.n, o.b, 1 / std::sqrt(std::max(o.k, 1)), b_);
  }
  if (o.bias) {
    const Frame frame{1, o.n, 2, o.b};
    call.bias = frame.in(upload(draw_halves(frame, o.dtype, 1, random, bias_))).data;
  }
  const Frame frame = out_frame(o, call.columns());
  const Bytes residual = o.residual == Residual::none ? Bytes{} : draw_halves(frame, o.dtype, 1, random, residual_);
  out_ = gpu::DeviceBuffer::from(o.residual == Residual::in_place ? residual : frame.blank(), stream);
  call.out = {out_.as<std::uint8_t>() + frame.at(0, 0), frame.stride()};
  if (o.residual != Residual::none) call.residual = frame.in(o.residual == Residual::apart ? upload(residual) : out_);

  workspace_ =
      gpu::DeviceBuffer(kGemmGuardBytes + (o.bits ? gemm_workspace_bytes(as_bits(call)) : gemm_workspace_bytes(call)));
  workspace_.memset(kGarbage, stream);
}

void GemmScenario::enqueue() {
  using ops::gemm::GemmTiling;
  call.constant_weights = options_.constant_weights;
  const Workspace workspace{workspace_.data(), workspace_.bytes() - kGemmGuardBytes};
  if (options_.tiling.empty())
    return call.bits ? gemm(as_bits(call), workspace, stream_) : gemm(call, workspace, stream_);

  const arch::Card& card = gpu::current_device().card;
  const auto problem = ops::gemm::GemmClass::of(call);
  const plan::Tiling named = choose_tiling(problem, card).named().overridden_by(plan::Tiling::parse(options_.tiling));
  if (const auto refusal = GemmTiling::refusal(problem, named, *card.architecture)) throw Error(*refusal);
  const GemmTiling tiling = GemmTiling::of(problem, named);
  const compile::Variant variant = ops::gemm::GemmOp::plan(call, named, card).launches.front().variant;
  runtime::Runtime<ops::gemm::GemmOp>::check(call);
  ops::gemm::GemmOp::launch(call, {tiling, plan::load(variant), options_.sm_count}, runtime::Lender("gemm", workspace),
                            stream_);
}

double GemmScenario::sum(int row, int feature) const {
  double total = 0;
  for (int place = 0; place < call.k; ++place) {
    const double x = a_[row * call.k + place];
    const double y = b_[feature * call.k + place];
    total += call.bits == BitProduct::hamming ? std::abs(x - y)
             : call.bits == BitProduct::signs ? (2 * x - 1) * (2 * y - 1)
                                              : x * y;
  }
  return call.scale * total + (bias_.empty() ? 0 : bias_[feature]);
}

double GemmScenario::expected(int row, int column, const Last& last) const {
  double x = sum(row, column);
  if (call.activation == Activation::relu) x = std::max(x, 0.0);
  if (call.activation == Activation::gelu) x *= (1 + std::erf(x / std::numbers::sqrt2)) / 2;
  if (call.activation == Activation::swiglu) x = x / (1 + std::exp(-x)) * sum(row, call.n / 2 + column);
  const double residual = residual_.empty() ? 0 : residual_[row * call.columns() + column];
  return last ? last(x, row, column, residual) : x + residual;
}

std::string GemmScenario::failure(const Last& last) const {
  // Values are near 1. Beyond the one rounding, that leaves room for fp32 sums, and none for a missing term.
  const double relative = call.bits ? 0 : call.dtype == DataType::bf16 ? 0x1p-8 : 0x1p-11;
  const double absolute = call.bits ? 0 : 1e-4;
  const Frame frame = out_frame(options_, call.columns());
  Bytes bytes = output();
  for (int index = 0; index < frame.rows * frame.width; ++index) {
    const auto [row, column] = std::div(index, frame.width);
    std::int32_t bits = 0;
    std::memcpy(&bits, &bytes[frame.at(row, column)], frame.element_bytes);
    std::memset(&bytes[frame.at(row, column)], kGarbage, frame.element_bytes);
    const double actual = call.bits ? bits : from_half(static_cast<std::uint16_t>(bits), call.dtype);
    const double wanted = expected(row, column, last);
    if (std::abs(actual - wanted) <= absolute + relative * std::abs(wanted)) continue;
    return fmt::format("{} x {} x {}: out[{}, {}] is {}, not {}", call.m, call.n, call.k, row, column, actual, wanted);
  }
  if (bytes != frame.blank()) return "something was written beside the output";
  const Bytes guard = gpu::download<std::uint8_t>(workspace_.as<std::uint8_t>() + workspace_.bytes() - kGemmGuardBytes,
                                                  kGemmGuardBytes, stream_);
  return guard == Bytes(kGemmGuardBytes, kGarbage) ? "" : "something was written past the workspace";
}

}  // namespace ridgeline::testing
