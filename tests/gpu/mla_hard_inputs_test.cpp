// Inputs at the limits, and inputs that are wrong. Every case also has NaN in unused slots, and wild unused pages.
#include <gmock/gmock.h>

#include <limits>

#include "gpu/mla_scenario.hpp"
#include "support/sandbox.hpp"

namespace ridgeline::testing {
namespace {

using ::testing::HasSubstr;
using MlaHardInputs = MlaTest;

constexpr std::int32_t kIntMax = std::numeric_limits<std::int32_t>::max();
constexpr std::int32_t kIntMin = std::numeric_limits<std::int32_t>::min();

/// The same requests for each shape of kernel, loader and cache.
std::vector<MlaCase> variations(MlaCase shape) {
  std::vector<MlaCase> shapes;
  for (const Types types : {kBf16, kFp8, kV32}) {
    for (const int rows : {16, 64, 128}) {
      for (const int page_size : {64, 1}) {
        shape.types = types;
        shape.heads = rows / shape.q_len;
        shape.page_size = page_size;
        shapes.push_back(shape);
      }
    }
  }
  return shapes;
}

std::string complaint(const Scenario& scenario, Stream stream) {
  return thrown_message([&] { mla_decode_check(scenario.call(), stream); });
}

TEST_F(MlaHardInputs, EmptyRequests) {
  for (const MlaCase& shape : variations({.lengths = {0, 0, 0}})) check(shape, {InputKind::random});
  Integers padded(300, 0);
  padded[0] = padded[170] = 1500;
  check({.lengths = padded});
  check({.lengths = {1, 0, 2}, .rank = 2, .world_size = 4});
}

TEST_F(MlaHardInputs, EmptyTensors) {
  check({.lengths = {}});
  check({.q_len = 0, .lengths = {100}});
  check({.lengths = {0, 0}, .spare_columns = 0});
  for (const MlaCase& shape : variations({.lengths = {0, 0}})) {
    Scenario scenario(shape, stream());
    scenario.fill(InputKind::random);
    MlaDecode call = scenario.call();
    call.cache.data = nullptr;
    call.cache.pages = 0;
    mla_decode(call, scenario.workspace(), stream());
    EXPECT_TRUE(scenario.right()) << "in an empty pool";
  }
}

TEST_F(MlaHardInputs, OffsetsPast2To32) {
  constexpr int kUnusedTokens = 7'500'000;  // x 576 elements
  for (const auto& [heads, page_size] : {std::pair{16, 64}, {128, 64}, {16, 1}}) {
    check({.heads = heads, .lengths = {900, 70}, .page_size = page_size, .first_page = kUnusedTokens / page_size},
          {InputKind::random});
  }
  check({.types = kFp8, .lengths = {900, 70}, .first_page = kUnusedTokens / 64}, {InputKind::random});
}

TEST_F(MlaHardInputs, SeventyThousandRequests) {
  Integers lengths(70000);
  for (std::size_t request = 0; request < lengths.size(); ++request) lengths[request] = static_cast<int>(request % 23);
  lengths.back() = 300;
  check({.widths = {256, 64}, .heads = 1, .lengths = lengths, .page_size = 16}, {InputKind::random});
}

TEST_F(MlaHardInputs, FourThousandQueryTokensAt128Heads) {
  check({.widths = {256, 64}, .heads = 128, .q_len = 4096, .lengths = {70}, .causal = false}, {InputKind::random});
}

TEST_F(MlaHardInputs, MoreQueryTokensThanKeys) { check({.heads = 8, .q_len = 1024, .lengths = {256}}); }

TEST_F(MlaHardInputs, TableFarWiderThanAnyRequest) {
  check({.lengths = {100, 3}, .spare_columns = 100000});
  check({.heads = 128, .lengths = {100, 3}, .page_size = 32768, .spare_columns = 70000}, {InputKind::random});
}

TEST_F(MlaHardInputs, ExtremeMagnitudesInSplitRequests) {
  for (const float magnitude : {1e-20F, 1e20F}) {
    for (const int heads : {16, 32, 64, 128}) {
      check({.heads = heads, .lengths = {9000, 2000}, .magnitude = magnitude});
    }
  }
}

TEST_F(MlaHardInputs, PagesOutsideThePoolHarmNoOtherRequest) {
  for (const MlaCase& shape : variations({.lengths = {300, 900, 200}})) {
    Scenario scenario(shape, stream());
    scenario.fill(InputKind::random);
    EXPECT_EQ(complaint(scenario, stream()), "nothing was thrown");
    Integers table = scenario.layout().integers(kTable);
    const auto pages = static_cast<std::int32_t>(scenario.call().cache.pages);
    std::int64_t entry = scenario.call().table.stride;
    for (const std::int32_t page : {-1, pages, 2147480000, kIntMin, kIntMax, 67108864}) table[entry += 2] = page;
    scenario.set(kTable, table);
    scenario.launch();
    EXPECT_TRUE(scenario.right({0, 1}));
    EXPECT_TRUE(scenario.right({2, 3}));
    EXPECT_THAT(complaint(scenario, stream()), HasSubstr("request 1 has page -1 in column 2"));
  }
}

TEST_F(MlaHardInputs, LengthsAreCutToTheTable) {
  for (const MlaCase& shape : variations({.q_len = 2, .lengths = {70, 640, 640, 30, 30}, .spare_columns = 0})) {
    Scenario scenario(shape, stream());
    scenario.fill(InputKind::telescope);
    scenario.set(kLengths, {70, 641, kIntMax, -1, kIntMin});
    scenario.launch();
    EXPECT_TRUE(scenario.right());
    EXPECT_THAT(complaint(scenario, stream()), HasSubstr("request 1 has length 641"));
  }
}

TEST_F(MlaHardInputs, QueryRangesAreCutToTheTensors) {
  for (const MlaCase& shape : variations({.q_len = 2, .q_lens = {2, 1, 2, 0}, .lengths = {70, 300, 500, 9}})) {
    Scenario scenario(shape, stream());
    scenario.fill(InputKind::random);
    scenario.set(kStarts, {0, 2, 3, kIntMax, kIntMin});
    scenario.launch();
    EXPECT_TRUE(scenario.right());
    EXPECT_THAT(complaint(scenario, stream()), HasSubstr("request 2 has query tokens 3 to 2147483647"));
  }
}

/// Sets every byte of every other request's q and pages.
void spoil_odd_requests(const Scenario& scenario, std::uint8_t byte, Stream stream) {
  const MlaDecode& call = scenario.call();
  const auto spoil = [&](Region region, std::size_t index, std::size_t count) {
    const std::size_t bytes = scenario.region(region).bytes() / count;
    gpu::memset(static_cast<std::byte*>(scenario.region(region).data()) + index * bytes, byte, bytes, stream);
  };
  for (int request = 1; request < call.batch; request += 2) {
    if (request % 4 == 1) spoil(kQ, request, call.batch);
    for (int column = 0; column * call.cache.page_size < scenario.layout().shape().lengths[request]; ++column) {
      spoil(kCache, scenario.layout().integers(kTable)[request * call.table.stride + column], call.cache.pages);
    }
  }
}

/// The batch is larger than the GPU, so a block meets a sound request after a spoilt one, in the same shared memory.
TEST_F(MlaHardInputs, NanAndInfinityStayInTheirRequest) {
  constexpr std::uint8_t kNan = 0xFF;
  constexpr std::uint8_t kOverflowing = 0x7E;
  constexpr int kBatch = 301;
  Integers lengths;
  for (int request = 0; request < kBatch; ++request) lengths.push_back(request % 2 == 1 ? 192 : 1 + request * 7 % 150);
  for (const MlaCase& shape : std::vector<MlaCase>{{.heads = 8, .lengths = lengths},
                                                   {.heads = 8, .lengths = lengths, .page_size = 12},
                                                   {.types = kFp8, .heads = 24, .lengths = lengths},
                                                   {.heads = 40, .lengths = lengths},
                                                   {.widths = {256, 64}, .heads = 96, .lengths = lengths}}) {
    Scenario scenario(shape, stream());
    scenario.fill(InputKind::random);
    scenario.launch();
    EXPECT_TRUE(scenario.right());
    const Outputs sound = scenario.outputs();
    for (const std::uint8_t byte : {kNan, kOverflowing}) {
      spoil_odd_requests(scenario, byte, stream());
      scenario.poison_outputs();
      scenario.launch();
      const Outputs spoilt = scenario.outputs();
      int changed = 0;
      for (int request = 0; request < kBatch; request += 2) {
        changed +=
            scenario.part(sound, {request, request + 1}) == scenario.part(spoilt, {request, request + 1}) ? 0 : 1;
      }
      EXPECT_EQ(changed, 0) << describe(shape) << ": sound requests changed beside bytes of " << int{byte};
    }
  }
}

TEST_F(MlaHardInputs, BadCallsAreRefusedBeforeAnyLaunch) {
  Scenario scenario({.lengths = {5000}}, stream());
  scenario.fill(InputKind::random);
  const Outputs before = scenario.outputs();
  const auto [data, bytes] = scenario.workspace();
  MlaDecode call = scenario.call();
  const auto refusal = [&](Workspace workspace) {
    return thrown_message([&] { mla_decode(call, workspace, stream()); });
  };
  EXPECT_THAT(refusal({data, bytes - 1}), HasSubstr("workspace"));
  EXPECT_THAT(refusal({nullptr, bytes}), HasSubstr("workspace"));
  EXPECT_THAT(refusal({static_cast<std::byte*>(data) + 8, bytes}), HasSubstr("workspace"));
  call.q.head_stride += 4;
  EXPECT_THAT(refusal({data, bytes}), HasSubstr("q has a stride of 580 along heads"));
  EXPECT_TRUE(scenario.outputs() == before);
}

TEST_F(MlaHardInputs, CheckReadsASlicedTableAndRefusesCapture) {
  Scenario scenario({.lengths = {100, 200}, .strides = Strides::padded}, stream());
  EXPECT_EQ(complaint(scenario, stream()), "nothing was thrown");
  scenario.set(kLengths, {100, 257});
  EXPECT_THAT(complaint(scenario, stream()), HasSubstr("request 1 has page"));
  std::string message;
  gpu::Graph::capture(stream(), [&] {
    message = complaint(scenario, stream());
    scenario.poison_outputs();
  });
  EXPECT_THAT(message, HasSubstr("being captured"));
}

}  // namespace
}  // namespace ridgeline::testing
