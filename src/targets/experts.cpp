// The target `experts`.
#include "ops/experts/experts.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/text.hpp"
#include "experts/reference.cuh"
#include "spec/elements.hpp"
#include "targets/op_target.hpp"
#include "targets/registry.hpp"

namespace ridgeline::targets {
namespace {

using ops::experts::ExpertsClass, ops::experts::kFormatNames;

class ExpertsTarget final : public OpTarget<Experts> {
 public:
  static constexpr std::array kFlags{
      Flag{"--tokens", "N", "Tokens (32)"},
      Flag{"--experts", "N", "Routed experts of the model (256)"},
      Flag{"--top-k", "N", "Experts that a token takes (8)"},
      Flag{"--hidden", "N", "Width of a token (7168)"},
      Flag{"--width", "N", "Width of an expert on this rank (256)"},
      Flag{"--weights", "FORMAT", "bf16, fp8, int4 or mxfp4 (fp8)"},
      Flag{"--group", "N", "int4 weights that share a scale: 32, 64 or 128 (32)"},
      Flag{"--shared", "FORMAT", "Adds a shared expert of the same width"},
      Flag{"--expert-parallel", "N", "Ranks that the experts are spread over (1)"},
      Flag{"--routing", "KIND", "even, or skewed so that expert e is chosen in proportion to 1 / e (even)"},
      Flag{"--clamp", "N", "The limit of SwiGLU"},
      Flag{"--activations", "FORM", "With fp8: exact or quantise (exact up to 16 tokens for each expert)"},
      Flag{"--batch-invariant", "", "Gives a token the same bits in any batch"}};

  explicit ExpertsTarget(const FlagValues& flags)
      : OpTarget("experts", "experts", call_for(flags)),
        class_(ExpertsClass::of(call())),
        is_skewed_(choice_flag(flags, "--routing", std::array<std::string_view, 2>{"even", "skewed"}) == 1),
        ids_(draw_ids()) {}

  [[nodiscard]] std::string describe() const override {
    const Experts& c = call();
    return fmt::format(
        "{} of {}, top {} of {}{}, {} wide in {}{}{}{}{}{}", base::counted(c.tokens, "token"), base::grouped(c.hidden),
        c.top_k, class_.all_experts, c.expert_map != nullptr ? fmt::format(" with {} here", c.experts) : "",
        base::grouped(c.routed.width), name_of(c.routed),
        class_.shared.width > 0 ? fmt::format(", shared in {}", name_of(c.shared)) : "",
        class_.routed.is_quantised() ? ", quantised" : "", is_skewed_ ? ", skewed" : "",
        c.clamp ? fmt::format(", clamped at {}", *c.clamp) : "", c.batch_invariant ? ", batch-invariant" : "");
  }

  /// Only the experts that a token takes are read.
  [[nodiscard]] arch::Work work() const override {
    const Experts& c = call();
    std::vector<std::int32_t> own;
    std::ranges::copy_if(ids_, std::back_inserter(own), [&](std::int32_t id) { return id < c.experts; });
    const double used = 1.0 * static_cast<double>(std::set(own.begin(), own.end()).size()) / c.experts;
    double bytes = 0;
    for (const plan::Buffer& buffer : buffers()) {
      bytes += static_cast<double>(plan::byte_count(buffer)) *
               (buffer.name.starts_with("w1") || buffer.name.starts_with("w2") ? used : 1);
    }
    const double widths = static_cast<double>(own.size()) * c.routed.width + 1.0 * c.tokens * class_.shared.width;
    return {6 * widths * c.hidden, bytes,
            class_.routed.is_quantised() ? arch::Unit::tensor_fp8 : arch::Unit::tensor_16};
  }

  /// Each product's sums deviate by about 1, where SwiGLU bends. The first experts are this rank's.
  void fill(std::size_t /*kind*/, std::uint64_t seed, plan::Addresses addresses, Stream stream) const override {
    const std::vector<plan::Buffer> all = buffers();
    for (std::size_t index = 0; index < all.size(); ++index) {
      const std::string& name = all[index].name;
      if (name == "ids") {
        upload(
            name, addresses, [&](std::size_t pair) { return ids_[pair]; }, stream);
      } else if (name == "expert_map") {
        upload(
            name, addresses,
            [&](std::size_t id) { return std::cmp_less(id, call().experts) ? static_cast<double>(id) : -1; }, stream);
      } else if (name != "out") {
        spec::fill_elements(addresses[index], all[index], fill_of(name), seed * all.size() + index, stream);
      }
    }
  }

  void reference(plan::Addresses addresses, plan::Addresses expected, Stream stream) const override {
    const Experts c = bind(addresses);
    if (c.tokens == 0) return;
    const auto up = [&](const ExpertWeights& weights, const ops::experts::Kind& kind) {
      return moe::StoredMatrix{kind.weights, kind.group, 2 * kind.width, c.hidden, weights.w1, weights.w1_scales};
    };
    const auto down = [&](const ExpertWeights& weights, const ops::experts::Kind& kind) {
      return moe::StoredMatrix{kind.weights, kind.group, c.hidden, kind.width, weights.w2, weights.w2_scales};
    };
    moe::ExpertsReference problem{ops::experts::routing_of(c),
                                  c.hidden,
                                  c.clamp.value_or(HUGE_VALF),
                                  static_cast<const moe::u16*>(c.x.data),
                                  up(c.routed, class_.routed),
                                  down(c.routed, class_.routed),
                                  up(c.shared, class_.shared),
                                  down(c.shared, class_.shared),
                                  nullptr,
                                  static_cast<double*>(expected[index_of("out")])};
    const gpu::DeviceBuffer h(sizeof(double) * c.tokens * problem.h_width());
    problem.h = static_cast<double*>(h.data());
    for (const auto& [kernel, columns] :
         {std::pair{"ridgeline::moe::reference_up", problem.h_width()}, {"ridgeline::moe::reference_down", c.hidden}}) {
      const gpu::LaunchShape shape{
          .grid = {static_cast<std::uint32_t>(c.tokens), static_cast<std::uint32_t>(columns / moe::kReferenceWarps)},
          .block = {moe::kReferenceWarps * moe::kWarp}};
      gpu::launch(plan::load({"experts/reference.cuh", kernel}), shape, stream, problem);
    }
    gpu::synchronize(stream);
  }

 private:
  static std::string_view name_of(const ExpertWeights& weights) {
    return kFormatNames.at(static_cast<std::size_t>(weights.format));
  }

  static ExpertWeights weights_for(std::size_t format, const FlagValues& flags) {
    ExpertWeights weights{.format = static_cast<ExpertFormat>(format),
                          .width = integer_flag(flags, "--width", 1, 1 << 14).value_or(256)};
    weights.group_size = integer_flag(flags, "--group", 1, 1 << 14).value_or(weights.group_size);
    give(weights.w1);
    give(weights.w2);
    if (weights.format == ExpertFormat::bf16) return weights;
    give(weights.w1_scales);
    give(weights.w2_scales);
    return weights;
  }

  static Experts call_for(const FlagValues& flags) {
    constexpr int kMost = 1 << 17;
    Experts call;
    call.tokens = integer_flag(flags, "--tokens", 0, kMost).value_or(32);
    call.hidden = integer_flag(flags, "--hidden", 1, kMost).value_or(7168);
    call.all_experts = integer_flag(flags, "--experts", 1, 1 << 12).value_or(256);
    call.top_k = integer_flag(flags, "--top-k", 1, call.all_experts).value_or(std::min(8, call.all_experts));
    const int ranks = integer_flag(flags, "--expert-parallel", 1, call.all_experts).value_or(1);
    call.experts = call.all_experts / ranks;
    if (ranks > 1) give(call.expert_map);
    call.routed = weights_for(choice_flag(flags, "--weights", kFormatNames).value_or(1), flags);
    if (const auto shared = choice_flag(flags, "--shared", kFormatNames)) call.shared = weights_for(*shared, flags);
    if (const auto clamp = integer_flag(flags, "--clamp", 1, kMost)) call.clamp = static_cast<float>(*clamp);
    if (const auto form = choice_flag(flags, "--activations", std::array<std::string_view, 2>{"exact", "quantise"}))
      call.quantise = *form == 1;
    call.batch_invariant = flags.contains("--batch-invariant");
    return call;
  }

  /// Each token's experts are the first to win a race of exponential times, so they are distinct.
  [[nodiscard]] std::vector<std::int32_t> draw_ids() const {
    std::vector<std::int32_t> ids;
    std::vector<std::pair<double, std::int32_t>> times(class_.all_experts);
    for (std::int32_t token = 0; token < call().tokens; ++token) {
      for (std::int32_t id = 0; id < class_.all_experts; ++id) {
        times[id] = {-std::log1p(-spec::fill_value({spec::Pattern::uniform}, token, id)) * (is_skewed_ ? id + 1 : 1),
                     id};
      }
      std::ranges::partial_sort(times, times.begin() + call().top_k);
      for (const auto& [time, id] : std::span(times).first(call().top_k)) ids.push_back(id);
    }
    return ids;
  }

  [[nodiscard]] spec::Fill fill_of(std::string_view name) const {
    using spec::Pattern;
    const auto around = [](double mean) { return spec::Fill{Pattern::uniform, mean / 4, 1.5 * mean}; };
    if (name == "x") return {Pattern::normal};
    if (name == "weights") return around(1.0 / call().top_k);
    const ExpertWeights& weights = name.starts_with("shared") ? call().shared : call().routed;
    const double deviation = 1 / std::sqrt(base::contains(name, "w1") ? call().hidden : weights.width);
    const bool is_scale = name.ends_with("scales");
    switch (weights.format) {
      case ExpertFormat::fp8:
        return is_scale ? around(deviation / 64) : spec::Fill{Pattern::normal, 0, 64};
      case ExpertFormat::int4:
        return is_scale ? around(deviation / 4.6) : spec::Fill{Pattern::uniform, -0x1p31, 0x1p32};
      case ExpertFormat::mxfp4:
        return is_scale ? spec::Fill{Pattern::uniform, 127 + std::log2(deviation / 2.9) - 1, 3}
                        : spec::Fill{Pattern::uniform, 0, 256};
      default:
        return {Pattern::normal, 0, deviation};
    }
  }

  /// h, y and the output are rounded to bf16, each by 0.17% on average, and int4 weights too. Rounding to e4m3 errs by
  /// 2.7%, in the gate, the value and h.
  [[nodiscard]] plan::Tolerance tolerance(std::string_view /*output*/) const override {
    if (class_.routed.is_quantised()) return {.relative_l2 = 0.07, .row_relative_l2 = 0.12};
    return {.relative_l2 = 6e-3, .row_relative_l2 = 1e-2, .relative = 0x1p-7, .of_rms = 0.06};
  }

  ExpertsClass class_;
  bool is_skewed_;
  std::vector<std::int32_t> ids_;
};

FlagValues small_problem(FlagValues more) {
  more.insert({{"--tokens", "2"}, {"--experts", "4"}, {"--top-k", "2"}, {"--hidden", "128"}, {"--width", "128"}});
  return more;
}

const Registration kExperts(
    {.name = "experts",
     .flags = ExpertsTarget::kFlags,
     .make = make<ExpertsTarget>,
     .small_problems = {small_problem({{"--shared", "fp8"}, {"--clamp", "1"}}),
                        small_problem({{"--weights", "mxfp4"}, {"--expert-parallel", "2"}, {"--batch-invariant", ""}}),
                        small_problem({{"--tokens", "0"}})}});

}  // namespace
}  // namespace ridgeline::targets
