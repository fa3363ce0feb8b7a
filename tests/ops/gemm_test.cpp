#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <random>
#include <set>

#include "compile/compiler.hpp"
#include "gemm/reference.hpp"
#include "ops/gemm/epilogue.hpp"
#include "ops/gemm/gemm.hpp"
#include "ops/gemm/model.hpp"
#include "ops/gemm/placement.hpp"
#include "support/cards.hpp"
#include "support/int4_case.hpp"
#include "support/sandbox.hpp"
#include "targets/gemm/problem.hpp"

namespace ridgeline::ops::gemm {
namespace {

using ::testing::HasSubstr;
using testing::thrown_message;
using Format = Int4Checkpoint::Format;

using targets::FlagValues;
using targets::gemm::make_op;
using targets::gemm::Problem;
using targets::gemm::problem_from_flags;
using testing::h100;

void* address(std::uintptr_t value) { return std::bit_cast<void*>(value); }

TEST(GemmSchedule, CoversEachUnitAndStepOnce) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int turn = 0; turn < 300; ++turn) {
    const int rows = up_to(40);
    const int columns = up_to(40);
    const auto schedule = device::Schedule::of(rows, columns, up_to(50) - 1, up_to(20), up_to(8), up_to(200));
    std::set<std::pair<int, int>> seen;
    for (int index = 0; index < schedule.work_tiles; ++index) {
      const auto [row, column] = schedule.work_tile(index);
      ASSERT_TRUE(row >= 0 && row < rows && column >= 0 && column < columns);
      seen.emplace(row, column);
    }
    EXPECT_EQ(seen.size(), rows * columns);
    EXPECT_TRUE(schedule.split.value == 1 || schedule.clusters == schedule.work_tiles);
    int done = 0;
    for (int rank = 0; rank < schedule.split.value; ++rank) {
      EXPECT_EQ(schedule.k_range(rank).begin, done);
      done = schedule.k_range(rank).end;
    }
    EXPECT_EQ(done, schedule.steps);
  }
}

TEST(GemmPlacement, GivesEachClusterOneWorkTileOfTheFirstWave) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  int placed = 0;
  for (int turn = 0; turn < 1000; ++turn) {
    const int cluster = up_to(8);
    const int split = cluster > 2 ? cluster : up_to(cluster);
    const auto schedule = device::Schedule::of(up_to(20), up_to(20), 8, up_to(20), split, 132 / cluster);
    const std::optional<device::Placement> placement = place_clusters(schedule, cluster, up_to(8), 132);
    if (!placement) continue;
    ++placed;
    ASSERT_LE(schedule.clusters * cluster, device::Placement::kMaxBlocks);
    std::set<int> seen;
    for (int block = 0; block < schedule.clusters * cluster; ++block) {
      ASSERT_EQ(placement->first_tiles[block], placement->first_tiles[block - block % cluster]);
      ASSERT_LT(placement->first_tiles[block], schedule.clusters);
      seen.insert(placement->first_tiles[block]);
    }
    EXPECT_EQ(seen.size(), schedule.clusters);
  }
  EXPECT_GT(placed, 200);
}

TEST(GemmPlacement, AGpcReadsAThirdLessThanInTheBlocksOwnOrder) {
  // The GPC of each pair of blocks, as an H200 started them. The first four lie in none that clusters can tell.
  constexpr std::string_view kGpcs = "9ab823456701234567012345670123456701234567123456712345671234567167";
  const auto schedule = device::Schedule::of(16, 16, 8, 8, 1, 66);
  const auto rows_and_columns = [&](auto first_tile) {
    std::set<std::tuple<char, bool, int>> read;
    for (int cluster = 0; cluster < 66; ++cluster) {
      const auto [row, column] = schedule.work_tile(first_tile(cluster));
      read.insert({{kGpcs[cluster], false, row}, {kGpcs[cluster], true, column}});
    }
    return read.size();
  };
  const device::Placement placement = place_clusters(schedule, 2, patch_rows(2, 1, 1), 132).value();
  EXPECT_LT(rows_and_columns([&](int cluster) { return placement.first_tiles[2 * cluster]; }),
            rows_and_columns(std::identity{}) * 2 / 3.0);
}

TEST(GemmPlacement, ClustersFillTheSmsThatTheDriverReports) {
  const std::array reported{132, 132, 117, 120, 110, 102, 105, 120};
  for (int cluster = 1; cluster <= 8; ++cluster) EXPECT_EQ(sms_in_clusters(132, cluster), reported.at(cluster - 1));
}

TEST(GemmTilings, AllAreValidAndHoldTheDefault) {
  std::mt19937 random(2);
  const auto extent = [&] { return static_cast<int>(random() % (2U << random() % 17)); };
  for (int turn = 0; turn < 150; ++turn) {
    Problem problem{.m = extent(), .n = extent() * 2, .k = extent()};
    if (turn % 3 == 0) problem.activation = static_cast<Activation>(random() % 4);
    if (turn % 3 == 1) problem.int4_group = 32 << random() % 3;
    if (turn % 3 == 2) problem.bits = BitProduct::hamming;
    const auto op = make_op(problem);
    const std::vector<plan::Tiling> tilings = op->tilings();
    EXPECT_NE(std::ranges::find(tilings, op->default_tiling(h100())), tilings.end()) << op->describe();
    for (const plan::Tiling& tiling : tilings) {
      ASSERT_EQ(op->refusal(tiling, *h100().architecture), std::nullopt) << op->describe();
    }
  }
}

// Whatever the workers are handed later, the assembler wants one wgmma to fit in the registers of the launch.
TEST(GemmTilings, NoValidOneHasTooWideAWgmma) {
  for (const device::Weights weights : {device::Weights::plain, device::Weights::int4, device::Weights::bits}) {
    const GemmClass problem{.weights = weights, .group = weights == device::Weights::int4 ? 128 : 0, .m = 8, .n = 64};
    for (const auto& [block_n, m64_tiles] : {std::pair{64, 1}, {128, 1}, {128, 2}, {192, 1}, {256, 1}, {256, 2}}) {
      for (int block_m = 16; block_m <= 256; block_m += 16) {
        const GemmTiling tiling{problem.kernel({block_n, block_m, m64_tiles}), block_m};
        if (tiling.refusal(problem)) continue;
        EXPECT_LE(tiling.kernel.block_m / 2 + 32, tiling.kernel.launch_registers()) << tiling.named().to_string();
      }
    }
  }
}

TEST(GemmTilings, DefaultsFillTheCard) {
  const auto tiling = [](const Problem& problem) { return make_op(problem)->default_tiling(h100()); };
  EXPECT_EQ(tiling({}).to_string(), "features=128,tokens=256,panels=1,slabs=1,stages=4,multicast=2,split=1,strip=8");
  const plan::Tiling one_row = tiling({.m = 1, .n = 2112, .k = 7168});
  EXPECT_GE(2112 / one_row.at("features") * one_row.at("split"), h100().sm_count / 2);
  EXPECT_GE(tiling({.m = 16, .n = 256, .k = 7168}).at("split"), 6);
  EXPECT_EQ(tiling({.m = 1000, .n = 5000, .k = 3000}).at("multicast"), 2);
  // 32 clusters of 4 would not all be resident.
  EXPECT_NE(tiling({.m = 128, .n = 4096, .k = 16384}).at("split"), 4);
}

TEST(GemmTilings, ADefaultCountsWavesMoreFinelyThanAClassIsNamed) {
  const auto op = [](int m) { return make_op({.m = m, .n = 1024, .k = 3072, .int4_group = 128}); };
  EXPECT_EQ(op(4224)->problem_class(), op(4608)->problem_class());
  EXPECT_THAT(op(4224)->problem_class(), HasSubstr("m up to 4608"));
  // 33 x 8 tiles are two whole waves.
  EXPECT_EQ(op(4224)->default_tiling(h100()).at("tokens"), 128);
}

TEST(GemmTilings, OnlyAPlainEpilogueIsUnswappedByDefault) {
  const auto is_unswapped = [](const Problem& problem) {
    return make_op(problem)->default_tiling(h100()).at("features") % device::kWgmmaM != 0;
  };
  EXPECT_TRUE(is_unswapped({.m = 768, .n = 768, .k = 3072}));
  EXPECT_FALSE(is_unswapped({.m = 768, .n = 767, .k = 3072}));
  EXPECT_FALSE(is_unswapped({.m = 768, .n = 768, .k = 3072, .residual = true}));
  EXPECT_FALSE(is_unswapped({.m = 768, .n = 768, .k = 3072, .activation = Activation::swiglu}));
}

TEST(GemmTilings, ARefusalNamesTheWayOut) {
  const auto op = make_op({});
  const auto refusal = [&](std::string_view changes, int sm = 90) {
    const plan::Tiling tiling = op->default_tiling(h100()).overridden_by(plan::Tiling::parse(changes));
    return op->refusal(tiling, arch::find_architecture(sm)).value_or("valid");
  };
  EXPECT_THAT(refusal("stages=6"), HasSubstr("need 321 KiB of shared memory; a block may have 227 KiB. Use 4 stages."));
  EXPECT_THAT(refusal("split=2"), HasSubstr("Use split=1 or multicast=1"));
  EXPECT_THAT(refusal("features=192,stages=3"), HasSubstr("needs 176 registers a thread, and features=192 leaves 160"));
  EXPECT_THAT(refusal("features=192,tokens=208,stages=3"), HasSubstr("tokens=208 needs 176 registers"));
  EXPECT_THAT(refusal("features=192,panels=2"), HasSubstr("Use 128 or 256, or panels=1"));
  EXPECT_THAT(refusal("slabs=3"), HasSubstr("Use 1, 2 or 4"));
  EXPECT_THAT(refusal("tokens=24"), HasSubstr("Use a multiple of 16"));
  EXPECT_THAT(refusal("features=256,tokens=64,stages=3"), HasSubstr("Use at least 4"));
  EXPECT_THAT(refusal("split=2,multicast=1,stages=2"), HasSubstr("no room for the partial sums"));
  EXPECT_THAT(refusal("features=96,tokens=80"), HasSubstr("features=96 needs a multiple of 64 tokens"));
  EXPECT_THAT(refusal("features=88,tokens=128,panels=2,multicast=1,split=2"),
              HasSubstr("features=88 splits K only with panels=1"));
  EXPECT_THAT(refusal("features=184,tokens=128,panels=1,stages=2,multicast=1,split=7"),
              HasSubstr("no room for the partial sums"));
  EXPECT_THAT(refusal("features=208,tokens=192,stages=3"), HasSubstr("features=208 makes too wide a wgmma"));
  EXPECT_THAT(refusal("", 100), HasSubstr("needs wgmma"));
}

TEST(GemmProblem, FlagsDescribeIt) {
  const auto described = [](const FlagValues& flags) { return make_op(problem_from_flags(flags))->describe(); };
  EXPECT_EQ(described({{"--m", "16"}, {"--dtype", "int4-fp16"}, {"--epilogue", "Residual, gelu,bias"}}),
            "16 x 4,096 x 4,096, fp16 by int4 in groups of 128, bias, gelu, residual");
  EXPECT_EQ(described({{"--dtype", "b1"}, {"--product", "hamming"}}), "4,096 x 4,096 x 4,096, 1-bit hamming");
  const auto refused = [&](const FlagValues& flags) { return thrown_message([&] { return described(flags); }); };
  EXPECT_THAT(refused({{"--epilogue", "relu,gelu"}}), HasSubstr("Keep one activation"));
  EXPECT_THAT(refused({{"--epilogue", "bais"}}), HasSubstr("did you mean 'bias'"));
  EXPECT_THAT(refused({{"--group", "64"}}), HasSubstr("--group does not apply to --dtype bf16"));
  EXPECT_THAT(refused({{"--dtype", "int4"}, {"--group", "48"}}), HasSubstr("group_size is 48"));
  EXPECT_THAT(refused({{"--m", "1000000"}, {"--n", "1000000"}}), HasSubstr("at most 2^36"));

  const arch::Work work = make_op({.m = 2, .n = 3, .k = 5, .bias = true})->work();
  EXPECT_EQ(work.flops, 60);
  EXPECT_EQ(work.bytes, 2 * (10 + 15 + 6 + 3));
}

Gemm packed_call() {
  return {.m = 4, .n = 8, .k = 16, .a = {address(0x1000), 16}, .b = {address(0x2000), 16}, .out = {address(0x3000), 8}};
}

template <class Change>
std::string refusal_of(Change change) {
  Call call{packed_call()};
  change(call);
  return thrown_message([&] { runtime::Runtime<GemmOp>::check(call); });
}

TEST(GemmCall, ARefusalNamesTheArgument) {
  EXPECT_THAT(refusal_of([](Gemm& call) { call.k = -1; }), HasSubstr("k is -1; it must be from 0 to 2^30"));
  EXPECT_THAT(refusal_of([](Gemm& call) { call.dtype = DataType::e4m3; }),
              HasSubstr("dtype must be bfloat16 or float16"));
  EXPECT_THAT(refusal_of([](Gemm& call) { call.b.data = nullptr; }), HasSubstr("b is null"));
  EXPECT_THAT(refusal_of([](Gemm& call) { call.a.data = address(0x1001); }), HasSubstr("a starts 1 bytes past"));
  EXPECT_THAT(refusal_of([](Gemm& call) { call.a.stride = -16; }), HasSubstr("a has a stride of -16"));
  EXPECT_THAT(refusal_of([](Gemm& call) { call.b.stride = INT64_MAX; }), HasSubstr("below 2^40 bytes"));
  EXPECT_THAT(refusal_of([](Gemm& call) { call.out.stride = 7; }), HasSubstr("its elements overlap"));
  EXPECT_THAT(refusal_of([](Gemm& call) { call.out.data = address(0x1070); }), HasSubstr("out overlaps a"));
  EXPECT_THAT(refusal_of([](Gemm& call) { call.residual = {address(0x3010), 8}; }), HasSubstr("overlaps residual"));
  EXPECT_THAT(refusal_of([](Gemm& call) { call.b_int4 = {address(0x4000), 128}; }), HasSubstr("both b and b_int4"));
  EXPECT_THAT(refusal_of([](Gemm& call) { call.n = 7, call.activation = Activation::swiglu; }),
              HasSubstr("SwiGLU needs a multiple of 2"));
}

TEST(GemmCall, SlicesOfOneBufferAndAResidualInPlaceAreFine) {
  const auto fine = ::testing::Eq("nothing was thrown");
  EXPECT_THAT(refusal_of([](Gemm& call) { call.a.stride = 24, call.out = {address(0x1020), 24}; }), fine);
  EXPECT_THAT(refusal_of([](Gemm& call) {
                call.a.stride = 24, call.out = {address(0x1022), 24};
              }),
              ::testing::Not(fine));
  EXPECT_THAT(refusal_of([](Gemm& call) { call.residual = {call.out.data, 8}; }), fine);
  EXPECT_NO_THROW(ridgeline::gemm(Gemm{.m = 0, .n = 8, .k = 8}, {}, nullptr));
}

TEST(GemmCall, OnlyWhatTmaCannotReadTakesWorkspace) {
  Gemm call = packed_call();
  call.out = {address(0x3002), 9};
  EXPECT_EQ(gemm_workspace_bytes(call), 0);
  call.b.stride = 17;
  EXPECT_EQ(gemm_workspace_bytes(call), 8 * 32);
  EXPECT_EQ(gemm_workspace_bytes(BitGemm{64, 8, 128, BitProduct::hamming, {nullptr, 16}, {nullptr, 16}, {nullptr, 8}}),
            64 * 4);
}

std::vector<std::uint32_t> room_for(const Int4Checkpoint& checkpoint) {
  return std::vector<std::uint32_t>(gemm_int4_bytes(checkpoint.n, checkpoint.k, checkpoint.group_size) / 4);
}

TEST(GemmInt4, EveryFormatPacksToTheSameWeights) {
  constexpr std::array kGroups{32, 64, 128, 256, -1};
  std::mt19937 random(3);
  for (int turn = 0; turn < 60; ++turn) {
    const testing::Int4Options options{static_cast<Format>(turn % 4), kGroups.at(turn % 5), turn % 3 == 0,
                                       turn % 7 == 0};
    const DataType dtype = random() % 2 == 0 ? DataType::bf16 : DataType::fp16;
    const testing::Int4Case weights(1 + static_cast<int>(random() % 140), 1 + static_cast<int>(random() % 600), dtype,
                                    options, turn);
    std::vector<std::uint32_t> packed = room_for(weights.checkpoint());
    EXPECT_EQ(gemm_pack_int4(weights.checkpoint(), dtype, packed), !std::ranges::is_sorted(weights.groups));

    device::Reference reader{};
    reader.n = weights.n;
    reader.k = weights.k;
    reader.weights = device::Weights::int4;
    reader.bf16 = dtype == DataType::bf16;
    reader.layout = device::Int4Layout::of(weights.n, weights.k, options.group_size);
    reader.b = packed.data();
    for (int index = 0; index < weights.n * weights.k; ++index) {
      const auto [feature, place] = std::div(index, weights.k);
      const std::uint32_t input = packed[reader.layout.order_start() + place];
      ASSERT_EQ(reader.b_value(feature, place), weights.weights[feature * weights.k + input]) << "turn " << turn;
    }
  }
}

TEST(GemmInt4, AVersion1ZeroPointOf0BorrowsFromTheNext) {
  constexpr std::array kZeroPoints{0, 7, 8, 0, 1, 5, 9, 3};
  constexpr std::int32_t kStored = 0x283ff75f;  // 0x39510870 - 0x11111111
  const std::vector<std::int32_t> codes(8, 0);
  const std::vector<std::uint16_t> scales(8, testing::to_half(1, DataType::fp16));
  const Int4Checkpoint checkpoint{
      .n = 8, .k = 8, .group_size = -1, .codes = codes.data(), .scales = scales.data(), .zeros = &kStored};
  std::vector<std::uint32_t> packed = room_for(checkpoint);
  gemm_pack_int4(checkpoint, DataType::fp16, packed);
  for (int feature = 0; feature < 8; ++feature) {
    EXPECT_EQ(packed[device::Int4Layout::of(8, 8, -1).scale_word(feature, 0)] >> 16U,
              device::biased(kZeroPoints.at(feature), false));
  }
}

TEST(GemmInt4, ABadCheckpointIsRefused) {
  testing::Int4Case weights(8, 128, DataType::fp16, {.group_size = 32, .act_order = true}, 1);
  std::vector<std::uint32_t> packed = room_for(weights.checkpoint());
  const auto refusal = [&] {
    return thrown_message([&] { gemm_pack_int4(weights.checkpoint(), DataType::fp16, packed); });
  };
  weights.scales[9] = testing::to_half(8192, DataType::fp16);
  EXPECT_THAT(refusal(), HasSubstr("scales has 8192 for row 1, group 1"));
  Int4Checkpoint as_bf16 = weights.checkpoint();
  as_bf16.scales_dtype = DataType::bf16;
  weights.scales[9] = testing::to_half(0x1p122, DataType::bf16);
  EXPECT_THAT(thrown_message([&] { gemm_pack_int4(as_bf16, DataType::bf16, packed); }),
              HasSubstr("64 times a scale must be finite in bf16"));
  std::ranges::fill(weights.scales, testing::to_half(0x1p-26, DataType::bf16));
  EXPECT_THAT(thrown_message([&] { gemm_pack_int4(as_bf16, DataType::fp16, packed); }),
              HasSubstr("too small for fp16"));
  *std::ranges::find(weights.groups, 1) = 3;
  EXPECT_THAT(refusal(), HasSubstr("g_idx gives group 1 31 inputs"));
  weights.groups[5] = 4;
  EXPECT_THAT(refusal(), HasSubstr("g_idx[5] is 4"));
  packed.pop_back();
  EXPECT_THAT(refusal(), HasSubstr("Ask gemm_int4_bytes"));
}

TEST(GemmEpilogue, AnErrorPointsAtTheUsersLine) {
  const GemmTiling tiling = choose_tiling(GemmClass::of(Call{packed_call()}), h100());
  const auto refusal = [&](const UserEpilogue& epilogue) {
    return thrown_message([&] { return compile_epilogue(epilogue, tiling, *h100().architecture); });
  };
  EXPECT_THAT(refusal({.source = "float epilogue(float x, Place at) {\n  return x * at.colum;\n}"}),
              HasSubstr("epilogue(2): error: class \"ridgeline::matmul::Place\" has no member \"colum\""));
  EXPECT_THAT(refusal({.source = "float other(float x) { return x; }"}), HasSubstr("must define `float epilogue("));

  testing::TemporaryFolder folder;
  folder.write("half.cuh", "constexpr float kHalf = 0.5f;");
  const std::string file =
      folder.write("my \"own\".cuh",
                   "\xef\xbb\xbf#include \"half.cuh\"\r\n\r\nfloat epilogue(float x, Place) { return kHalf * y; }");
  EXPECT_THAT(refusal({.file = file}), HasSubstr("(3): error: identifier \"y\" is undefined"));
  EXPECT_THAT(refusal({.file = "/no/such.cuh"}), HasSubstr("/no/such.cuh"));
}

TEST(GemmEpilogue, ALongOneIsStillInlined) {
  const compile::Variant variant =
      compile_epilogue({.source = R"(
      float epilogue(float x, Place at) {
        return 30 * tanhf(x / 30) * at.data<float>()[at.column] + expf(-at.residual);
      })"},
                       choose_tiling(GemmClass{.m = 4096, .n = 4096, .k_blocks = 64}, h100()), *h100().architecture)
          .variant;
  EXPECT_THAT(flaws(compile::obtain(variant, *h100().architecture).report), ::testing::IsEmpty());
}

}  // namespace
}  // namespace ridgeline::ops::gemm
