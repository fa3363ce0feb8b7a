// What the counters show of how a kernel is built, which decides the remedies that it can take.
#pragma once

#include "explain/model.hpp"

namespace ridgeline::explain {

double blocks_that_shared_allows(const Counters& counters);
double blocks_per_sm(const Counters& counters);

/// Whether the kernel's loads fill its shared memory, and are used there more than once.
bool stages_tiles(const Counters& counters, const Model& model);
/// Such a kernel gives an SM's registers and shared memory to a few large tiles on purpose.
bool holds_large_tiles(const Counters& counters, const Model& model);
/// Whether an SM could hold a block's shared memory twice.
bool has_room_for_more_stages(const Counters& counters);

/// Of the mean warp's lanes, those that its block has threads for.
double lanes_with_threads(const Counters& counters);
/// How often the mean byte from DRAM is loaded, leaving out what uncoalesced loads fetch in vain.
double reuse_of(const Counters& counters, const Model& model);

double half_flops_per_cycle(const Counters& counters);
/// Whether the tensor cores are fed with mma.sync on a card that has wgmma.
bool uses_older_mma(const Counters& counters, const Model& model);
/// Whether the CUDA cores do what looks like a matrix product, on inputs that the tensor cores take as they are.
bool is_narrow_product(const Counters& counters, const Model& model);

}  // namespace ridgeline::explain
