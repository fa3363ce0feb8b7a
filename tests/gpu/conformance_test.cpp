// Every op against its target's reference, directly and from a graph.
#include "support/conformance.hpp"

#include "measure/check.hpp"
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

}  // namespace
}  // namespace ridgeline::testing
