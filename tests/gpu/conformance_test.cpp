// Every op against its target's reference, directly and from a graph.
#include "support/conformance.hpp"

#include <set>

#include "measure/check.hpp"
#include "measure/timeline.hpp"
#include "support/gpu.hpp"

namespace ridgeline::testing {
namespace {

class Conforming : public GpuTest {
 protected:
  /// Checks each small problem with up to `sampled` tilings, or with its default if that is 0.
  static void check_problems(std::size_t sampled) {
    for (const auto& target : small_problems()) {
      std::vector<plan::Tiling> tilings{target->default_tiling(card())};
      if (sampled > 0) tilings = plan::sample_valid_tilings(*target, *card().architecture, sampled);
      const measure::Checker checker(*target);
      for (const plan::Tiling& tiling : tilings) {
        EXPECT_EQ(checker.check(plan::prepare(target->plan(tiling, card()))).failure, "")
            << target->name() << ", " << target->describe() << ", " << tiling.to_string();
      }
    }
  }
};

TEST_F(Conforming, DefaultTilings) { check_problems(0); }
TEST_F(Conforming, SampledTilings) { check_problems(2); }

TEST_F(Conforming, EachLaunchIsOnTheTimelineAndLoadersAreNamed) {
  std::set<std::string> seen;
  for (const auto& target : small_problems()) {
    if (!seen.insert(target->name()).second) continue;
    const plan::Plan plan = target->plan(target->default_tiling(card()), card());
    const std::vector<explain::LaunchTimeline> timeline = measure::record_timeline(*target, plan);
    for (const plan::Launch& launch : plan.launches) {
      const auto found = std::ranges::find(timeline, launch.variant.kernel, &explain::LaunchTimeline::name);
      ASSERT_NE(found, timeline.end()) << launch.variant.kernel;
      const auto loads = [](const explain::WarpTimeline& warp) { return warp.role.ends_with("loader"); };
      EXPECT_TRUE(!launch.has_loaders || std::ranges::any_of(found->warps, loads)) << launch.variant.kernel;
    }
  }
}

}  // namespace
}  // namespace ridgeline::testing
