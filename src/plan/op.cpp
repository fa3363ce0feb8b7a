#include "plan/op.hpp"

#include <random>

namespace ridgeline::plan {

std::vector<Tiling> sample_valid_tilings(const Op& op, const arch::Architecture& architecture, std::size_t count) {
  // Reservoir sampling.
  std::minstd_rand random;
  std::vector<Tiling> sample;
  std::size_t seen = 0;
  op.visit_tilings([&](const Tiling& tiling) {
    if (!op.accepts(tiling, architecture)) return true;
    if (++seen <= count) {
      sample.push_back(tiling);
    } else if (const std::size_t place = random() % seen; place < count) {
      sample[place] = tiling;
    }
    return true;
  });
  return sample;
}

}  // namespace ridgeline::plan
