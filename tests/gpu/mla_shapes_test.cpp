// Every supported shape, type and option gives the reference's result.
#include <numeric>
#include <random>
#include <span>

#include "gpu/mla_scenario.hpp"
#include "targets/mla/problem.hpp"

namespace ridgeline::testing {
namespace {

using targets::mla::Spread;
using targets::mla::spread_lengths;

constexpr std::array kHeads = {1, 8, 12, 16, 20, 32, 40, 64, 96, 128};
constexpr std::array kPageSizes = {1, 3, 4, 8, 16, 24, 64, 128, 256};
/// One for each shape of kernel.
constexpr std::array kRows = {16, 32, 64, 128, 192};

/// Quick under compute-sanitizer, which sees the true bounds of buffers that have no guard bands.
class MlaSmall : public MlaTest {
 protected:
  void check_once(const MlaCase& shape) const { check(shape, {InputKind::random}, 0); }
};

TEST_F(MlaSmall, Rows16) { check_once({.heads = 16, .lengths = {200, 0, 65, 1}}); }
TEST_F(MlaSmall, Rows24) { check_once({.heads = 12, .q_len = 2, .lengths = {200, 0, 65, 1}}); }
TEST_F(MlaSmall, Rows64) { check_once({.heads = 64, .lengths = {200, 0, 65, 1}}); }
TEST_F(MlaSmall, Rows128) { check_once({.heads = 64, .q_len = 2, .lengths = {200, 0, 65, 1}}); }
TEST_F(MlaSmall, Rows16PagesOf1) { check_once({.heads = 8, .lengths = {150, 3}, .page_size = 1}); }
TEST_F(MlaSmall, Rows128PagesOf1) { check_once({.heads = 128, .lengths = {150, 3, 0, 60}, .page_size = 1}); }
TEST_F(MlaSmall, Fp8) { check_once({.types = kFp8, .lengths = {200, 7}}); }
TEST_F(MlaSmall, V32) { check_once({.types = kV32, .heads = 64, .lengths = {200, 7, 0, 60}}); }
TEST_F(MlaSmall, SplitRequests) { check_once({.lengths = {3000, 700}}); }
TEST_F(MlaSmall, FirstTilesOfEachNumberOfBoxes) {
  for (const int heads : {16, 128}) check_once({.heads = heads, .lengths = {3, 16, 17, 32, 37, 48, 49, 64}});
}
TEST_F(MlaSmall, VariedQueries) {
  check_once({.types = kFp16, .widths = {256, 32}, .q_len = 3, .q_lens = {3, 0, 1}, .lengths = {700, 9, 70}});
}

std::string types_name(const ::testing::TestParamInfo<int>& info) {
  constexpr std::array kNames = {"Bf16", "Fp16", "Fp8", "Fp8Fp16", "E4m3", "V32"};
  return kNames.at(info.param);
}

class MlaShapes : public MlaTest, public ::testing::WithParamInterface<int> {
 protected:
  [[nodiscard]] static Types types() { return kAllTypes.at(GetParam()); }
  [[nodiscard]] static bool v32() { return types().layout == CacheLayout::deepseek_v32; }
  [[nodiscard]] static std::span<const Widths> all_widths() {
    return std::span(kAllWidths).first(v32() ? 1 : kAllWidths.size());
  }

  /// Checks a case in this test's types, once for each shape of kernel.
  void check_all_rows(MlaCase shape, Kinds kinds = {InputKind::random, InputKind::telescope}) const {
    shape.types = types();
    shape.kv_heads = v32() ? 1 : shape.kv_heads;
    for (const int rows : kRows) {
      shape.heads = rows / shape.q_len * shape.kv_heads;
      check(shape, kinds);
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, MlaShapes, ::testing::Range(0, static_cast<int>(kAllTypes.size())), types_name);

TEST_P(MlaShapes, HeadsAndWidths) {
  for (const Widths widths : all_widths()) {
    for (const int heads : kHeads) {
      check({.types = types(), .widths = widths, .heads = heads, .lengths = {1000, 0, 1, 129}});
    }
  }
}

TEST_P(MlaShapes, PageSizes) {
  for (const int page_size : kPageSizes) {
    check_all_rows({.lengths = {1111, 256, 5}, .page_size = page_size});
  }
  for (const Widths widths : all_widths()) {
    check_all_rows({.widths = widths, .lengths = {500, 31}, .page_size = 1}, {InputKind::random});
  }
}

// Each worker then has many pieces, some of them empty, and the default tilings have no team below 65 rows.
TEST_P(MlaShapes, ManyShortRequests) {
  std::vector<std::int32_t> lengths = spread_lengths(400, 120, Spread::skewed);
  for (std::size_t request = 0; request < lengths.size(); request += 7) lengths[request] = 0;
  for (const int page_size : {16, 1}) {
    for (const int heads : {32, 64, 128}) {
      check({.types = types(), .heads = heads, .lengths = lengths, .page_size = page_size}, {InputKind::needles});
    }
  }
}

TEST_P(MlaShapes, KvHeads) {
  for (const int kv_heads : {2, 3, 8}) {
    check_all_rows({.kv_heads = kv_heads, .q_len = 2, .lengths = {400, 70}, .page_size = kv_heads == 3 ? 4 : 64},
                   {InputKind::random});
  }
}

TEST_P(MlaShapes, QueryTokens) {
  for (const bool causal : {true, false}) {
    for (const int q_len : {2, 3, 5, 16}) {
      check_all_rows({.q_len = q_len, .lengths = {641, 65, 2}, .causal = causal},
                     {InputKind::needles, causal ? InputKind::telescope : InputKind::random});
    }
    check({.types = types(), .heads = 20, .q_len = 17, .lengths = {900, 10}, .causal = causal});
  }
}

TEST_P(MlaShapes, VariedQueryTokens) {
  for (const bool causal : {true, false}) {
    check_all_rows({.q_len = 4, .q_lens = {0, 4, 1, 0, 3, 0}, .lengths = {90, 700, 64, 0, 2, 300}, .causal = causal});
  }
  check({.types = types(), .heads = 12, .q_len = 40, .q_lens = {1, 37, 0, 11}, .lengths = {500, 300, 9, 11}});
  check({.types = types(), .q_len = 2, .q_lens = {0, 0}, .lengths = {100, 5}});
}

TEST_P(MlaShapes, StridesAndTwoTensors) {
  for (const Strides strides : {Strides::padded, Strides::permuted, Strides::reversed, Strides::broadcast}) {
    check_all_rows({.kv_heads = 2, .q_len = 2, .lengths = {300, 77}, .strides = strides}, {InputKind::random});
    check_all_rows(
        {.q_len = 2, .q_lens = {1, 2}, .lengths = {300, 77}, .page_size = 4, .strides = strides, .two_tensor_q = true},
        {InputKind::random});
  }
  for (const int page_size : {1, 64}) {
    check({.types = types(), .heads = 1, .lengths = {300}, .page_size = page_size, .strides = Strides::arbitrary});
  }
  for (const Widths widths : all_widths()) {
    check_all_rows({.widths = widths, .lengths = {300}, .two_tensor_q = true}, {InputKind::random});
  }
}

TEST_P(MlaShapes, OptionalTensorsLeftOut) {
  check_all_rows({.lengths = {2000, 0, 10}, .lse = false}, {InputKind::random});
}

TEST_P(MlaShapes, SoftmaxScales) {
  for (const float scale : {0.0F, -0.05F, 0.07F}) {
    check_all_rows({.q_len = 2, .lengths = {700, 37, 1}, .softmax_scale = scale}, {InputKind::random});
  }
}

TEST_P(MlaShapes, ContextShards) {
  for (const int rank : {0, 1, 3}) {
    check_all_rows({.q_len = 5, .lengths = {2050, 2, 257, 0, 6}, .rank = rank, .world_size = 4},
                   {InputKind::telescope});
  }
  check({.types = types(), .q_len = 7, .q_lens = {7, 2}, .lengths = {901, 4}, .rank = 2, .world_size = 3});
  check({.types = types(), .q_len = 2, .lengths = {901, 1}, .causal = false, .rank = 1, .world_size = 2});
}

TEST_P(MlaShapes, RisingScores) {
  check_all_rows({.lengths = {6000, 300}}, {InputKind::rising});
  check_all_rows({.lengths = spread_lengths(140, 500, Spread::ragged)}, {InputKind::rising});
}

TEST_P(MlaShapes, Context128k) {
  for (const int heads : {16, 128}) {
    check({.types = types(), .heads = heads, .lengths = {131072}});
  }
}

using MlaSweep = MlaTest;

/// Each block then walks through several requests, and starts and ends in the middle of others.
TEST_F(MlaSweep, ServingBatches) {
  for (const int heads : kRows) {
    check({.heads = heads, .lengths = spread_lengths(37, 1500, Spread::skewed)});
    check({.heads = heads, .lengths = spread_lengths(4800 / heads + 133, 200, Spread::ragged), .page_size = 16},
          {InputKind::random, InputKind::telescope});
  }
}

TEST_F(MlaSweep, EveryShortLength) {
  Integers lengths(200);
  std::iota(lengths.begin(), lengths.end(), 0);
  for (const int heads : {8, 32}) {
    check({.heads = heads, .q_len = 2, .lengths = lengths});
  }
}

MlaCase random_case(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto below = [&](std::size_t count) { return static_cast<int>(random() % count); };
  const auto pick = [&](const auto& values) { return values.at(below(values.size())); };
  MlaCase shape{.types = pick(kAllTypes), .page_size = pick(kPageSizes), .causal = below(4) > 0, .seed = seed};
  if (shape.types.layout != CacheLayout::deepseek_v32) {
    shape.widths = pick(kAllWidths);
    shape.kv_heads = pick(std::array{1, 1, 1, 2, 3});
  }
  shape.heads = shape.kv_heads * (below(2) == 0 ? pick(kHeads) : 1 + below(40));
  shape.q_len = pick(std::array{1, 1, 2, 3, 7});
  shape.batch_invariant = below(4) == 0;
  shape.world_size = pick(std::array{1, 1, 1, 2, 8});
  shape.rank = below(shape.world_size);
  shape.strides = static_cast<Strides>(below(static_cast<int>(Strides::arbitrary) + 1));
  shape.two_tensor_q = below(2) == 0;
  shape.lse = below(8) > 0;
  shape.spare_columns = pick(std::array{0, 1, 500});
  const bool varied = below(3) == 0;
  const int batch = 1 + below(1 + 600 / (shape.heads * shape.q_len));
  for (int request = 0; request < batch; ++request) {
    shape.lengths.push_back(below(pick(std::array{3, 70, 300, 1500, 16000 / batch})));
    if (varied) shape.q_lens.push_back(below(shape.q_len + 1));
  }
  return shape;
}

class MlaRandom : public MlaTest, public ::testing::WithParamInterface<int> {};

INSTANTIATE_TEST_SUITE_P(, MlaRandom, ::testing::Range(0, 4));

TEST_P(MlaRandom, Cases) {
  constexpr int kCases = 40;
  for (int index = 0; index < kCases; ++index) {
    check(random_case(GetParam() * kCases + index));
  }
}

}  // namespace
}  // namespace ridgeline::testing
