#include "ridgeline/experts.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <random>
#include <string>
#include <tuple>

#include "ops/experts/choice.hpp"
#include "support/cards.hpp"
#include "support/conformance.hpp"

namespace ridgeline::ops::experts {
namespace {

using targets::FlagValues;

Experts random_call(std::mt19937& random) {
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  void* const somewhere = std::bit_cast<void*>(std::uintptr_t{1024});
  const auto weights = [&](ExpertFormat format) {
    const void* const scales = format == ExpertFormat::bf16 ? nullptr : somewhere;
    return ExpertWeights{format, 256 * up_to(12), 16 << up_to(3), somewhere, scales, somewhere, scales};
  };
  Experts call{.tokens = up_to(1 << up_to(14)), .hidden = 256 * up_to(64), .top_k = up_to(32), .experts = up_to(1024)};
  call.routed = weights(static_cast<ExpertFormat>(random() % 4));
  if (random() % 2 == 0)
    call.shared = random() % 2 == 0 ? call.routed : weights(static_cast<ExpertFormat>(random() % 2));
  call.batch_invariant = random() % 4 == 0;
  call.x.stride = call.out.stride = call.hidden;
  call.ids.stride = call.weights.stride = call.top_k;
  return call;
}

TEST(Experts, EveryCallHasAValidDefault) {
  std::mt19937 random(1);
  for (int turn = 0; turn < 2000; ++turn) {
    const ExpertsClass problem = ExpertsClass::of(random_call(random));
    EXPECT_EQ(choose_tiling(problem).refusal(problem).value_or(""), "") << problem.to_string();
  }
}

TEST(Experts, TheWorkspaceIsWithinItsStatedBound) {
  std::mt19937 random(2);
  for (int turn = 0; turn < 2000; ++turn) {
    const Experts call = random_call(random);
    const std::size_t width = std::max(call.routed.width, call.shared.width);
    const std::size_t rows = std::size_t{1} * call.tokens * (call.top_k + 2);
    EXPECT_LE(experts_workspace_bytes(call), rows * (2 * call.hidden + 4 * width + 64) + 4096)
        << ExpertsClass::of(call).to_string();
  }
}

/// The op's default launches at numbers of tokens on both sides of each change of kernel.
void expect_shipped(std::string_view target, FlagValues flags) {
  static const std::vector<compile::Variant> kShipped = targets::shipped_variants();
  for (const int tokens : {1, 2, 3, 4, 7, 16, 17, 33, 64, 100, 128, 257, 512, 600, 1024, 3000, 8192, 20000}) {
    flags[target == "gemm" ? "--m" : "--tokens"] = std::to_string(tokens);
    const auto op = testing::make_target(target, flags);
    for (const plan::Launch& launch : op->plan(op->default_tiling(testing::h100()), testing::h100()).launches) {
      EXPECT_NE(std::ranges::find(kShipped, launch.variant), kShipped.end())
          << op->describe() << ": " << to_string(launch.variant);
    }
  }
}

TEST(Models, TheirExpertsAndRoutersNeedNoCompiler) {
  for (const auto& [hidden, experts, top_k, width, routed, shared] :
       {std::array{"7168", "256", "8", "256", "fp8", "fp8"},
        {"7168", "384", "8", "256", "fp8", "fp8"},
        {"7168", "384", "8", "256", "int4", "bf16"},
        {"6144", "256", "8", "256", "fp8", "fp8"},
        {"4096", "256", "6", "256", "mxfp4", "fp8"},
        {"7168", "384", "6", "384", "mxfp4", "fp8"}}) {
    FlagValues flags{{"--hidden", hidden}, {"--experts", experts}, {"--top-k", top_k}};
    expect_shipped("route", flags);
    flags.insert({{"--width", width}, {"--weights", routed}});
    expect_shipped("experts", flags);
    flags["--shared"] = shared;
    expect_shipped("experts", flags);
  }
}

TEST(Models, TheirProjectionsNeedNoCompiler) {
  for (const auto& [n, k] : {std::array{"2112", "7168"},
                             {"3072", "1536"},
                             {"4096", "512"},
                             {"7168", "2048"},
                             {"8192", "1536"},
                             {"4608", "7168"},
                             {"7168", "2304"},
                             {"1536", "1536"},
                             {"2048", "512"},
                             {"7168", "1024"},
                             {"2624", "6144"},
                             {"2048", "2048"},
                             {"3584", "512"},
                             {"6144", "2048"}}) {
    expect_shipped("gemm", {{"--dtype", "fp8"}, {"--n", n}, {"--k", k}});
    expect_shipped("gemm", {{"--dtype", "fp8"}, {"--n", n}, {"--k", k}, {"--norm", "add-rms"}});
  }
}

}  // namespace
}  // namespace ridgeline::ops::experts
