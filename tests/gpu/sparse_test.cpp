// Sparse MLA, and appending to its caches. The suites named Small are quick enough for the emulator and the sanitizer.
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "gpu/sparse_scenario.hpp"
#include "measure/check.hpp"
#include "ridgeline/mla_state.hpp"
#include "targets/mla/sparse_problem.hpp"

namespace ridgeline::testing {
namespace {

using enum CacheLayout;

struct Layout {
  const char* name;
  CacheLayout layout;
  int rope;
};
constexpr std::array kLayouts{Layout{"Bf16", plain, 64},
                              Layout{"Bf16NoRope", plain, 0},
                              Layout{"V32", deepseek_v32, 64},
                              Layout{"V4", deepseek_v4, 0},
                              Layout{"V41", deepseek_v41, 0},
                              Layout{"V41Fp4", deepseek_v41_fp4, 0},
                              Layout{"V32NoRope", deepseek_v32_no_rope, 0},
                              Layout{"V41PageScales", deepseek_v41_page_scales, 0},
                              Layout{"V41Fp4PageScales", deepseek_v41_fp4_page_scales, 0}};

struct Shape {
  int heads;
  const char* tiling;
};
/// One for each default kernel. The tests' batches are so small that the model would choose only the first.
constexpr std::array kShapes{Shape{12, "rows=16,team=1"}, Shape{20, "rows=32,team=1"}, Shape{40, nullptr}};

/// A case with one of the three kernels.
SparseCase with_shape(SparseCase shape, const Shape& kernel) {
  shape.heads = kernel.heads;
  const char* const wide = shape.selection.layout == plain ? "rows=64,tokens=48,stages=3,q_atoms=6,team=1,paced=0"
                                                           : "rows=64,tokens=48,stages=3,q_atoms=5,team=1,paced=0";
  shape.tiling = kernel.tiling == nullptr ? wide : kernel.tiling;
  return shape;
}

class SparseLayouts : public SparseTest, public ::testing::WithParamInterface<Layout> {
 protected:
  [[nodiscard]] static CacheLayout layout() { return GetParam().layout; }

  void check_each_kernel(SparseCase shape) const {
    shape.selection.layout = layout();
    // V4.1's layouts go together.
    shape.extra.layout = encoding_of(layout()) == deepseek_v41       ? deepseek_v41_fp4
                         : encoding_of(layout()) == deepseek_v41_fp4 ? deepseek_v41
                                                                     : layout();
    shape.rope = GetParam().rope;
    for (const Shape& kernel : kShapes) check(with_shape(shape, kernel));
  }
};

class SparseLayoutsSmall : public SparseLayouts {};

TEST_P(SparseLayoutsSmall, TwoListsOfAnyLengthWithSinks) {
  check_each_kernel({.batch = 2,
                     .q_len = 2,
                     .selection = {.topk = 101, .page_size = 7, .lengths = {101, 0, 13, -4}},
                     .extra = {.topk = 170, .page_size = 2, .slots = 40, .lengths = {9999, 0, 70, 1}},
                     .sink = true,
                     .strided = true});
}

TEST_P(SparseLayoutsSmall, NoTokenOfASplitListIsLost) {
  check_each_kernel({.batch = 1, .selection = {.topk = 420, .bad_percent = 0}, .q_size = 0});
}

TEST_P(SparseLayoutsSmall, ValuesAndQueriesHaveTheRangeOfBf16) {
  const bool fp4 = encoding_of(layout()) == deepseek_v41_fp4;
  for (const int exponent : {-60, 60}) {
    check_each_kernel({.batch = 1,
                       .selection = {.topk = 20, .slots = 16},
                       .q_size = std::ldexp(1, -exponent),
                       .cache_exponent = exponent,
                       .softmax_scale = std::ldexp(0.04F, fp4 ? exponent : 0)});
  }
}

TEST_P(SparseLayouts, TheListsThatModelsUse) {
  for (const int heads : {1, 8, 16, 24, 32, 64, 96, 128, 200}) {
    for (const int batch : {1, 5, 40}) {
      check({.heads = heads,
             .batch = batch,
             .selection = {.layout = layout(), .topk = 2048, .page_size = 64, .slots = 130, .bad_percent = batch % 2},
             .rope = GetParam().rope,
             .sink = heads % 16 == 0});
    }
  }
}

TEST_P(SparseLayouts, EveryLengthAroundATile) {
  std::vector<std::int32_t> lengths(140);
  std::iota(lengths.begin(), lengths.end(), 0);
  for (const double q_size : {0.0, 4.0}) {
    check_each_kernel({.batch = 140,
                       .selection = {.topk = 139, .bad_percent = 0, .lengths = lengths},
                       .extra = {.topk = 70, .lengths = {0, 1, 70}},
                       .q_size = q_size,
                       .max_logits = q_size > 0});
  }
}

TEST_P(SparseLayouts, SeededRandomCases) {
  std::mt19937 random(7);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (unsigned seed = 0; seed < 30; ++seed) {
    const auto list = [&](int topk) {
      ListCase shape{
          .layout = layout(), .topk = topk, .page_size = up_to(70), .bad_percent = up_to(3) == 1 ? up_to(100) : 0};
      for (int count = up_to(4) - 1; count > 0; --count) shape.lengths.push_back(up_to(topk + 10) - 5);
      return shape;
    };
    check({.heads = up_to(seed % 2 == 0 ? 32 : 130),
           .batch = up_to(12),
           .q_len = up_to(3),
           .selection = list(up_to(1500)),
           .extra = list(seed % 3 == 0 ? up_to(600) : 0),
           .rope = GetParam().rope,
           .q_size = static_cast<double>(seed % 4),
           .sink = up_to(2) == 1,
           .max_logits = up_to(3) == 1,
           .strided = up_to(2) == 1,
           .batch_invariant = up_to(4) == 1,
           .seed = seed});
  }
}

/// How far `size` is from the nearest e2m1 or e4m3 number times `scale`.
double least_error(double size, double scale, bool fp4) {
  double least = size;
  for (unsigned bits = 0; bits < (fp4 ? 8 : 0x7F); ++bits) {
    least = std::min(least, std::abs(size - scale * (fp4 ? decode_float(bits, 2, 1) : decode_float(bits, 4, 3))));
  }
  return least;
}

/// Each value is as near as its scale allows, and each scale takes its group to the top of the range.
void expect_nearest(const HostPool& pool, int slot, const Values& wanted, CacheLayout layout) {
  using ::testing::AllOf, ::testing::Gt, ::testing::Le;
  const bool fp4 = layout == deepseek_v41_fp4;
  const int group = fp4 ? 16 : layout == deepseek_v41 ? 32 : layout == deepseek_v4 ? 64 : 128;
  const Values stored = pool.values(slot);
  for (int column = 0; column < std::ssize(wanted); ++column) {
    const double scale = pool.scale(slot, column);
    ASSERT_EQ(std::abs(stored[column] - wanted[column]),
              scale == 0 ? 0 : least_error(std::abs(wanted[column]), scale, fp4))
        << "slot " << slot << ", column " << column;
    if (scale == 0 || column % group != 0) continue;
    const auto [least, most] = std::ranges::minmax(std::span(wanted).subspan(column, group));
    if (most == least) continue;
    ASSERT_THAT(std::max(most, -least) / scale, fp4 ? AllOf(Gt(5.3), Le(6.7)) : AllOf(Gt(224.0), Le(448.0)));
  }
}

TEST_P(SparseLayoutsSmall, AppendStoresTheNearestValuesAndNothingElse) {
  const int width = 512 + GetParam().rope;
  const std::vector<std::int32_t> slots{7, -1, 0, 15, 14, 4};  // of 15
  std::mt19937 random(3);
  std::vector<std::uint16_t> tokens;
  for (const double size : {1.0, 1.0, 64.0, 1.0, 0.0, encoding_of(layout()) == deepseek_v41_fp4 ? 0x1p-4 : 0x1p-70}) {
    for (int column = 0; column < width; ++column)
      tokens.push_back(random_16_bit(random, DataType::bf16, size * (1 + column / 16 % 5)));
  }
  const PoolShape shape{.layout = layout(), .width = width, .pages = 3, .page_size = 5, .page_padding = 32};
  HostPool pool(shape);
  const auto cache = gpu::DeviceBuffer::from(pool.bytes(), stream());
  const auto kv = gpu::DeviceBuffer::from(tokens, stream());
  const auto where = gpu::DeviceBuffer::from(slots, stream());
  mla_append({.tokens = 6,
              .width = width,
              .kv = {kv.data(), width, 0},
              .kv_rope = {},
              .slots = where.data(),
              .cache = pool.described_at(cache.data())},
             stream());
  pool.bytes() = cache.download<std::uint8_t>(stream());

  for (const std::size_t token : {0, 2, 4, 5}) {
    Values wanted(width);
    for (int column = 0; column < width; ++column)
      wanted[column] = decode_16_bit(tokens[token * width + column], DataType::bf16);
    expect_nearest(pool, slots[token], wanted, encoding_of(layout()));
  }
  const HostPool untouched(shape);
  for (const int slot : {1, 2, 3, 5, 6, 8, 9, 10, 11, 12, 13}) {
    EXPECT_EQ(std::memcmp(pool.values(slot).data(), untouched.values(slot).data(), width * sizeof(double)), 0) << slot;
  }
}

std::string layout_name(const ::testing::TestParamInfo<Layout>& info) { return info.param.name; }
INSTANTIATE_TEST_SUITE_P(All, SparseLayoutsSmall, ::testing::ValuesIn(kLayouts), layout_name);
INSTANTIATE_TEST_SUITE_P(All, SparseLayouts, ::testing::ValuesIn(kLayouts), layout_name);

class SparseSmall : public SparseTest {};

TEST_F(SparseSmall, MaxLogitsAreExactInWholeAndSplitRows) {
  for (const Shape& kernel : kShapes) {
    check(with_shape({.batch = 3,
                      .selection = {.topk = 400, .lengths = {400, 0, 30}},
                      .q_size = 4,
                      .max_logits = true,
                      .softmax_scale = 0.1F},
                     kernel));
  }
}

TEST_F(SparseSmall, MaxLogitsLeaveOutTheScalesOfV32) {
  for (const Shape& kernel : kShapes) {
    check(with_shape({.selection = {.layout = deepseek_v32, .topk = 300, .lengths = {300, 0}}, .max_logits = true},
                     kernel));
  }
}

TEST_F(SparseSmall, MaxLogitsFollowScoresThatLeaveThePeaksAlone) {
  for (const float scale : {0.02F, -0.02F}) {
    check(with_shape({.batch = 1,
                      .selection = {.topk = 190, .slots = 300, .bad_percent = 0},
                      .max_logits = true,
                      .softmax_scale = scale},
                     kShapes.back()));
  }
}

TEST_F(SparseSmall, TilesOfOnlyBadIndicesChangeNothing) {
  for (const Shape& kernel : kShapes) {
    SparseScenario scenario(
        with_shape({.batch = 3, .selection = {.layout = deepseek_v32, .topk = 200}, .sink = true}, kernel), stream());
    std::vector<std::int32_t> late(199, -1);
    late.push_back(5);
    scenario.select(0, {});
    scenario.select(1, late);
    scenario.select(2, {4, 4, 0});
    scenario.launch();
    EXPECT_TRUE(scenario.right());
  }
}

TEST_F(SparseSmall, EmptyListsAndPoolsGiveEmptyRows) {
  check({.selection = {.topk = 0}, .sink = true});
  check({.selection = {.layout = deepseek_v4, .topk = 9, .slots = 0}});
  check({.selection = {.topk = 0}, .extra = {.topk = 9}});
}

TEST_F(SparseSmall, TeamsAndPassesShareOutTheHeads) {
  check({.heads = 70,
         .batch = 1,
         .selection = {.layout = deepseek_v4, .topk = 140},
         .sink = true,
         .tiling = "rows=16,tokens=64,stages=2,q_atoms=0,team=2"});
}

/// Checks a case with groups of query tokens, and says whether their lists were united. That changes the order of the
/// sums, and so some bits.
bool is_united(SparseCase shape, int group, Stream stream) {
  const SparseScenario apart(shape, stream);
  apart.launch();
  shape.tiling = "group=" + std::to_string(group);
  const SparseScenario grouped(shape, stream);
  grouped.launch();
  EXPECT_TRUE(grouped.right());
  const std::vector<std::uint16_t> first = grouped.out();
  grouped.launch();
  EXPECT_EQ(grouped.out(), first);
  return first != apart.out();
}

TEST_F(SparseSmall, ListsThatShareMostSlotsAreUnited) {
  EXPECT_TRUE(is_united({.heads = 16,
                         .q_len = 7,
                         .selection = {.topk = 70, .lengths = {70, 0, 66, 70, 70}, .repeats = false},
                         .sink = true,
                         .max_logits = true,
                         .strided = true,
                         .softmax_scale = -0.04F},
                        4, stream()));
  EXPECT_TRUE(is_united({.heads = 5, .batch = 1, .q_len = 15, .selection = {.topk = 60, .repeats = false}, .rope = 0},
                        8, stream()));
}

TEST_F(SparseSmall, OtherListsStayApart) {
  const ListCase shared{.topk = 70, .repeats = false};
  EXPECT_FALSE(is_united({.batch = 1, .q_len = 5, .selection = {.topk = 70}}, 4, stream()));
  EXPECT_FALSE(
      is_united({.batch = 1, .q_len = 4, .selection = {.topk = 20, .slots = 500, .repeats = false}}, 4, stream()));
  EXPECT_FALSE(is_united({.batch = 1, .q_len = 4, .selection = shared, .extra = {.topk = 3}}, 4, stream()));
}

TEST_F(SparseSmall, ARepeatedSlotCountsEachTimeInAUnitedList) {
  SparseScenario scenario({.heads = 8,
                           .batch = 1,
                           .q_len = 12,
                           .selection = {.topk = 70, .repeats = false},
                           .q_size = 0,
                           .tiling = "group=4"},
                          stream());
  scenario.select(1, {4, 4, 0, 4});
  scenario.select(6, {});
  scenario.launch();
  EXPECT_TRUE(scenario.right());
}

TEST_F(SparseSmall, ANanInAUnitedListSpoilsOnlyTheQueryTokenThatSelectsIt) {
  constexpr int kHeads = 8;
  constexpr int kHole = 2;
  SparseScenario scenario(
      {.heads = kHeads, .batch = 1, .q_len = 4, .selection = {.topk = 70, .repeats = false}, .tiling = "group=4"},
      stream());
  scenario.select(1, {0, kHole, 5});
  scenario.launch();
  const std::vector<std::uint16_t> out = scenario.out();
  for (std::size_t index = 0; index < out.size(); ++index) {
    ASSERT_EQ((out[index] & 0x7fff) > 0x7f80, index / 512 / kHeads == 1) << index;
  }
}

TEST_F(SparseTest, UnitedListsOfAnyGroupAndLength) {
  std::mt19937 random(11);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (unsigned seed = 0; seed < 14; ++seed) {
    const int group = 2 + static_cast<int>(seed % 7);
    const int topk = seed < 7 ? 2048 : 30 + up_to(700);
    EXPECT_TRUE(is_united({.heads = up_to(64 / group),
                           .batch = up_to(2),
                           .q_len = 6 * group + static_cast<int>(seed % 2),
                           .selection = {.topk = topk, .slots = topk * 6 / 5 + 2, .bad_percent = 1, .repeats = false},
                           .dtype = seed % 5 == 4 ? DataType::fp16 : DataType::bf16,
                           .q_size = static_cast<double>(1 + seed % 3),
                           .sink = seed % 2 == 0,
                           .max_logits = seed % 3 == 0,
                           .seed = seed},
                          group, stream()))
        << seed;
  }
}

TEST_F(SparseTest, ALongCallDoesWithoutTheRoomForUnitedLists) {
  SparseScenario scenario({.heads = 2, .batch = 1, .q_len = 2100, .selection = {.topk = 2048, .lengths = {60}}},
                          stream());
  const gpu::DeviceBuffer workspace(std::size_t{18} << 20U);
  ASSERT_GT(mla_sparse_workspace_bytes(scenario.call()), workspace.bytes());
  mla_sparse(scenario.call(), {workspace.data(), workspace.bytes()}, stream());
  EXPECT_TRUE(scenario.right());
}

TEST_F(SparseTest, UnitedListsInSeveralLaunches) {
  check({.heads = 1,
         .batch = 3,
         .q_len = 2803,
         .selection = {.topk = 2048, .lengths = {60, 70, 3}, .repeats = false},
         .tiling = "group=8"});
}

TEST_F(SparseSmall, AGraphFollowsNewIndicesAndRepeatsItsBits) {
  SparseScenario scenario({.selection = {.layout = deepseek_v32, .topk = 150}}, stream());
  const gpu::Graph graph = gpu::Graph::capture(stream(), [&] { scenario.launch(); });
  graph.replay(stream());
  const std::vector<std::uint16_t> first = scenario.out();
  graph.replay(stream());
  EXPECT_EQ(scenario.out(), first);
  scenario.select(1, {8, 1});
  graph.replay(stream());
  EXPECT_NE(scenario.out(), first);
  EXPECT_TRUE(scenario.right());
}

TEST_F(SparseSmall, ThePublicCallIsInvariantToTheBatchAndToTopk) {
  SparseScenario scenario({.heads = 8,
                           .batch = 3,
                           .selection = {.layout = deepseek_v32, .topk = 900, .lengths = {500, 90, 900}},
                           .sink = true,
                           .batch_invariant = true},
                          stream());
  const auto first_request = [&] {
    const gpu::DeviceBuffer workspace(mla_sparse_workspace_bytes(scenario.call()));
    gpu::memset(scenario.call().out.data, 0xFF, 8 * 1024, stream());
    mla_sparse(scenario.call(), {workspace.data(), workspace.bytes()}, stream());
    return gpu::download<std::uint16_t>(scenario.call().out.data, 8 * 512, stream());
  };
  const std::vector<std::uint16_t> among_others = first_request();
  EXPECT_TRUE(scenario.right());
  scenario.call().batch = 1;
  scenario.call().selection.topk = 500;
  EXPECT_EQ(first_request(), among_others);
}

TEST_F(SparseSmall, TheJudgeSeesOneLostToken) {
  SparseScenario scenario({.batch = 1, .selection = {.topk = 150, .bad_percent = 0}, .q_size = 0}, stream());
  scenario.call().selection.topk = 149;
  scenario.launch();
  EXPECT_FALSE(scenario.right());
}

void check_tilings(const targets::FlagValues& flags) {
  const auto op = targets::mla::make_sparse_op(targets::mla::sparse_problem_from_flags(flags));
  const arch::Card& card = gpu::current_device().card;
  const measure::Checker checker(*op);
  for (const plan::Tiling& tiling : op->tilings()) {
    if (op->refusal(tiling, *card.architecture)) continue;
    EXPECT_EQ(checker.check(plan::prepare(op->plan(tiling, card))).failure, "")
        << op->describe() << ", " << tiling.to_string();
  }
}

TEST_F(SparseTest, EveryTilingThatTheTunerMayPick) {
  for (const char* cache : {"plain", "v3.2"}) {
    for (const char* heads : {"8", "32", "128"}) {
      check_tilings({{"--cache", cache}, {"--heads", heads}, {"--batch", "5"}, {"--context", "3000"}});
    }
  }
}

TEST_F(SparseTest, Fp16) {
  for (const Shape& kernel : kShapes) check(with_shape({.batch = 7, .dtype = DataType::fp16}, kernel));
}

TEST_F(SparseTest, SeventyThousandQueryTokensInSeveralLaunches) {
  for (const bool batch_invariant : {false, true}) {
    check({.heads = 1,
           .batch = 7,
           .q_len = 10000,
           .selection = {.topk = 5, .lengths = {5, 0, 2}},
           .batch_invariant = batch_invariant});
  }
}

TEST_F(SparseTest, APoolPast4GiB) {
  constexpr std::int64_t kPageStride = std::int64_t{1} << 30U;
  SparseScenario scenario({.selection = {.layout = deepseek_v4, .topk = 150}}, stream());
  PagedCache& cache = scenario.call().selection.cache;
  const gpu::DeviceBuffer pool(cache.pages * kPageStride);
  for (std::int64_t page = 0; page < cache.pages; ++page) {
    gpu::copy(pool.as<char>() + page * kPageStride, static_cast<const char*>(cache.data) + page * cache.page_stride,
              cache.page_stride, stream());
  }
  cache.data = pool.data();
  cache.page_stride = kPageStride;
  scenario.launch();
  EXPECT_TRUE(scenario.right());
}

}  // namespace
}  // namespace ridgeline::testing
