// Every tiling that the tuner may pick passes the workbench's check.
#include <algorithm>

#include "compile/compiler.hpp"
#include "measure/check.hpp"
#include "support/gpu.hpp"
#include "targets/mla/problem.hpp"

namespace ridgeline::testing {
namespace {

class MlaTilings : public GpuTest {
 protected:
  static void check_all(targets::mla::Problem problem) {
    problem.lengths = {4000, 0, 130, 1, 777};
    const auto op = targets::mla::make_decode_op(problem);
    std::vector<plan::Plan> plans;
    std::vector<compile::Variant> variants;
    for (const plan::Tiling& tiling : op->tilings()) {
      if (op->refusal(tiling, *card().architecture)) continue;
      for (const plan::Launch& launch : plans.emplace_back(op->plan(tiling, card())).launches) {
        if (std::ranges::find(variants, launch.variant) == variants.end()) variants.push_back(launch.variant);
      }
    }
    ASSERT_FALSE(plans.empty()) << op->describe();
    for (const compile::Outcome& outcome : compile::obtain_all(variants, *card().architecture)) {
      ASSERT_EQ(outcome.error, "") << op->describe();
    }
    const measure::Checker checker(*op);
    for (const plan::Plan& plan : plans) {
      SCOPED_TRACE(op->describe() + ", " + plan.tiling.to_string());
      EXPECT_NO_THROW(EXPECT_EQ(checker.check(plan::prepare(plan)).failure, ""));
    }
  }
};

TEST_F(MlaTilings, FewRows) { check_all({.heads = 12, .q_lens = {}}); }
TEST_F(MlaTilings, ManyRows) { check_all({.heads = 64, .q_len = 3, .q_lens = {3, 1, 0, 2, 1}}); }
TEST_F(MlaTilings, Fp8InShortPages) {
  check_all({.heads = 32, .page_size = 4, .q_lens = {}, .layout = CacheLayout::fp8});
}

}  // namespace
}  // namespace ridgeline::testing
