#include "explain/model.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/names.hpp"

namespace ridgeline::explain {
namespace {

using enum Counter;

/// About what the profiler reports for a kernel that does next to nothing.
constexpr double kLaunchUs = 2.5;
/// The counters come from several runs of a kernel, so two that differ by less than this may be one figure.
constexpr double kAlike = 0.95;
/// No estimate goes beyond this factor, however idle every unit is.
constexpr double kLargestSpeedup = 100;
/// This is a fraction of the traffic.
constexpr double kNoticeableAtomics = 0.01;

PerUnit busy_units(const Counters& counters, double sms_used) {
  PerUnit busy(0);
  // Atomics on a few addresses keep one slice of L2 busy, which the mean over the slices hides.
  const bool slice_stands_out = counters[l2_slice_busy] > 2 * counters[l2_busy];
  const bool has_atomics = share(counters[l2_atomic_sectors], counters[l2_sectors]) >= kNoticeableAtomics;
  busy[Unit::atomics] = std::max(counters[atomics_busy], slice_stands_out && has_atomics ? counters[l2_slice_busy] : 0);
  busy[Unit::dram] = counters[dram_busy];
  busy[Unit::l2] = counters[l2_busy];
  busy[Unit::l1] =
      std::max(counters.find(l1_busy).value_or(counters[l1_busy_while_active] * sms_used), counters[memory_pipes_busy]);
  // A note gives the pipe's load to fewer digits, and in some versions over the active cycles only.
  busy[Unit::tensor] = std::min(counters[tensor_busy], counters.find(sm_busy).value_or(1));
  busy[Unit::issue] = counters[issue_busy_while_active] * sms_used;
  // The SM's figure is its busiest pipe's. If that is none of those above, it is one that does arithmetic.
  if (std::max({busy[Unit::l1], busy[Unit::tensor], busy[Unit::issue]}) < kAlike * counters[sm_busy]) {
    busy[Unit::arithmetic] = counters[sm_busy];
  }
  for (const Unit unit : kUnits) busy[unit] = std::min(busy[unit], 1.0);
  return busy;
}

Unit busiest_of(const PerUnit& busy) {
  return *std::ranges::max_element(kUnits, {}, [&busy](Unit unit) { return busy[unit]; });
}

/// The compiler also loads constants through the tensor pipe, but a real product holds it for many cycles.
bool uses_tensor_cores(const Counters& counters, const Model& model) {
  constexpr double kStray = 0.02;
  constexpr double kStrayPartOfIssue = 0.25;
  const double least =
      counters[tensor_flops] + counters[tensor_fp64_flops] > 0 ? 0 : kStrayPartOfIssue * model.busy[Unit::issue];
  return model.busy[Unit::tensor] >= std::max(kStray, least);
}

bool has_hot_spot(const Counters& counters, const Model& model) {
  // DRAM answers in some 600 cycles, and hardly every third instruction can wait for it.
  constexpr double kLongestUnloadedWait = 200;
  constexpr double kIdle = 0.5;
  constexpr double kNextToNothing = 0.15;
  const double others = std::max({model.busy[Unit::dram], model.busy[Unit::l2], model.busy[Unit::l1]});
  // Scattered accesses wait as long, but for DRAM.
  const bool is_local = model.busy[Unit::atomics] > 2 * others || model.busy[Unit::dram] < kNextToNothing;
  // Without a count of atomics, a few warps that follow pointers must be ruled out.
  const bool has_atomics = counters.has(l2_atomic_sectors)
                               ? share(counters[l2_atomic_sectors], counters[l2_sectors]) >= kNoticeableAtomics
                               : counters[blocks] >= counters[sm_count] && counters[possible_occupancy] >= kIdle;
  return model.all_roofs_known && has_atomics && is_local && counters[warp_cycles] > kLongestUnloadedWait &&
         others < kIdle * model.sms_used;
}

Waits waits_of(const Counters& counters, const Model& model) {
  if (model.hot_spot) return {.memory = 1 - share(counters[arithmetic_wait], counters[warp_cycles])};
  Waits cycles{counters[memory_wait], 0, counters[arithmetic_wait], counters[barrier_wait]};
  // Global accesses and special functions share a queue with shared memory. Without that, whichever warps otherwise
  // wait for is what fills it.
  const double queued = counters[queue_wait] + counters[short_wait];
  const double for_arithmetic = cycles.memory + cycles.arithmetic > 0
                                    ? share(cycles.arithmetic, cycles.memory + cycles.arithmetic)
                                    : std::max(model.busy[Unit::issue], model.busy[Unit::arithmetic]);
  if (model.uses_shared) {
    cycles.shared = queued;
  } else {
    cycles.arithmetic += queued * for_arithmetic;
    cycles.memory += queued * (1 - for_arithmetic);
  }
  if (!counters.has(warp_cycles)) return {};
  const double all =
      std::max(counters[warp_cycles], cycles.memory + cycles.shared + cycles.arithmetic + cycles.barrier);
  return {share(cycles.memory, all), share(cycles.shared, all), share(cycles.arithmetic, all),
          share(cycles.barrier, all)};
}

void add_shared_memory(const Counters& counters, Model& model) {
  if (!model.uses_shared) return;
  const double wavefronts = counters[shared_wavefronts];
  const auto ideal = counters.find(ideal_shared_wavefronts);
  model.conflicts = share(ideal ? wavefronts - *ideal : counters[shared_replays], wavefronts);
  // An SM serves one wavefront a cycle. Failing that count, the waits or the hit rate show what keeps L1 busy.
  const double sm_cycles = counters[cycles] * counters[sm_count];
  const double l1 = model.busy[Unit::l1];
  if (counters.has(shared_busy) || (wavefronts > 0 && sm_cycles > 0)) {
    // If the number of requests is what loads L1, they divide as the wavefronts do.
    const bool by_requests = counters[memory_pipes_busy] >= kAlike * l1 && counters[l1_data_busy] > 0;
    model.shared_part = share(counters.find(shared_busy).value_or(share(wavefronts, sm_cycles)),
                              by_requests ? counters[l1_data_busy] : l1);
  } else if (model.waits.shared > 0) {
    model.shared_part = share(model.waits.shared, model.waits.shared + model.waits.memory);
  } else if (counters.has(l1_hit_rate)) {
    // Traffic that misses L1 loads it about a third as much as it loads L2.
    model.shared_part = 1 - share(model.busy[Unit::l2] / 3, l1 * (1 - counters[l1_hit_rate]));
  }
}

/// For the details page, which has no count of local sectors.
double guess_local_part(const Counters& counters, const Model& model) {
  const double sm_cycles = counters[cycles] * counters[sm_count];
  // An SM's memory pipes take at most one request a cycle.
  if (counters[spill_requests] > 0) return share(counters[spill_requests], counters[memory_pipes_busy] * sm_cycles);
  if (counters[local_bytes_per_sector] == 0 || sm_cycles == 0) return 0;
  // A note tells only that there are such accesses. They get the work that the known global traffic does not explain.
  constexpr double kBytesPerCycle = 128;
  const double global_bytes = std::max(model.dram_bytes, counters[global_sectors] * kSectorBytes);
  return 1 - share(global_bytes / kBytesPerCycle, model.busy[Unit::l1] * (1 - model.shared_part) * sm_cycles);
}

void add_traffic(const Counters& counters, Model& model) {
  const double through_l1 = counters[global_sectors] + counters[local_sectors];
  model.dram_bytes = counters[dram_bytes_per_us] * counters[duration_us];
  model.repeated_bytes = std::max(model.dram_bytes - counters.find(needed_bytes).value_or(model.dram_bytes), 0.0);
  model.l2_bytes = counters.has(l2_sectors)
                       ? counters[l2_sectors] * kSectorBytes
                       : std::max(model.dram_bytes, through_l1 * kSectorBytes * (1 - counters[l1_hit_rate]));

  const double sectors =
      std::max({through_l1, counters[load_sectors] + counters[local_sectors], model.l2_bytes / kSectorBytes});
  // Scattered atomics count as excess sectors too, but no layout of the data would coalesce them.
  const double excess =
      counters[global_sectors] - counters.find(ideal_global_sectors).value_or(counters[global_sectors]);
  model.uncoalesced = share(excess - counters[atomic_sectors], sectors);
  model.atomic = share(counters[l2_atomic_sectors], sectors);
  model.local =
      counters.has(local_sectors) ? share(counters[local_sectors], sectors) : guess_local_part(counters, model);
  if (!counters.has(local_sectors)) model.uncoalesced *= 1 - model.local;
  if (!counters.has(atomic_sectors) && model.hot_spot) model.uncoalesced = 0;
}

/// A warp at a barrier waits for whatever the others wait for.
double life_of_a_warp(const Waits& waits, const Waits& factors) {
  const double saved = waits.memory * (1 - factors.memory) + waits.shared * (1 - factors.shared) +
                       waits.arithmetic * (1 - factors.arithmetic);
  return (1 - share(saved, 1 - waits.barrier)) * (1 - waits.barrier * (1 - factors.barrier));
}

/// A unit idles only while all of `times` independent sets of warps wait, so each further set gains less.
double overlapped(double time, double roof, double times) {
  if (times == 1 || time <= roof) return time;
  return roof > 0 ? roof / -std::expm1(times * std::log1p(-roof / time)) : time / times;
}

}  // namespace

double share(double part, double whole) { return whole > 0 ? std::clamp(part / whole, 0.0, 1.0) : 0; }

std::string_view describe(Unit unit) {
  constexpr std::array<std::string_view, kUnits.size()> kNames = {
      "L2's atomic unit",  "DRAM", "the tensor cores", "L2", "L1 and shared memory", "the issue slots",
      "an arithmetic pipe"};
  return base::name_in(kNames, unit);
}

Model build_model(const Counters& counters) {
  Model model;
  if (counters[active_cycles] > 0 && counters[cycles] > 0)
    model.sms_used = share(counters[active_cycles], counters[cycles]);
  model.busy = busy_units(counters, model.sms_used);
  const double most = model.busy[busiest_of(model.busy)];
  model.busiest = *std::ranges::find_if(kUnits, [&](Unit unit) { return model.busy[unit] >= kAlike * most; });
  model.all_roofs_known = counters.has(dram_busy) && counters.has(l2_busy) && counters.has(sm_busy) &&
                          (counters.has(l1_busy) || counters.has(l1_busy_while_active));
  model.launch = share(kLaunchUs, counters[duration_us]);
  model.uses_shared = counters.has(shared_bytes) ? counters[shared_bytes] > 0 : counters[shared_wavefronts] > 0;
  model.uses_tensor = uses_tensor_cores(counters, model);
  model.hot_spot = has_hot_spot(counters, model);
  model.waits = waits_of(counters, model);
  add_shared_memory(counters, model);
  add_traffic(counters, model);
  return model;
}

Estimate estimate(const Model& model, const Change& change) {
  PerUnit busy = model.busy;
  for (const Unit unit : kUnits) busy[unit] *= change.work[unit];
  const Unit next = busiest_of(busy);
  const double roof = busy[next] / kAttainable;
  // Warps queue for the busiest unit, whatever their stalls are called, so its relief shortens their lives too.
  const double relief = share(model.busy[busiest_of(model.busy)] / kAttainable - roof, 1);
  const double life = std::min(life_of_a_warp(model.waits, change.waits), 1 - relief) * (1 - model.launch);
  const double warps = overlapped(life / change.parallelism, roof, change.overlap);
  const double time = std::clamp(model.launch + std::max(warps, roof), 1 / kLargestSpeedup, 1.0);
  return {.speedup = 1 / time, .capped = roof >= kAlike * warps, .next = next};
}

double headroom(const Model& model) {
  return estimate(model, {.parallelism = std::numeric_limits<double>::infinity()}).speedup;
}

}  // namespace ridgeline::explain
