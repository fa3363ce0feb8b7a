// Measures the roofs of the current device. The kernels are compiled on first use.
#pragma once

#include <cstddef>
#include <vector>

#include "arch/card.hpp"
#include "compile/variant.hpp"
#include "gpu/handles.hpp"

namespace ridgeline::measure {

/// Rates per second.
struct Roofs {
  double dram_bytes = 0;
  double l2_bytes = 0;
  double shared_bytes = 0;
  double fp32_flops = 0;
  double tensor_16_flops = 0;  ///< 0 where no probe has the card's own instruction
  double launch_us = 0;        ///< the time of an empty kernel in a graph
};

struct ProbeSizes {
  std::size_t dram_bytes = 0;  ///< far more than L2 holds
  std::size_t l2_bytes = 0;    ///< few enough to stay in L2
  int sms = 0;                 ///< how many SMs to fill with blocks
  double launch_us = 0;        ///< how long each timed launch should last
};

ProbeSizes probe_sizes(const arch::Card& card);

std::vector<compile::Variant> probe_variants(const arch::Architecture& architecture);

/// Throws an Error if a kernel does not do exactly the work that its rate would be counted by.
Roofs probe_roofs(const ProbeSizes& sizes);

/// Enqueues a read of all of `buffer`.
void read_through_l2(const gpu::DeviceBuffer& buffer, Stream stream);

}  // namespace ridgeline::measure
