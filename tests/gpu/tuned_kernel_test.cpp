#include "ridgeline/tuned_kernel.hpp"

#include <gmock/gmock.h>

#include "plan/store.hpp"
#include "spec/spec_op.hpp"
#include "support/gpu.hpp"
#include "support/sandbox.hpp"

namespace ridgeline {
namespace {

using TunedKernels = testing::GpuTest;

TEST_F(TunedKernels, LaunchTheWinnerFromAGraph) {
  // The store is the process's own, so the problem is one that nothing else tunes.
  const std::string spec = "examples/specs/transpose.toml";
  const std::string settings = "rows=2,cols=3";
  const auto op = spec::make_op(spec::read_spec(spec, settings));
  const plan::Tiling winner = plan::Tiling::parse("TILE=64,ROWS=8,PAD=1");
  const auto file = plan::Store::shared().save(card(), {op->name(), op->problem_class(), winner, {}}, {});
  const TunedKernel transpose(spec, settings);
  std::filesystem::remove(file);
  EXPECT_TRUE(transpose.is_tuned());
  EXPECT_EQ(transpose.tiling(), winner.to_string());
  EXPECT_FALSE(TunedKernel(spec, "rows=3,cols=2").is_tuned());

  const auto a = gpu::DeviceBuffer::from(std::vector<float>{1, 2, 3, 4, 5, 6}, stream());
  const gpu::DeviceBuffer b(a.bytes());
  gpu::Graph::capture(stream(), [&] {
    transpose.launch({{"a", a.data()}, {"b", b.data()}}, stream());
  }).replay(stream());
  EXPECT_THAT(b.download<float>(stream()), ::testing::ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_THAT(testing::thrown_message([&] {
                transpose.launch({{"a", a.data()}}, stream());
              }),
              ::testing::HasSubstr("the buffer b has no address"));
}

}  // namespace
}  // namespace ridgeline
