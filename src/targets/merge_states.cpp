#include <fmt/format.h>

#include <cmath>

#include "base/text.hpp"
#include "ridgeline/mla_state.hpp"
#include "spec/values.hpp"
#include "targets/op_target.hpp"
#include "targets/registry.hpp"

namespace ridgeline::targets {
namespace {

class MergeStatesTarget final : public OpTarget<MergeStates> {
 public:
  static constexpr std::array kFlags{
      Flag{"--parts", "N", "Results to join (8)"}, Flag{"--tokens", "N", "Query tokens (64)"},
      Flag{"--heads", "N", "Query heads (16)"}, Flag{"--latent", "N", "Width of a row (512)"}};

  explicit MergeStatesTarget(const FlagValues& flags) : OpTarget("merge-states", "merge_states", call_for(flags)) {}

  [[nodiscard]] std::string describe() const override {
    return fmt::format("{} of {}, {}, {} wide", base::counted(call().parts, "part"),
                       base::counted(call().q_len, "token"), base::counted(call().heads, "head"),
                       base::grouped(call().latent));
  }

  [[nodiscard]] arch::Work work() const override {
    return {2.0 * call().parts * call().q_len * call().heads * call().latent, buffer_bytes(), arch::Unit::fp32};
  }

  /// Every fifth lse marks its part as empty.
  void fill(std::size_t /*kind*/, std::uint64_t seed, plan::Addresses addresses, Stream stream) const override {
    const auto normal = [&](std::size_t index) { return spec::fill_value({spec::Pattern::normal}, seed, index); };
    upload("outs", addresses, normal, stream);
    upload(
        "lses", addresses, [&](std::size_t index) { return index % 5 == 3 ? -HUGE_VAL : 3 * normal(~index); }, stream);
  }

  void reference(plan::Addresses addresses, plan::Addresses expected, Stream stream) const override {
    const std::vector<double> outs = download("outs", addresses, stream);
    const std::vector<double> lses = download("lses", addresses, stream);
    const std::size_t width = call().latent;
    std::vector<double> lse(lses.size() / call().parts);
    std::vector<double> out(lse.size() * width);
    for (std::size_t row = 0; row < lses.size(); ++row) lse[row % lse.size()] += std::exp(lses[row]);
    for (std::size_t index = 0; index < outs.size(); ++index) {
      const double weight = std::exp(lses[index / width]);
      if (weight > 0) out[index % out.size()] += weight / lse[index / width % lse.size()] * outs[index];
    }
    for (double& sum : lse) sum = std::log(sum);
    expect("out", expected, out, stream);
    expect("lse", expected, lse, stream);
  }

 private:
  static MergeStates call_for(const FlagValues& flags) {
    constexpr int kMost = 1 << 20;
    MergeStates call;
    call.parts = integer_flag(flags, "--parts", 1, kMost).value_or(8);
    call.batch = 1;
    call.q_len = integer_flag(flags, "--tokens", 0, kMost).value_or(64);
    call.heads = integer_flag(flags, "--heads", 1, kMost).value_or(16);
    call.latent = integer_flag(flags, "--latent", 1, kMost).value_or(call.latent);
    give(call.lse.data);
    return call;
  }

  /// The output is rounded once, and all else is in fp32.
  [[nodiscard]] plan::Tolerance tolerance(std::string_view output) const override {
    return {.absolute = 1e-5, .relative = output == "out" ? 0x1p-8 : 1e-5};
  }
};

const Registration kMergeStates({.name = "merge-states",
                                 .flags = MergeStatesTarget::kFlags,
                                 .make = make<MergeStatesTarget>,
                                 .small_problems = {
                                     {{"--parts", "3"}, {"--tokens", "4"}, {"--heads", "3"}, {"--latent", "264"}},
                                     {{"--tokens", "0"}}}});

}  // namespace
}  // namespace ridgeline::targets
