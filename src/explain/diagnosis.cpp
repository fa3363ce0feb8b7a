#include "explain/diagnosis.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>
#include <tuple>

#include "base/names.hpp"
#include "explain/proposals.hpp"
#include "explain/traits.hpp"

namespace ridgeline::explain {
namespace {

using enum Counter;

/// From this load on, queues form at a unit.
constexpr double kBinding = 0.6;
constexpr double kMostly = 0.5;
/// Launches whose times differ by more than this factor did different work.
constexpr double kSameWork = 1.5;
/// The share of a profile from which short launches are worth fusing.
constexpr double kWorthFusing = 0.05;

Bottleneck bottleneck_of(const Model& model) {
  if (model.launch >= kMostly) return Bottleneck::launch;
  if (model.hot_spot) return Bottleneck::atomics;
  if (model.busy[model.busiest] < kBinding * (1 - model.launch)) {
    return model.all_roofs_known ? Bottleneck::latency : Bottleneck::unknown;
  }
  if (model.busiest == Unit::l1 && model.shared_part > kMostly) return Bottleneck::shared_memory;
  return static_cast<Bottleneck>(model.busiest);
}

/// All that apply, however little they gain.
std::vector<Advice> advise(const Counters& counters, const Model& model) {
  std::vector<Advice> advice;
  for (Proposal& proposal : propose(counters, model)) {
    const auto [speedup, capped, next] = estimate(model, proposal.change);
    advice.push_back({proposal.remedy, speedup, capped ? std::optional(next) : std::nullopt,
                      std::move(proposal.evidence), std::move(proposal.cost), proposal.changes_result});
  }
  return advice;
}

/// Far from every roof, several small losses may add up, and the largest is the place to start.
std::optional<std::string> best_lead(const std::vector<Advice>& advice, const Model& model) {
  constexpr double kFar = 1.5;
  constexpr double kNoticeable = 1.03;
  const auto best = std::ranges::max_element(advice, {}, &Advice::speedup);
  if (best == advice.end() || best->speedup > kWorthwhile || best->speedup < kNoticeable || headroom(model) < kFar)
    return std::nullopt;
  return fmt::format("it is {:.1f}x from a roof, with no one large cause. Start with {}, for about {:.2f}x: {}",
                     headroom(model), to_string(best->remedy), best->speedup, best->evidence);
}

std::string longest_wait(const Waits& waits) {
  const std::array<std::pair<double, std::string_view>, 4> kinds = {{{waits.memory, "for memory"},
                                                                     {waits.shared, "for shared memory"},
                                                                     {waits.arithmetic, "for arithmetic"},
                                                                     {waits.barrier, "at barriers"}}};
  const auto [part, kind] = std::ranges::max(kinds);
  return part > 0 ? fmt::format("; warps wait {} {:.0f}% of their time", kind, 100 * part) : "";
}

bool repeats_traffic(const Model& model) {
  return model.busiest == Unit::dram && model.dram_bytes > kWorthwhile * (model.dram_bytes - model.repeated_bytes);
}

/// The caches and the pipes are often busy with waste, which smaller sets of counters do not show.
bool works_usefully(const Counters& counters, const Model& model) {
  const bool is_plain = model.busiest == Unit::dram || model.busiest == Unit::tensor;
  const bool is_shown = model.busiest == Unit::l2 ? counters.has(ideal_global_sectors) || counters[bulk_bytes] > 0
                                                  : counters.has(active_lanes);
  const bool is_by_algorithm = counters.has(call_us) && !counters.has(instructions);
  return !repeats_traffic(model) && (is_plain || is_shown || is_by_algorithm);
}

/// A value that several lanes read counts for each of them. That shows as sectors which even coalesced loads leave
/// partly unused, and such loads are taken to be of words.
double requested_bytes(const Counters& counters) {
  constexpr double kClearly = 1.1;
  const double stored = counters[store_sectors] * counters[store_bytes_per_sector];
  const double loaded = counters[load_sectors] * counters[load_bytes_per_sector];
  const double coalesced = counters[ideal_global_sectors] * kSectorBytes;
  const bool lanes_share = loaded > 0 && coalesced > kClearly * (loaded + stored);
  const double in_words = counters[load_requests] * counters[active_lanes] * sizeof(float) + stored;
  return std::max(coalesced, lanes_share ? in_words : 0) + counters[bulk_bytes];
}

std::string verdict_of(const Diagnosis& diagnosis, const Model& model) {
  const std::string load =
      fmt::format("{} at {:.0f}% of peak", describe(model.busiest), 100 * model.busy[model.busiest]);
  switch (diagnosis.bottleneck) {
    case Bottleneck::unknown:
      return "too few counters to tell";
    case Bottleneck::launch:
      return "too short for anything but the cost of its launch to matter";
    case Bottleneck::latency:
      return fmt::format("no unit is near its roof ({} is the busiest){}", load, longest_wait(model.waits));
    default:
      break;
  }
  if (model.hot_spot && model.busy[Unit::atomics] < kBinding) return "warps queue for a few addresses in L2";
  if (diagnosis.at_roof) return load + ": at the roof";
  if (headroom(model) <= kWorthwhile && diagnosis.advice.empty() && !repeats_traffic(model))
    return load + "; these counters do not show whether that work is useful";
  return load + (headroom(model) <= kWorthwhile ? ", but with work that can be avoided" : longest_wait(model.waits));
}

void add_intensity(const Counters& counters, const Model& model, Diagnosis& diagnosis) {
  const bool tensor_known = counters.has(tensor_flops) || counters.find(tensor_busy) == 0.0;
  if (!counters.has(fp32_fmas_per_cycle) || !counters.has(cycles) || !tensor_known) return;
  const double per_cycle =
      2 * counters[fp32_fmas_per_cycle] + half_flops_per_cycle(counters) + counters[other_flops_per_cycle];
  const double flops = per_cycle * counters[cycles] + counters[tensor_flops] + counters[tensor_fp64_flops];
  const auto over = [flops](double bytes) { return bytes > 0 ? std::optional(flops / bytes) : std::nullopt; };
  diagnosis.flops = flops;
  const bool only_bulk = counters.find(load_sectors) == 0.0 && counters.find(store_sectors) == 0.0;
  diagnosis.intensity = {
      .requested = over(counters.has(ideal_global_sectors) || only_bulk ? requested_bytes(counters) : 0),
      .l2 = over(counters[l2_sectors] * kSectorBytes),
      .dram = over(model.dram_bytes)};
}

std::vector<std::string> findings_of(const Counters& counters, const Model& model) {
  std::vector<std::string> findings;
  if (counters[spill_requests] > 0) {
    findings.emplace_back("spills registers to local memory");
  } else if (model.local > 0) {
    findings.emplace_back("uses local memory, for spills or arrays");
  }
  if (uses_older_mma(counters, model)) findings.emplace_back("uses the older mma.sync on a card that has wgmma");
  if (counters[has_loaders] != 0 && bottleneck_of(model) == Bottleneck::latency)
    findings.emplace_back("has loader warps: the others' waits for them count as waits for memory");
  if (counters[fp64_busy] >= kBinding)
    findings.emplace_back("the busy pipe is fp64's: look for doubles that could be floats");
  return findings;
}

std::vector<std::string> missing_from(const Counters& counters, const Model& model) {
  std::vector<std::string> missing;
  const auto need = [&missing](bool present, std::string_view text) {
    if (!present) missing.emplace_back(text);
  };
  need(model.all_roofs_known && counters.has(duration_us), "the time and the roofs: --section SpeedOfLight");
  need(counters.has(waves) && counters.has(possible_occupancy),
       "the grid and occupancy: --section LaunchStats --section Occupancy");
  need(counters.has(warp_cycles) && counters.has(active_lanes), "waits and divergence: --section WarpStateStats");
  need((counters.has(ideal_global_sectors) || counters.has(load_bytes_per_sector)) && counters.has(l2_atomic_sectors) &&
           counters.has(shared_wavefronts) && counters.has(local_sectors),
       "atomics, local memory, FLOPs and exact traffic: --set full --page raw");
  return missing;
}

/// `launches` are in the order of their times.
Kernel group(std::span<Launch> launches) {
  Kernel kernel{.typical = {}, .ids = {}, .min_us = launches.front().counters[duration_us]};
  for (const Launch& launch : launches) {
    const double time_us = launch.counters[duration_us];
    const auto [count, min_us, max_us] = launch.summary.value_or(Summary{1, time_us, time_us});
    for (std::int64_t repeat = 0; repeat < count; ++repeat) kernel.ids.push_back(launch.id + repeat);
    kernel.min_us = std::min(kernel.min_us, min_us);
    kernel.max_us = std::max(kernel.max_us, max_us);
    kernel.total_us += time_us * static_cast<double>(count);
  }
  std::ranges::sort(kernel.ids);
  kernel.typical = std::move(launches[(launches.size() - 1) / 2]);
  kernel.diagnosis = diagnose(kernel.typical.counters);
  return kernel;
}

/// Only the whole profile shows whether short launches add up.
void advise_fusion(Kernel& kernel) {
  if (kernel.diagnosis.bottleneck != Bottleneck::launch || kernel.ids.size() < 2 || kernel.share < kWorthFusing) return;
  const Model model = build_model(kernel.typical.counters);
  const auto count = static_cast<double>(kernel.ids.size());
  const double left = std::max(1 - model.launch, model.busy[model.busiest]) + model.launch / count;
  if (1 / left <= kWorthwhile) return;
  kernel.diagnosis.advice.push_back({Remedy::fusion, 1 / left, std::nullopt,
                                     fmt::format("{} launches of {:.1f} us each are {:.0f}% of the profile",
                                                 kernel.ids.size(), kernel.total_us / count, 100 * kernel.share),
                                     std::string(kFusionCost)});
}

}  // namespace

std::string_view to_string(Bottleneck bottleneck) {
  constexpr std::array<std::string_view, 11> kNames = {
      "atomics", "dram", "tensor", "l2", "l1", "issue", "arithmetic", "shared-memory", "latency", "launch", "unknown"};
  return base::name_in(kNames, bottleneck);
}

std::string_view to_string(Unit unit) { return to_string(static_cast<Bottleneck>(unit)); }

void rank(std::vector<Advice>& advice, double part_of_call) {
  constexpr std::size_t kMostAdvice = 3;
  std::erase_if(advice, [](const Advice& one) { return one.speedup <= kWorthwhile; });
  std::ranges::stable_sort(advice, {}, [part_of_call](const Advice& one) {
    const double saved = (one.is_for_call ? 1 : part_of_call) * (1 - 1 / one.speedup);
    return std::pair(one.changes_result, -saved);
  });
  if (advice.size() > kMostAdvice) advice.erase(advice.begin() + kMostAdvice, advice.end());
}

Diagnosis diagnose(const Counters& counters) {
  const Model model = build_model(counters);
  Diagnosis diagnosis{.bottleneck = bottleneck_of(model), .busy = model.busy, .busiest = model.busiest};
  diagnosis.findings = findings_of(counters, model);
  // Without any roof there is nothing to cap an estimate.
  if (diagnosis.bottleneck != Bottleneck::launch && model.busy[model.busiest] > 0) {
    diagnosis.advice = advise(counters, model);
    if (auto lead = best_lead(diagnosis.advice, model)) diagnosis.findings.push_back(std::move(*lead));
    rank(diagnosis.advice);
    diagnosis.at_roof = diagnosis.advice.empty() && headroom(model) <= kWorthwhile && works_usefully(counters, model);
  }
  diagnosis.verdict = verdict_of(diagnosis, model);
  add_intensity(counters, model, diagnosis);
  diagnosis.missing = missing_from(counters, model);
  return diagnosis;
}

std::vector<Kernel> diagnose_profile(std::vector<Launch> launches) {
  const auto shape = [](const Launch& launch) {
    return std::tuple(std::string_view(launch.name), launch.counters[blocks], launch.counters[block_threads]);
  };
  const auto time = [](const Launch& launch) { return launch.counters[duration_us]; };
  std::ranges::stable_sort(launches, {}, [&](const Launch& launch) { return std::pair(shape(launch), time(launch)); });

  std::vector<Kernel> kernels;
  double total_us = 0;
  for (auto first = launches.begin(); first != launches.end();) {
    const auto last = std::find_if(first, launches.end(), [&](const Launch& launch) {
      return shape(launch) != shape(*first) || time(launch) > kSameWork * time(*first);
    });
    total_us += kernels.emplace_back(group({first, last})).total_us;
    first = last;
  }
  for (Kernel& kernel : kernels) {
    kernel.share = share(kernel.total_us, total_us);
    advise_fusion(kernel);
  }
  std::ranges::stable_sort(kernels, {},
                           [](const Kernel& kernel) { return std::pair(-kernel.total_us, kernel.ids.front()); });
  return kernels;
}

}  // namespace ridgeline::explain
