// GemmSmall is small enough for the emulator. GemmLarge needs a card.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>

#include "compile/compiler.hpp"
#include "gpu/driver.hpp"
#include "gpu/gemm_scenario.hpp"
#include "gpu/l2.hpp"
#include "measure/check.hpp"
#include "ridgeline/l2_window.hpp"
#include "support/gpu.hpp"
#include "support/sandbox.hpp"
#include "targets/gemm/problem.hpp"

namespace ridgeline::testing {
namespace {

using targets::gemm::Problem;
using Format = Int4Checkpoint::Format;

std::string tile(int block_n, int block_m, int k_blocks, int stages, int multicast, int split = 1, int m64_tiles = 1) {
  return fmt::format("features={},tokens={},panels={},slabs={},stages={},multicast={},split={},strip=2", block_n,
                     block_m, m64_tiles, k_blocks, stages, multicast, split);
}

class GemmSmall : public GpuTest {
 protected:
  void check(const GemmOptions& options) const {
    GemmScenario scenario(options, stream());
    scenario.enqueue();
    EXPECT_EQ(scenario.failure(), "") << options.tiling << ", seed " << options.seed;
  }

  static void check_op(const Problem& problem) {
    const auto op = targets::gemm::make_op(problem);
    const plan::Prepared prepared = plan::prepare(op->plan(op->default_tiling(card()), card()));
    EXPECT_EQ(measure::Checker(*op).check(prepared).failure, "") << op->describe();
  }

  /// Any shape up to these, anywhere in memory.
  void check_random(GemmOptions options, int cases) const {
    const GemmOptions most = options;
    for (int index = 0; index < cases; ++index) {
      std::mt19937 random(++options.seed);
      const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
      const auto placement = [&] {
        return below(2) == 0 ? Placement{0, 16 * below(2)} : Placement{below(9), below(9)};
      };
      options.m = 1 + below(most.m);
      options.n = 1 + below(most.n);
      options.k = 1 + below(most.k);
      options.a = placement();
      options.b = placement();
      options.out = placement();
      if (!options.bits) {
        options.bias = below(2) == 0;
        options.residual = static_cast<Residual>(below(3));
      }
      check(options);
    }
  }
};

TEST_F(GemmSmall, EachDefaultKernelTakesRaggedTilesOfEachWidthInTurn) {
  GemmOptions options{.m = 37, .n = 200, .k = 1300, .scale = 0.5F, .bias = true, .residual = Residual::apart};
  options.tiling = tile(64, 32, 2, 9, 1);
  check(options);
  options.m = 101;
  options.k = 600;
  options.tiling = tile(64, 64, 2, 6, 1);
  check(options);
  options.n = 264;
  options.k = 136;
  for (const auto& [block_n, room, stages, multicast] : {std::array{64, 128, 8, 1},
                                                         {128, 128, 6, 1},
                                                         {128, 192, 4, 1},
                                                         {128, 256, 4, 2},
                                                         {192, 192, 4, 1},
                                                         {256, 128, 4, 2},
                                                         {256, 192, 3, 2}}) {
    // The last tile is a width narrower than the others. The second time, it has no neighbour below.
    for (const auto& [block_m, tiles] : {std::pair{room - 16, 2}, {room - 32, 3}, {room, 1}}) {
      options.m = tiles * block_m - (tiles > 1 ? 19 : 3);
      options.tiling = tile(block_n, block_m, 1, stages, multicast, 1, block_n == 256 ? 2 : 1);
      check(options);
    }
  }
  check({.m = 530, .n = 131, .k = 330, .out = {1, 2}, .tiling = tile(128, 240, 1, 4, 2)});
}

TEST_F(GemmSmall, ResultsThatAreHeldLeaveDuringTheNextTile) {
  for (const bool bias : {false, true}) {
    check({.m = 240 + 130, .n = 264, .k = 640, .bias = bias, .tiling = tile(128, 240, 1, 4, 2)});
    check({.m = 112 + 9, .n = 520, .k = 776, .bias = bias, .tiling = tile(256, 112, 1, 4, 1, 1, 2)});
  }
  check({.m = 257, .n = 272, .k = 1100, .activation = Activation::swiglu, .tiling = tile(128, 256, 1, 4, 1)});
}

TEST_F(GemmSmall, AnyNumberOfRowsInTheLastTile) {
  std::mt19937 random(1);
  for (const auto& [block_n, block_m, stages, multicast] :
       {std::array{128, 80, 6, 1}, {128, 208, 4, 2}, {256, 80, 4, 2}}) {
    for (const int rows : {1, 8, 9, 16, 17, block_m - 1, block_m, 1 + static_cast<int>(random() % block_m)}) {
      for (const int whole_tiles : {0, 1, 2}) {
        check({.m = whole_tiles * block_m + rows,
               .n = 136,
               .k = 72,
               .residual = static_cast<Residual>(random() % 3),
               .tiling = tile(block_n, block_m, 1, stages, multicast, 1, block_n == 256 ? 2 : 1)});
      }
    }
  }
}

TEST_F(GemmSmall, AnyNumberOfColumnsInTheLastTile) {
  for (const int columns : {1, 7, 8, 64, 121}) {
    for (const int whole_tiles : {0, 1, 2}) {
      GemmOptions options{.m = 20, .n = whole_tiles * 128 + columns, .k = 256, .bias = true};
      for (const auto& [block_m, multicast, split] : {std::array{32, 1, 1}, {32, 1, 2}, {128, 2, 1}}) {
        options.tiling = tile(128, block_m, 1, 4, multicast, split);
        check(options);
      }
      options.int4 = Int4Options{};
      options.tiling = tile(128, 16, 4, 8, 1);
      check(options);
    }
  }
}

TEST_F(GemmSmall, FeaturesInStepsOf8LeaveTheOperandsUnswapped) {
  for (const auto& [block_n, block_m, k_blocks, stages, multicast] : {std::array{8, 64, 2, 9, 1},
                                                                      {48, 64, 2, 6, 1},
                                                                      {72, 64, 1, 2, 1},
                                                                      {80, 128, 1, 8, 1},
                                                                      {88, 128, 1, 7, 1},
                                                                      {96, 128, 1, 7, 1},
                                                                      {176, 192, 1, 4, 1},
                                                                      {152, 256, 1, 4, 2},
                                                                      {144, 64, 1, 7, 2}}) {
    const std::string tiling = tile(block_n, block_m, k_blocks, stages, multicast, 1, block_m == 256 ? 2 : 1);
    check({.m = 3, .n = 8, .k = 200, .tiling = tiling});
    check({.m = block_m + 21, .n = 2 * block_n + 24, .k = 136, .scale = 0.5F, .bias = true, .tiling = tiling});
    check({.m = 2 * block_m - 1, .n = block_n + 8, .k = 72, .residual = Residual::in_place, .tiling = tiling});
  }
}

TEST_F(GemmSmall, SplitsAddUpEvenWithMoreBlocksThanSteps) {
  for (const int split : {2, 3, 8}) {
    check({.m = 13,
           .n = 70,
           .k = 600,
           .bias = true,
           .residual = Residual::in_place,
           .tiling = tile(64, 32, 2, 9, 1, split)});
  }
  check({.m = 61, .n = 64, .k = 333, .tiling = tile(64, 64, 2, 6, 1, 5)});
  check({.m = 201, .n = 100, .k = 400, .residual = Residual::apart, .tiling = tile(128, 176, 1, 4, 1, 5)});
}

// The inbox starts at the stage after the owner's last, so the steps decide where it lies and whether it wraps.
TEST_F(GemmSmall, UnswappedSplitsAddUpWhereverTheInboxLies) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (const auto& [room, block_m, k_blocks, stages] :
       {std::array{32, 64, 2, 9}, {96, 64, 1, 3}, {96, 128, 1, 7}, {160, 192, 1, 4}}) {
    for (const int split : {2, 3, 4, 7}) {
      const int block_n = room - 8 * (up_to(4) - 1);
      check({.m = up_to(2 * block_m),
             .n = 8 * up_to(block_n / 4),
             .k = 8 * up_to(8 * k_blocks * split * (stages + 2)),
             .bias = split % 2 == 0,
             .residual = static_cast<Residual>(split % 3),
             .tiling = tile(block_n, block_m, k_blocks, stages, 1, split)});
    }
  }
}

TEST_F(GemmSmall, EachTilingOfANormIsHeldToItsOwnRounding) {
  const auto op = targets::gemm::make_op({.m = 5, .n = 128, .k = 1024, .norm = true});
  const measure::Checker checker(*op);
  const auto check_tiling = [&](const std::string& tiling) {
    return checker.check(plan::prepare(op->plan(plan::Tiling::parse(tiling), card())));
  };
  const measure::Verdict stationary = check_tiling(tile(64, 8, 1, 1, 1, 2));
  const measure::Verdict ring = check_tiling(tile(64, 8, 1, 4, 1));
  EXPECT_EQ(stationary.failure, "");
  EXPECT_EQ(ring.failure, "");
  // One rounding to bf16 errs by 0.17%, and two by 0.23%.
  EXPECT_LT(ring.error, 2e-3);
}

TEST_F(GemmSmall, StationaryWeightsInSlicesThatEndPastK) {
  check({.m = 5, .n = 70, .k = 640, .constant_weights = true, .tiling = tile(48, 8, 1, 1, 1, 2)});
  check({.m = 27, .n = 262, .k = 128, .constant_weights = true, .tiling = tile(192, 8, 1, 1, 1, 2)});
  check({.m = 8, .n = 100, .k = 6272, .constant_weights = true, .out = {2, 8}, .tiling = tile(64, 8, 1, 1, 1, 8)});
  check({.m = 1,
         .n = 18,
         .k = 2176,
         .constant_weights = true,
         .a = {1, 3},
         .b = {1, 3},
         .tiling = tile(16, 8, 1, 1, 1, 8)});
}

TEST_F(GemmSmall, AnyShapeAndAlignment) { check_random({.m = 70, .n = 150, .k = 300}, 24); }

TEST_F(GemmSmall, NoRowsDoNothingAndNoColumnsGiveTheEpilogueOfZero) {
  check({.m = 0, .n = 8, .k = 8});
  check({.m = 8, .n = 0, .k = 8});
  check({.m = 9, .n = 72, .k = 0, .bias = true, .residual = Residual::apart});
  check({.m = 9, .n = 72, .k = 0, .int4 = Int4Options{}, .bias = true});
  check({.m = 9, .n = 72, .k = 0, .bits = BitProduct::signs});
}

TEST_F(GemmSmall, Activations) {
  GemmOptions options{.m = 21, .n = 144, .k = 136, .scale = 3, .bias = true, .residual = Residual::apart};
  for (const Activation activation : {Activation::relu, Activation::gelu, Activation::swiglu}) {
    options.activation = activation;
    options.dtype = activation == Activation::gelu ? DataType::fp16 : DataType::bf16;
    for (const auto& [n, split] : {std::pair{144, 1}, std::pair{74, 1}, std::pair{74, 2}}) {
      options.n = n;
      options.tiling = tile(64, 32, 2, 9, 1, split);
      check(options);
    }
  }
  options.m = 100;
  options.n = 400;
  options.tiling = tile(256, 48, 1, 3, 2, 1, 2);
  check(options);
}

TEST_F(GemmSmall, Int4OfEveryFormat) {
  for (const Format format : {Format::gptq, Format::gptq_v2, Format::awq, Format::compressed_tensors}) {
    check({.m = 5, .n = 136, .k = 640, .int4 = Int4Options{.format = format, .act_order = format != Format::awq}});
  }
  check_random({.m = 16, .n = 200, .k = 700, .int4 = Int4Options{.group_size = -1}}, 4);
  check_random({.m = 16, .n = 200, .k = 700, .dtype = DataType::fp16, .int4 = Int4Options{.group_size = 256}}, 4);
}

TEST_F(GemmSmall, Int4OfEveryGroupAndTile) {
  check({.m = 70,
         .n = 530,
         .k = 280,
         .int4 = Int4Options{},
         .residual = Residual::apart,
         .tiling = tile(256, 64, 2, 5, 1)});
  check({.m = 33, .n = 260, .k = 384, .int4 = Int4Options{}, .tiling = tile(256, 16, 2, 10, 1, 3, 2)});
  check({.m = 260, .n = 136, .k = 448, .int4 = Int4Options{}, .bias = true, .tiling = tile(128, 256, 1, 5, 2)});
  check({.m = 11, .n = 130, .k = 500, .int4 = Int4Options{.group_size = 32}, .tiling = tile(256, 8, 4, 3, 1, 1, 2)});
  check({.m = 40,
         .n = 304,
         .k = 200,
         .int4 = Int4Options{.group_size = 64},
         .bias = true,
         .activation = Activation::swiglu,
         .tiling = tile(128, 32, 2, 3, 1)});
}

TEST_F(GemmSmall, Int4WithWarpsThatShareK) {
  for (int block_n = 16; block_n <= 112; block_n += 16) {
    check({.m = 1 + block_n % 7,
           .n = block_n + 9,
           .k = 32 * (block_n / 2 + 1),
           .dtype = block_n % 32 == 0 ? DataType::fp16 : DataType::bf16,
           .int4 = Int4Options{.act_order = block_n == 48},
           .scale = 0.5F,
           .bias = true,
           .residual = static_cast<Residual>(block_n % 3),
           .a = {block_n % 5, 3},
           .out = {1, 2},
           .tiling = tile(block_n, 8, block_n < 64 ? 3 : 1, 1, 1)});
  }
  check({.m = 16, .n = 5, .k = 32, .int4 = Int4Options{}, .tiling = tile(32, 16, 2, 1, 1)});
  check({.m = 9,
         .n = 112,
         .k = 1120,
         .int4 = Int4Options{.group_size = 32},
         .bias = true,
         .activation = Activation::swiglu,
         .tiling = tile(32, 16, 1, 1, 1)});
}

TEST_F(GemmSmall, BitsAreExactForAnyK) {
  for (const BitProduct product : {BitProduct::ones, BitProduct::signs, BitProduct::hamming}) {
    check_random({.m = 16, .n = 150, .k = 3000, .bits = product, .seed = 10U * static_cast<int>(product)}, 4);
    check({.m = 20, .n = 130, .k = 2504, .bits = product, .tiling = tile(128, 16, 1, 6, 1, 3)});
  }
  check({.m = 260, .n = 140, .k = 1100, .bits = BitProduct::hamming, .tiling = tile(128, 256, 1, 4, 2)});
  check({.m = 70, .n = 70, .k = 4200, .bits = BitProduct::signs, .tiling = tile(64, 64, 2, 2, 1)});
}

TEST_F(GemmSmall, PackingSetsTheBitsOfValuesAboveZero) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const float nan = std::nanf("");
  const std::vector<float> row{1, 0, -0.0F, -1, kInfinity, -kInfinity, nan, -nan, 0x1p-130F, -2, 3};
  std::vector<float> floats;
  std::vector<std::uint16_t> halves;
  for (int index = 0; index < 2 * std::ssize(row); ++index) {
    floats.push_back(row[index % row.size()]);
    halves.push_back(to_half(floats.back(), DataType::bf16));
  }
  const auto packed = [&](PackBits::Type type, const gpu::DeviceBuffer& values) {
    const gpu::DeviceBuffer bits(6);
    bits.memset(0x55, stream());
    gemm_pack_bits({2, 11, type, {values.data(), 11}, {bits.as<std::uint8_t>(), 3}}, stream());
    return bits.download<std::uint8_t>(stream());
  };
  const std::vector<std::uint8_t> expected{0b1000'1000, 0b1010'0000, 0x55, 0b1000'1000, 0b1010'0000, 0x55};
  EXPECT_EQ(packed(PackBits::Type::fp32, gpu::DeviceBuffer::from(floats, stream())), expected);
  EXPECT_EQ(packed(PackBits::Type::bf16, gpu::DeviceBuffer::from(halves, stream())), expected);
}

TEST_F(GemmSmall, AUsersEpilogueSeesItsPlaceAndItsData) {
  constexpr int kRows = 11;
  std::vector<float> factors(kRows);
  for (int row = 0; row < kRows; ++row) factors[row] = 1 + static_cast<float>(row) / 8;
  const auto data = gpu::DeviceBuffer::from(factors, stream());
  for (const int k : {64, 2000}) {
    GemmScenario scenario({.m = kRows, .n = 70, .k = k, .bias = true, .residual = Residual::apart}, stream());
    scenario.call.epilogue = {.source = R"(
        float epilogue(float x, Place at) {
          return x * at.data<float>()[at.row] - at.residual + at.column / 64.0f;
        })",
                              .data = data.data()};
    scenario.enqueue();
    EXPECT_EQ(scenario.failure([&](double x, int row, int column, double residual) {
      return x * factors[row] - residual + column / 64.0;
    }),
              "");
  }
}

TEST_F(GemmSmall, AnEpiloguesFileIsReadAgainWhenItChanges) {
  TemporaryFolder folder;
  GemmScenario scenario({.m = 3, .n = 8, .k = 64}, stream());
  for (const int factor : {2, -3}) {
    const std::string file =
        folder.write("mine.cuh", fmt::format("float epilogue(float x, Place) {{ return {} * x; }}", factor));
    scenario.call.epilogue.file = file;
    scenario.enqueue();
    EXPECT_EQ(scenario.failure([&](double x, int, int, double) { return factor * x; }), "");
  }
}

TEST_F(GemmSmall, AnEpilogueIsCompiledAgainWhenAnIncludeChanges) {
  TemporaryFolder folder;
  GemmScenario scenario({.m = 3, .n = 8, .k = 64}, stream());
  const std::string file = folder.write("mine.cuh", R"(
    #define STR(name) #name
    #include STR(factor.h)
    float epilogue(float x, Place) { return kFactor * x; })");
  scenario.call.epilogue.file = file;
  for (const int factor : {2, 3, 2}) {
    folder.write("factor.h", fmt::format("constexpr int kFactor = {};", factor));
    scenario.enqueue();
    EXPECT_EQ(scenario.failure([&](double x, int, int, double) { return factor * x; }), "");
  }
}

TEST_F(GemmSmall, AGraphGivesTheSameBitsEachTime) {
  GemmScenario scenario({.m = 7, .n = 99, .k = 1001, .a = {1, 0}}, stream());
  const auto graph = gpu::Graph::capture(stream(), [&] { scenario.enqueue(); });
  graph.replay(stream());
  EXPECT_EQ(scenario.failure(), "");
  const std::vector<std::uint8_t> first = scenario.output();
  for (int turn = 0; turn < 5; ++turn) {
    graph.replay(stream());
    EXPECT_EQ(scenario.output(), first);
  }
}

TEST_F(GemmSmall, TooSmallAWorkspaceIsRefused) {
  const GemmScenario scenario({.m = 2, .n = 8, .k = 8, .a = {1, 0}}, stream());
  EXPECT_EQ(thrown_message([&] { gemm(scenario.call, {}, stream()); }),
            "gemm: workspace has 0 bytes, and this call needs 256. Ask gemm_workspace_bytes.");
}

TEST_F(GemmSmall, TheWorkbenchsReferenceAgrees) {
  check_op({.m = 9, .n = 34, .k = 75, .scale = true, .bias = true, .activation = Activation::swiglu, .residual = true});
  check_op({.m = 9, .n = 30, .k = 75, .dtype = DataType::fp16, .activation = Activation::gelu});
  check_op({.m = 3, .n = 20, .k = 200, .int4_group = 128});
  check_op({.m = 5, .n = 19, .k = 301, .bits = BitProduct::signs});
  check_op({.m = 5, .n = 19, .k = 301, .bits = BitProduct::ones});
}

TEST_F(GemmSmall, AnL2WindowNestsWorksInAGraphAndRestoresTheState) {
  const auto set_aside = [] {
    std::size_t bytes = 0;
    gpu::check(gpu::driver().ctx_get_limit(&bytes, CU_LIMIT_PERSISTING_L2_CACHE_SIZE), "read the limit");
    return bytes;
  };
  GemmScenario scenario({.m = 4, .n = 64, .k = 64}, stream());
  const gpu::DeviceBuffer large(card().l2_bytes / 3);
  const std::size_t before = set_aside();
  {
    const L2Window outer(large.data(), large.bytes(), stream());
    EXPECT_GE(set_aside(), large.bytes());
    const auto graph = gpu::Graph::capture(stream(), [&] {
      const L2Window inner(scenario.call.b.data, std::size_t{64} * 64 * 2, stream());
      EXPECT_EQ(gpu::persisting_share(scenario.call.b.data, stream()), 1);
      EXPECT_EQ(gpu::persisting_share(large.data(), stream()), 0);
      scenario.enqueue();
    });
    EXPECT_EQ(gpu::persisting_share(large.data(), stream()), 1);
    graph.replay(stream());
  }
  EXPECT_EQ(set_aside(), before);
  CUstreamAttrValue value{};
  gpu::check(gpu::driver().stream_get_attribute(stream(), CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW, &value), "read");
  EXPECT_EQ(value.accessPolicyWindow.num_bytes, 0);
  EXPECT_EQ(scenario.failure(), "");
}

class GemmLarge : public GemmSmall {
 protected:
  static void check_all_tilings(const Problem& problem) {
    const auto op = targets::gemm::make_op(problem);
    std::vector<plan::Plan> plans;
    std::vector<compile::Variant> variants;
    for (const plan::Tiling& tiling : op->tilings()) {
      variants.push_back(plans.emplace_back(op->plan(tiling, card())).launches.front().variant);
    }
    compile::obtain_all(variants, *card().architecture);
    const measure::Checker checker(*op);
    for (const plan::Plan& plan : plans) {
      EXPECT_EQ(checker.check(plan::prepare(plan)).failure, "") << op->describe() << ", " << plan.tiling.to_string();
    }
  }
};

TEST_F(GemmLarge, ShapesThatBrokeOthers) {
  for (const std::optional<std::int32_t> group :
       {std::optional<std::int32_t>(), std::optional(128), std::optional(32)}) {
    for (const int m : {1, 8, 16, 32, 64, 192, 512}) {
      for (const int n : {576, 2112}) check_op({.m = m, .n = n, .k = 1152, .int4_group = group});
    }
    check_op({.m = 1638, .n = 6144, .k = 3584, .int4_group = group, .bias = true, .activation = Activation::gelu});
  }
}

TEST_F(GemmLarge, ManyTilesForEachBlock) {
  check_op({.m = 4095, .n = 4095, .k = 4095, .residual = true});
  check_op({.m = 2048, .n = 50257, .k = 768, .dtype = DataType::fp16});
  check_op({.m = 4096, .n = 7168, .k = 2048, .bias = true, .activation = Activation::swiglu, .residual = true});
  check_op({.m = 16, .n = 8192, .k = 28672, .int4_group = 128});
  check_op({.m = 4096, .n = 4096, .k = 65536, .bits = BitProduct::hamming});
  check_op({.m = 3, .n = 1'000'003, .k = 1024, .bits = BitProduct::hamming});
}

TEST_F(GemmLarge, AnyShapeAndAlignment) {
  check_random({.m = 600, .n = 600, .k = 1200}, 60);
  check_random({.m = 600, .n = 600, .k = 1200, .dtype = DataType::fp16, .int4 = Int4Options{.act_order = true}}, 30);
  check_random({.m = 400, .n = 400, .k = 5000, .bits = BitProduct::signs}, 20);
}

TEST_F(GemmLarge, EveryTilingOfTheTuner) {
  check_all_tilings({.m = 1000, .n = 5000, .k = 3000, .bias = true, .residual = true});
  check_all_tilings({.m = 13, .n = 2112, .k = 7168});
  for (const int m : {3, 60}) check_all_tilings({.m = m, .n = 4096, .k = 4096, .int4_group = 128});
  check_all_tilings({.m = 300, .n = 3000, .k = 20000, .bits = BitProduct::hamming});
}

TEST_F(GemmLarge, AnOutputOfMoreThanTwoToThe31Elements) {
  constexpr int kRows = 66'000;
  constexpr int kDepth = 8;
  const auto value = [](int row) { return row % 13 - 6; };
  std::vector<std::uint16_t> values(std::size_t{kRows} * kDepth);
  for (int index = 0; index < std::ssize(values); ++index)
    values[index] = to_half(value(index / kDepth), DataType::bf16);
  const auto operand = gpu::DeviceBuffer::from(values, stream());
  for (const int n : {33'000, 33'001}) {
    const gpu::DeviceBuffer out(sizeof(std::uint16_t) * kRows * n);
    out.memset(0xff, stream());
    const Matrix<const void> rows{operand.data(), kDepth};
    gemm({.m = kRows, .n = n, .k = kDepth, .a = rows, .b = rows, .out = {out.data(), n}}, {}, stream());
    for (const int row : {0, 32'537, 65'073, 65'075, kRows - 1}) {
      const auto actual = gpu::download<std::uint16_t>(out.as<std::uint16_t>() + std::int64_t{row} * n, n, stream());
      for (int column = 0; column < n; ++column) {
        ASSERT_EQ(from_half(actual[column], DataType::bf16), kDepth * value(row) * value(column))
            << row << ", " << column;
      }
    }
  }
}

}  // namespace
}  // namespace ridgeline::testing
