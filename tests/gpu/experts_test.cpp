// The C++ calls of a mixture, and tilings of it and of fp8 products. The Python tests have the defaults.
#include "ridgeline/experts.hpp"

#include <bit>
#include <cmath>
#include <vector>

#include "measure/check.hpp"
#include "support/conformance.hpp"
#include "support/gpu.hpp"

namespace ridgeline::testing {
namespace {

class ExpertsSmall : public GpuTest {
 protected:
  /// Blocks of `count` equal values, each of which is exact in bf16.
  [[nodiscard]] gpu::DeviceBuffer blocks(int count, std::initializer_list<float> values) const {
    std::vector<std::uint16_t> all;
    for (const float value : values) all.insert(all.end(), count, std::bit_cast<std::uint32_t>(value) >> 16U);
    return gpu::DeviceBuffer::from(all, stream());
  }
};

TEST_F(ExpertsSmall, TheCallsOfTheHeader) {
  constexpr int kSize = 64;
  // For tokens of ones, expert 1 wins with a logit of 1, and its gate and value are 2.
  const gpu::DeviceBuffer router = blocks(kSize, {0, 1.0F / kSize});
  const gpu::DeviceBuffer w1 = blocks(2 * kSize * kSize, {1, 2.0F / kSize});
  const gpu::DeviceBuffer w2 = blocks(kSize * kSize, {1, 1.0F / kSize});
  const double expected = 4 / (1 + std::exp(-1.0)) / (1 + std::exp(-2.0));
  for (const int tokens : {1, 9}) {
    const gpu::DeviceBuffer x = blocks(tokens * kSize, {1});
    const gpu::DeviceBuffer ids(tokens * sizeof(std::int32_t));
    const gpu::DeviceBuffer weights(tokens * sizeof(float));
    const Route choice{.tokens = tokens,
                       .experts = 2,
                       .top_k = 1,
                       .hidden = kSize,
                       .x = {x.data(), kSize},
                       .router = {router.data(), kSize},
                       .renormalise = false,
                       .ids = {ids.as<std::int32_t>(), 1},
                       .weights = {weights.as<float>(), 1}};
    const Experts sum{.tokens = tokens,
                      .hidden = kSize,
                      .top_k = 1,
                      .experts = 2,
                      .x = {x.data(), kSize},
                      .ids = {ids.data(), 1},
                      .weights = {weights.as<float>(), 1},
                      .routed = {.width = kSize, .w1 = w1.data(), .w2 = w2.data()},
                      .out = {x.data(), kSize}};
    const gpu::DeviceBuffer workspace(std::max(route_workspace_bytes(choice), experts_workspace_bytes(sum)));
    route(choice, {workspace.data(), workspace.bytes()}, stream());
    experts(sum, {workspace.data(), workspace.bytes()}, stream());
    for (const std::uint32_t bits : x.download<std::uint16_t>(stream())) {
      ASSERT_NEAR(std::bit_cast<float>(bits << 16U), expected, expected / 128);
    }
  }
}

class SampledTilings : public GpuTest {
 protected:
  static void check(std::string_view name, const targets::FlagValues& flags) {
    const auto target = make_target(name, flags);
    const measure::Checker checker(*target);
    for (const plan::Tiling& tiling : plan::sample_valid_tilings(*target, *card().architecture, 5)) {
      EXPECT_EQ(checker.check(plan::prepare(target->plan(tiling, card()))).failure, "")
          << target->describe() << ", " << tiling.to_string();
    }
  }

  static void check_product(targets::FlagValues flags) {
    flags.insert({{"--dtype", "fp8"}, {"--n", "576"}, {"--k", "10944"}});
    check("gemm", flags);
  }

  static void check_mixture(targets::FlagValues flags) {
    flags.insert({{"--tokens", "150"}, {"--experts", "24"}, {"--top-k", "3"}, {"--hidden", "1024"}});
    flags["--routing"] = "skewed";
    check("experts", flags);
  }
};

TEST_F(SampledTilings, WidenedFp8) { check_product({{"--m", "3"}, {"--epilogue", "bias,residual"}}); }
TEST_F(SampledTilings, QuantisedFp8) { check_product({{"--m", "1088"}, {"--k", "288"}}); }
TEST_F(SampledTilings, Fp8Experts) { check_mixture({{"--activations", "exact"}, {"--shared", "fp8"}}); }
TEST_F(SampledTilings, QuantisedExperts) { check_mixture({{"--activations", "quantise"}}); }
TEST_F(SampledTilings, Int4Experts) { check_mixture({{"--weights", "int4"}, {"--expert-parallel", "2"}}); }
TEST_F(SampledTilings, Mxfp4Experts) { check_mixture({{"--weights", "mxfp4"}, {"--tokens", "9"}, {"--width", "384"}}); }

}  // namespace
}  // namespace ridgeline::testing
