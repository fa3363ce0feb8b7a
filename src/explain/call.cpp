#include "explain/call.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace ridgeline::explain {
namespace {

using enum Counter;

/// Adds the value under the first of the counter's metric names.
void add(Launch& launch, Counter counter, double value) {
  launch.samples.push_back({&*std::ranges::find(metrics(), counter, &Metric::counter), value});
}

void finish(Launch& launch, const Call& call) {
  launch.device = call.card.full_name;
  launch.counters = to_counters(launch.samples);
  launch.counters.set(sm_version, call.card.architecture->sm);
}

int warps_of(const arch::BlockResources& block) { return (block.threads - 1) / arch::kWarpThreads + 1; }

/// What Nsight Compute would say of the launch.
void add_shape(Launch& launch, const arch::Card& card, const arch::BlockResources& block, double grid) {
  const arch::Architecture& architecture = *card.architecture;
  const arch::Occupancy occupancy = arch::occupancy(architecture, block);
  const auto fit = [&](const arch::BlockResources& part) { return arch::occupancy(architecture, part).blocks_per_sm; };
  const int by_warps = architecture.warps_per_sm / warps_of(block);
  add(launch, sm_count, card.sm_count);
  add(launch, blocks, grid);
  add(launch, block_threads, block.threads);
  add(launch, waves, grid / std::max(occupancy.blocks_per_sm * card.sm_count, 1));
  add(launch, registers, block.registers);
  add(launch, shared_bytes, static_cast<double>(block.shared_bytes));
  add(launch, blocks_by_registers, fit({.threads = block.threads, .registers = block.registers}));
  add(launch, blocks_by_shared, fit({.threads = 1, .shared_bytes = block.shared_bytes}));
  add(launch, blocks_by_slots, architecture.blocks_per_sm);
  add(launch, blocks_by_warps, by_warps);
  add(launch, possible_occupancy, occupancy.fraction);
}

/// Inputs that fit in the part of L2 that can be set aside, and are too large to stay there by themselves.
double resident_bytes_of(const Call& call) {
  constexpr double kMostSetAside = 0.6;
  constexpr double kStaysByItself = 1.0 / 16;
  const auto l2 = static_cast<double>(call.card.l2_bytes);
  std::vector<double> inputs;
  for (const plan::Buffer& buffer : call.buffers) {
    if (buffer.role == plan::Role::in) inputs.push_back(static_cast<double>(plan::byte_count(buffer)));
  }
  std::ranges::sort(inputs);
  double resident = 0;
  for (const double bytes : inputs) resident += resident + bytes <= kMostSetAside * l2 ? bytes : 0;
  return resident >= kStaysByItself * l2 && call.work.bytes - resident > l2 ? resident : 0;
}

/// Scales, biases and indices may be wider, but are a small part of the bytes.
bool reads_narrow_inputs(const Call& call) {
  constexpr double kNearlyAll = 0.9;
  double all = 0;
  double narrow = 0;
  for (const plan::Buffer& buffer : call.buffers) {
    if (buffer.role != plan::Role::in) continue;
    const auto bytes = static_cast<double>(plan::byte_count(buffer));
    all += bytes;
    if (plan::byte_count(buffer) <= 2 * plan::element_count(buffer) && buffer.type != DataType::int16 &&
        buffer.type != DataType::uint16)
      narrow += bytes;
  }
  return share(narrow, all) > kNearlyAll;
}

/// An op may repeat or skip its launches, so a kernel is known by the size of its blocks, and then by its place in the
/// order.
const PlannedLaunch* match(const Call& call, double block_warps, double grid, std::size_t& turn) {
  const std::size_t count = call.launches.size();
  if (!std::ranges::all_of(call.launches, [](const PlannedLaunch& launch) { return launch.block.has_value(); }))
    return nullptr;
  for (std::size_t ahead = 0; ahead < count; ++ahead) {
    const PlannedLaunch& planned = call.launches[(turn + ahead) % count];
    if (block_warps != 0 && warps_of(*planned.block) != block_warps) continue;
    if (planned.is_foreign && static_cast<double>(planned.blocks) != grid) continue;
    turn += ahead + 1;
    return &planned;
  }
  return nullptr;
}

Launch counted_launch(const Call& call, const Counted& counted, std::int64_t id, std::size_t& turn) {
  Launch launch{.id = id, .name = fmt::format("kernel {} of the call", id + 1)};
  for (const auto& [name, value] : counted) {
    if (const Metric* metric = find_metric(name)) launch.samples.push_back(sample_of(*metric, value));
  }
  const Counters seen = to_counters(launch.samples);
  const double block_warps = seen[blocks] > 0 ? std::round(seen[warps] / seen[blocks]) : 0;
  if (const PlannedLaunch* planned = match(call, block_warps, seen[blocks], turn)) {
    launch.name = planned->name;
    const double grid = seen[blocks] > 0 ? seen[blocks] : static_cast<double>(planned->blocks);
    add_shape(launch, call.card, *planned->block, grid);
    if (planned->has_loaders) add(launch, has_loaders, 1);
  } else {
    add(launch, sm_count, call.card.sm_count);
    if (block_warps > 0) add(launch, block_threads, block_warps * arch::kWarpThreads);
  }
  add(launch, call_us, call.time_us.value_or(0));
  add(launch, needed_bytes, call.work.bytes);
  add(launch, resident_bytes, resident_bytes_of(call));
  if (reads_narrow_inputs(call)) add(launch, has_narrow_inputs, 1);
  finish(launch, call);
  return launch;
}

/// Bytes that a kernel reads or writes, each once. What it writes may still be in L2 when it ends.
double touched_bytes(const Counters& counters) {
  const double stored = counters[store_sectors] * counters[store_bytes_per_sector];
  return std::max(counters[dram_bytes_per_us] * counters[duration_us], counters[dram_read_bytes] + stored);
}

/// Whether it makes one pass over its bytes, so that its instructions and waits go with them.
bool streams(const Counters& counters, const Model& model) {
  constexpr double kMostReuse = 4;
  const double requested = std::max(counters[global_sectors] * kSectorBytes, model.l2_bytes);
  return !model.uses_tensor && requested <= kMostReuse * touched_bytes(counters);
}

/// What one kernel writes and the next reads back, or two of them read, is traffic that the algorithm does not need.
void advise_fusion(const Call& call, std::vector<Kernel>& kernels) {
  double moved = 0;
  double largest = 0;
  std::size_t launches = 0;
  for (const Kernel& kernel : kernels) {
    launches += kernel.ids.size();
    const double each = touched_bytes(kernel.typical.counters);
    moved += each * static_cast<double>(kernel.ids.size());
    largest = std::max(largest, each);
  }
  // One kernel's own repeats are not for fusion to remove.
  const double left = share(std::max(call.work.bytes, largest), moved);
  if (moved == 0 || left == 1) return;

  double total_us = 0;
  double fused_us = 0;
  double longest_us = 0;
  PerUnit busy_us(0);
  for (const Kernel& kernel : kernels) {
    const Model model = build_model(kernel.typical.counters);
    const double shrinking = streams(kernel.typical.counters, model) ? 1 : model.busy[Unit::dram] / kAttainable;
    total_us += kernel.total_us;
    fused_us += kernel.total_us * (1 - (1 - left) * shrinking);
    longest_us = std::max(longest_us, kernel.min_us);
    for (const Unit unit : kUnits) busy_us[unit] += model.busy[unit] * kernel.total_us;
  }
  fused_us = std::max({fused_us, longest_us, busy_us[Unit::tensor] / kAttainable,
                       busy_us[Unit::arithmetic] / kAttainable, busy_us[Unit::dram] * left / kAttainable});
  if (total_us <= kWorthwhile * fused_us) return;

  Diagnosis& first = kernels.front().diagnosis;
  first.advice.push_back({Remedy::fusion, total_us / fused_us, std::nullopt,
                          fmt::format("the call's {} launches together move {:.1f} times the bytes that the algorithm "
                                      "needs; the estimate is for the whole call",
                                      launches, moved / std::max(call.work.bytes, 1.0)),
                          std::string(kFusionCost)});
  first.advice.back().is_for_call = true;
  rank(first.advice, kernels.front().share);
  if (first.at_roof) first.verdict += ", with traffic that the call could avoid";
  first.at_roof = false;
}

/// With one block on an SM, only the block's own schedule can hide its waits, and a tile language chooses that.
void judge_schedule(const Call& call, const PlannedLaunch& planned, Kernel& kernel) {
  constexpr double kFewEligible = 0.5;
  const std::optional<double> issuing = kernel.typical.counters.find(issue_busy_while_active);
  if (!planned.tile_hints || !planned.block || !issuing || *issuing >= kFewEligible || kernel.diagnosis.at_roof) return;
  if (kernel.diagnosis.bottleneck == Bottleneck::launch) return;
  if (arch::occupancy(*call.card.architecture, *planned.block).blocks_per_sm != 1) return;
  const std::string way_on =
      planned.tile_hints->empty()
          ? "No tile-level hint is left, so only explicit scheduling can help: warp roles and a ring of tiles, in CuTe "
            "DSL or CUDA"
          : fmt::format("Tile-level hints left to try: {}", fmt::join(*planned.tile_hints, "; "));
  kernel.diagnosis.findings.push_back(fmt::format(
      "an SM holds one block, and no warp is eligible in {:.0f}% of the cycles. {}", 100 * (1 - *issuing), way_on));
}

/// The algorithm's work over the call's time is the least that DRAM and the pipes can have done.
Diagnosis diagnose_time(const Call& call, Counters counters) {
  const double time_us = *call.time_us;
  const auto load = [&](double work, double peak) {
    return share(work / time_us * arch::kMicrosecondsPerSecond, peak);
  };
  const double compute = load(call.work.flops, call.card.datasheet.flops(call.work.unit));
  counters.set(duration_us, time_us);
  counters.set(call_us, time_us);
  counters.set(dram_busy, load(call.work.bytes, call.card.datasheet.memory_bytes));
  counters.set(sm_busy, compute);
  if (call.work.unit != arch::Unit::fp32 && call.work.unit != arch::Unit::fp64) counters.set(tensor_busy, compute);

  Diagnosis diagnosis = diagnose(counters);
  // The time of several launches cannot be blamed on the first one's grid.
  if (call.launches.size() > 1) diagnosis.advice.clear();
  if (diagnosis.bottleneck == Bottleneck::unknown) {
    diagnosis.verdict =
        fmt::format("the algorithm's own work keeps {} {:.0f}% busy, and only counters can tell what takes the rest",
                    describe(diagnosis.busiest), 100 * diagnosis.busy[diagnosis.busiest]);
  } else if (diagnosis.bottleneck != Bottleneck::launch) {
    diagnosis.verdict += ", by the algorithm's own work and the call's time";
  }
  diagnosis.missing.clear();
  return diagnosis;
}

std::vector<Kernel> uncounted_kernels(const Call& call) {
  std::vector<Kernel> kernels;
  for (const PlannedLaunch& planned : call.launches) {
    Launch launch{.id = std::ssize(kernels), .name = planned.name};
    if (planned.block) add_shape(launch, call.card, *planned.block, static_cast<double>(planned.blocks));
    finish(launch, call);
    // The first launch is the one that does the work.
    Diagnosis diagnosis = kernels.empty() && call.time_us ? diagnose_time(call, launch.counters)
                                                          : Diagnosis{.verdict = "no counters or time of its own"};
    kernels.push_back({.typical = launch, .ids = {launch.id}, .diagnosis = std::move(diagnosis)});
  }
  return kernels;
}

}  // namespace

std::vector<std::string> wanted_metrics() {
  std::vector<std::string> names;
  for (const Metric& metric : metrics()) names.emplace_back(metric.name);
  return names;
}

std::vector<Kernel> diagnose_call(const Call& call, std::span<const Counted> counted) {
  std::vector<Launch> launches;
  std::size_t turn = 0;
  for (const Counted& one : counted) launches.push_back(counted_launch(call, one, std::ssize(launches), turn));
  std::vector<Kernel> kernels = counted.empty() ? uncounted_kernels(call) : diagnose_profile(std::move(launches));
  if (counted.size() > 1) advise_fusion(call, kernels);

  for (Kernel& kernel : kernels) {
    Diagnosis& diagnosis = kernel.diagnosis;
    if (call.work.bytes > 0 && call.work.knows_flops)
      diagnosis.intensity.algorithmic = call.work.flops / call.work.bytes;
    // These hints name flags of ncu, and not of this command, so they must say so.
    for (std::string& missing : diagnosis.missing) missing += ", with ncu";
    const auto planned = std::ranges::find(call.launches, kernel.typical.name, &PlannedLaunch::name);
    if (planned == call.launches.end()) continue;
    for (const std::string& flaw : compile::flaws(planned->report))
      diagnosis.findings.push_back("the compiler reports " + flaw);
    judge_schedule(call, *planned, kernel);
  }
  return kernels;
}

}  // namespace ridgeline::explain
