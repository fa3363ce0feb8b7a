#include "ops/gemm/op.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "gemm/reference.hpp"
#include "gpu/device.hpp"
#include "ops/gemm/launch.hpp"
#include "ops/gemm/model.hpp"

namespace ridgeline::ops::gemm {
namespace {

using plan::Role;

// The order of `buffers()`.
constexpr std::size_t kOut = 0;
constexpr std::size_t kA = 1;
constexpr std::size_t kB = 2;
constexpr std::size_t kBias = 3;
constexpr std::size_t kResidual = 4;

constexpr float kScale = 0.75F;

/// The call on packed matrices. A residual is set, as planning needs, but leads to no device memory.
Call unbound_call(const Problem& problem) {
  alignas(device::kChunkBytes) static const char placeholder = 0;
  Call call{{.m = problem.m, .n = problem.n, .k = problem.k, .dtype = problem.dtype}, problem.bits};
  if (problem.int4_group) call.b_int4 = Int4Weights{.group_size = *problem.int4_group};
  call.scale = problem.scale ? kScale : 1;
  call.activation = problem.activation;
  call.residual.data = problem.residual ? &placeholder : nullptr;
  validate_shape(call);
  call.a.stride = call.b.stride = call.a_rows().width;
  call.out.stride = call.residual.stride = call.columns();
  validate_strides(call);
  return call;
}

std::uint32_t blocks_for(std::int64_t count, std::int64_t each) {
  return static_cast<std::uint32_t>(sm90::ceil_div(count, each));
}

class GemmOp final : public plan::Op {
 public:
  explicit GemmOp(const Problem& problem)
      : problem_(problem), call_(unbound_call(problem)), class_(GemmClass::of(call_)) {}

  [[nodiscard]] std::string name() const override { return "gemm"; }
  [[nodiscard]] std::string describe() const override { return gemm::describe(problem_); }

  /// The tensor cores take a byte of bits at the rate of one int8 value, so that is what counts as an operation.
  [[nodiscard]] arch::Work work() const override {
    const std::vector<plan::Buffer> all = buffers();
    double bytes = 0;
    for (const plan::Buffer& buffer : all) bytes += static_cast<double>(plan::byte_count(buffer));
    return {2.0 * call_.m * call_.n * static_cast<double>(call_.a_rows().width), bytes,
            call_.bits ? arch::Unit::tensor_int8 : arch::Unit::tensor_16};
  }

  [[nodiscard]] std::vector<plan::Tiling> tilings() const override {
    std::vector<plan::Tiling> named;
    for (const GemmTiling& tiling : candidate_tilings(class_)) named.push_back(tiling.named());
    return named;
  }
  [[nodiscard]] plan::Tiling default_tiling(const arch::Card& card) const override {
    return choose_tiling(class_, card).named();
  }
  [[nodiscard]] std::optional<std::string> refusal(const plan::Tiling& tiling,
                                                   const arch::Architecture& architecture) const override {
    return GemmTiling::refusal(class_, tiling, architecture);
  }
  [[nodiscard]] plan::Plan plan(const plan::Tiling& tiling, const arch::Card& card) const override {
    return plan_gemm(call_, GemmTiling::of(class_, tiling), card);
  }
  [[nodiscard]] std::string problem_class() const override { return class_.to_string(); }

  [[nodiscard]] std::vector<plan::Buffer> buffers() const override {
    const DataType type = call_.bits ? DataType::uint8 : class_.bf16 ? DataType::bf16 : DataType::fp16;
    const auto input = [](std::string name, DataType of, std::vector<std::int64_t> shape) {
      return plan::Buffer{std::move(name), of, std::move(shape), Role::in, {}};
    };
    const std::int64_t width = call_.a_rows().width;
    return {{"out", call_.bits ? DataType::int32 : type, {call_.m, call_.columns()}, Role::out, tolerance()},
            input("a", type, {call_.m, width}),
            call_.b_int4 ? input("b", DataType::uint32, {layout().order_start()}) : input("b", type, {call_.n, width}),
            input("bias", type, {problem_.bias ? call_.n : 0}),
            input("residual", type, {problem_.residual ? call_.m : 0, call_.columns()})};
  }

  [[nodiscard]] std::vector<std::string> input_kinds() const override { return {"random"}; }

  /// The weights are scaled so that a sum deviates by 1, where the activations bend.
  void fill(std::size_t /*kind*/, std::uint64_t seed, plan::Addresses addresses, Stream stream) const override {
    using Kind = device::Filling::Kind;
    constexpr std::uint32_t kThreads = 256;
    const std::vector<plan::Buffer> all = buffers();
    for (const std::size_t index : {kA, kB, kBias, kResidual}) {
      const device::Filling filling{.data = addresses[index],
                                    .count = static_cast<std::int64_t>(plan::element_count(all[index])),
                                    .kind = call_.bits                            ? Kind::bytes
                                            : all[index].type == DataType::uint32 ? Kind::int4
                                                                                  : Kind::normal,
                                    .bf16 = class_.bf16,
                                    .deviation = index == kB ? 1 / std::sqrt(std::max(call_.k, 1)) : 1,
                                    .layout = layout(),
                                    .seed = seed * all.size() + index};
      if (filling.count == 0) continue;
      gpu::launch(plan::load({"gemm/reference.cuh", "ridgeline::matmul::fill"}),
                  {.grid = {blocks_for(filling.count, kThreads)}, .block = {kThreads}}, stream, filling);
    }
  }

  void reference(plan::Addresses addresses, plan::Addresses expected, Stream stream) const override {
    if (call_.empty()) return;
    const Call call = bind(addresses);
    const device::Reference problem{.m = call.m,
                                    .n = call.n,
                                    .k = call.k,
                                    .weights = class_.weights,
                                    .bf16 = class_.bf16,
                                    .activation = class_.activation,
                                    .differing = call.bits != BitProduct::ones,
                                    .signs = call.bits == BitProduct::signs,
                                    .layout = layout(),
                                    .scale = call.scale,
                                    .a = addresses[kA],
                                    .b = addresses[kB],
                                    .bias = static_cast<const device::u16*>(call.bias),
                                    .residual = static_cast<const device::u16*>(call.residual.data),
                                    .expected = static_cast<double*>(expected[kOut])};
    constexpr std::uint32_t kSide = device::kReferenceSide;
    gpu::launch(plan::load({"gemm/reference.cuh", "ridgeline::matmul::reference"}),
                {.grid = {blocks_for(call.m, kSide) * blocks_for(call.columns(), kSide)}, .block = {kSide, kSide}},
                stream, problem);
  }

  void launch(const plan::Prepared& prepared, plan::Addresses addresses, Workspace workspace,
              Stream stream) const override {
    if (call_.empty()) return;
    const Ready ready{GemmTiling::of(class_, prepared.plan.tiling), prepared.kernels.front(),
                      gpu::current_device().card.sm_count};
    launch_gemm(bind(addresses), ready, workspace, stream);
  }

 private:
  [[nodiscard]] device::Int4Layout layout() const { return device::Int4Layout::of(call_.n, call_.k, class_.group); }

  /// Half a last place for the one rounding, and a little for the tensor cores' sums, which truncate. Dropping one
  /// term of 65,536 errs by four times that little.
  [[nodiscard]] plan::Tolerance tolerance() const {
    if (call_.bits) return {};
    return {.relative = class_.bf16 ? 0x1p-8 : 0x1p-11, .of_rms = 1e-3};
  }

  [[nodiscard]] Call bind(plan::Addresses addresses) const {
    Call call = call_;
    call.out.data = addresses[kOut];
    call.a.data = addresses[kA];
    (call.b_int4 ? call.b_int4->data : call.b.data) = addresses[kB];
    call.bias = problem_.bias ? addresses[kBias] : nullptr;
    call.residual.data = problem_.residual ? addresses[kResidual] : nullptr;
    return call;
  }

  Problem problem_;
  Call call_;
  GemmClass class_;
};

}  // namespace

std::unique_ptr<plan::Op> make_op(const Problem& problem) { return std::make_unique<GemmOp>(problem); }

}  // namespace ridgeline::ops::gemm
