// Tilings of MLA decode: the defaults, the refusals, and what a plan claims.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "compile/compiler.hpp"
#include "ops/mla/decode.hpp"
#include "ops/mla/decode_model.hpp"
#include "ops/mla/decode_plan.hpp"
#include "ops/mla/decode_tiling.hpp"
#include "support/cards.hpp"

namespace ridgeline::ops::mla {
namespace {

using ::testing::HasSubstr;

using testing::h100;

MlaDecode call_of(int heads, int q_len, int batch) {
  MlaDecode call;
  call.heads = heads;
  call.q_len = q_len;
  call.batch = batch;
  call.cache.page_size = 64;
  call.table.width = 64;
  return call;
}

MlaDecode random_call(std::mt19937& random) {
  constexpr std::array kWidths{std::pair{512, 64}, std::pair{256, 64}, std::pair{256, 32}, std::pair{512, 0}};
  const auto up_to = [&](int bits) { return 1 + static_cast<int>(random() % (1U << (random() % (bits + 1)))); };
  MlaDecode call = call_of(up_to(7), up_to(12), up_to(17));
  call.kv_heads = random() % 4 == 0 ? up_to(3) : 1;
  call.heads *= call.kv_heads;
  std::tie(call.latent, call.rope) = kWidths.at(random() % kWidths.size());
  call.dtype = random() % 2 == 0 ? DataType::bf16 : DataType::fp16;
  call.cache.layout = random() % 4 == 0 ? CacheLayout::fp8 : CacheLayout::plain;
  call.cache.page_size = up_to(8) * (random() % 2 == 0 ? 8 : 1);
  call.table.width = up_to(24);
  call.batch_invariant = random() % 4 == 0;
  return call;
}

std::string refusal_of(const MlaDecode& call, const std::string& changes) {
  const plan::Tiling tiling = default_decode_tiling(call, h100()).overridden_by(plan::Tiling::parse(changes));
  return decode_refusal(call, tiling, *h100().architecture).value_or("accepted");
}

TEST(MlaTiling, EveryDefaultIsValidAndShipped) {
  const std::vector<compile::Variant> shipped = default_decode_variants();
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    const MlaDecode call = random_call(random);
    const arch::Card& card = arch::find_card(trial % 2 == 0 ? "h100" : "h20");
    const plan::Tiling tiling = default_decode_tiling(call, card);
    SCOPED_TRACE(decode_class(call) + ": " + tiling.to_string());
    ASSERT_EQ(decode_refusal(call, tiling, *card.architecture), std::nullopt);
    const plan::Plan plan = plan_decode(call, tiling, card);
    ASSERT_LE(plan.launches.front().shape.grid.count(), static_cast<std::uint64_t>(card.sm_count));
    for (const plan::Launch& launch : plan.launches)
      ASSERT_NE(std::ranges::find(shipped, launch.variant), shipped.end());
  }
}

TEST(MlaTiling, TheScheduleNeverOverflowsAndTheWorkspaceIgnoresTheContext) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 500; ++trial) {
    MlaDecode call = random_call(random);
    const DecodeTiling tiling = choose_tiling(DecodeClass::of(call), h100());
    const int team_count = h100().sm_count / tiling.team;
    const DecodeLayout layout = DecodeLayout::of(call, tiling, team_count);
    const device::Schedule& schedule = layout.schedule;
    SCOPED_TRACE(decode_class(call));
    ASSERT_GE(layout.wave, 1);
    ASSERT_LE(std::int64_t{layout.wave} * schedule.max_work_tiles * schedule.cost({max_length(call), 1}),
              device::Schedule::kMaxCost);
    ASSERT_LE(layout.bytes, std::size_t{call.batch_invariant ? 264U : 18U} << 20U);
    call.table.width = 1;
    ASSERT_EQ(DecodeLayout::of(call, tiling, team_count).bytes, layout.bytes);
  }
}

TEST(MlaTiling, TheCompiledKernelsMatchWhatTheirTilingsClaim) {
  const arch::Architecture& hopper = *h100().architecture;
  for (const CacheLayout layout : {CacheLayout::plain, CacheLayout::fp8, CacheLayout::deepseek_v32}) {
    const DecodeClass problem{.layout = layout, .latent = 512, .rope = 64, .fits_tma = layout == CacheLayout::plain};
    for (const device::Tiling& kernel : default_kernels(problem)) {
      const compile::Variant variant = DecodeTiling{kernel}.variant();
      SCOPED_TRACE(variant.kernel);
      const compile::Report report = compile::obtain(variant, hopper).report;
      // Static shared memory would move the tiles off their 1 KiB boundaries.
      EXPECT_EQ(report.static_shared_bytes, 0U);
      EXPECT_LE(report.registers * kernel.threads(), hopper.registers_per_sm);
      // Two blocks on one SM would leave another SM idle.
      EXPECT_GT(2 * static_cast<std::size_t>(kernel.shared_bytes()), hopper.shared_bytes_per_sm);
      if (!kernel.trades_registers()) continue;
      // With fewer, a warpgroup would wait for its share of the registers for ever.
      EXPECT_EQ(report.registers, kernel.launch_registers());
      if (kernel.rows < device::kMmaRows) continue;
      EXPECT_LE(kernel.loader_registers() + kernel.qk_registers() + 2 * kernel.pv_registers(), 4 * report.registers);
    }
  }
}

TEST(MlaTiling, FewRowsAreNotPaddedAndManyShareTheirTiles) {
  const auto chosen = [](int heads, int q_len, int batch) {
    return choose_tiling(DecodeClass::of(call_of(heads, q_len, batch)), h100());
  };
  for (const int heads : {1, 8, 12, 16}) EXPECT_EQ(chosen(heads, 1, 32).kernel.rows, 16);
  for (const int heads : {20, 24, 32}) EXPECT_EQ(chosen(heads, 1, 32).kernel.rows * chosen(heads, 1, 32).team, 32);
  EXPECT_TRUE(chosen(64, 1, 128).kernel.wide());
  for (const int heads : {96, 128}) EXPECT_EQ(chosen(heads, 1, 32).kernel.cluster, 2);
  EXPECT_EQ(chosen(128, 2, 128).team, 4);
}

TEST(MlaTiling, ABatchInvariantTilingIgnoresTheBatch) {
  MlaDecode alone = call_of(32, 1, 1);
  MlaDecode among_many = call_of(32, 8, 3000);
  alone.batch_invariant = among_many.batch_invariant = true;
  EXPECT_EQ(decode_class(alone), decode_class(among_many));
  EXPECT_EQ(default_decode_tiling(alone, h100()), default_decode_tiling(among_many, h100()));
}

TEST(MlaTiling, JoinedTeamsKeepTheSplitsOfABatchInvariantCall) {
  std::mt19937 random(3);
  int joined = 0;
  for (int trial = 0; trial < 500; ++trial) {
    MlaDecode call = random_call(random);
    call.batch_invariant = true;
    call.q_starts = nullptr;
    call.q_len = static_cast<int>(1 + random() % 20);
    const int sm_count = std::array{132, 114, 78, 8, 151}.at(trial % 5);
    const DecodeTiling alone = choose_tiling(DecodeClass::of(call), h100());
    const DecodeTiling together = alone.for_common_q_len(DecodeClass::of(call), sm_count);
    joined += together.joined > 1 ? 1 : 0;
    const auto split_tokens = [&, length = static_cast<int>(random() % 200'000)](const DecodeTiling& tiling) {
      const int team_count = std::clamp(sm_count / tiling.team, 1, device::kMaxSplits);
      const device::Schedule schedule = DecodeLayout::of(call, tiling, team_count).schedule;
      return schedule.fixed_split_tokens({length, schedule.max_work_tiles});
    };
    ASSERT_EQ(split_tokens(together), split_tokens(alone)) << decode_class(call);
  }
  EXPECT_GT(joined, 20);
}

TEST(MlaTiling, RefusalsNameTheValueAndTheWayOut) {
  const MlaDecode narrow = call_of(16, 1, 32);
  EXPECT_EQ(refusal_of(narrow, "stages=6"),
            "6 stages of 64 tokens need 471 KiB of shared memory; sm_90 allows 227 KiB a block. Use 2 stages.");
  EXPECT_EQ(refusal_of(narrow, "rows=24"), "rows=24 has no kernel. Use 8, 16, 32 or 64.");
  EXPECT_EQ(refusal_of(narrow, "team=0"), "team=0 is out of range. Use 1 to 32.");
  EXPECT_THAT(refusal_of(narrow, "tokens=32"), HasSubstr("Use tokens=64,q_atoms=0."));
  EXPECT_THAT(refusal_of(narrow, "cluster=2,team=2"), HasSubstr("Use cluster=1."));

  MlaDecode wide = call_of(128, 1, 128);
  EXPECT_THAT(refusal_of(wide, "q_atoms=8"), HasSubstr("Use fewer q_atoms."));
  EXPECT_THAT(refusal_of(wide, "team=3"), HasSubstr("Use an even team."));
  EXPECT_THAT(refusal_of(wide, "stages=2"), HasSubstr("Use 3 stages."));
  wide.cache.page_size = 4;
  EXPECT_THAT(refusal_of(wide, "tma=1"), HasSubstr("Use tma=0."));
}

TEST(MlaTiling, AnFp8CacheTakesTheTilingsThatWereStoredForIt) {
  MlaDecode call = call_of(64, 1, 128);
  call.cache.layout = CacheLayout::fp8;
  for (const char* stored : {"rows=64,tokens=48,stages=3,q_atoms=4", "rows=32,tokens=64,stages=2,q_atoms=0,paced=1"}) {
    EXPECT_EQ(refusal_of(call, stored), "accepted");
  }
}

TEST(MlaTiling, SlowTensorCoresAreGivenLessPadding) {
  const DecodeClass problem = DecodeClass::of(call_of(80, 1, 128));
  const auto padded_rows = [&](const char* card) {
    const DecodeTiling tiling = choose_tiling(problem, arch::find_card(card));
    return sm90::ceil_div(80, tiling.kernel.rows) * tiling.kernel.rows;
  };
  EXPECT_EQ(padded_rows("h200"), 128);
  EXPECT_LT(padded_rows("h20-3e"), 128);
}

TEST(MlaTiling, OnlyAnArchitectureWithWgmmaIsAccepted) {
  const MlaDecode call = call_of(16, 1, 32);
  for (const arch::Card& card : arch::cards()) {
    const auto refusal = decode_refusal(call, default_decode_tiling(call, card), *card.architecture);
    EXPECT_EQ(refusal.has_value(), card.architecture->sm != 90) << card.name;
  }
}

}  // namespace
}  // namespace ridgeline::ops::mla
