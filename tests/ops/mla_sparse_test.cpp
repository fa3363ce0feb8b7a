// Sparse MLA without a GPU: its refusals, tilings and problems.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "ops/mla/cache_layouts.hpp"
#include "ops/mla/decode.hpp"
#include "ops/mla/decode_model.hpp"
#include "ops/mla/decode_plan.hpp"
#include "ops/mla/sparse.hpp"
#include "support/cards.hpp"
#include "support/sandbox.hpp"
#include "targets/mla/sparse_problem.hpp"

namespace ridgeline::ops::mla {
namespace {

using enum CacheLayout;
using ::testing::HasSubstr;
using testing::thrown_message;

using targets::FlagValues;
using targets::mla::sparse_problem_from_flags;
using targets::mla::SparseProblem;
using testing::h100;

template <class Op>
void check_call(typename Op::Call call, runtime::Scope scope = runtime::Scope::addresses) {
  runtime::Runtime<Op>::check(call, scope);
}

template <class T>
T* address(std::uintptr_t bits) {
  return reinterpret_cast<T*>(bits);
}

MlaSparse v4_call() {
  MlaSparse call;
  call.batch = 3;
  call.q_len = 2;
  call.heads = 8;
  call.rope = 0;
  call.q = {address<void>(256), 8192, 4096, 512};
  call.out = {address<void>(512), 8192, 4096, 512};
  call.selection.cache = {address<void>(1024), deepseek_v4, 10, 3, 2304, 584};
  call.selection.indices = {address<std::int32_t>(4), 10, 5};
  call.selection.topk = 5;
  call.extra = call.selection;
  call.softmax_scale = 1;
  return call;
}

TEST(MlaSparse, ARefusalNamesTheArgument) {
  using Call = MlaSparse;
  const std::initializer_list<std::pair<const char*, void (*)(Call&)>> changes = {
      {"nothing was thrown", [](Call&) {}},
      {"nothing was thrown", [](Call& c) { c.extra = {}; }},
      {"nothing was thrown", [](Call& c) { c.batch = 0, c.q = {}, c.selection.indices = {}; }},
      {"nothing was thrown", [](Call& c) { c.selection.cache.pages = 0, c.selection.cache.data = nullptr; }},
      {"mla_sparse: heads is 0", [](Call& c) { c.heads = 0; }},
      {"their product must be below 2^30", [](Call& c) { c.batch = c.q_len = 1 << 16; }},
      {"rope is 32; it must be 64 or 0", [](Call& c) { c.rope = 32; }},
      {"rope is 64; a deepseek_v4 cache is 512 wide. Use 0", [](Call& c) { c.rope = 64; }},
      {"dtype is fp16; a deepseek_v4 cache takes bf16", [](Call& c) { c.dtype = DataType::fp16; }},
      {"dtype must be bfloat16 or float16", [](Call& c) { c.dtype = DataType::e4m3; }},
      {"selection.cache.layout is fp8", [](Call& c) { c.selection.cache.layout = fp8; }},
      {"layout is v4.1-fp4 and the first one's v4", [](Call& c) { c.extra.cache.layout = deepseek_v41_fp4; }},
      {"extra.topk is -1", [](Call& c) { c.extra.topk = -1; }},
      {"selection.topk is 16777217; it must be from 0 to 2^24", [](Call& c) { c.selection.topk = kMaxTopk + 1; }},
      {"extra.cache.page_size is 0", [](Call& c) { c.extra.cache.page_size = 0; }},
      {"selection.cache has a stride of 1752", [](Call& c) { c.selection.cache.page_stride = 3 * 584; }},
      {"extra.indices is null", [](Call& c) { c.extra.indices = {}; }},
      {"selection.lengths starts 2 bytes past", [](Call& c) { c.selection.lengths.data = address<std::int32_t>(2); }},
      {"sink starts 1 bytes past", [](Call& c) { c.sink = address<float>(1); }},
      {"out has a stride of 0 along q_len", [](Call& c) { c.out.token_stride = 0; }},
      {"softmax_scale is inf", [](Call& c) { c.softmax_scale = INFINITY; }}};
  for (const auto& change : changes) {
    MlaSparse call = v4_call();
    change.second(call);
    EXPECT_THAT(thrown_message([&] { check_call<SparseOp>({call}); }), HasSubstr(change.first));
  }
}

TEST(MlaSparse, DenseDecodeSaysWhichCallReadsTheNewerLayouts) {
  MlaDecode call;
  call.heads = 1;
  call.rope = 0;
  call.cache = {.layout = deepseek_v41, .page_size = 64};
  EXPECT_THAT(thrown_message([&] { check_call<DecodeOp>({call}); }),
              HasSubstr("deepseek_v41, which only sparse attention reads"));
}

TEST(MlaSparse, EveryDefaultIsValidAndShippedAndItsScheduleFits) {
  constexpr std::array kLayouts{plain, deepseek_v32, deepseek_v4, deepseek_v41, deepseek_v41_fp4, deepseek_v32_no_rope};
  const std::vector<compile::Variant> shipped = default_decode_variants();
  std::mt19937 random(1);
  const auto up_to = [&](int bits) { return 1 + static_cast<int>(random() % (1U << (random() % (bits + 1)))); };
  for (int trial = 0; trial < 500; ++trial) {
    MlaSparse call = v4_call();
    const CacheLayout layout = kLayouts.at(random() % kLayouts.size());
    call.selection.cache.layout = call.extra.cache.layout = layout;
    call.rope = layout == deepseek_v32 || (layout == plain && trial % 2 == 0) ? 64 : 0;
    call.heads = up_to(9);
    call.batch = up_to(14);
    call.q_len = up_to(14);
    call.selection.topk = up_to(24) - 1;
    call.extra.topk = up_to(12) - 1;
    call.batch_invariant = random() % 4 == 0;
    check_call<SparseOp>({call}, runtime::Scope::shapes);
    const DecodeShape shape(call);
    const plan::Tiling tiling = default_decode_tiling(shape, h100());
    SCOPED_TRACE(decode_class(shape) + ": " + tiling.to_string());
    ASSERT_EQ(decode_refusal(shape, tiling, *h100().architecture), std::nullopt);
    const plan::Plan plan = plan_decode(shape, tiling, h100());
    for (const plan::Launch& launch : plan.launches)
      ASSERT_NE(std::ranges::find(shipped, launch.variant), shipped.end());
    const DecodeTiling typed = DecodeTiling::of(shape.kind, tiling);
    const DecodeLayout sized = DecodeLayout::of(shape, typed, h100().sm_count / typed.team);
    ASSERT_LE(sized.bytes, std::size_t{call.batch_invariant ? 264U : 18U} << 20U);
    ASSERT_LE(plan.workspace_bytes, typed.group > 1 ? std::size_t{84} << 20U : sized.bytes);
    ASSERT_LE(std::int64_t{sized.wave} * sized.schedule.max_work_tiles * sized.schedule.cost({shape.max_length, 1}),
              device::Schedule::kMaxCost);
  }
}

TEST(MlaSparse, BatchInvariantListsAreCutAlikeWhateverTopk) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 300; ++trial) {
    MlaSparse call = v4_call();
    call.extra = {};
    call.batch_invariant = true;
    call.heads = 1 + static_cast<int>(random() % 300);
    const int length = 8 * (1 + static_cast<int>(random() % 5000));
    const auto part_tokens = [&](int topk, int batch) {
      call.selection.topk = topk;
      call.batch = batch;
      const DecodeTiling tiling = choose_tiling(DecodeClass::of(call), h100());
      const device::Schedule schedule = DecodeLayout::of(call, tiling, h100().sm_count / tiling.team).schedule;
      return std::pair{tiling.named().to_string(), schedule.fixed_split_tokens({length, schedule.max_work_tiles})};
    };
    const auto alone = part_tokens(length, 1);
    ASSERT_EQ(part_tokens(length + static_cast<int>(random() % 50000), 999), alone);
  }
}

TEST(MlaSparse, FewHeadsAreNotPadded) {
  for (const auto& [heads, rows] : {std::pair{"8", 8}, {"16", 16}, {"32", 32}, {"64", 64}, {"128", 64}}) {
    const auto op = make_sparse_op(sparse_problem_from_flags({{"--heads", heads}, {"--batch", "256"}}));
    EXPECT_EQ(op->default_tiling(h100()).at("rows"), rows) << heads;
  }
}

TEST(MlaSparse, ItsTilingsHaveNoBoxes) {
  const plan::Tiling tiling = default_decode_tiling(v4_call(), h100());
  plan::Tiling boxed = tiling;
  boxed.set("tma", 1);
  EXPECT_THAT(decode_refusal(v4_call(), boxed, *h100().architecture).value_or(""),
              HasSubstr("no tiling value named tma"));
  EXPECT_THAT(decode_refusal(v4_call(), tiling, *arch::find_card("b200").architecture).value_or(""),
              HasSubstr("wgmma"));
}

TEST(MlaSparse, WorkCountsSelectedTokensOnce) {
  const arch::Work decode = work(sparse_problem_from_flags({}));
  EXPECT_EQ(decode.flops, 2.0 * 32 * 2048 * 16 * (576 + 512));
  EXPECT_EQ(decode.bytes, 32.0 * (2048 * (656 + 4) + 16 * (576 + 512) * 2));
  const SparseProblem prefill =
      sparse_problem_from_flags({{"--batch", "1"}, {"--q-len", "4096"}, {"--cache", "plain"}});
  EXPECT_EQ(work(prefill).bytes, 16384.0 * 1152 + 4096.0 * (2048 * 4 + 16 * (576 + 512) * 2));
}

TEST(MlaSparse, FlagsDescribeTheProblem) {
  EXPECT_EQ(describe(sparse_problem_from_flags({{"--model", "glm-5"}, {"--tp", "8"}})),
            "8 heads, batch 32, top 2,048 of 16,384 tokens, v3.2 cache");
  const SparseProblem v41 = sparse_problem_from_flags(
      {{"--cache", "v4.1"}, {"--topk", "128"}, {"--extra-cache", "v4.1-fp4"}, {"--extra-topk", "512"}, {"--sink", ""}});
  EXPECT_EQ(v41.rope, 0);
  EXPECT_EQ(sparse_problem_from_flags({{"--rope", "0"}}).selection.layout, CacheLayout::deepseek_v32_no_rope);
  EXPECT_THAT(describe(v41), ::testing::EndsWith("v4.1 cache, 512 more from a second v4.1-fp4 cache, sinks"));
  const std::initializer_list<std::pair<const char*, FlagValues>> refusals = {
      {"sparse attention needs 512", {{"--model", "minicpm3"}}},
      {"Give --extra-topk too", {{"--extra-cache", "v4"}}},
      {"only V4.1's can be mixed", {{"--extra-cache", "plain"}, {"--extra-topk", "1"}}},
      {"takes bf16", {{"--cache", "v4"}, {"--dtype", "fp16"}}},
      {"Lower --batch, --q-len or --topk", {{"--q-len", "1000000"}}},
      {"Lower --batch or --context", {{"--context", "100000000"}}}};
  for (const auto& refusal : refusals) {
    EXPECT_THAT(thrown_message([&] { return make_sparse_op(sparse_problem_from_flags(refusal.second)); }),
                HasSubstr(refusal.first));
  }
}

}  // namespace
}  // namespace ridgeline::ops::mla
