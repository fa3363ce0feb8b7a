// The C++ calls of prefill and the indexer, and their tilings. The Python tests have the defaults' hard inputs.
#include <gmock/gmock.h>

#include <bit>
#include <vector>

#include "measure/check.hpp"
#include "ridgeline/indexer.hpp"
#include "ridgeline/mla_prefill.hpp"
#include "support/conformance.hpp"
#include "support/gpu.hpp"

namespace ridgeline::testing {
namespace {

using ::testing::ElementsAre;

std::uint16_t bf16_of(float value) { return std::bit_cast<std::uint32_t>(value) >> 16U; }

class PrefillSmall : public GpuTest {
 protected:
  /// Rows of `width` equal values.
  [[nodiscard]] gpu::DeviceBuffer rows(int width, std::initializer_list<float> values) const {
    std::vector<std::uint16_t> all;
    for (const float value : values) all.insert(all.end(), width, bf16_of(value));
    return gpu::DeviceBuffer::from(all, stream());
  }

  static void expect_right(const plan::Op& target, const std::vector<plan::Tiling>& tilings) {
    const measure::Checker checker(target);
    for (const plan::Tiling& tiling : tilings) {
      EXPECT_EQ(checker.check(plan::prepare(target.plan(tiling, card()))).failure, "")
          << target.describe() << ", " << tiling.to_string();
    }
  }
};

TEST_F(PrefillSmall, EqualRequestsNeedNoStarts) {
  // All scores are 0, so a token gets the mean of the values that it sees.
  const gpu::DeviceBuffer zeros = rows(192, {0, 0, 0, 0});
  const gpu::DeviceBuffer v = rows(128, {1, 3, 10, 20});
  const gpu::DeviceBuffer out(v.bytes());
  const MlaPrefill call{.batch = 2,
                        .tokens = 4,
                        .k_tokens = 4,
                        .heads = 1,
                        .kv_heads = 1,
                        .q = {zeros.data(), 192},
                        .k = {zeros.data(), 192},
                        .v = {v.data(), 128},
                        .out = {out.data(), 128},
                        .softmax_scale = 0.1F};
  const gpu::DeviceBuffer workspace(mla_prefill_workspace_bytes(call));
  mla_prefill(call, {workspace.data(), workspace.bytes()}, stream());
  EXPECT_EQ(out.download<std::uint16_t>(stream()), rows(128, {1, 2, 10, 15}).download<std::uint16_t>(stream()));
  EXPECT_THROW(mla_prefill(call, {}, stream()), InputError);
}

TEST_F(PrefillSmall, TheCallsOfTheIndexer) {
  constexpr int kHeads = 32;
  constexpr std::uint8_t kOne = 0x38;  // in e4m3
  const gpu::DeviceBuffer keys = rows(128, {3, -9, 1, 2});
  const gpu::DeviceBuffer slots = gpu::DeviceBuffer::from(std::vector{4, 5, 6, 7}, stream());
  const gpu::DeviceBuffer pool(std::size_t{2} * 4 * 132);
  const IndexCache cache{pool.data(), 2, 4, std::int64_t{4} * 132};
  index_append({.tokens = 4, .keys = keys.data(), .keys_stride = 128, .slots = slots.data(), .cache = cache}, stream());

  const gpu::DeviceBuffer q = gpu::DeviceBuffer::from(std::vector(std::size_t{kHeads} * 128, kOne), stream());
  const gpu::DeviceBuffer weights = gpu::DeviceBuffer::from(std::vector(kHeads, 1.0F), stream());
  const gpu::DeviceBuffer table = gpu::DeviceBuffer::from(std::vector{1}, stream());
  const gpu::DeviceBuffer out(2 * sizeof(std::int32_t));
  const IndexTopK call{.batch = 1,
                       .tokens = 1,
                       .heads = kHeads,
                       .topk = 2,
                       .q = q.data(),
                       .q_head_stride = 128,
                       .weights = weights.as<float>(),
                       .cache = cache,
                       .block_table = table.as<std::int32_t>(),
                       .table_pages = 1,
                       .lengths = slots.as<std::int32_t>(),
                       .out = out.as<std::int32_t>()};
  const gpu::DeviceBuffer workspace(index_topk_workspace_bytes(call));
  index_topk(call, {workspace.data(), workspace.bytes()}, stream());
  EXPECT_THAT(out.download<std::int32_t>(stream()), ElementsAre(4, 7));

  select_topk({.rows = 1, .width = kHeads, .topk = 2, .scores = weights.as<float>(), .out = out.as<std::int32_t>()},
              stream());
  EXPECT_THAT(out.download<std::int32_t>(stream()), ElementsAre(0, 1));
}

TEST_F(PrefillSmall, SelectionWithLittleKeptAndOddClusters) {
  const auto target = make_target("select-topk", {{"--rows", "1"}, {"--width", "20002"}, {"--topk", "4096"}});
  expect_right(*target, {plan::Tiling::parse("select_threads=256,select_blocks=1,kept_kb=3"),
                         plan::Tiling::parse("select_threads=256,select_blocks=8,kept_kb=9"),
                         plan::Tiling::parse("select_threads=1024,select_blocks=3,kept_kb=0")});
}

class PrefillTilings : public PrefillSmall {};

TEST_F(PrefillTilings, SampledOnLargerProblems) {
  const std::vector<std::pair<std::string_view, targets::FlagValues>> problems{
      {"mla-prefill", {{"--heads", "5"}, {"--q-len", "900,17,1300"}, {"--past", "2000"}}},
      {"mla-prefill",
       {{"--heads", "3"}, {"--q-len", "700"}, {"--past", "17000"}, {"--topk", "999"}, {"--widths", "256/256"}}},
      {"index-topk", {{"--q-len", "3"}, {"--batch", "9"}, {"--context", "30000"}, {"--lengths", "ragged"}}},
      {"index-topk", {{"--heads", "32"}, {"--q-len", "2100,1,70"}, {"--context", "5000"}, {"--page-size", "16"}}}};
  for (const auto& [name, flags] : problems) {
    const auto target = make_target(name, flags);
    expect_right(*target, plan::sample_valid_tilings(*target, *card().architecture, 3));
  }
}

}  // namespace
}  // namespace ridgeline::testing
