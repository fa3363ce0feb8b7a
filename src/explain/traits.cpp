#include "explain/traits.hpp"

#include <algorithm>
#include <cmath>

#include "arch/architecture.hpp"

namespace ridgeline::explain {
namespace {

using enum Counter;

const arch::Architecture* architecture_of(const Counters& counters) {
  const auto found = std::ranges::find(arch::architectures(), counters[sm_version], &arch::Architecture::sm);
  return found == arch::architectures().end() ? nullptr : &*found;
}

}  // namespace

/// The profiler's figure is for the shared memory that the driver set aside, which is only as much as the blocks that
/// the other limits allow need.
double blocks_that_shared_allows(const Counters& counters) {
  const arch::Architecture* const architecture = architecture_of(counters);
  if (architecture == nullptr || !counters.has(shared_bytes)) return counters[blocks_by_shared];
  const double each = counters[shared_bytes] + static_cast<double>(architecture->reserved_shared_bytes);
  return std::max(std::floor(static_cast<double>(architecture->shared_bytes_per_sm) / each),
                  counters[blocks_by_shared]);
}

double blocks_per_sm(const Counters& counters) {
  return std::min(counters[blocks_by_registers], blocks_that_shared_allows(counters));
}

bool stages_tiles(const Counters& counters, const Model& model) {
  constexpr double kMostly = 0.5;
  constexpr double kWavefrontBytes = 128;
  const bool fills = model.l2_bytes >= counters[blocks] * counters[shared_bytes];
  const bool reuses = counters.has(shared_wavefronts)
                          ? counters[shared_wavefronts] * kWavefrontBytes >= 2 * model.l2_bytes
                          : model.waits.barrier + model.waits.shared > 0 || model.shared_part > kMostly;
  return model.uses_shared && (model.uses_tensor || (fills && reuses));
}

bool holds_large_tiles(const Counters& counters, const Model& model) {
  const bool fills_both = counters[blocks_by_registers] == 1 && blocks_that_shared_allows(counters) == 1;
  return fills_both || (stages_tiles(counters, model) && blocks_per_sm(counters) <= (model.uses_tensor ? 2 : 1));
}

double lanes_with_threads(const Counters& counters) {
  constexpr double kLanes = arch::kWarpThreads;
  return counters[block_threads] >= 1 ? counters[block_threads] / std::ceil(counters[block_threads] / kLanes) : kLanes;
}

double reuse_of(const Counters& counters, const Model& model) {
  const double useful = 1 - model.uncoalesced;
  if (counters.has(load_sectors) && counters[dram_read_bytes] > 0) {
    return (counters[load_sectors] * kSectorBytes * useful + counters[bulk_bytes]) /
           std::min(counters[dram_read_bytes], std::max(counters.find(needed_bytes).value_or(model.dram_bytes), 1.0));
  }
  constexpr double kFewestMisses = 0.01;
  return useful * (1 - model.local) / std::max(1 - counters[l1_hit_rate], kFewestMisses);
}

bool uses_older_mma(const Counters& counters, const Model& model) {
  const arch::Architecture* const architecture = architecture_of(counters);
  const bool has_wgmma = architecture != nullptr && architecture->has(arch::Feature::wgmma);
  return has_wgmma && model.uses_tensor && counters.find(tensor_flops) != 0.0 && counters.find(wgmma_share) == 0.0;
}

/// The compiler sends constants through the tensor pipe as multiply-adds of halves. Real ones use another pipe too.
double half_flops_per_cycle(const Counters& counters) {
  constexpr double kLanesPerCycle = 64;  // for all of an SM's tensor pipes together
  constexpr double kClearly = 1.1;
  constexpr double kFlopsPerPair = 4;
  const double as_constants = counters[tensor_busy] * counters[sm_count] * kLanesPerCycle;
  return counters[half_fmas_per_cycle] > kClearly * as_constants ? kFlopsPerPair * counters[half_fmas_per_cycle] : 0;
}

bool has_room_for_more_stages(const Counters& counters) { return blocks_that_shared_allows(counters) > 1; }

bool is_narrow_product(const Counters& counters, const Model& model) {
  // Above this, the CUDA cores take longer than DRAM on every card that has tensor cores for 16 bits.
  constexpr double kFlopsPerByte = 32;
  constexpr double kLeastReuse = 16;
  const double in_floats = 2 * counters[fp32_fmas_per_cycle];
  const double in_halves = half_flops_per_cycle(counters);
  if (model.uses_tensor || (counters[has_narrow_inputs] == 0 && in_halves <= in_floats)) return false;
  const double flops = (in_floats + in_halves) * counters[cycles];
  const double bytes = counters[needed_bytes] > 0 ? counters[needed_bytes] : model.dram_bytes;
  // A long formula of one element has as many FLOPs, but does not share its operands.
  return flops > kFlopsPerByte * bytes && (stages_tiles(counters, model) || reuse_of(counters, model) >= kLeastReuse);
}

}  // namespace ridgeline::explain
