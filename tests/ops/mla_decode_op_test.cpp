#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "support/sandbox.hpp"
#include "targets/mla/problem.hpp"

namespace ridgeline::targets::mla {
namespace {

using ::testing::ElementsAre;

TEST(MlaDecodeOp, BuffersFollowTheProblem) {
  const auto buffers =
      make_decode_op(
          {.heads = 8, .q_len = 3, .lengths = {65, 1}, .q_lens = {3, 1}, .layout = CacheLayout::deepseek_v32})
          ->buffers();
  const auto shape = [&](std::string_view name) {
    return std::ranges::find(buffers, name, &plan::Buffer::name)->shape;
  };
  EXPECT_THAT(shape("out"), ElementsAre(4, 8, 512));
  EXPECT_THAT(shape("lse"), ElementsAre(4, 8));
  EXPECT_THAT(shape("q"), ElementsAre(4, 8, 576));
  EXPECT_THAT(shape("cache"), ElementsAre(5, 64, 1, 656));
  EXPECT_THAT(shape("page_table"), ElementsAre(2, 2));
}

TEST(MlaDecodeOp, RefusesAShapeWithoutAKernel) {
  EXPECT_THAT(testing::thrown_message([] { return make_decode_op({.latent = 128, .q_lens = {}}); }),
              ::testing::HasSubstr("latent/rope is 128/64"));
}

TEST(MlaDecodeOp, OthersOfItsClassAreShorterAndLonger) {
  const auto op = make_decode_op({});
  std::vector<double> bytes;
  for (const auto& other : op->others_of_class()) {
    EXPECT_EQ(other->problem_class(), op->problem_class());
    bytes.push_back(other->work().bytes);
  }
  ASSERT_FALSE(bytes.empty());
  EXPECT_LT(std::ranges::min(bytes), op->work().bytes / 2);
  EXPECT_GT(std::ranges::max(bytes), op->work().bytes * 2);
}

TEST(MlaDecodeOp, OthersOfAHugeProblemsClassFitOnACard) {
  for (const auto& other : make_decode_op({.lengths = std::vector(1000, 1000000), .q_lens = {}})->others_of_class()) {
    EXPECT_LT(other->work().bytes, 5e9);
  }
}

}  // namespace
}  // namespace ridgeline::targets::mla
