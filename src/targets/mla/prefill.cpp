// The target `mla-prefill`.
#include <fmt/format.h>

#include <cmath>

#include "ops/prefill/launch.hpp"
#include "prefill/reference.cuh"
#include "spec/elements.hpp"
#include "targets/mla/reference.hpp"
#include "targets/op_target.hpp"
#include "targets/query_lengths.hpp"
#include "targets/registry.hpp"

namespace ridgeline::targets::mla {
namespace {

compile::Variant prefill_check(std::string_view kernel) {
  return {"prefill/reference.cuh", fmt::format("ridgeline::prefill::{}", kernel)};
}

class PrefillTarget final : public OpTarget<MlaPrefill> {
 public:
  static constexpr std::array kFlags{Flag{"--heads", "N", "Heads on this rank (16)"},
                                     Flag{"--q-len", "N,...", "Query tokens of each request (4096)"},
                                     Flag{"--batch", "N", "Repeats those requests (1)"},
                                     Flag{"--past", "N", "Earlier tokens of each request, which are keys too (0)"},
                                     Flag{"--widths", "QK/V", "192/128, 256/256 or 128/128 (192/128)"},
                                     Flag{"--dtype", "TYPE", "bf16 or fp16 (bf16)"},
                                     Flag{"--topk", "N", "Each token attends to a list of so many keys"},
                                     Flag{"--non-causal", "", "Each token sees all its request's keys"},
                                     Flag{"--whole-k", "", "Each head has a rope part of its own"},
                                     Flag{"--continued", "", "Continues from an earlier output and its lse"}};

  explicit PrefillTarget(const FlagValues& flags)
      : OpTarget("mla-prefill", "mla_prefill", call_for(flags)), queries_(queries_of(flags)), past_(past_of(flags)) {}

  [[nodiscard]] std::string describe() const override {
    const MlaPrefill& c = call();
    return fmt::format("{}, {}{}, {}/{} in {}{}{}{}{}", base::counted(c.heads, "head"), queries_.describe(),
                       past_ > 0 ? fmt::format(" after {}", base::grouped(past_)) : "", c.qk_width, c.v_width,
                       c.dtype == DataType::bf16 ? "bf16" : "fp16", c.causal ? "" : ", not causal",
                       c.indices != nullptr ? fmt::format(", top {}", base::grouped(c.topk)) : "",
                       c.k_rope != nullptr ? "" : ", whole k", c.earlier_out.data != nullptr ? ", continued" : "");
  }

  /// A list of keys saves no arithmetic, since it only masks.
  [[nodiscard]] arch::Work work() const override {
    double pairs = 0;
    for (std::int32_t request = 0; request < call().batch; ++request) {
      const double length = queries_.length(request);
      pairs += length * (past_ + (call().causal ? (length + 1) / 2 : length));
    }
    return {2 * pairs * call().heads * (call().qk_width + call().v_width), buffer_bytes()};
  }

  [[nodiscard]] std::vector<std::string> input_kinds() const override { return {"random", "dominant keys"}; }

  void fill(std::size_t kind, std::uint64_t seed, plan::Addresses addresses, Stream stream) const override {
    const std::vector<plan::Buffer> all = buffers();
    for (std::size_t index = 0; index < all.size(); ++index) {
      if (all[index].role != plan::Role::in || all[index].type == DataType::int32) continue;
      const double mean = all[index].name == "earlier_lse" ? std::log1p(call().k_tokens / call().batch) : 0;
      spec::fill_elements(addresses[index], all[index], {spec::Pattern::normal, mean}, seed * all.size() + index,
                          stream);
    }
    upload(
        "cu_seqlens_q", addresses, [&](std::size_t request) { return queries_.start(request); }, stream);
    upload(
        "cu_seqlens_k", addresses,
        [&](std::size_t request) { return static_cast<double>(queries_.start(request) + request * past_); }, stream);
    prefill::Reference problem = problem_at(addresses);
    problem.seed = spec::mix(seed);
    if (call().indices != nullptr) run("draw_indices", problem, stream);
    if (kind == 1) run("aim_queries", problem, stream);
  }

  void reference(plan::Addresses addresses, plan::Addresses expected, Stream stream) const override {
    prefill::Reference problem = problem_at(addresses);
    problem.out = static_cast<double*>(expected[index_of("out")]);
    problem.lse = static_cast<double*>(expected[index_of("lse")]);
    run("reference", problem, stream);
  }

 private:
  static QueryLengths queries_of(const FlagValues& flags) { return {flags, 4096, 1}; }
  static std::int32_t past_of(const FlagValues& flags) {
    return integer_flag(flags, "--past", 0, QueryLengths::kMost / queries_of(flags).requests()).value_or(0);
  }

  static MlaPrefill call_for(const FlagValues& flags) {
    constexpr std::array<std::string_view, 3> kWidthNames{"192/128", "256/256", "128/128"};
    constexpr std::array kWidths{std::pair{192, 128}, std::pair{256, 256}, std::pair{128, 128}};
    const QueryLengths queries = queries_of(flags);
    MlaPrefill call;
    call.batch = queries.requests();
    call.tokens = queries.tokens();
    call.k_tokens = call.tokens + call.batch * past_of(flags);
    call.heads = call.kv_heads = integer_flag(flags, "--heads", 1, 256).value_or(16);
    std::tie(call.qk_width, call.v_width) = kWidths.at(choice_flag(flags, "--widths", kWidthNames).value_or(0));
    if (choice_flag(flags, "--dtype", std::array<std::string_view, 2>{"bf16", "fp16"}) == 1)
      call.dtype = DataType::fp16;
    call.softmax_scale = static_cast<float>(1 / std::sqrt(call.qk_width));
    call.causal = !flags.contains("--non-causal");
    give(call.cu_seqlens_q);
    give(call.cu_seqlens_k);
    give(call.lse.data);
    if (!flags.contains("--whole-k")) give(call.k_rope);
    if (const auto topk = integer_flag(flags, "--topk", 1, 1 << 16)) {
      call.topk = *topk;
      give(call.indices);
    }
    if (flags.contains("--continued")) {
      give(call.earlier_out.data);
      give(call.earlier_lse.data);
    }
    return call;
  }

  [[nodiscard]] prefill::Reference problem_at(plan::Addresses addresses) const {
    const MlaPrefill c = bind(addresses);
    const auto rows = [](TokenTensor<const void> tensor, int column = 0) {
      return prefill::Rows<const std::uint16_t>{static_cast<const std::uint16_t*>(tensor.data) + column,
                                                tensor.token_stride, tensor.head_stride};
    };
    return {ops::prefill::batch_of(c),
            c.heads,
            c.qk_width,
            c.v_width,
            c.dtype == DataType::bf16,
            c.causal,
            c.softmax_scale.value_or(0),
            {static_cast<std::uint16_t*>(addresses[index_of("q")]), c.q.token_stride, c.q.head_stride},
            rows(c.k),
            c.k_rope != nullptr ? rows({c.k_rope, c.k_rope_stride}) : rows(c.k, c.qk_width - prefill::kRope),
            rows(c.v),
            c.indices != nullptr ? static_cast<std::int32_t*>(addresses[index_of("indices")]) : nullptr,
            c.topk,
            rows(c.earlier_out),
            {c.earlier_lse.data, c.earlier_lse.token_stride, c.earlier_lse.head_stride},
            0,
            nullptr,
            nullptr};
  }

  void run(std::string_view kernel, const prefill::Reference& problem, Stream stream) const {
    const std::int64_t rows = std::int64_t{call().tokens} * call().heads;
    if (rows == 0) return;
    const gpu::LaunchShape shape{.grid = {static_cast<std::uint32_t>((rows - 1) / prefill::kReferenceWarps + 1)},
                                 .block = {prefill::kReferenceWarps * sm90::kWarp}};
    gpu::launch(plan::load(prefill_check(kernel)), shape, stream, problem);
  }

  [[nodiscard]] plan::Tolerance tolerance(std::string_view output) const override {
    return output == "lse" ? kLseTolerance : out_tolerance(call().dtype);
  }

  QueryLengths queries_;
  std::int32_t past_;
};

const Registration kPrefill(
    {.name = "mla-prefill",
     .flags = PrefillTarget::kFlags,
     .make = make<PrefillTarget>,
     .small_problems = {{{"--heads", "2"}, {"--q-len", "5,0,140"}, {"--past", "3"}},
                        {{"--heads", "1"}, {"--q-len", "9"}, {"--past", "700"}, {"--topk", "40"}, {"--continued", ""}},
                        {{"--heads", "2"},
                         {"--q-len", "20"},
                         {"--past", "70"},
                         {"--widths", "256/256"},
                         {"--dtype", "fp16"},
                         {"--non-causal", ""},
                         {"--whole-k", ""}},
                        {{"--q-len", "0"}}},
     .shipped = {prefill_check("draw_indices"), prefill_check("aim_queries"), prefill_check("reference")}});

}  // namespace
}  // namespace ridgeline::targets::mla
