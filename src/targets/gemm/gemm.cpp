// The target `gemm`.
#include <algorithm>
#include <cmath>
#include <utility>

#include "gemm/reference.hpp"
#include "ops/gemm/tiling.hpp"
#include "spec/elements.hpp"
#include "targets/gemm/problem.hpp"
#include "targets/op_target.hpp"
#include "targets/registry.hpp"

namespace ridgeline::targets::gemm {

using namespace ops::gemm;  // NOLINT(google-build-using-namespace): the target is made of the op's parts

namespace {

constexpr float kScale = 0.75F;
constexpr float kEpsilon = 1e-6F;

Call call_for(const Problem& problem) {
  Call call{{.m = problem.m, .n = problem.n, .k = problem.k, .dtype = problem.dtype}, problem.bits};
  if (problem.int4_group) call.b_int4 = Int4Weights{.group_size = *problem.int4_group};
  call.scale = problem.scale ? kScale : 1;
  call.activation = problem.activation;
  if (problem.bias) give(call.bias);
  if (problem.residual) give(call.residual.data);
  if (problem.fp8) give(call.b_scales.data);
  if (problem.quantised_input) give(call.a_scales.data);
  call.quantise = problem.quantise;
  if (problem.norm) {
    give(call.norm.weight);
    call.norm.epsilon = kEpsilon;
  }
  if (problem.norm_residual) {
    give(call.norm.residual.data);
    give(call.norm.residual_out.data);
  }
  if (problem.batch) call.batch = Batch{*problem.batch};
  return call;
}

std::uint32_t blocks_for(std::int64_t count, std::int64_t each) {
  return static_cast<std::uint32_t>(sm90::ceil_div(count, each));
}

class GemmTarget final : public OpTarget<Call> {
 public:
  explicit GemmTarget(const Problem& problem, bool rounds_norm = true)
      : OpTarget("gemm",
                 problem.bits                      ? "bit_gemm"
                 : call_for(problem).is_extended() ? "gemm_extended"
                                                   : "gemm",
                 call_for(problem)),
        problem_(problem),
        class_(GemmClass::of(call())),
        rounds_norm_(rounds_norm) {}

  [[nodiscard]] std::string describe() const override { return gemm::describe(problem_); }

  /// The tensor cores take a byte of bits at the rate of one int8 value, so that is what counts as an operation.
  [[nodiscard]] arch::Work work() const override {
    const double unread_order = call().b_int4 ? 1.0 * sizeof(std::int32_t) * call().k : 0;
    return {2.0 * call().products() * call().m * call().n * static_cast<double>(call().a_rows().width),
            buffer_bytes() - unread_order,
            call().bits                                     ? arch::Unit::tensor_int8
            : class_.weights == device::Weights::fp8_by_fp8 ? arch::Unit::tensor_fp8
                                                            : arch::Unit::tensor_16};
  }

  /// The weights are scaled so that a sum deviates by 1, where the activations bend.
  void fill(std::size_t /*kind*/, std::uint64_t seed, plan::Addresses addresses, Stream stream) const override {
    using Kind = device::Filling::Kind;
    constexpr std::uint32_t kThreads = 256;
    const std::vector<plan::Buffer> all = buffers();
    for (std::size_t index = 0; index < all.size(); ++index) {
      if (all[index].role != plan::Role::in) continue;
      if (const std::optional<spec::Fill> how = fp8_or_norm_fill(all[index])) {
        spec::fill_elements(addresses[index], all[index], *how, seed * all.size() + index, stream);
        continue;
      }
      const bool is_b = all[index].name == "b";
      const bool is_int4 = is_b && call().b_int4;
      const device::Filling filling{
          .data = addresses[index],
          .count = is_int4 ? layout().order_start() : static_cast<std::int64_t>(plan::element_count(all[index])),
          .kind = call().bits ? Kind::bytes
                  : is_int4   ? Kind::int4
                              : Kind::normal,
          .bf16 = class_.bf16,
          .deviation = is_b ? 1 / std::sqrt(std::max(call().k, 1)) : 1,
          .layout = layout(),
          .seed = seed * all.size() + index};
      if (filling.count == 0) continue;
      gpu::launch(plan::load({"gemm/reference.cuh", "ridgeline::matmul::fill"}),
                  {.grid = {blocks_for(filling.count, kThreads)}, .block = {kThreads}}, stream, filling);
    }
  }

  void reference(plan::Addresses addresses, plan::Addresses expected, Stream stream) const override {
    if (call().empty()) return;
    const Call bound = bind(addresses);
    const device::Reference problem{
        .m = bound.m,
        .n = bound.n,
        .k = bound.k,
        .weights = class_.weights,
        .bf16 = class_.bf16,
        .activation = class_.activation,
        .differing = bound.bits != BitProduct::ones,
        .signs = bound.bits == BitProduct::signs,
        .layout = layout(),
        .scale = bound.scale,
        .a = bound.a.data,
        .b = addresses[index_of("b")],
        .bias = static_cast<const device::u16*>(bound.bias),
        .residual = static_cast<const device::u16*>(bound.residual.data),
        .expected = static_cast<double*>(expected[index_of("out")]),
        .a_scales = bound.a_scales.data,
        .b_scales = bound.b_scales.data,
        .norm_weight = static_cast<const device::u16*>(bound.norm.weight),
        .norm_residual = static_cast<const device::u16*>(bound.norm.residual.data),
        .epsilon = bound.norm.epsilon,
        .rounds_norm = rounds_norm_,
        .expected_sum = problem_.norm_residual ? static_cast<double*>(expected[index_of("residual_out")]) : nullptr};
    constexpr std::uint32_t kSide = device::kReferenceSide;
    gpu::launch(
        plan::load({"gemm/reference.cuh", "ridgeline::matmul::reference"}),
        {.grid = {blocks_for(bound.m, kSide) * blocks_for(bound.columns(), kSide), blocks_for(bound.products(), 1)},
         .block = {kSide, kSide}},
        stream, problem);
  }

  /// The weight-stationary kernel rounds a row before the norm's factor, and all others after it.
  [[nodiscard]] std::unique_ptr<plan::Op> with_rounding_of(const plan::Tiling& tiling) const override {
    if (!call().has_norm() || !GemmTiling::of(class_, tiling).kernel.is_stationary()) return nullptr;
    return std::make_unique<GemmTarget>(problem_, /*rounds_norm=*/false);
  }

 private:
  [[nodiscard]] device::Int4Layout layout() const { return device::Int4Layout::of(call().n, call().k, class_.group); }

  /// Scales differ by up to a factor of 7, so that taking a neighbour's shows.
  [[nodiscard]] std::optional<spec::Fill> fp8_or_norm_fill(const plan::Buffer& buffer) const {
    constexpr double kCodeDeviation = 64;
    const auto around = [](double mean) { return spec::Fill{spec::Pattern::uniform, mean / 4, 1.5 * mean}; };
    if (buffer.type == DataType::e4m3) return spec::Fill{spec::Pattern::normal, 0, kCodeDeviation};
    if (buffer.name == "a_scales") return around(1 / kCodeDeviation);
    if (buffer.name == "b_scales") return around(1 / kCodeDeviation / std::sqrt(std::max(call().k, 1)));
    return buffer.name == "norm_weight" ? std::optional(around(1)) : std::nullopt;
  }

  /// Half a last place for the one rounding, and a little for the tensor cores' sums, which truncate. Dropping one
  /// term of 65,536 errs by four times that little.
  [[nodiscard]] plan::Tolerance tolerance(std::string_view output) const override {
    if (call().bits || output == "residual_out") return {};
    // Rounding to e4m3 errs by 2.7% on average, and an activation can double that. Its tensor cores keep fewer bits.
    if (call().quantises()) return {.relative_l2 = 0.06, .row_relative_l2 = 0.12};
    if (call().a_scales.data != nullptr) return {.relative = 0x1p-8, .of_rms = 5e-3};
    // The roundings of the row and of the output err by 0.23%, and dropping one term of 8,192 by five times that.
    if (!rounds_norm_) return {.relative_l2 = 3.5e-3, .relative = 0x1p-8, .of_rms = 1e-2};
    // A normalised value that lies near a tie can round the other way.
    if (call().has_norm())
      return {.relative = class_.bf16 ? 0x1p-8 : 0x1p-11, .of_rms = 1e-3 + 0.1 / std::sqrt(std::max(call().k, 1))};
    return {.relative = class_.bf16 ? 0x1p-8 : 0x1p-11, .of_rms = 1e-3};
  }

  Problem problem_;
  GemmClass class_;
  bool rounds_norm_;  ///< whether the reference rounds the normalised rows to 16 bits
};

FlagValues small_problem(FlagValues more) {
  more.insert({{"--m", "5"}, {"--n", "48"}, {"--k", "200"}});
  return more;
}

const Registration kGemm({.name = "gemm",
                          .flags = problem_flags(),
                          .make = [](const FlagValues& flags) { return make_op(problem_from_flags(flags)); },
                          .small_problems = {
                              small_problem({{"--epilogue", "scale,bias,residual"}, {"--k", "77"}}),
                              small_problem({{"--dtype", "int4"}}), small_problem({{"--dtype", "b1"}}),
                              small_problem({{"--dtype", "fp8"}, {"--m", "2"}, {"--k", "272"}, {"--norm", "add-rms"}}),
                              small_problem({{"--dtype", "fp8"}, {"--m", "11"}, {"--k", "640"}, {"--norm", "add-rms"}}),
                              small_problem({{"--dtype", "fp8"}, {"--m", "9"}, {"--epilogue", "bias,swiglu"}}),
                              small_problem({{"--dtype", "fp8"}, {"--activations", "fp8"}, {"--epilogue", "residual"}}),
                              small_problem({{"--batch", "3"}, {"--k", "72"}}), small_problem({{"--m", "0"}})}});

}  // namespace

std::unique_ptr<plan::Op> make_op(const Problem& problem) { return std::make_unique<GemmTarget>(problem); }

}  // namespace ridgeline::targets::gemm
