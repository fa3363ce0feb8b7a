#include "explain/proposals.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "arch/architecture.hpp"
#include "explain/traits.hpp"

namespace ridgeline::explain {
namespace {

using enum Counter;
using Offer = std::optional<Proposal>;

constexpr double kLanes = arch::kWarpThreads;

// What a usual first version of each remedy achieves. The counters cannot tell how far a given algorithm allows more.
constexpr double kTileReuse = 16;     ///< uses of each loaded value
constexpr double kPrivateReuse = 64;  ///< updates that a private copy absorbs for each one that it passes on
constexpr double kCoarsening = 4;     ///< outputs per thread
constexpr double kStages = 4;         ///< tiles in flight
constexpr double kHalf = 0.5;

std::string percent(double part) { return fmt::format("{:.0f}%", 100 * part); }

std::string whole(double count) { return fmt::format("{}", fmt::group_digits(std::llround(std::min(count, 1e18)))); }

/// The factor on a whole when `part` of it is done `times` as fast.
double cut(double part, double times) { return 1 - part * (1 - 1 / times); }

/// The factor on a level's traffic when the threads ask for `removed` bytes less and still need `needed`.
double traffic_left(double bytes, double removed, double needed) {
  return bytes > 0 ? share(std::max(bytes - removed, needed), bytes) : 1;
}

std::string shared_memory_cost(std::string_view subject, const Counters& counters, const Model& model) {
  const bool limits = model.uses_shared && counters.has(blocks_by_shared) && counters[possible_occupancy] < 1 &&
                      blocks_that_shared_allows(counters) <= counters[blocks_by_registers];
  return fmt::format("{} shared memory, which {} occupancy", subject, limits ? "already limits" : "may lower");
}

std::string register_cost(std::string_view subject, const Counters& counters) {
  return counters.has(registers)
             ? fmt::format("{} registers, and a thread already has {:.0f}", subject, counters[registers])
             : fmt::format("{} registers", subject);
}

/// Takes `part` of the threads' traffic away, which is `removed` bytes and leaves `needed`.
Change without_traffic(const Model& model, double part, double removed, double needed) {
  // DRAM moves sectors in pairs.
  constexpr double kDramSectors = 2;
  Change change;
  change.work[Unit::l1] = 1 - (1 - model.shared_part) * part;
  change.work[Unit::l2] = traffic_left(model.l2_bytes, removed, needed);
  change.work[Unit::dram] = traffic_left(model.dram_bytes, kDramSectors * removed, needed);
  change.waits.memory = 1 - part;
  return change;
}

/// For atomics that collide in shared memory.
Offer shared_privatization(const Counters& counters, const Model& model, const std::string& cost) {
  // 32 random addresses put about 3.5 in the fullest bank, however many copies there are.
  constexpr double kRandomWays = 3.5;
  const double in_shared = share(counters[shared_atomic_wavefronts], counters[shared_wavefronts]);
  // An atomic on a float is a loop, which lanes leave as they win. A collision is then no replay but another round.
  constexpr double kThinned = 0.75;
  const double each = counters[shared_atomic_wavefronts] / std::max(counters[load_requests], 1.0);
  const bool retries = in_shared >= kHalf && counters[load_requests] > 0 && each > kTileReuse &&
                       counters.find(active_lanes).value_or(kLanes) < kThinned * lanes_with_threads(counters);
  const double avoidable = retries ? 1 - 1 / std::min(each / kRandomWays, kLanes)
                                   : in_shared * std::max(1 - kRandomWays * (1 - model.conflicts), 0.0);
  if (avoidable * model.shared_part <= model.atomic || model.hot_spot) return {};

  Proposal proposal{Remedy::privatization,
                    fmt::format("atomics make {} of shared memory's work, and {}", percent(in_shared),
                                retries ? fmt::format("lanes retry them: {} wavefronts for each load", whole(each))
                                        : percent(model.conflicts) + " of that work is replays"),
                    cost};
  Change& change = proposal.change;
  change.waits.shared = 1 - avoidable;
  change.work[Unit::l1] = 1 - model.shared_part * avoidable;
  if (retries) change.work[Unit::issue] = change.work[Unit::arithmetic] = change.waits.arithmetic = 1 - avoidable;
  return proposal;
}

Offer privatization(const Counters& counters, const Model& model) {
  const std::string cost = shared_memory_cost("private copies take a last merge, and", counters, model);
  if (Offer offer = shared_privatization(counters, model, cost)) return offer;
  if (model.atomic == 0 && !model.hot_spot) return {};
  // Atomics on a few addresses queue at one slice of L2, and hold up far more than their share of the traffic.
  const double others = std::max({model.busy[Unit::dram], model.busy[Unit::l2], model.busy[Unit::l1]});
  const double part =
      model.hot_spot ? 1 : std::max(model.atomic, share(model.busy[Unit::atomics], model.busy[Unit::atomics] + others));
  const std::string queue = model.hot_spot
                                ? fmt::format("a warp waits {} cycles an instruction", whole(counters[warp_cycles]))
                                : fmt::format("keep L2 {} busy", percent(model.busy[Unit::atomics]));
  Proposal proposal{Remedy::privatization,
                    model.atomic > 0
                        ? fmt::format("global atomics are {} of the traffic, and {}", percent(model.atomic), queue)
                        : queue + " while no unit is busy, as atomics on few addresses cause; the raw page counts them",
                    cost};
  proposal.change.work[Unit::atomics] = 1 / kPrivateReuse;
  proposal.change.work[Unit::l2] =
      cut(model.atomic > 0 ? share(counters[l2_atomic_sectors], counters[l2_sectors]) : kHalf, kPrivateReuse);
  proposal.change.work[Unit::l1] = cut((1 - model.shared_part) * model.atomic, kPrivateReuse);
  proposal.change.waits.memory = cut(part, kPrivateReuse);
  return proposal;
}

Offer local_memory(const Counters& counters, const Model& model) {
  if (model.local == 0) return {};
  // A warp's request for one register covers four sectors.
  constexpr double kRequestSectors = 4;
  const double sectors = counters.find(local_sectors).value_or(counters[spill_requests] * kRequestSectors);
  Proposal proposal{Remedy::local_memory,
                    fmt::format("{} are {}{} of the threads' traffic",
                                counters[spill_requests] > 0 ? "spilled registers" : "spills or arrays in local memory",
                                counters.has(local_sectors) ? "" : "roughly ", percent(model.local)),
                    register_cost("keeping the values takes", counters),
                    without_traffic(model, model.local, sectors * kSectorBytes,
                                    counters.has(global_sectors) ? counters[global_sectors] * kSectorBytes
                                                                 : model.dram_bytes * (1 - model.local))};
  if (!counters.has(local_sectors)) proposal.change.work[Unit::l2] = 1 - model.local;
  proposal.change.work[Unit::issue] = 1 - share(sectors / kRequestSectors, counters[instructions]);
  return proposal;
}

Offer coalescing(const Counters& counters, const Model& model) {
  if (model.uncoalesced == 0) return {};
  const double ideal = counters[ideal_global_sectors] + counters[atomic_sectors];
  const double times = counters[global_sectors] / std::max(counters[ideal_global_sectors], 1.0);
  std::string evidence = fmt::format("global accesses touch {:.1f} times the sectors that their bytes need", times);
  if (counters[load_requests] > 0) {
    const double width = counters[load_sectors] / times * kSectorBytes / counters[load_requests] / kLanes;
    if (std::round(width) < sizeof(float))
      evidence += fmt::format(", and loads are narrow: {:.0f} B a thread", std::max(width, 1.0));
  } else {
    evidence += " (scattered atomics would count too)";
  }
  Proposal proposal{Remedy::coalescing, evidence,
                    "another layout or mapping of threads, or a turn through shared memory",
                    without_traffic(model, model.uncoalesced, (counters[global_sectors] - ideal) * kSectorBytes,
                                    ideal * kSectorBytes)};
  // L1 may absorb the waste of loads, but every store goes on to L2.
  const double unused = kSectorBytes - counters.find(store_bytes_per_sector).value_or(kSectorBytes);
  double& l2 = proposal.change.work[Unit::l2];
  // The details page shows neither the stores nor L2's traffic.
  l2 = std::min(
      l2, 1 - (counters.has(l2_sectors) ? share(counters[store_sectors] * unused, model.l2_bytes) : model.uncoalesced));
  return proposal;
}

Offer bank_conflicts(const Counters& counters, const Model& model) {
  const double replays = model.conflicts * (1 - share(counters[shared_atomic_wavefronts], counters[shared_wavefronts]));
  if (replays == 0) return {};
  Proposal proposal{Remedy::bank_conflicts,
                    fmt::format("{} of shared memory's wavefronts are replays, and shared memory is {} of L1's work",
                                percent(replays), percent(model.shared_part)),
                    shared_memory_cost("a swizzle takes index arithmetic; padding takes", counters, model)};
  proposal.change.work[Unit::l1] = 1 - model.shared_part * replays;
  proposal.change.waits.shared = 1 - replays;
  return proposal;
}

Offer divergence(const Counters& counters, const Model& model) {
  // In a tensor-core kernel, single lanes issue the copies and the waits by design.
  if (counters[active_lanes] == 0 || model.uses_tensor) return {};
  const double useful = share(counters[active_lanes], lanes_with_threads(counters));
  Proposal proposal{Remedy::divergence,
                    fmt::format("{:.1f} of a warp's 32 lanes work in the mean instruction", counters[active_lanes]),
                    "sorting or regrouping the work, which may scatter its accesses"};
  proposal.change.work[Unit::issue] = proposal.change.work[Unit::arithmetic] = useful;
  proposal.change.work[Unit::l1] = 1 - model.shared_part * (1 - model.conflicts) * (1 - useful);
  proposal.change.waits.arithmetic = proposal.change.waits.shared = useful;
  return proposal;
}

std::string repeated_traffic(const Model& model) {
  return fmt::format("DRAM moves {:.1f} times the bytes that the algorithm needs",
                     model.dram_bytes / std::max(model.dram_bytes - model.repeated_bytes, 1.0));
}

Offer tiling(const Counters& counters, const Model& model) {
  const double reuse = reuse_of(counters, model);
  const bool has_tiles =
      model.uses_shared && (model.shared_part > 1 / kTileReuse || model.uses_tensor || !counters.has(shared_busy));
  const bool rereads_dram = model.busiest == Unit::dram && model.repeated_bytes > 0;
  if (reuse < (rereads_dram ? 1 : 2) || (has_tiles && model.busiest != Unit::l2 && !rereads_dram)) return {};
  const double times = std::min(reuse, has_tiles ? 2 : kTileReuse);
  const double loads = counters.has(global_sectors) && counters.has(load_sectors) && !has_tiles
                           ? share(counters[load_sectors], counters[global_sectors] + counters[local_sectors])
                           : 1 - model.local;
  Proposal proposal{
      Remedy::tiling,
      fmt::format("each byte is loaded about {} times, with {} {} busy", whole(reuse), describe(model.busiest),
                  percent(model.busy[model.busiest])),
      shared_memory_cost(has_tiles ? "a larger tile takes" : "a tile takes barriers and", counters, model)};
  if (rereads_dram) proposal.evidence += fmt::format("; {}", repeated_traffic(model));
  // Reading the tile still takes L1's data path, though without tags and with wider loads.
  proposal.change.work[Unit::l1] = cut((1 - model.shared_part) * loads, 2);
  const double repeated = share(model.repeated_bytes, model.dram_bytes) * (1 - model.uncoalesced - model.local);
  proposal.change.work[Unit::dram] = cut(std::max(repeated, 0.0), has_tiles ? 2 : kTileReuse);
  const double loads_at_l2 = std::min(loads, 1 - share(counters[store_sectors], counters[l2_sectors]));
  proposal.change.work[Unit::l2] =
      std::max(cut(loads_at_l2, times), share(model.dram_bytes * proposal.change.work[Unit::dram], model.l2_bytes));
  // The first load of a byte still waits for DRAM, which takes as long as some ten that hit a cache.
  constexpr double kHitsPerMiss = 10;
  proposal.change.waits.memory = cut(loads * (reuse - 1) / (reuse - 1 + kHitsPerMiss), times);
  if (!has_tiles) {
    // A tile is read at fixed offsets and several values at once, where each global load needs its address.
    constexpr double kIssuesPerRequest = 8;  // at both their peaks, on the cards with the slower memory pipes
    const double of_instructions =
        counters.has(load_requests) ? share(counters[load_requests], counters[instructions])
                                    : share(counters[memory_pipes_busy], kIssuesPerRequest * model.busy[Unit::issue]);
    proposal.change.work[Unit::issue] = 1 - std::min(2 * of_instructions, kHalf);
    if (model.busy[Unit::issue] > kHalf) proposal.change.work[Unit::arithmetic] = proposal.change.work[Unit::issue];
  }
  return proposal;
}

Offer l2_persistence(const Counters& counters, const Model& model) {
  // What is fetched again must be the small inputs, so threads must ask for more than the algorithm's bytes.
  const double again = std::min(model.repeated_bytes, model.l2_bytes - counters[needed_bytes]);
  if (counters[resident_bytes] == 0 || again <= 0 || model.local > kHalf) return {};
  // A tile's copy takes about as long from L2, so fewer misses pay only where DRAM is at work.
  if (stages_tiles(counters, model) && model.busy[Unit::dram] < kHalf) return {};
  constexpr double kMegabyte = 1e6;
  Proposal proposal{Remedy::l2_persistence,
                    fmt::format("{}, and {:.0f} MB of inputs would stay in L2 if larger buffers did not evict them",
                                repeated_traffic(model), counters[resident_bytes] / kMegabyte),
                    "that part of L2, for every kernel on the card"};
  const double part = share(model.repeated_bytes, model.dram_bytes);
  proposal.change.work[Unit::dram] = 1 - part;
  // A miss loads L2 about twice as much as a hit does.
  proposal.change.work[Unit::l2] = proposal.change.waits.memory = cut(part, 2);
  return proposal;
}

Offer grid_size(const Counters& counters, const Model& model) {
  const double sms = counters[sm_count];
  const bool too_few = counters.has(blocks) && counters[blocks] < sms;
  if (!too_few && !model.all_roofs_known) return {};
  const double by_idle_sms = (1 - model.launch) / model.sms_used;
  const double by_free_slots =
      std::max(counters[waves] > 0 ? 1 / counters[waves] : 1, too_few ? sms / std::max(counters[blocks], 1.0) : 1);
  Proposal proposal{Remedy::grid_size, "", "splitting the work finer, often with a second pass to merge the parts"};
  proposal.change.parallelism = std::max({by_idle_sms, too_few ? sms / std::max(counters[blocks], 1.0) : 1, 1.0});
  proposal.change.overlap = std::max(by_free_slots / proposal.change.parallelism, 1.0);
  if (too_few) {
    proposal.evidence = fmt::format("the grid has {} block{} for {} SMs", whole(counters[blocks]),
                                    counters[blocks] == 1 ? "" : "s", whole(sms));
    // Most of the gain is then from more blocks per SM, which a few idle SMs would not explain.
    if (proposal.change.overlap > proposal.change.parallelism && counters[waves] > 0)
      proposal.evidence += fmt::format(", which is {} of those that the card can hold", percent(counters[waves]));
  } else if (by_free_slots > by_idle_sms) {
    proposal.evidence = fmt::format("the grid fills {} of the blocks that the card can hold", percent(counters[waves]));
  } else {
    proposal.evidence =
        fmt::format("the mean SM has no work for {} of the launch: too few blocks have any, or some run long",
                    percent(1 - model.sms_used));
  }
  if (model.uncoalesced > kHalf)
    proposal.evidence += "; if a thread walks a row, a warp or block per row would also coalesce its accesses";
  return proposal;
}

Offer occupancy(const Counters& counters, const Model& model) {
  constexpr double kFullWave = 0.9;
  const double possible = counters[possible_occupancy];
  // A block of one warp that has a whole row can share it among more, with no more blocks and no second pass.
  const bool can_grow = counters[blocks_by_slots] < std::min(counters[blocks_by_warps], blocks_per_sm(counters) + 1) &&
                        counters[blocks] >= counters[sm_count] && model.uncoalesced < kHalf;
  if (possible == 0 || (counters[waves] < kFullWave && !can_grow) || holds_large_tiles(counters, model)) return {};
  // No block waits for room, and those that have it are soon out of work.
  if (counters[waves] <= 1 && model.sms_used < kHalf) return {};
  Proposal proposal{Remedy::occupancy, "", ""};
  proposal.change.overlap = std::max(1 / possible, 1.0);
  std::string limit;
  if (std::min(counters[blocks_by_slots], counters[blocks_by_warps]) <= blocks_per_sm(counters)) {
    limit = fmt::format("blocks of {:.0f} threads", counters[block_threads]);
    proposal.cost = "another size of block changes the tile, and the wait at each barrier";
    if (counters[blocks_by_slots] < counters[blocks_by_warps]) {
      // Such small blocks may also end faster than they can be started, or leave lanes without a thread.
      const double achieved = counters[achieved_occupancy] > 0 ? counters[achieved_occupancy] : possible;
      const double filled = lanes_with_threads(counters) / kLanes;
      proposal.change.overlap = std::max(1 / (std::min(achieved, possible) * model.sms_used), 1.0);
      proposal.change.work[Unit::issue] = proposal.change.work[Unit::arithmetic] = filled;
      proposal.change.parallelism = 1 / filled;
    }
  } else if (blocks_that_shared_allows(counters) < counters[blocks_by_registers]) {
    limit = fmt::format("{:.0f} KiB of shared memory a block", counters[shared_bytes] / 1024);
    proposal.cost = "less shared memory a block means smaller tiles and less reuse";
  } else {
    limit = fmt::format("{:.0f} registers per thread", counters[registers]);
    proposal.cost = "fewer registers per thread may spill";
    proposal.change.overlap = std::min(proposal.change.overlap, 2.0);
  }
  proposal.evidence = fmt::format("with {}, an SM holds {} of the warps that it could, too few to hide their waits",
                                  limit, percent(possible));
  return proposal;
}

Offer coarsening(const Counters& counters, const Model& model) {
  // A tile of outputs in registers needs no spare blocks: the same block has fewer threads, each with more registers.
  constexpr double kMostRegisters = 80;
  const bool can_tile_registers = model.busiest == Unit::l1 && model.shared_part > kHalf &&
                                  stages_tiles(counters, model) && counters[blocks] >= counters[sm_count] &&
                                  counters.find(registers).value_or(kMostRegisters + 1) <= kMostRegisters;
  const bool has_threads_to_spare = counters[waves] >= 2 && counters[possible_occupancy] >= kHalf;
  if (model.uses_tensor || !(has_threads_to_spare || can_tile_registers)) return {};
  // Finding its index and checking its bounds takes a thread about this many instructions.
  constexpr double kSetUp = 12;
  // In a thread shorter than this, the steps between barriers are the block's overhead too.
  constexpr double kShort = 256;
  const double length =
      counters[instructions] / std::max(counters[blocks] * std::ceil(counters[block_threads] / kLanes), 1.0);
  const bool is_short = length > 0 && length < kShort;
  const bool in_steps = model.uses_shared && is_short;
  const double lanes = in_steps ? 1 : share(counters.find(active_lanes).value_or(kLanes), kLanes);
  const double overhead = std::max(share(kSetUp, length), in_steps ? kHalf : 0) * lanes;
  const double rereads =
      (1 - model.conflicts) * lanes * (1 - share(counters[shared_atomic_wavefronts], counters[shared_wavefronts]));

  Proposal proposal{Remedy::coarsening, "", register_cost("several outputs per thread take", counters)};
  Change& change = proposal.change;
  change.work[Unit::issue] = change.waits.arithmetic = cut(overhead, kCoarsening);
  change.work[Unit::l1] = cut(model.shared_part * rereads, kCoarsening);
  change.waits.shared = cut(rereads, kCoarsening);
  // Threads that stream a word at a time have too few bytes in flight, even on a full SM.
  constexpr double kWordSectors = 4.5;
  const bool streams_words = counters[load_requests] > 0 && reuse_of(counters, model) < 2 &&
                             counters[load_sectors] < kWordSectors * counters[load_requests];
  // The whole card starts about one block a cycle, so such a grid takes its time whatever the blocks do.
  constexpr double kFastestStarts = 0.7;
  const bool waits_for_blocks = share(counters[blocks], counters[cycles]) > kFastestStarts;
  if ((is_short || streams_words) && counters[possible_occupancy] > kHalf) {
    const double plain = std::max(1 - model.uncoalesced - model.local - model.atomic, 0.0);
    change.overlap = waits_for_blocks ? 1 / cut(plain, kCoarsening)
                                      : 1 / cut(plain * share(model.waits.memory, 1 - model.waits.barrier), 2);
  }
  proposal.evidence =
      model.busiest == Unit::l1 && model.shared_part > kHalf
          ? fmt::format("shared memory is {} busy with values that registers could keep",
                        percent(model.busy[Unit::l1] * model.shared_part))
          : fmt::format("a thread runs {} instructions and waits for memory {} of its time, in a grid of {} waves",
                        whole(length), percent(model.waits.memory), whole(counters[waves]));
  if (waits_for_blocks) proposal.evidence += "; blocks end as fast as the card can start them";
  return proposal;
}

/// For coalesced loads of a word or less. Wider ones take fewer instructions, and keep more bytes in flight.
Offer vectorization(const Counters& counters, const Model& model) {
  constexpr double kWidest = 16;
  constexpr double kWavefrontBytes = 128;
  const double requests = counters[load_requests];
  // A few passes over a row, or a vector beside a matrix, leave nothing for a tile to gain. More reuse does.
  constexpr double kFewPasses = 6;
  const bool wants_a_tile = reuse_of(counters, model) >= kFewPasses && !stages_tiles(counters, model);
  if (requests == 0 || model.uncoalesced > kHalf / 2 || wants_a_tile) return {};
  const double lanes = std::max(counters.find(active_lanes).value_or(kLanes), kLanes * kHalf);
  const double width =
      std::exp2(std::round(std::log2(counters[load_sectors] * counters[load_bytes_per_sector] / requests / lanes)));
  if (width < 1 || width > sizeof(float)) return {};

  Proposal proposal{Remedy::vectorization,
                    fmt::format("a load brings each thread {:.0f} B where it could bring {:.0f}, and warps wait for "
                                "memory {} of their time",
                                width, kWidest, percent(model.waits.memory)),
                    register_cost("rows must be aligned to 16 B, and the values take", counters)};
  Change& change = proposal.change;
  const double times = kWidest / width;
  // Each access has about one more instruction for its address.
  const double accesses = share(2 * (requests + counters[store_requests]), counters[instructions]);
  change.work[Unit::issue] = change.waits.arithmetic = cut(accesses, times);
  change.work[Unit::l1] = cut(1 - model.shared_part, kWavefrontBytes / (width * kLanes));
  // Words that are independent are often in flight together already, so only half of the factor counts.
  const double plain = std::max(1 - model.uncoalesced - model.local - model.atomic, 0.0);
  change.overlap = 1 / cut(plain * share(model.waits.memory, 1 - model.waits.barrier), times / 2);
  return proposal;
}

Offer overlap(const Counters& counters, const Model& model) {
  constexpr double kBusy = 0.65;
  const bool are_idle = std::max(model.busy[Unit::dram], model.busy[Unit::tensor]) < kBusy;
  const bool has_tiles = stages_tiles(counters, model) || holds_large_tiles(counters, model);
  if (!has_tiles || !are_idle || counters[possible_occupancy] > kHalf || model.waits.memory == 0) return {};
  const std::string waiting = fmt::format(
      "warps wait for memory {} of their time and at barriers {}, with DRAM {} and the tensor cores {} busy",
      percent(model.waits.memory), percent(model.waits.barrier), percent(model.busy[Unit::dram]),
      percent(model.busy[Unit::tensor]));
  // Warps that wait for their own cp.async issue it too late, which another stage mends more cheaply than roles do.
  const bool waits_for_copies = counters[copy_requests] > 0 && counters[bulk_copies] == 0 &&
                                counters[has_loaders] == 0 && model.waits.memory > model.waits.barrier &&
                                has_room_for_more_stages(counters);
  if (counters[copy_requests] + counters[bulk_copies] == 0 || waits_for_copies) {
    Proposal proposal{Remedy::async_copy,
                      waiting + (waits_for_copies ? "; the copies are asynchronous, but too few stages ahead" : ""),
                      shared_memory_cost("each stage in flight takes", counters, model)};
    proposal.change.waits.memory = 1 / kStages;
    // The stages cost the SM blocks that hid the same waits.
    const double by_shared = blocks_that_shared_allows(counters);
    if (by_shared > 1 && by_shared < counters[blocks_by_registers]) proposal.change.parallelism = kHalf;
    return proposal;
  }
  if (!holds_large_tiles(counters, model) || counters[has_loaders] != 0) return {};
  Proposal proposal{Remedy::warp_specialization, waiting + ", though the copies are asynchronous",
                    "loader warps, and a pair of barriers for each stage"};
  proposal.change.waits.memory = proposal.change.waits.barrier = kHalf;
  return proposal;
}

/// The inputs lose no bits, so this is advice even at the CUDA cores' roof.
Proposal tensor_cores_for_narrow_inputs(const Counters& counters, const Model& model) {
  // One instruction replaces 64 of a warp's multiply-adds or more, but addresses and the tiles' copies remain.
  constexpr double kFewerInstructions = 8;
  Proposal proposal{Remedy::tensor_cores,
                    "the CUDA cores multiply inputs of 16 bits or less, each many times, and the tensor cores are idle",
                    "fixed tile shapes and layouts; the inputs keep their precision. Only for a matrix product"};
  Change& change = proposal.change;
  change.work[Unit::issue] = change.work[Unit::arithmetic] = change.waits.arithmetic = 1 / kFewerInstructions;
  // A fragment is a tile in registers, so operands are read less often from wherever they are now.
  change.work[Unit::l1] = change.waits.shared = 1 / kCoarsening;
  if (!stages_tiles(counters, model)) change.waits.memory = 1 / kCoarsening;
  return proposal;
}

Offer tensor_cores(const Counters& counters, const Model& model) {
  if (is_narrow_product(counters, model)) return tensor_cores_for_narrow_inputs(counters, model);
  if (uses_older_mma(counters, model)) {
    Proposal proposal{Remedy::tensor_cores,
                      fmt::format("the tensor cores are {} busy with mma.sync, on a card that has wgmma",
                                  percent(model.busy[Unit::tensor])),
                      "wgmma needs aligned, swizzled tiles in shared memory, and runs on this architecture alone"};
    // mma.sync reaches about two thirds of wgmma's rate, and its operands pass through registers.
    proposal.change.work[Unit::tensor] = 2.0 / 3;
    proposal.change.work[Unit::issue] = proposal.change.waits.arithmetic = proposal.change.waits.shared = kHalf;
    return proposal;
  }
  // Multiply-adds on tiles in shared memory are how a matrix product looks. One that is at its own roof gets no advice.
  const double fmas = share(counters[fp32_fmas_per_cycle] * counters[cycles], counters[instructions] * kLanes);
  if (fmas < kHalf || model.shared_part < kHalf || model.uses_tensor) return {};
  if (model.busiest == Unit::issue || model.busiest == Unit::arithmetic) return {};
  Proposal proposal{
      Remedy::tensor_cores,
      fmt::format("{} of the instructions are fp32 multiply-adds fed from shared memory, and the tensor cores are idle",
                  percent(fmas)),
      "the result changes: tf32 keeps 11 of an input's 24 bits, so errors grow from about 1e-7 to 3e-4. Only for a "
      "matrix product"};
  proposal.changes_result = true;
  Change& change = proposal.change;
  change.work[Unit::issue] = change.work[Unit::arithmetic] = change.waits.arithmetic = cut(fmas, kCoarsening);
  change.work[Unit::l1] = cut(model.shared_part * (1 - model.conflicts), 2);
  change.waits.shared = cut(1 - model.conflicts, 2);
  return proposal;
}

}  // namespace

std::vector<Proposal> propose(const Counters& counters, const Model& model) {
  std::vector<Proposal> proposals;
  const auto consider = [&](auto... remedies) {
    for (const auto remedy : {remedies...}) {
      if (Offer offer = remedy(counters, model)) proposals.push_back(std::move(*offer));
    }
  };
  consider(privatization, local_memory, coalescing, bank_conflicts, divergence);
  // More warps would only lengthen the queue.
  if (model.hot_spot) return proposals;
  consider(grid_size);
  // These rest on units being idle, which a missing counter does not show.
  if (model.all_roofs_known)
    consider(l2_persistence, tiling, occupancy, overlap, coarsening, vectorization, tensor_cores);
  return proposals;
}

}  // namespace ridgeline::explain
